#!/usr/bin/env bash
# Runs the tests, and installs what they need into a cache folder.
#
#   hack/test.sh            the quick layers
#   hack/test.sh FILTER...  the tests of any layer whose names hold one of these words
#   hack/test.sh --all      every layer, and a few mutants. A layer that cannot run here is then a failure.
set -euo pipefail
# shellcheck source=hack/lib/tools.sh
. "$(dirname "$0")/lib/tools.sh"
# shellcheck source=hack/lab/openstack/ovn.sh
. "$ROOT/hack/lab/openstack/ovn.sh"
cd "$ROOT"

case "$*" in
  "") CHOICE=quick ;;
  --all) CHOICE=all ;;
  *-*) die "usage: hack/test.sh [--all | FILTER...]" ;;
  *) CHOICE=filter ;;
esac
SKIPS=()
SKIPPED=
STATUS=0

# skip LAYER FILTER REASON
skip() {
  [ $CHOICE != all ] || die "the test layer '$1' cannot run: $3"
  SKIPS+=(--skip "$2")
  SKIPPED+="left out: $1 ($3)"$'\n'
}

# Most cluster tests wait on the controller's real timers, so more run at once than there are cores.
run_tests() {
  cargo test --locked --workspace --no-fail-fast -- --test-threads="${RUST_TEST_THREADS:-4}" --include-ignored \
    "${SKIPS[@]}" "$@" || STATUS=$?
}

has cargo || die "cargo is missing. Install Rust 1.95 or later."
require curl openssl etcd kube-apiserver kubectl

provide kube-scheduler || skip "client-go exclusion" client_go "kube-scheduler is missing"

provide helm kube-controller-manager kube-scheduler || skip "Helm chart" helm_ "helm or a control-plane program is missing"

provide kube-controller-manager || skip "early failover" with_a_controller_manager "kube-controller-manager is missing"

provide helm prometheus promtool || skip "Prometheus" monitoring:: "put helm, prometheus and promtool on PATH"

if [ $CHOICE = quick ]; then
  skip kind on_kind_ "it is slow, and --all runs it"
elif [ "$(id -u)" != 0 ] || [ ! -d /sys/fs/cgroup/memory ]; then
  skip kind on_kind_ "its lab needs root, on Linux with cgroup v1"
elif ! provide podman debootstrap runc ip iptables kind helm kubeadm kubelet kube-{proxy,controller-manager,scheduler}; then
  skip kind on_kind_ "install the packages that .ci/run lists"
fi

if moto=$(provide_python moto hack/requirements-moto.txt); then
  ln -sf "$moto/bin/moto_server" "$CACHE/bin/"
else
  skip "moto" moto_ "it could not be installed with python3 -m venv and pip"
fi

if [ $CHOICE = quick ]; then
  skip "real OpenStack, and packets through OVN and HAProxy" a_real_openstack "it is slow, and --all runs it"
elif ! provide mariadbd; then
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

case $CHOICE in
  quick)
    skip "the simulation of Services" simulation::services:: "hack/simulate.sh runs it, and so does --all"
    run_tests
    ;;
  filter) run_tests "$@" ;;
  all)
    # These have a clock of their own, so they can do with the time that the other tests leave idle.
    log=$(mktemp)
    nice -n 19 sh -c 'hack/simulate.sh && hack/mutate.sh --some' >"$log" 2>&1 &
    simulation=$!
    run_tests --skip simulation:: --skip a_real_openstack
    if wait "$simulation"; then
      grep -E '^([0-9]+ histories|test result|caught)' "$log"
    else
      cat "$log"
      STATUS=1
    fi
    rm "$log"
    # By themselves, since they count lost requests and OpenStack needs both cores.
    run_tests a_real_openstack
    ;;
esac
printf %s "$SKIPPED"
exit "$STATUS"
