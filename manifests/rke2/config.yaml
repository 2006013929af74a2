# /etc/rancher/rke2/config.yaml, or /etc/rancher/k3s/config.yaml, before a node's first start.
# Give every node the same settings, whatever its role: one server that keeps the built-in
# controller hands out providerIDs that can never be changed. Agents ignore the first key.
disable-cloud-controller: true
kubelet-arg:
  - cloud-provider=external
