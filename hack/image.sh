#!/usr/bin/env bash
# Builds the image with Docker, Podman or Buildah. The name defaults to the chart's.
#
#   hack/image.sh [NAME:TAG [BUILD_ARGUMENT...]]
set -euo pipefail
# shellcheck source=hack/lib/tools.sh
. "$(dirname "$0")/lib/tools.sh"

image=${1:-$(default_image)}
shift || true
engine=${CONTAINER_ENGINE:-$(command -v docker || command -v podman || command -v buildah)} ||
  die "building the image takes docker, podman or buildah"
"$engine" build --tag "$image" "$@" "$ROOT"
echo "Built $image"
