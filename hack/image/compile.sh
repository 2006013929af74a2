#!/usr/bin/env bash
# Runs inside the Dockerfile: builds a static binary, and lays the image's files out.
#
#   compile.sh amd64|arm64 CACHE_FOLDER ROOT_FOLDER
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

export CARGO_TARGET_DIR=$2 RUSTFLAGS="-C target-feature=+crt-static -C linker=$cpu-linux-gnu-gcc"
cargo build --locked --release --target "$target"
"$(dirname "$0")/assemble.sh" "$2/$target/release/cloud-controller-manager" "$3"
