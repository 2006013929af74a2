#!/usr/bin/env bash
# Checks formatting and lints, in every language here.
set -euo pipefail
# shellcheck source=hack/lib/tools.sh
. "$(dirname "$0")/lib/tools.sh"
cd "$ROOT"

require actionlint cargo-deny helm ruff shellcheck
cargo fmt --all --check
cargo clippy --locked --workspace --all-targets -- --deny warnings
# The feature aws is left out, since the SDK would be checked again for it, which takes minutes.
for features in "" load-balancers routes openstack openstack,load-balancers openstack,routes; do
  cargo clippy --locked --no-default-features --features "$features" -- --deny warnings
done
cargo deny --locked check --config hack/deny.toml --hide-inclusion-graph bans licenses sources
find hack -name '*.sh' -exec shellcheck --external-sources .ci/run {} +
ruff check --no-cache --quiet .
ruff format --no-cache --quiet --check .
"$(provide_python lint hack/requirements-lint.txt)/bin/mypy" --strict --ignore-missing-imports --cache-dir=/dev/null hack/lab/openstack
actionlint
helm lint --quiet --strict --set provider=aws manifests/helm/cloud-controller-manager
hack/mutate.sh --check
