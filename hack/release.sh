#!/usr/bin/env bash
# Pushes the image and the chart, and lays out the files to attach to a release. The release workflow
# runs it, logged in to the registry and with a buildx builder for both architectures.
#
#   hack/release.sh VERSION REGISTRY FOLDER
set -euo pipefail
# shellcheck source=hack/lib/tools.sh
. "$(dirname "$0")/lib/tools.sh"

[ $# = 3 ] || die "usage: hack/release.sh VERSION REGISTRY FOLDER"
version=$1 registry=$2 folder=$3
[ "$(default_image)" = "localhost/ccm-rs:$version" ] || die "the chart's appVersion is not $version"
grep -qxF "version = \"$version\"" "$ROOT/Cargo.toml" || die "the version in Cargo.toml is not $version"
require helm
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$folder"

build() {
  CONTAINER_ENGINE=docker "$ROOT/hack/image.sh" "$registry/ccm-rs:$version" --platform linux/amd64,linux/arm64 "$@"
}

# Nothing is pushed until every file is made. The second build comes from the first one's cache.
build --output "type=local,dest=$work/image"
for architecture in amd64 arm64; do
  cp "$work/image/linux_$architecture/bin/cloud-controller-manager" "$folder/cloud-controller-manager-linux-$architecture"
done
cp -r "$ROOT/manifests/helm/cloud-controller-manager" "$work/chart"
cp "$ROOT"/manifests/plain/*.yaml "$folder/"
sed -i "s|localhost/ccm-rs|$registry/ccm-rs|" "$work/chart/values.yaml" "$folder"/*.yaml
helm package "$work/chart" --version "$version" --destination "$folder"
(cd "$folder" && sha256sum -- *) >"$work/SHA256SUMS"
mv "$work/SHA256SUMS" "$folder/"

build --push --provenance=mode=max
helm push "$folder/cloud-controller-manager-$version.tgz" "oci://$registry/charts"
