#!/usr/bin/env bash
# Measures a controller against a real etcd and kube-apiserver, and a stand-in cloud that adds
# 100 ms to each call. Linux only. hack/bench.sh --help lists the options.
set -euo pipefail
# shellcheck source=hack/lib/tools.sh
. "$(dirname "$0")/lib/tools.sh"

require cargo curl openssl etcd kube-apiserver unshare ip
[[ ! " $* " =~ \ --(failover|departures)\  ]] || require kube-controller-manager
if [[ " $* " =~ \ --(octavia|departures)\  ]]; then
  require mariadbd
  provide_python openstack "$ROOT/hack/lab/openstack/requirements.txt" >/dev/null
fi
# Built by itself, the controller has exactly the features that `cargo install` gives it.
if [[ ! " $* " =~ \ --(binary|help)\  ]]; then
  cargo build --locked --release --manifest-path "$ROOT/Cargo.toml"
  set -- --binary "$TARGET/release/cloud-controller-manager" "$@"
fi
bench=$(cargo bench --locked --no-run --manifest-path "$ROOT/hack/bench/Cargo.toml" --message-format=json-render-diagnostics |
  sed -n 's/.*"executable":"\([^"]*\)".*/\1/p')

namespaces=(--net)
[ "$(id -u)" = 0 ] || namespaces+=(--map-root-user)
# Only loopback exists in here, so no controller can reach a metadata service or a real cloud.
# shellcheck disable=SC2016 # The inner shell expands it.
exec unshare "${namespaces[@]}" sh -c 'ip link set lo up && exec "$@"' sh "$bench" "$@"
