#!/usr/bin/env bash
# A cluster of real kubelets and containerd, with no kube-proxy and no CNI. Each machine is a set of
# namespaces on a private bridge with no way out. Needs root and cgroup v1.
#
#   lab.sh FOLDER up BINARY                    the control plane, and the image of that binary
#   lab.sh FOLDER power-on N [KUBELET_FLAG...] node nN, at 10.99.0.1N, for N from 1 to 5
#   lab.sh FOLDER power-off N                  its Node object stays
#   lab.sh FOLDER run COMMAND...               on the control plane's network, as its administrator
#   lab.sh FOLDER down
set -euo pipefail
HERE=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=hack/lib/tools.sh
. "$HERE/../../lib/tools.sh"
# shellcheck source=hack/lib/processes.sh
. "$ROOT/hack/lib/processes.sh"

mkdir -p "$1"
LAB=$(cd "$1" && pwd)
NAME=ccm-rs-$(cksum <<<"$LAB" | cut -d' ' -f1)
GATEWAY=10.99.0.1

run() {
  ip netns exec "$NAME" env -i PATH="$PATH" HOME="$LAB" KUBECONFIG="$LAB/admin.kubeconfig" "$@"
}

start_control_plane() {
  ip netns add "$NAME"
  ip -netns "$NAME" -batch - <<END
link set lo up
link add bridge0 address 02:00:00:00:00:01 type bridge
address add $GATEWAY/24 dev bridge0
link set bridge0 up
END
  run sysctl --quiet --write net.ipv4.ip_forward=0
  run ADDRESS=$GATEWAY "$ROOT/hack/lab/control-plane.sh" "$LAB" up 6443
  local common=(--kubeconfig="$LAB/admin.kubeconfig" --secure-port=0 --leader-elect=false)
  launch scheduler ip netns exec "$NAME" kube-scheduler "${common[@]}"
  launch controller-manager ip netns exec "$NAME" kube-controller-manager "${common[@]}" --node-monitor-grace-period=30s \
    --root-ca-file="$LAB/ca.crt" --service-account-private-key-file="$LAB/accounts.key" --flex-volume-plugin-dir="$LAB/flex"
  await 120 run kubectl --namespace=kube-system get configmap/kube-root-ca.crt serviceaccount/default
}

# Prints the node's own cgroup in each hierarchy, below ours so that our limits still apply.
cgroups_of() {
  local controllers path
  while IFS=: read -r _ controllers path; do
    controllers=${controllers#name=}
    [ ! -d "/sys/fs/cgroup/${controllers:-unified}$path" ] || echo "/sys/fs/cgroup/${controllers:-unified}${path%/}/$NAME-$1"
  done </proc/self/cgroup
}

power_on() {
  local number=$1 node=n$1 group setting
  shift
  ip netns add "$NAME-$node"
  ip -netns "$NAME" link add "$node" type veth peer name eth0 netns "$NAME-$node"
  ip -netns "$NAME" link set "$node" master bridge0 up
  ip -netns "$NAME-$node" -batch - <<END
link set lo up
address add 10.99.0.1$number/24 dev eth0
link set eth0 up
route add default via $GATEWAY
END
  mkdir -p "$LAB/$node"
  cgroups_of "$node" >"$LAB/$node/cgroups"
  while read -r group; do
    mkdir -p "$group"
    for setting in cpuset.cpus cpuset.mems; do
      [[ $group != /sys/fs/cgroup/cpuset/* ]] || cat "$group/../$setting" >"$group/$setting"
    done
  done <"$LAB/$node/cgroups"
  launch "$node" "$HERE/machine.sh" enter "$LAB" "$node" "$NAME-$node" "$@"
}

power_off() {
  local node=n$1 group
  [ -d "$LAB/$node" ] || return 0
  # The machine's first process dies with its parent, and takes every other with it.
  finish "$node"
  while read -r group; do
    await 30 remove_cgroup "$group" || true
  done <"$LAB/$node/cgroups"
  ip -netns "$NAME" link delete "$node" || true
  ip netns delete "$NAME-$node"
  rm -rf --one-file-system "${LAB:?}/$node"
}

remove_cgroup() {
  [ ! -d "$1" ] || find "$1" -depth -type d -exec rmdir {} +
}

action=${2:-}
shift 2
case $action in
  up)
    "$HERE/images.sh" "$1" "$LAB/images"
    start_control_plane
    ;;
  power-on) power_on "$@" ;;
  power-off) power_off "$1" ;;
  run) run "$@" ;;
  down)
    for number in 1 2 3 4 5; do power_off "$number"; done
    "$ROOT/hack/lab/control-plane.sh" "$LAB" down
    ip netns delete "$NAME"
    ;;
  *) die "unknown action '$action'; see the top of $0" ;;
esac
