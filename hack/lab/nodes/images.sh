#!/usr/bin/env bash
# Makes the lab's two images, with no registry: a pause image, and ours from the Dockerfile's last
# stage around a binary that is already built.
#
#   images.sh BINARY OUTPUT_FOLDER
set -euo pipefail
# shellcheck source=hack/lib/tools.sh
. "$(dirname "$0")/../../lib/tools.sh"
binary=$1 output=$2
work=$output/work
mkdir -p "$work/ours" "$work/pause"

# build NAME:TAG FOLDER
build() {
  buildah --root "$work/storage" --runroot "$work/run" --storage-driver vfs build --quiet --pull-never \
    --isolation chroot --tag "docker-archive:$output/${2##*/}.tar:$1" "$2" >/dev/null
}

"$ROOT/hack/image/assemble.sh" "$binary" "$work/ours/out"
strip "$work/ours/out/bin/cloud-controller-manager"
# Unlike the release, a test build is linked dynamically.
{ ldd "$binary" || true; } | { grep -o '/[^ ]*' || true; } | xargs -r cp --dereference --parents -t "$work/ours/out"
sed -n '/^FROM scratch/,$p' "$ROOT/Dockerfile" | sed 's|--from=build /||' >"$work/ours/Dockerfile"
build "$(default_image)" "$work/ours"

cp "$(command -v busybox)" "$work/pause/"
printf '%s\n' 'FROM scratch' 'COPY busybox /' 'ENTRYPOINT ["/busybox", "sleep", "1000000"]' >"$work/pause/Dockerfile"
build localhost/pause:lab "$work/pause"
rm -rf "$work"
