#!/usr/bin/env bash
# One machine of the lab. Only lab.sh starts this.
#
#   machine.sh enter LAB NODE NETWORK_NAMESPACE [KUBELET_FLAG...]
set -euo pipefail
stage=$1 LAB=$2 NODE=$3 network=$4
shift 4
DISK=$LAB/$NODE

if [ "$stage" = enter ]; then
  while read -r group; do echo $$ >"$group/cgroup.procs"; done <"$DISK/cgroups"
  exec ip netns exec "$network" unshare --mount --uts --ipc --cgroup --pid --fork --kill-child --mount-proc \
    env -i PATH="$PATH" "$0" boot "$LAB" "$NODE" "$network" "$@"
fi
# What follows would wreck the host.
[ $$ = 1 ]

isolate() {
  local folder controller setting
  hostname "$NODE"
  mount -t tmpfs tmpfs /run
  for folder in /var/lib /var/log; do
    mkdir -p "$DISK$folder"
    mount --bind "$DISK$folder" "$folder"
  done
  # With no name server, no registry can be reached even by accident.
  mount --bind /dev/null /etc/resolv.conf
  mount -t tmpfs tmpfs /sys/fs/cgroup
  cut -d: -f2 /proc/self/cgroup | grep -v -e '^$' -e ^name= | while read -r controller; do
    mkdir "/sys/fs/cgroup/$controller"
    mount -t cgroup -o "$controller" cgroup "/sys/fs/cgroup/$controller"
  done
  # The kubelet would set these for the whole host, unless it reads the values that it wants.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    echo "${setting#*=}" >"$DISK/${setting##*/}"
    mount --bind "$DISK/${setting##*/}" "/proc/sys/${setting%=*}"
  done
  mount --make-rshared /
}

start_containerd() {
  cat >"$DISK/containerd.toml" <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:lab"
restrict_oom_score_adj = true
disable_apparmor = true
cni.conf_dir = "$DISK/no-cni"
END
  containerd --config "$DISK/containerd.toml" >"$DISK/containerd.log" 2>&1 &
  until [ -S /run/containerd/containerd.sock ]; do sleep 0.1; done
  for image in "$LAB"/images/*.tar; do ctr --namespace k8s.io images import "$image"; done
}

isolate
start_containerd
# On a real control-plane node the API server listens on loopback too.
socat TCP-LISTEN:6443,bind=127.0.0.1,fork,reuseaddr TCP:10.99.0.1:6443 &

cat >"$DISK/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: "$LAB/ca.crt"}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
evictionHard: {memory.available: 1Mi, nodefs.available: "0%", imagefs.available: "0%"}
failCgroupV1: false
failSwapOn: false
imageGCHighThresholdPercent: 100
oomScoreAdj: 0
resolvConf: ""
syncFrequency: 3s
volumePluginDir: "$DISK/flex"
END
kubelet --config="$DISK/kubelet.yaml" --kubeconfig="$LAB/$NODE.kubeconfig" "$@" &
wait
