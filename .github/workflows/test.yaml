name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: rustup toolchain install 1.95 --profile default && rustup default 1.95
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/ccm-rs
            ~/.cargo/registry
            target
          key: ${{ runner.os }}-${{ hashFiles('Cargo.lock', 'hack/**/*.txt', 'hack/lib/tools.sh') }}
      - run: hack/lint.sh
      # The kind lab needs root and cgroup v1, so --all would fail here. The next job uses Docker instead.
      - run: hack/test.sh
      - run: hack/test.sh a_real_openstack
      - run: hack/simulate.sh
      - run: hack/demo.sh

  kind:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: hack/kind.sh
