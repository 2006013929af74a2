# For --cloud-provider=fake. Change a state, and watch the node.
instances:
  - name: ccm-rs-worker
    state: stopped
  - name: ccm-rs-worker2
    type: fake.large
