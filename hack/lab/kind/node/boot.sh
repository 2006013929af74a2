#!/usr/bin/env bash
# A node's first process: prepares the container, then becomes systemd.
set -euo pipefail
# What follows would wreck the host.
[ $$ = 1 ]

# The container is privileged, so systemd and the kubelet would set these for the whole host.
spare_the_host() {
  local setting
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000 fs/file-max=1000000 fs/nr_open=1048576; do
    echo "${setting#*=}" >"/run/$(basename "${setting%=*}")"
    mount --bind "/run/$(basename "${setting%=*}")" "/proc/sys/${setting%=*}"
  done
  mount -o remount,bind,ro /sys
  systemctl --quiet mask systemd-{sysctl,binfmt,modules-load,pstore,logind,remount-fs}.service \
    proc-sys-fs-binfmt_misc.automount sys-kernel-{config,debug,tracing}.mount {getty,timers}.target
}

address() {
  ip "-$1" -oneline address show dev eth0 scope global | awk '{ sub("/.*", "", $4); print $4; exit }'
}

# A restarted container gets new addresses. kind's own image also carries them into the kubelet's
# --node-ip and the control plane, and the controller has to follow.
follow_address() {
  local record=/kind/address-$1 old new
  new=$(address "$1")
  old=$(cat "$record" 2>/dev/null || true)
  echo "$new" >"$record"
  [ -n "$old" ] && [ "$old" != "$new" ] && [ -f /kind/kubeadm.conf ] || return 0
  find /etc/kubernetes /kind/kubeadm.conf /var/lib/kubelet/kubeadm-flags.env -name pki -prune -o -type f \
    -exec sed -i "s/\<${old//./\\.}\>/$new/g" {} +
  if [ -f /etc/kubernetes/pki/apiserver.crt ]; then
    rm /etc/kubernetes/pki/apiserver.{crt,key}
    kubeadm init phase certs apiserver --config /kind/kubeadm.conf
  fi
}

# Pods reach their own node and the Services that lead to nodes, but not pods elsewhere.
write_pod_network() {
  local number
  number=$(address 4 | cut -d. -f4)
  mkdir -p /etc/cni/net.d
  cat >/etc/cni/net.d/10-lab.conflist <<END
{"cniVersion": "0.4.0", "name": "lab", "plugins": [{"type": "ptp", "ipMasq": true, "ipam": {
  "type": "host-local", "dataDir": "/run/pod-addresses",
  "ranges": [[{"subnet": "10.244.$number.0/24"}], [{"subnet": "fd00:10:244:$number::/64"}]],
  "routes": [{"dst": "0.0.0.0/0"}, {"dst": "::/0"}]}}]}
END
}

spare_the_host
mount --make-rshared /
tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
follow_address 4
follow_address 6
# A test of a cluster with no CNI mounts this file.
[ -e /kind/no-cni ] || write_pod_network
systemctl --quiet enable containerd kubelet
# kind waits for systemd to print that it has reached this target. Without the other two settings,
# systemd mounts cgroup v2 as well, where all nodes share one cgroup and remove each other's.
exec /lib/systemd/systemd --unit=multi-user.target \
  systemd.unified_cgroup_hierarchy=0 systemd.legacy_systemd_cgroup_controller=1
