#!/usr/bin/env bash
# Makes what kind and the Dockerfile would pull, with no registry. host.sh runs it.
#
#   images.sh fetch FOLDER                           Debian and the crates; this needs the network
#   images.sh build FOLDER RUST_SYSROOT CARGO_HOME   the images, in Podman's store
set -euo pipefail
HERE=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=hack/lib/tools.sh
. "$HERE/../../lib/tools.sh"

DEBIAN=$2/debian
PACKAGES=systemd,dbus,containerd,runc,containernetworking-plugins,iptables,iproute2,busybox-static,ca-certificates,gcc,libc6-dev

fetch() {
  cargo fetch --quiet --locked --manifest-path "$ROOT/Cargo.toml" --target "$(rustc --print host-tuple)"
  [ "$(cat "$DEBIAN.packages" 2>/dev/null)" != $PACKAGES ] || return 0
  echo "Installing Debian into $DEBIAN" >&2
  rm -rf --one-file-system "$DEBIAN" "$DEBIAN.packages"
  # The systemd of later releases does not boot on cgroup v1.
  unshare --mount debootstrap --variant=minbase --include=$PACKAGES bookworm "$DEBIAN" >"$DEBIAN.log" ||
    die "debootstrap failed: $(tail -n 5 "$DEBIAN.log")"
  rm -rf "$DEBIAN"/{var/cache/apt,var/lib/apt,usr/share/doc}
  echo $PACKAGES >"$DEBIAN.packages"
}

# import_image NAME INPUTS COMMAND...: the command adds to a copy of Debian in $WORK/root, and prints
# the image's settings. It is left out if the image was last made from the same inputs.
import_image() {
  local name=$1 inputs settings
  inputs=$(cksum <<<"$PACKAGES $2" | cut -d' ' -f1)
  shift 2
  [ "$(podman image inspect --format '{{.Labels.inputs}}' "$name" 2>/dev/null)" != "$inputs" ] || return 0
  echo "Making $name" >&2
  cp -a "$DEBIAN" "$WORK/root"
  "$@" >"$WORK/settings"
  mapfile -t settings <"$WORK/settings"
  tar -C "$WORK/root" -c . | podman import --quiet "${settings[@]/#/--change=}" --change="LABEL inputs=$inputs" - "$name" >/dev/null
  rm -rf "$WORK/root"
}

# builder RUST_SYSROOT CARGO_HOME: stands in for the rust image, with the crates at hand.
builder() {
  mkdir -p "$WORK/root"/{rust,cargo/registry}
  cp -a "$1"/{bin,lib} "$WORK/root/rust/"
  cp -a "$2"/registry/{cache,index} "$WORK/root/cargo/registry/"
  [ ! -f "$2/config.toml" ] || cp "$2/config.toml" "$WORK/root/cargo/"
  printf 'ENV %s\n' PATH=/rust/bin:/usr/bin CARGO_HOME=/cargo CARGO_NET_OFFLINE=true
}

build() {
  WORK=$(mktemp -d)
  trap 'rm -rf "$WORK"' EXIT
  import_image "$(sed -n 's/^ARG BUILDER=//p' "$ROOT/Dockerfile")" "$(cat "$0" "$ROOT/Cargo.lock"; "$1/bin/rustc" --version)" builder "$@"
  import_image "$KIND_NODE_IMAGE" "$(cat "$HERE"/node-image.sh "$HERE"/node/*; kubeadm version)" "$HERE/node-image.sh" "$WORK/root"
}

case $1 in
  fetch) fetch ;;
  build) build "$3" "$4" ;;
  *) die "unknown action '$1'; see the top of $0" ;;
esac
