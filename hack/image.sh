#!/usr/bin/env bash
# Builds the image with Docker, Podman or Buildah. The name defaults to the chart's.
#
#   hack/image.sh [NAME:TAG [BUILD_ARGUMENT...]]
set -euo pipefail
# shellcheck source=hack/lib/tools.sh
. "$(dirname "$0")/lib/tools.sh"

image=${1:-$(default_image)}
shift || true
engine=$(container_engine)
build=("$engine" build)
if [ "$engine" = docker ]; then
  # Plain `docker build` passes over the builder that `docker buildx use` chose, which several platforms need.
  build=(docker buildx build)
  [[ " $* " =~ \ --(push|output) ]] || build+=(--load)
fi
"${build[@]}" --tag "$image" "$@" "$ROOT"
echo "Built $image"
