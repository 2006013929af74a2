#!/usr/bin/env bash
# Runs the controller against a real API server and a simulated cloud.
#
#   hack/demo.sh [--keep]
set -euo pipefail
# shellcheck source=hack/lib/tools.sh
. "$(dirname "$0")/lib/tools.sh"
# shellcheck source=hack/lib/processes.sh
. "$ROOT/hack/lib/processes.sh"

case ${1:-} in
  "" | --keep) KEEP=${1:-} ;;
  *) die "usage: hack/demo.sh [--keep]" ;;
esac

heading() {
  printf '\n== %s\n' "$*"
}

clean_up() {
  trap '' INT TERM
  "$ROOT/hack/lab/control-plane.sh" "$LAB" down
  rm -rf "$LAB"
}

# write_inventory STATE STATE: the states of the machines behind node-2 and node-3.
write_inventory() {
  cat >"$LAB/inventory.new" <<END
unlisted: absent
instances:
  - {name: node-1, state: running, addresses: [{type: InternalIP, address: 10.0.0.1}]}
  - {name: node-2, state: $1, addresses: [{type: InternalIP, address: 10.0.0.2}]}
  - {name: node-3, state: $2, addresses: [{type: InternalIP, address: 10.0.0.3}]}
END
  mv "$LAB/inventory.new" "$LAB/inventory.yaml"
}

# Registers a node as a kubelet with --cloud-provider=external does.
register() {
  kubectl create --filename=- >/dev/null <<END
apiVersion: v1
kind: Node
metadata: {name: $1}
spec:
  taints: [{key: node.cloudprovider.kubernetes.io/uninitialized, value: "true", effect: NoSchedule}]
status:
  conditions: [{type: Ready, status: "True"}]
END
  # The API server adds this one, and no kube-controller-manager runs here to lift it.
  kubectl taint node "$1" node.kubernetes.io/not-ready- >/dev/null
}

show_nodes() {
  local columns='NAME:.metadata.name,READY:.status.conditions[0].status,PROVIDER-ID:.spec.providerID'
  columns+=',IP:.status.addresses[0].address,ZONE:.metadata.labels.topology\.kubernetes\.io/zone,TAINTS:.spec.taints[*].key'
  kubectl get nodes --output=custom-columns="$columns"
}

# has_event NODE REASON
has_event() {
  kubectl get events --field-selector="involvedObject.name=$1,reason=$2" --output=name | grep -q .
}

has cargo || die "cargo is missing. Install Rust 1.95 or later."
require curl openssl etcd kube-apiserver kubectl
heading "Building, without the cloud SDKs"
cargo build --locked --no-default-features --manifest-path "$ROOT/Cargo.toml"

LAB=$(cd "$(mktemp -d "${TMPDIR:-/tmp}/ccm-rs-demo.XXXXXX")" && pwd)
trap clean_up EXIT
trap 'exit 130' INT TERM
heading "Starting etcd and kube-apiserver on loopback"
"$ROOT/hack/lab/control-plane.sh" "$LAB" up
export KUBECONFIG=$LAB/admin.kubeconfig KUBECACHEDIR=$LAB/kubectl-cache

heading "Three nodes register, and wait for a cloud controller manager"
for node in node-1 node-2 node-3; do register "$node"; done
show_nodes

heading "The controller starts"
write_inventory running running
launch controller "$TARGET/debug/cloud-controller-manager" --kubeconfig="$KUBECONFIG" --secure-port=0 \
  --cloud-provider=fake --cloud-config="$LAB/inventory.yaml" --controllers=cloud-node,cloud-node-lifecycle
for node in node-1 node-2 node-3; do
  await 60 has_event "$node" Synced || { cat "$LAB/controller.log" && exit 1; }
done
show_nodes

heading "node-2's machine is stopped, node-3's is terminated, and both stop reporting"
write_inventory stopped terminated
for node in node-2 node-3; do
  kubectl patch node "$node" --subresource=status --type=merge \
    --patch='{"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}' >/dev/null
done
await 60 has_event node-2 NodeShutdown
await 60 has_event node-3 DeletingNode
show_nodes

heading "What the controller said"
kubectl get events --sort-by=.metadata.resourceVersion --output=custom-columns=NODE:.involvedObject.name,REASON:.reason,MESSAGE:.message

if [ -n "$KEEP" ]; then
  trap - EXIT
  heading "Left running"
  cat <<END
export KUBECONFIG=$KUBECONFIG PATH=\$PATH:$(dirname "$(command -v kubectl)")
Machines: $LAB/inventory.yaml (edit it, and watch the nodes)
Log:      $LAB/controller.log
To stop:  $ROOT/hack/lab/control-plane.sh $LAB down && rm -r $LAB
END
fi
