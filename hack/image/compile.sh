#!/usr/bin/env bash
# Runs inside the Dockerfile: builds a static binary, and lays the image's files out.
#
#   compile.sh amd64|arm64 release|kind CACHE_FOLDER ROOT_FOLDER
set -euo pipefail

# Some builders leave the architecture empty unless one was asked for.
architecture=${1:-$(dpkg --print-architecture)}
case $architecture in
  amd64) cpu=x86_64 ;;
  arm64) cpu=aarch64 ;;
  *) echo "cannot build for the architecture '$architecture'" >&2 && exit 1 ;;
esac
target=$cpu-unknown-linux-gnu
if [ "$cpu" != "$(uname -m)" ]; then
  apt-get update
  apt-get install --yes "crossbuild-essential-$architecture"
  rustup target add "$target"
fi

profile=$2 cache=$3 root=$4
features=()
[ "$profile" != kind ] || features=(--no-default-features --features load-balancers)
export CARGO_TARGET_DIR=$cache RUSTFLAGS="-C target-feature=+crt-static -C linker=$cpu-linux-gnu-gcc"
cargo build --locked --profile "$profile" "${features[@]}" --target "$target"
"$(dirname "$0")/assemble.sh" "$cache/$target/$profile/cloud-controller-manager" "$root"
