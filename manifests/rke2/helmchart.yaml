# Goes in /var/lib/rancher/rke2/server/manifests, or /var/lib/rancher/k3s/server/manifests.
apiVersion: helm.cattle.io/v1
kind: HelmChart
metadata:
  name: ccm-rs
  namespace: kube-system
spec:
  # Lets the install job itself run on an uninitialized node.
  bootstrap: true
  # Otherwise an upgrade that fails uninstalls the controller.
  failurePolicy: abort
  # Where you pushed the chart and the image: see docs/install.md.
  chart: oci://registry.example/charts/cloud-controller-manager
  version: 0.1.0
  targetNamespace: kube-system
  valuesContent: |-
    provider: aws
    image:
      repository: registry.example/ccm-rs
