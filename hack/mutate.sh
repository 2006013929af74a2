#!/usr/bin/env bash
# Switches off each guard in turn, in a copy of the source, and expects the simulation to fail in the way that is named.
#
#   hack/mutate.sh [PATTERN]  only the guards whose names match this regular expression
#   hack/mutate.sh --some     only three, which the commit chooses
#   hack/mutate.sh --check    only makes sure that each guard can still be found
set -euo pipefail
# shellcheck source=hack/lib/tools.sh
. "$(dirname "$0")/lib/tools.sh"

CHOICE=${1:-}
COPY=$CACHE/mutant
survivors=0

GUARDS=$(sed -n 's/^mutate "\([^"]*\)".*/\1/p' "$0")
case $CHOICE in
  --check) CHOSEN= ;;
  --some) CHOSEN=$(sort --random-sort --random-source=<(git -C "$ROOT" rev-parse HEAD) <<<"$GUARDS" | sed -n 1,3p) ;;
  *) CHOSEN=$(grep -E -e "$CHOICE" <<<"$GUARDS") || die "no guard matches '$CHOICE'" ;;
esac

# simulate TEST [CARGO OPTION...]
simulate() {
  (cd "$COPY" && CARGO_TARGET_DIR=$TARGET SIMULATION_SEEDS=${SEEDS:-0..500} RUST_BACKTRACE=0 \
    cargo test --locked --no-default-features --features load-balancers,openstack,routes --lib "$@" 2>&1)
}

# Other settings give a mutant's crates other file names, so that cargo never takes them for the real source.
# A scenario is quick to run, and so is not optimized.
SCENARIO_BUILD=(--config=profile.test.package.ccm-{rs,provider,openstack}.debug=0)
HISTORY_BUILD=(--profile simulation --config=profile.simulation.package.ccm-{rs,provider}.opt-level=1)

if [ -n "$CHOSEN" ]; then
  rm -rf "$COPY" && mkdir "$COPY"
  (cd "$ROOT" && git ls-files -z | xargs -0 cp --parents -t "$COPY")
fi

# hack/test.sh runs the simulation itself before it asks for some.
if [[ $CHOICE != --* ]]; then
  SEEDS=0..20 simulate simulation:: "${HISTORY_BUILD[@]}" >/dev/null || die "the simulation fails with every guard in place"
fi

# breaks_promise TEST PROMISE: one of the test's random histories fails, and by that promise.
breaks_promise() {
  output=$(SIMULATION_UNTIL=$2 simulate "$1" "${HISTORY_BUILD[@]}" -- --nocapture) && return 1
  [[ $output == *"a history failed"* ]]
}

# fails_scenario TEST: that one test fails a check of the simulation's, and the product does not panic.
fails_scenario() {
  output=$(simulate "$1" "${SCENARIO_BUILD[@]}") && return 1
  [[ $output == *"0 passed; 1 failed"* ]] && ! grep 'panicked at' <<<"$output" | grep -qv ' at src/simulation/'
}

# mutate GUARD FAILURE FILE OLD NEW. The failure is "TEST" for a scenario, and "TEST: PROMISE" for random histories.
mutate() {
  local test=${2%%: *} promise=${2#*: } source output is_caught=true
  source=$(<"$ROOT/$3")
  [[ $source == *"$4"* ]] || die "$3 no longer holds the guard '$1'"
  [ "$(grep -r "fn [a-z_0-9]*$test" "$ROOT/src" | wc -l)" = 1 ] || die "'$test' does not name exactly one test"
  grep -qxF "$1" <<<"$CHOSEN" || return 0

  printf '%s\n' "${source/"$4"/"$5"}" >"$COPY/$3"
  if [ "$promise" = "$test" ]; then
    fails_scenario "$test" || is_caught=false
  else
    breaks_promise "$test" "$promise" || is_caught=false
  fi
  cp "$ROOT/$3" "$COPY/$3"

  if $is_caught; then
    printf 'caught    %-44s %s\n' "$1" "$promise"
  else
    printf 'SURVIVED  %-44s %s\n' "$1" "$promise"
    tail -n 20 <<<"$output" | cut -c -300
    survivors=$((survivors + 1))
  fi
}

random=no_history_breaks_a_promise
live_nodes_stay="$random: no node of a live machine is deleted"
holder_writes="$random: only the Lease's holder writes"
lease_expires="$random: the Lease is not taken before it expires"
node=src/controllers/node
lifecycle=$node/rules/lifecycle.rs
kubelet=$node/rules/kubelet.rs
eviction=$node/rules/eviction.rs
apply=$node/worker/apply.rs
splitting=$node/lookups/splitting.rs
lease=src/kubernetes/election/lease.rs
leadership=src/manager/leadership.rs

# Deletions
mutate "deleting at all" "$random: a dead node is deleted" $lifecycle 'plan.delete = true;' ''
mutate "the witness" "$live_nodes_stay" $lifecycle '!is_proven && !observation.has_witness' false
mutate "a witness for both answers" do_not_second_one_wrong_answer $node/rules/witness.rs \
  'asked >= *self.0.get_or_insert(answered) + CONFIRMATION_DELAY' true
mutate "a witness is found by ID" is_no_witness $node/rules/witness.rs 'node.provider_id.is_some() &&' ''
mutate "a second choice of witnesses" witnesses_that_died_too $node/lookups/batch.rs \
  'result.needs_more_witnesses(&member.request)' false
mutate "asking without the witnesses" a_witness_that_fails $splitting 'alone.is_waiting() &&' 'false &&'
mutate "the second look" "$live_nodes_stay" $kubelet 'unrenewed_for.min(answers_span)' 'needed(duration)'
mutate "the kubelet's heartbeat" "$live_nodes_stay" $kubelet 'unrenewed_for.min(answers_span)' 'answers_span'
mutate "seen alive while absent" "$live_nodes_stay" $lifecycle 'else if lives_elsewhere {' 'else if false {'
mutate "a failure is no absence" "$live_nodes_stay" $node/lookups/cloud_caller.rs 'matching::refuse_contested(' \
  'for a in &mut answers { if let Answer::Failed(why) = a { *a = Answer::Absent(why.clone()); } } matching::refuse_contested('
mutate "a zone that vanishes" "$live_nodes_stay" $lifecycle '!is_proven && is_zone_in_doubt' false
mutate "a zone is seen in both answers" the_cloud_leaves_out $node/rules/history.rs \
  'answers.zone_witnesses.note(answer, !witness_check.is_zone_missing, asked, answered)' '!witness_check.is_zone_missing'
mutate "a lone node is not held" a_zone_that_was_emptied $node/rules/witness.rs 'unseen > 1' 'unseen > 0'
mutate "a deletion's preconditions" "$live_nodes_stay" $node/writer.rs 'Preconditions { uid, resource_version }' 'Preconditions::default()'
mutate "a deletion's version" "$random: no Ready node is deleted" $node/writer.rs \
  'Preconditions { uid, resource_version }' 'Preconditions { uid, resource_version: None }'
mutate "the version of the evidence" while_their_deletions_queue $apply 'timed.resource_version != node.resource_version' false
mutate "evidence expires" while_their_deletions_queue $node/observer.rs \
  'Instant::now() + EVIDENCE_LIFE' 'Instant::now() + EVIDENCE_LIFE * 100'
mutate "the log before a deletion" "$random: every deletion has a record" $node/worker/write.rs '"sending a deletion"' '""'
mutate "a deletion without a reply" whose_reply_is_lost $node/worker/run.rs 'worker.applier.note_node_deleted(&worker.context);' ''
mutate "Events on SIGTERM" queued_events_are_sent $leadership 'timeout(FLUSH_AFTER_RELEASE,' 'timeout(Duration::ZERO,'

# Evictions
mutate "evictions: the poll wakes the node" has_its_taint_within $node/poll.rs 'nodes.wake_watchers_of(&node.name);' ''
mutate "evictions: the poll yields" the_poll_costs $node/poll.rs 'if provider.is_throttled()' 'if false'
mutate "evictions: the cloud's word" pods_stay_on_a_machine $eviction '&& is_down(answer)' ''
mutate "evictions: a second answer" over_before_the_second_look $kubelet 'judge(heartbeat, down_for, renewal_period)' Kubelet::Silent
mutate "evictions: a silent kubelet" pods_stay_on_a_machine $kubelet 'unrenewed_for.min(answers_span)' answers_span
mutate "evictions: a Lease to be silent in" exempt_or_has_no_lease $kubelet 'renew_time: None, .. } =>' 'renew_time: None, .. } if false =>'
mutate "evictions: silent is not off" has_its_taint_within $eviction '} else if is_off {' '} else if true {'
mutate "evictions: off by two answers" forced_off_only_once $eviction 'is_confirmed && ' ''
mutate "evictions: a stopped machine's pods stay" "$random: a stopped machine keeps its pods" $eviction '|| policy.out_of_service' '|| true'
mutate "evictions: ccm-rs/keep" exempt_or_has_no_lease $eviction 'if node.keep' 'if false'
mutate "evictions: the delay" exempt_or_has_no_lease $eviction 'observation.down_for < policy.deletion_delay' false
mutate "evictions: switched off" exempt_or_has_no_lease $eviction 'policy.acts_early &&' ''
mutate "evictions: the brake" over_a_fifth $eviction 'if observation.is_mass_shutdown' 'if false'
mutate "evictions: only while it is early" a_mass_shutdown_is_left $eviction '&& !is_given_up' ''
mutate "evictions: no brake for old stops" stopped_long_ago $node/shutdowns.rs 'node.ready != Ready::Unknown' true
mutate "evictions: fresh evidence" an_eviction_that_queued $apply 'write.needs_fresh_evidence(&node)' 'write == rules::Write::Delete'
mutate "evictions: the record" "$random: every eviction has a record" $node/worker/write.rs '"sending an eviction"' '""'
mutate "evictions: a Ready that is left over" outlast_a_change_of_leader src/kubernetes/nodes/node.rs '&& self.last_heartbeat.is_none()' ''
mutate "evictions: lifted when it runs" outlast_a_change_of_leader $node/rules/recovery.rs 'instance.state == State::Running' false
mutate "evictions: lifted on a renewal" outlast_a_change_of_leader $kubelet '**last != **renew_time' false
mutate "evictions: lifted before Ready" before_it_is_ready $kubelet 'None => *renewed_lately &&' 'None => false &&'
mutate "evictions: the wait for volumes" a_deletion_waits_for_volumes $lifecycle 'if waits_for_volumes(node, observation)' 'if false'

# Matching and writing
mutate "an instance has one node" "$random: no node gets a wrong address" $node/rules/matching.rs 'other.name != node.name &&' 'false &&'
mutate "the contest in a batch" in_one_batch $node/lookups/cloud_caller.rs 'matching::refuse_contested(&queries, &mut answers);' ''
mutate "the reservation of an instance" an_instance_is_reserved $apply 'context.reservations.reserve(&mut self.reservation, instance_id, &node.name)' 'Ok(())'
mutate "a stale answer" an_answer_is_dropped $node/rules/staleness.rs 'asked.uid != current.uid || then != now' false
mutate "the version on an edit" "$random: other writers' taints survive" $node/writer.rs '"resourceVersion": node.resource_version,' ''
mutate "the version on addresses" arrives_late $node/writer.rs ', "resourceVersion": node.resource_version})' '})'
mutate "addresses first" "$random: no node is untainted while incomplete" $node/rules/plan.rs 'Some(addresses) => Some(Write::Addresses(addresses)),' \
  'Some(addresses) => Some(if self.edit.is_empty() { Write::Addresses(addresses) } else { Write::Edit(&self.edit) }),'
mutate "success is read from the reply" refused_or_undone $node/worker/write.rs 'write.was_kept(node, &reply)' true

# Confining a fault
mutate "a new config is tried at once" a_new_config_is_tried_at_once $node/controller.rs 'nodes.wake_watchers();' ''
mutate "splitting a batch" "$random: while others ail" $splitting 'members.is_empty() ||' 'true ||'
mutate "no splitting while throttled" an_outage_costs $splitting 'members.is_empty() || self.batch.provider.is_throttled()' 'members.is_empty()'
mutate "a queue for failing nodes" every_call_holds_up_no_other $node/lookups/queues.rs 'bad_lookups(&request.node) > 0' 'bad_lookups(&request.node) > 999'
mutate "backoff" in_the_wrong_project $node/schedule.rs 'failed_tries.saturating_sub(2)' 0
mutate "the newest write goes next" a_webhook_that_hangs $node/write_queue.rs '= !self.is_newest_next' '= false'
mutate "retries leave room" a_webhook_that_hangs $node/write_queue.rs 'self.retrying >= most_retrying' false
mutate "adapting to 429s" concurrency_adapts src/kubernetes/client/throttle.rs 'in_flight.was_rejected();' 'drop(in_flight);'
mutate "the audit of the cache" a_restored_etcd src/kubernetes/follow/audit.rs 'sleep(pause).await;' 'sleep(pause * 100).await;'

# The Lease
mutate "compare-and-swap on the Lease" "$lease_expires" $lease 'lease.metadata.name =' 'lease.metadata.resource_version = None; lease.metadata.name ='
mutate "waiting for the Lease to expire" "$lease_expires" $lease 'if Instant::now() < expiry' 'if false'
mutate "a cleared Lease ends the term" whose_lease_is_cleared $lease 'if holder != self.identity {' 'if !holder.is_empty() && holder != self.identity {'
mutate "no write outlasts the Lease" "$holder_writes" src/kubernetes/client/throttle.rs 'DEADLINE.min(guard.time_left)' 'DEADLINE'
mutate "writes end before a release" "$holder_writes" $leadership 'fence.close().await;' 'fence.close().now_or_never();'
mutate "stepping down" gives_way $leadership ', if can_step_down' ', if false'
mutate "a standby must see nodes" a_standby_that_stops src/manager/fitness.rs 'shared.nodes.synced().await;' ''
mutate "refused credentials go last" with_refused_credentials src/manager/fitness.rs '{ HEAD_START }' '{ Duration::ZERO }'

# Load balancers
services=no_history_of_services
foreign_stays="$services: nothing foreign is changed"
no_leak="$services: nothing of ours leaks"
members_converge="$services: members and restrictions converge"
all_converge="$services: every load balancer converges"
not_exposed="$services: nothing is ever more exposed"
octavia=providers/openstack/src/load_balancers
controller=src/controllers/service
mutate "balancers: a name is no proof" "$foreign_stays" $octavia/ownership.rs 'balancer.name == names.legacy
                ||' 'true ||'
mutate "balancers: our finalizer is no proof" appears_after_our_finalizer $octavia/ownership.rs '== Finalizer::Inherited' '!= Finalizer::Absent'
mutate "balancers: others' listeners" "$services: a port works until its replacement does" $octavia/observation.rs 'listener.tags.contains(&names.balancer)' true
mutate "balancers: the last to leave" has_lost_its_listener $octavia/rules/cleanup.rs '!is_shared && ' ''
mutate "balancers: one made by hand stays" outlives_its_last_guest $octavia/rules/cleanup.rs '(role == Role::Owner || is_left_to_us)' true
mutate "balancers: a detached floating IP" "$no_leak" $octavia/observe.rs 'detached: known' 'detached: Vec::new()'
mutate "balancers: the security group goes" "$no_leak" $octavia/rules/cleanup.rs 'removal(facts, groups, None)' 'removal(facts, &groups[..0], None)'
mutate "balancers: other groups on a port" "$foreign_stays" $octavia/writer.rs 'groups.retain(|other| other != group);' 'groups.clear();'
mutate "balancers: no backend changes nothing" "$services: members are never emptied" $octavia/rules/members.rs 'if members.hosts.is_empty() {' 'if false {'
mutate "balancers: the last member is read afresh" that_an_operator_left $octavia/member_writer.rs 'rows.iter().any(|row| staying.is_served_by(row))' true
mutate "balancers: a failed read is no absence" the_list_of_load_balancers_fails $octavia/requests.rs 'api.list(&request, |_| false).await' \
  'Ok(api.list(&request, |_| false).await.unwrap_or_default())'
mutate "balancers: one writer for each" join_one_load_balancer $octavia/session_state.rs 'lock.was_written_since(as_of)' false
mutate "balancers: a published one is kept" only_before_it_is_published $octavia/rules/decide.rs \
  'was_published || !is_only_ours || !has_no_floating_ip' false
mutate "balancers: the fence" waited_past_a_sigterm providers/openstack/src/api/client.rs 'if !may_send()' 'if false'
mutate "balancers: a creation without a reply" lands_late $controller/attempts.rs '+ UNCONFIRMED_PAUSE' '+ Duration::ZERO'
mutate "balancers: the finalizer comes first" until_the_finalizer $controller/attempts.rs 'may_create || !id.part.may_create()' true
mutate "balancers: the finalizer is added" "$all_converge" $controller/rules.rs '!plan.changes.is_empty()' false
mutate "balancers: the finalizer goes last" "$no_leak" $controller/rules.rs '!service.is_wanted && plan.is_settled()' '!service.is_wanted'
mutate "balancers: the version on a Service" no_other_finalizer $controller/rules.rs 'json!(object.resource_version)' 'Value::Null'
mutate "balancers: reading afresh" within_one_refresh $controller/open_session.rs 'refresh.mul_f64(' 'refresh.mul_f64(9.0 + '
mutate "balancers: a change that is undone" keeps_undoing $controller/attempts.rs 'times >= MOST_REPEATS' 'times == u8::MAX'

# The parts of a load balancer
mutate "parts: a failure holds up no other" "$members_converge" $controller/attempts.rs 'in plan.ready_changes()' 'in plan.ready_changes().into_iter().take(1)'
mutate "parts: a failure backs off" rejects_for_good $controller/attempts.rs 'self.retries.retry_at(id).max(' 'None.max('
mutate "parts: a change waits for others" until_its_ranges providers/api/src/load_balancer/plan.rs '!is_waiting(change)' true
mutate "parts: a rejected write is divided" "$members_converge" $octavia/session.rs 'state.rejected.insert(id);' ''
mutate "parts: a bad value is not sent" "$members_converge" $octavia/member_subnets.rs 'in_use.contains(id) ||' 'true ||'
mutate "parts: a private Service waits" "$services: meant to be private waits" $octavia/rules/refusals.rs ' && wanted.problems.of_exposure.is_empty()' ''
mutate "parts: ranges only narrow meanwhile" keeps_what_it_had $octavia/rules/source_ranges.rs 'if checked.may_expose {' 'if true {'
mutate "parts: the last working value" keeps_what_it_had $octavia/annotations.rs 'Some(last) if self.is_refused' 'Some(last) if false'
mutate "parts: no address before the ranges" until_its_ranges $octavia/rules/floating_ip.rs 'change.after(restrictions)' 'change.after(restrictions.take(0))'
mutate "parts: no address before the work" until_its_ranges $controller/rules.rs 'if has_work && service.ingress.is_empty()' 'if false'
mutate "parts: members need no finalizer" status_or_metadata $controller/attempts.rs ' || !id.part.may_create()' ''
mutate "parts: a refused write backs off" status_or_metadata $controller/writer.rs ' || self.retries.is_backing_off(&section)' ''
mutate "parts: a cleanup waits for a creation" is_unconfirmed $controller/worker.rs '!service.is_wanted && self.attempts.unconfirmed_until().is_some()' false
mutate "parts: only what left is unconfirmed" that_was_throttled $octavia/writer.rs 'if failure.is_unanswered' 'if failure.status.is_none()'
mutate "parts: a hung call gives up its permit" whose_calls_hang $controller/context.rs 'drop(permit);' ''
mutate "parts: new nodes are no repeat" keep_joining $controller/worker.rs 'self.attempts.note_other_nodes();' ''
mutate "parts: pools are read side by side" go_side_by_side $octavia/observe.rs 'buffer_unordered(readers)' 'buffer_unordered(1)'
mutate "parts: reading yields to the deadline" over_several $octavia/observe.rs 'index < readers ||' 'true ||'
mutate "parts: a plan that stays outdated" a_faulty_provider $controller/attempts.rs '>= MOST_OUTDATED_PLANS' '> u8::MAX - 1'
mutate "parts: a wait takes time" a_faulty_provider src/cloud/guarded/load_balancers.rs 'started + SHORTEST_WAIT' started
mutate "parts: a panic in a claim" a_faulty_provider src/cloud/guarded/load_balancers.rs 'catch(|| self.0.claim(service))' 'Ok(self.0.claim(service))'
mutate "parts: a list overrides the cache" after_etcd_is_restored src/kubernetes/follow/follower.rs 'self.cache.put(object);' 'self.cache.put_if_newer(object);'
mutate "parts: a failing watch is not ready" cannot_watch_services $controller/metrics.rs 'store(!has_worked,' 'store(false,'
mutate "parts: a failed listener is sent again" "$all_converge" $octavia/rules/listeners.rs 'listener.provisioning_status != ERROR' true
mutate "parts: failed members are sent again" that_octavia_fails_to_push $octavia/members.rs 'self.failed.is_empty()' true

# Users' edits
reservation=$octavia/rules/reservation.rs
sharing=$octavia/rules/sharing.rs
mutate "edits: the inventory" while_no_replica_leads $controller/inventory.rs 'context.cache.note_in_the_cloud(&inventory.service_uids);' ''
mutate "edits: a stripped Service is remembered" replaced_whole $controller/cache.rs 'may_have_a_load_balancer |=' 'may_have_a_load_balancer ='
mutate "edits: the finalizer comes back" cannot_vanish $controller/rules.rs 'needs_finalizer && !has_finalizer' 'service.is_wanted && needs_finalizer && !has_finalizer'
mutate "edits: another project" another_projects $octavia/ownership.rs 'Some(made_in) if made_in == project' 'Some(_) if true'
mutate "edits: an empty list is read twice" leaves_out_a_row $octavia/requests.rs 'if rows.is_empty()' 'if false'
mutate "edits: a child that a list lacks" leaves_out_a_row $octavia/observe.rs '!listed.contains(&child.id)' false
mutate "edits: a listener by hand is not ours" "$foreign_stays" $octavia/observation.rs ' && names.is_child("listener", &listener.name)' ''
mutate "edits: a listener by hand keeps all" added_by_hand $octavia/rules/cleanup.rs ' && has_only_ours' ''
mutate "edits: a user's floating IP" a_users_own $reservation 'if !is_a_controllers(ip)' 'if false'
mutate "edits: keep-floatingip" was_named_or_is_older $reservation 'Some(true) => "keep-floatingip says so"' 'Some(true) => return None'
mutate "edits: a named address" was_named_or_is_older $reservation 'None if names(service, ip)' 'None if false'
mutate "edits: a reservation is recorded" was_named_or_is_older $reservation 'is_reserved && is_disposable(ip)' false
mutate "edits: and outlives its load balancer" was_named_or_is_older $reservation 'if !is_tagged ||' 'if true ||'
mutate "edits: an older address" was_named_or_is_older $reservation ' && is_younger' ''
mutate "edits: an address that another names" handed_over $reservation 'other.is_wanted && names(other, ip)' false
mutate "edits: an address swapped by hand" swapped_by_hand $octavia/rules/floating_ip.rs 'if is_as_asked' 'if true'
mutate "edits: another namespace's address" cannot_release $reservation 'namespace != service.namespace' false
mutate "edits: a port goes back to its Service" waits_for_a_port $sharing 'precedence(other) > precedence(service)' false
mutate "edits: the old address comes back" that_keeps_failing $octavia/floating_ip_writer.rs \
  'self.update(&old.id, None, &json!({"port_id": port})).await?;' ''
mutate "edits: a refused move is noted" a_move_that_fails $octavia/rules/floating_ip.rs 'plan.annotations.insert(REFUSED_ADDRESS.into(), refusal);' ''
mutate "edits: the revision on a move" is_not_stolen $octavia/floating_ip_writer.rs '.at_revision(revision);' ';'
mutate "edits: the revision on a deletion" is_not_deleted $octavia/floating_ip_writer.rs '.at_revision(revision_number)' ''
mutate "edits: consent" "$not_exposed" $octavia/rules/refusals.rs 'problems.extend(sharing::lack_of_consent(facts, balancer));' ''
mutate "edits: an internal guest stays private" hear_of_each_others $sharing 'must_stay_private(facts, other, balancer)' false
mutate "edits: a guest's place is recorded" "$no_leak" $octavia/ownership.rs 'balancer.has_tag(&names.guest_tag)' false
mutate "edits: a new listener is tried first" a_certificate_that $octavia/rules/listeners.rs 'spares.try_listener(wanted_port, &mut changes)' true
mutate "edits: a new pool is filled first" whose_members_are_rejected $octavia/rules/replacement.rs '!is_empty && pool.provisioning_status == ACTIVE' true
mutate "edits: a config that lacks a key" cut_short providers/api/src/setup.rs 'KeyKind::Setting => false' 'KeyKind::Setting => true'

# Nodes that leave, dual-stack, and adoption
hosts=$octavia/hosts.rs
mutate "leaving: draining at all" is_replaced_in_turn $hosts '!candidate.node.has_drain_timed_out {' 'false {'
mutate "leaving: the timeout" stays_excluded $controller/backends.rs 'deadline <= now' false
mutate "leaving: the last ones serve" the_last_nodes_that_leave $hosts '!has_a_successor ||' ''
mutate "leaving: policy Local" under_policy_local $hosts 'is_local && (' 'false && ('
mutate "leaving: draining is undone" undoes_the_draining $octavia/draining.rs 'fields.undo_draining(&tags);' ''
mutate "leaving: a machine that is off" is_in_no_pool $controller/backends.rs '!is_shut_down(node)' true
mutate "leaving: every dead machine is tainted" is_in_no_pool $eviction 'is_left_without_a_taint && policy' 'false && policy'
mutate "families: no member without a range" "$members_converge" $octavia/wanted.rs ' && admits_both' ''
mutate "families: both are published" "$all_converge" $octavia/rules/status.rs 'wanted.families == Families::Both' false
mutate "adoption: only under the flag" every_address_comes_back $octavia/observe.rs 'self.octavia.config.adopts && self' self
mutate "adoption: the security group" every_address_comes_back $octavia/observe.rs 'groups.is_empty() && may_adopt' false

# Routes
routes=no_history_of_routes
controller=src/controllers/route
mutate "routes: a stranger's route" "$routes: no foreign route is deleted" $controller/rules.rs '!matches!(found.target, Target::Dead | Target::Node(_))' false
mutate "routes: a live node's route" "$routes: no live node's route is deleted" $controller/rules.rs '|| owners.iter().any(|hop| serves(found, hop))' ''
mutate "routes: a node that is not ours" not_ours_is_left_alone $controller/rules.rs 'view.reserved.contains(destination) ||' ''
mutate "routes: the old next hop goes first" "$routes: no range gets two next hops" $controller/change.rs 'in_the_way,' 'in_the_way[..0].to_vec(),'
mutate "routes: no pair without its route" "$routes: no pair outlasts its route" $controller/change.rs 'id.range == permit.range' false
mutate "routes: former nodes" though_its_machine_lives $controller/controller.rs '&self.former' '&[]'
mutate "routes: a range that is being written" second_next_hop $controller/apply.rs ' || self.unsure.contains(&id.range)' ''
mutate "routes: calls go side by side" a_port_that_hangs $controller/apply.rs 'alike.count() < CALLS_AT_ONCE' 'alike.count() < 1'
mutate "routes: a backoff for each node" inherit_the_backoff $controller/controller.rs 'if view != self.view {
            self.backoff.reset();' 'if view != self.view {'
mutate "routes: a write holds the fence" slow_route_write src/cloud/guarded/call.rs 'let _guard = fence' 'let _ = fence'
mutate "routes: a failed read taints nothing" changes_no_condition $controller/reporter.rs 'if status.is_surveyed' 'if true'
mutate "routes: an empty list of ports" by_address_or_network providers/openstack/src/routes/survey.rs \
  'self.router_ip.is_some_and(|ip| port_at(ip).is_none())' false
mutate "routes: a port that was left out" leaves_its_port_out providers/openstack/src/routes/survey.rs \
  'other.port_of_node.as_ref()' None
mutate "routes: no port in either list" leaves_its_port_out providers/openstack/src/routes/survey.rs 'if sees_no_port &&' 'if false &&'
mutate "routes: a range outside the cluster" outside_the_cluster $controller/rules.rs 'view.cluster.contains(&hop.destination)' true
mutate "routes: an address pair is alive" to_an_address_pair providers/openstack/src/routes/survey.rs 'port.holds_as_a_pair(ip, subnet)' false

[ "$survivors" = 0 ]
