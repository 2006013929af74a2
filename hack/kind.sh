#!/usr/bin/env bash
# A kind cluster with this controller and its fake provider, on Docker or Podman.
#
#   hack/kind.sh          builds the image, and makes the cluster or brings it up to date
#   hack/kind.sh follow   tells the controller of stopped and removed containers, until interrupted
#   hack/kind.sh down     deletes the cluster
#
# CONTAINER_ENGINE chooses docker or podman. KIND_NODE_IMAGE replaces kind's default node image.
set -euo pipefail
# shellcheck source=hack/lib/tools.sh
. "$(dirname "$0")/lib/tools.sh"
# shellcheck source=hack/lib/processes.sh
. "$ROOT/hack/lib/processes.sh"
cd "$ROOT"

CLUSTER=ccm-rs
CHART=manifests/helm/cloud-controller-manager
# It lacks the real clouds, so it must not take the tag that hack/image.sh gives.
IMAGE=localhost/ccm-rs:kind
EMPTY_INVENTORY='instances: []'
FOLLOW_MARK='# Written by hack/kind.sh follow.'

# Neither may act on the cluster that happens to be current.
kubectl() {
  command kubectl --context "kind-$CLUSTER" --namespace kube-system "$@"
}

helm() {
  command helm --kube-context "kind-$CLUSTER" --namespace kube-system "$@"
}

# Prints "NAME STATUS" for each of the cluster's containers.
containers() {
  local ids
  ids=$("$ENGINE" ps --all --quiet --filter "label=io.x-k8s.kind.cluster=$CLUSTER") || return
  # shellcheck disable=SC2086 # There is one word for each container.
  [ -z "$ids" ] || "$ENGINE" inspect --format '{{.Name}} {{.State.Status}}' $ids | sed 's|^/||'
}

start_cluster() {
  local existing
  existing=$(containers)
  if [ -z "$existing" ]; then
    kind create cluster --name $CLUSTER --config manifests/kind/cluster.yaml ${KIND_NODE_IMAGE:+--image "$KIND_NODE_IMAGE"}
    return
  fi
  grep -qx "$CLUSTER-control-plane running" <<<"$existing" || "$ENGINE" start $CLUSTER-control-plane
  kind export kubeconfig --name $CLUSTER
  await 120 kubectl get daemonsets
}

# `kind load docker-image` always calls Docker, and both forms fail on a stopped node.
load_image() {
  local running
  running=$(containers | awk '$2 == "running" {print $1}' | paste -sd, -)
  ARCHIVE=$(mktemp -d)/image.tar
  trap 'rm -rf "${ARCHIVE%/*}"' EXIT
  "$ENGINE" save --output "$ARCHIVE" $IMAGE
  kind load image-archive --name $CLUSTER --nodes "$running" "$ARCHIVE"
}

up() {
  local id
  CONTAINER_ENGINE=$ENGINE hack/image.sh $IMAGE --build-arg PROFILE=kind
  start_cluster
  load_image
  # The tag stays the same, so it is the annotation that replaces the pod when the image has changed.
  id=$("$ENGINE" image inspect --format '{{.Id}}' $IMAGE)
  helm upgrade --install ccm-rs $CHART --reset-then-reuse-values --hide-notes \
    --set provider=fake --set-string "image.tag=${IMAGE#*:},podAnnotations.ccm-rs/image=$id"
  kubectl rollout status daemonset/ccm-rs --timeout=3m
  kubectl wait nodes --all --timeout=2m --for=jsonpath='{.metadata.labels.node\.kubernetes\.io/instance-type}' >/dev/null
  kubectl get nodes --label-columns=topology.kubernetes.io/zone,node.kubernetes.io/instance-type
}

# Prints an inventory of the nodes whose containers do not run. Fails if anything cannot be read,
# so that no error is taken for a removed container.
inventory() {
  local statuses provider_ids provider_id name state entries=
  statuses=$(containers) || return
  provider_ids=$(kubectl get nodes --request-timeout=10s --output=jsonpath='{.items[*].spec.providerID}') || return
  for provider_id in $provider_ids; do
    [[ $provider_id == kind://*/$CLUSTER/* ]] || continue
    name=${provider_id##*/}
    case $(awk -v name="$name" '$1 == name {print $2}' <<<"$statuses") in
      exited | stopped | created) state=stopped ;;
      paused) state=suspended ;;
      "") state=terminated ;;
      *) continue ;;
    esac
    entries+="${entries:+, }{name: $name, state: $state}"
  done
  printf '%s\n' "$FOLLOW_MARK" "instances: [$entries]"
}

follow_once() {
  local wanted current
  wanted=$(inventory) || return
  current=$(kubectl get secret ccm-rs --request-timeout=10s --output=go-template='{{index .data "cloud.conf" | base64decode}}') || return
  [ "$wanted" != "$current" ] || return 0
  if [[ $current != "$EMPTY_INVENTORY" && $current != "$FOLLOW_MARK"* ]]; then
    die "the controller has an inventory of yours, which this would replace. To give it up, run:
  helm upgrade ccm-rs $CHART -n kube-system --kube-context kind-$CLUSTER --reset-then-reuse-values --set cloudConfigContents="
  fi
  helm upgrade ccm-rs $CHART --reset-then-reuse-values --set-literal "cloudConfigContents=$wanted" >/dev/null || return
  # A change to the pod makes its kubelet fetch the Secret now, instead of within a minute or so.
  kubectl annotate pods --selector app.kubernetes.io/instance=ccm-rs --overwrite "ccm-rs/followed=$(date +%s)" >/dev/null
  echo "$(date +%T) ${wanted##*$'\n'}"
}

follow() {
  [ -n "$(containers)" ] || die "there is no cluster $CLUSTER. Run hack/kind.sh first."
  echo "Following the containers of $CLUSTER. Try: $ENGINE stop $CLUSTER-worker"
  while :; do
    follow_once || true
    sleep 2
  done
}

action=${1:-up}
[[ $# -le 1 && $action =~ ^(up|follow|down)$ ]] || die "usage: hack/kind.sh [follow | down]"
ENGINE=${KIND_EXPERIMENTAL_PROVIDER:-$(container_engine)}
[[ $ENGINE =~ ^(docker|podman)$ ]] || die "kind needs Docker or Podman, not $ENGINE"
export KIND_EXPERIMENTAL_PROVIDER=$ENGINE
require kind kubectl helm

case $action in
  up) up ;;
  follow) follow ;;
  down) kind delete cluster --name $CLUSTER ;;
esac
