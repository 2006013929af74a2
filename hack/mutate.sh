#!/usr/bin/env bash
# Switches off each guard in turn, in a copy of the source, and expects the simulation to catch it.
# With --check, only makes sure that each guard can still be found.
set -euo pipefail
# shellcheck source=hack/lib/tools.sh
. "$(dirname "$0")/lib/tools.sh"

CHECK_ONLY=${1:-}
COPY=$CACHE/mutant
survivors=0

# Another profile gives a mutant other file names, so that cargo never takes it for the real source.
simulate() {
  (cd "$COPY" && CARGO_TARGET_DIR=$TARGET SIMULATION_SEEDS=0..200 cargo test --locked --workspace --lib \
    --config profile.test.package.ccm-rs.debug=0 no_history_breaks_a_promise 2>&1)
}

if [ -z "$CHECK_ONLY" ]; then
  rm -rf "$COPY" && mkdir "$COPY"
  (cd "$ROOT" && git ls-files -z | xargs -0 cp --parents -t "$COPY")
  simulate >/dev/null || die "the simulation fails with every guard in place"
fi

# mutate GUARD FILE OLD NEW
mutate() {
  local source output
  source=$(<"$ROOT/$2")
  [[ $source == *"$3"* ]] || die "$2 no longer holds the guard '$1'"
  [ -z "$CHECK_ONLY" ] || return 0
  printf '%s\n' "${source/"$3"/"$4"}" >"$COPY/$2"
  output=$(simulate) || true
  cp "$ROOT/$2" "$COPY/$2"
  [[ $output != *"could not compile"* ]] || die "without '$1' the source does not compile: $output"
  if [[ $output =~ broken\ promise:\ ([^\(]*) ]]; then
    printf 'caught    %-42s %s\n' "$1" "${BASH_REMATCH[1]}"
  else
    printf 'SURVIVED  %s\n' "$1"
    survivors=$((survivors + 1))
  fi
}

lifecycle=src/controllers/node/rules/lifecycle.rs
writer=src/controllers/node/writer.rs
mutate "the witness" $lifecycle '!is_proven && !observation.has_witness' false
mutate "the second look" $lifecycle 'unrenewed_for.min(observation.unchanged_for)' 'needed'
mutate "the kubelet's heartbeat" $lifecycle 'unrenewed_for.min(observation.unchanged_for)' 'observation.unchanged_for'
mutate "seen alive while absent" $lifecycle 'else if lives_elsewhere {' 'else if false {'
mutate "a failure is no absence" src/controllers/node/batch.rs 'self.report(&answers);' \
  'for a in &mut answers { if let Answer::Failed(why) = a { *a = Answer::Absent(why.clone()); } }'
mutate "a deletion's preconditions" $writer 'Preconditions { uid, resource_version }' 'Preconditions::default()'
mutate "a deletion's version" $writer 'Preconditions { uid, resource_version }' 'Preconditions { uid, resource_version: None }'
mutate "the version on an edit" $writer '"resourceVersion": node.resource_version,' ''
mutate "the UID on addresses" $writer '"metadata": {"uid": node.uid}' '"metadata": {}'
mutate "addresses first" src/controllers/node/rules/plan.rs 'Some(addresses) => Some(Write::Addresses(addresses)),' \
  'Some(addresses) => Some(if self.edit.is_empty() { Write::Addresses(addresses) } else { Write::Edit(&self.edit) }),'
mutate "an instance has one node" src/controllers/node/rules/matching.rs 'other.name != node.name &&' 'false &&'
mutate "compare-and-swap on the Lease" src/kubernetes/election/lease.rs 'lease.metadata.name =' \
  'lease.metadata.resource_version = None; lease.metadata.name ='
mutate "waiting for the Lease to expire" src/kubernetes/election/lease.rs 'if Instant::now() < expiry' 'if false'
mutate "no write outlasts the Lease" src/kubernetes/client/throttle.rs 'DEADLINE.min(pass.time_left)' 'DEADLINE'
mutate "writes end before a release" src/manager/leadership.rs 'fence.close().await;' 'fence.close().now_or_never();'
mutate "deleting at all" $lifecycle 'plan.delete = true;' ''
[ "$survivors" = 0 ]
