#!/usr/bin/env bash
# Runs the tests, and installs what they need into a cache folder.
#
#   hack/test.sh [--all] [FILTER...]
#
# A layer that cannot run here is reported as skipped. With --all, that is a failure.
set -euo pipefail
# shellcheck source=hack/lib/tools.sh
. "$(dirname "$0")/lib/tools.sh"
# shellcheck source=hack/lab/openstack/ovn.sh
. "$ROOT/hack/lab/openstack/ovn.sh"
cd "$ROOT"

ALL=
if [ "${1:-}" = --all ]; then
  ALL=1
  shift
fi
ARGUMENTS=(--include-ignored "$@")
SKIPPED=

# skip LAYER FILTER REASON
skip() {
  [ -z "$ALL" ] || die "the test layer '$1' cannot run: $3"
  ARGUMENTS+=(--skip "$2")
  SKIPPED+="skipped: $1 ($3)"$'\n'
}

has cargo || die "cargo is missing. Install Rust 1.95 or later."
require curl openssl etcd kube-apiserver kubectl

provide kube-scheduler || skip "client-go exclusion" client_go "kube-scheduler is missing"

provide helm kube-controller-manager kube-scheduler || skip "Helm chart" helm_ "helm or a control-plane program is missing"

provide kube-controller-manager || skip "early failover" with_a_controller_manager "kube-controller-manager is missing"

provide helm prometheus promtool || skip "Prometheus" monitoring:: "put helm, prometheus and promtool on PATH"

if [ "$(id -u)" != 0 ] || [ ! -d /sys/fs/cgroup/memory ]; then
  skip kind on_kind_ "its lab needs root, on Linux with cgroup v1"
elif ! provide podman debootstrap runc ip iptables kind helm kubeadm kubelet kube-{proxy,controller-manager,scheduler}; then
  skip kind on_kind_ "install the packages that .ci/run lists"
fi

if moto=$(provide_python moto hack/requirements-moto.txt); then
  ln -sf "$moto/bin/moto_server" "$CACHE/bin/"
else
  skip "moto" moto_ "it could not be installed with python3 -m venv and pip"
fi

if ! provide mariadbd; then
  skip "real OpenStack" a_real_openstack "MariaDB could not be unpacked with apt; put mariadbd on PATH"
elif ! provide_python openstack hack/lab/openstack/requirements.txt >/dev/null; then
  skip "real OpenStack" a_real_openstack "it could not be installed; it needs Linux and Python 3.11 or later"
elif [ "$(id -u)" != 0 ] || [ ! -c /dev/net/tun ]; then
  skip "packets through OVN and HAProxy" carries_packets "its lab needs root, and /dev/net/tun"
elif ! provide ip iptables nsenter haproxy kube-proxy || ! provide_ovn; then
  skip "packets through OVN and HAProxy" carries_packets "it needs iproute2, iptables, kube-proxy, and apt with Debian's sources"
else
  export PACKETS=1
fi

# Most cluster tests wait on the controller's real timers, so more run at once than there are cores.
status=0
cargo test --locked --workspace --no-fail-fast -- --test-threads="${RUST_TEST_THREADS:-4}" "${ARGUMENTS[@]}" || status=$?
printf %s "$SKIPPED"
exit "$status"
