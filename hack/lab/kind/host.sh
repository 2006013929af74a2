#!/usr/bin/env bash
# A private host for Podman and kind, with its own processes, storage and cgroups, and a network
# with no way out. Needs root and cgroup v1.
#
#   host.sh up               starts afresh, with the images that images.sh made
#   host.sh run COMMAND...
#   host.sh down             ends every process in it
#
# Images and the build cache are kept from one run to the next, so there is one host at a time.
set -euo pipefail
HERE=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=hack/lib/tools.sh
. "$HERE/../../lib/tools.sh"
# shellcheck source=hack/lib/processes.sh
. "$ROOT/hack/lib/processes.sh"

LAB=$CACHE/kind
NODE_IMAGE=localhost/kind-node:lab
mkdir -p "$LAB"

# Prints the host's cgroup in each hierarchy, below ours so that our limits still apply.
own_cgroups() {
  local controllers path
  while IFS=: read -r _ controllers path; do
    controllers=${controllers#name=}
    path=/sys/fs/cgroup/${controllers:-unified}${path%/}
    [ ! -d "$path" ] || echo "$path/ccm-rs-kind-$(cksum <<<"$LAB" | cut -d' ' -f1)"
  done </proc/self/cgroup
}

join_cgroups() {
  local group setting
  while read -r group; do
    mkdir -p "$group"
    for setting in cpuset.cpus cpuset.mems; do
      [[ $group != /sys/fs/cgroup/cpuset/* ]] || cat "$group/../$setting" >"$group/$setting"
    done
    echo $$ >"$group/cgroup.procs"
  done <"$LAB/cgroups"
}

remove_cgroup() {
  [ ! -d "$1" ] || find "$1" -depth -type d -exec rmdir {} +
}

mount_cgroups() {
  local controllers
  mount -t sysfs sysfs /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  cut -d: -f2 /proc/self/cgroup | grep . | while read -r controllers; do
    mkdir "/sys/fs/cgroup/${controllers#name=}"
    mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "/sys/fs/cgroup/${controllers#name=}"
  done
}

configure_podman() {
  mkdir -p "$LAB"/{lib,etc}
  mount --bind "$LAB/lib" /var/lib
  cp -rT /etc/containers "$LAB/etc"
  mount --bind "$LAB/etc" /etc/containers
  # Debian's aliases would resolve short image names, which fail on other systems.
  rm -rf /etc/containers/registries.conf.d
  # Podman's default limits may be above ours, and raising them takes CAP_SYS_RESOURCE.
  cat >/etc/containers/containers.conf <<END
[containers]
default_ulimits = ["nofile=$(ulimit -Hn):$(ulimit -Hn)", "nproc=$(ulimit -Hu):$(ulimit -Hu)"]
log_driver = "k8s-file"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
runtime = "runc"
[network]
network_backend = "netavark"
END
}

# The host's first process.
boot() {
  # What follows would wreck the real host.
  [ $$ = 1 ]
  mount -t tmpfs tmpfs /run
  mount -t tmpfs tmpfs /dev/shm
  mount_cgroups
  configure_podman
  # A name server that refuses. Given none, or one on loopback, Podman hands out public ones.
  ip link set lo up
  ip address add 10.99.0.53/32 dev lo
  echo 'nameserver 10.99.0.53' >"$LAB/resolv.conf"
  mount --bind "$LAB/resolv.conf" /etc/resolv.conf
  touch "$LAB/ready"
  # Waiting also reaps the orphans.
  while :; do
    sleep 3600 &
    wait
  done
}

run() {
  is_running host || die "the host is not up"
  join_cgroups
  exec nsenter --target "$(pgrep --parent "$(cat "$LAB/host.pid")")" --net --mount --ipc --cgroup --pid \
    env -i --chdir="$PWD" PATH="$PATH" HOME="$LAB/home" TMPDIR="$LAB/tmp" CCM_RS_CACHE="$CACHE" \
    KUBERNETES_VERSION="$KUBERNETES_VERSION" KIND_NODE_IMAGE=$NODE_IMAGE AWS_EC2_METADATA_DISABLED=true "$@"
}

down() {
  local group
  # The first process dies with its parent, and takes every other with it.
  finish host
  [ -f "$LAB/cgroups" ] || return 0
  while read -r group; do
    await 30 remove_cgroup "$group"
  done <"$LAB/cgroups"
  rm -f "$LAB/cgroups" "$LAB/ready"
}

up() {
  down
  "$HERE/images.sh" fetch "$LAB"
  rm -rf "${LAB:?}/home" "$LAB/host.log"
  # kind mounts the last into every node.
  mkdir -p "$LAB"/{home,tmp} /lib/modules
  own_cgroups >"$LAB/cgroups"
  launch host "$0" enter "$LAB"
  await 30 test -f "$LAB/ready" || die "the host did not start: $(cat "$LAB/host.log")"
  "$0" run podman rm --all --force --volumes --time 0 >/dev/null
  "$0" run podman image prune --force >/dev/null
  "$0" run "$HERE/images.sh" build "$LAB" "$(rustc --print sysroot)" "${CARGO_HOME:-$HOME/.cargo}"
}

action=${1:-}
shift || true
case $action in
  up | run | down | boot) "$action" "$@" ;;
  enter)
    join_cgroups
    exec unshare --net --mount --ipc --cgroup --pid --fork --kill-child --mount-proc "$0" boot "$LAB"
    ;;
  *) die "unknown action '$action'; see the top of $0" ;;
esac
