#!/usr/bin/env bash
# Runs inside the Dockerfile: builds a static binary, and lays the image's files out.
#
#   compile.sh amd64|arm64 CACHE_FOLDER ROOT_FOLDER
set -euo pipefail

case $1 in
  amd64) cpu=x86_64 ;;
  arm64) cpu=aarch64 ;;
  *) echo "cannot build for the architecture '$1'" >&2 && exit 1 ;;
esac
target=$cpu-unknown-linux-gnu
if [ "$cpu" != "$(uname -m)" ]; then
  apt-get update
  apt-get install --yes "crossbuild-essential-$1"
  rustup target add "$target"
fi

export CARGO_TARGET_DIR=$2 RUSTFLAGS="-C target-feature=+crt-static -C linker=$cpu-linux-gnu-gcc"
cargo build --locked --release --target "$target"
"$(dirname "$0")/assemble.sh" "$2/$target/release/cloud-controller-manager" "$3"
