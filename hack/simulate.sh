#!/usr/bin/env bash
# Runs the simulation in an optimized build, with many random histories.
#
#   hack/simulate.sh [FIRST..END]   the seeds (0..500). One in five also gives a history of Services, and one in ten of routes.
set -euo pipefail
cd "$(dirname "$0")/.."

SIMULATION_SEEDS=${1:-0..500} cargo test --locked --profile simulation --no-default-features \
  --features load-balancers,openstack,routes --lib simulation:: -- --nocapture
