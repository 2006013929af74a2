#!/usr/bin/env bash
# Renders manifests/plain from the chart. With --check, fails if they differ instead.
set -euo pipefail
# shellcheck source=hack/lib/tools.sh
. "$(dirname "$0")/lib/tools.sh"
cd "$ROOT"
require helm

render() {
  echo "# Rendered from the Helm chart by hack/render-manifests.sh."
  local values=provider=$1
  if [ "$1" = openstack ]; then
    echo "# First: kubectl -n kube-system create secret generic cloud-config --from-file=cloud.conf"
    values+=,secret.create=false
  fi
  # Helm's versions differ in their blank lines.
  helm template ccm-rs manifests/helm/cloud-controller-manager --namespace kube-system \
    --set "$values" | grep -v -e '^# Source:' -e '^ *$'
}

for provider in aws openstack fake; do
  file=manifests/plain/$provider.yaml
  if [ "${1:-}" = --check ]; then
    render "$provider" | diff -u "$file" - || die "$file is out of date; run hack/render-manifests.sh"
  else
    render "$provider" >"$file"
  fi
done
