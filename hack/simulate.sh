#!/usr/bin/env bash
# Runs the simulation's random histories in an optimized build.
#
#   hack/simulate.sh [FIRST..END]   the seeds (0..500)
set -euo pipefail
cd "$(dirname "$0")/.."

SIMULATION_SEEDS=${1:-0..500} cargo test --locked --profile simulation --no-default-features --lib \
  no_history_breaks_a_promise -- --nocapture
