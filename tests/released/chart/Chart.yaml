apiVersion: v2
name: cloud-controller-manager
description: ccm-rs, which initializes Kubernetes nodes from their cloud instances and follows their lifecycle
type: application
version: 0.1.0
appVersion: 0.1.0
# There is no kubeVersion, since `helm template` and Kustomize would check it against a version that Helm assumes.
