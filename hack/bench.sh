#!/usr/bin/env bash
# Measures a controller against a real etcd and kube-apiserver, and a stand-in cloud that adds
# 100 ms to each call. Linux only. hack/bench.sh --help lists the options.
set -euo pipefail
# shellcheck source=hack/lib/tools.sh
. "$(dirname "$0")/lib/tools.sh"
cd "$ROOT"

require cargo curl openssl etcd kube-apiserver unshare ip
cargo build --locked --release --workspace

# Only loopback exists in here, so no controller can reach a metadata service or a real cloud.
# shellcheck disable=SC2016 # The inner shell expands it.
exec unshare --net --map-root-user sh -c 'ip link set lo up && exec "$@"' sh "$TARGET/release/bench" "$@"
