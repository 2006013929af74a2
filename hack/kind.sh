#!/usr/bin/env bash
# Builds the image, starts a kind cluster, and installs the chart with the fake provider.
# Needs kind and Docker. To remove it: kind delete cluster --name ccm-rs
set -euo pipefail
# shellcheck source=hack/lib/tools.sh
. "$(dirname "$0")/lib/tools.sh"
cd "$ROOT"

require docker kind kubectl helm
CONTAINER_ENGINE=docker hack/image.sh
# The config's patches are for the kubeadm API that kind uses with this version.
kind get clusters | grep -qx ccm-rs ||
  kind create cluster --name ccm-rs --config manifests/kind/cluster.yaml --image kindest/node:v1.34.0
kind load docker-image --name ccm-rs "$(default_image)"
# A new value each time, so that the pods restart on a rebuilt image of the same tag.
helm --kube-context kind-ccm-rs upgrade --install ccm-rs manifests/helm/cloud-controller-manager \
  --namespace kube-system --set provider=fake --set-string "podAnnotations.built=$(date +%s)" --wait

kubectl --context kind-ccm-rs wait nodes --all --timeout=2m --for='jsonpath={.metadata.labels.topology\.kubernetes\.io/zone}'
kubectl --context kind-ccm-rs get nodes --label-columns=topology.kubernetes.io/zone,node.kubernetes.io/instance-type
