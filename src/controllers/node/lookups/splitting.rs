//! Which calls a batch takes. Usually it takes one. What that call fails to answer, or is slow to, is
//! asked again in ever smaller parts, down to single nodes, which a cloud looks up by ID.
//!
//! A slow call is not given up for its parts, since the whole cloud may merely be slow.

use std::{collections::BTreeMap, pin::pin, time::Duration};

use futures::{
    FutureExt,
    future::{BoxFuture, join, join_all, maybe_done},
};
use tokio::{sync::Semaphore, time::timeout};

use super::batch::{Batch, Member};
use crate::controllers::node::rules::zone;

/// How many nodes are asked about singly, to tell a fault from an outage before the rest are split.
const PROBES: usize = 8;
/// Into how many parts the nodes of one zone are split.
const PARTS: usize = 4;
/// How many calls of one batch may be under way, not counting those that are slow.
const CALLS_AT_ONCE: usize = PROBES;

struct Splitter<'a> {
    batch: &'a Batch,
    slow_after: Duration,
    calls: Semaphore,
}

/// Gives every member its reply. A call counts as slow after `slow_after`.
pub async fn answer(batch: &Batch, slow_after: Duration) {
    let splitter = Splitter { batch, slow_after, calls: Semaphore::new(CALLS_AT_ONCE) };
    splitter.settle(batch.members.iter().collect(), 1).await;
    for member in &batch.members {
        batch.give_up(member);
    }
}

impl<'a> Splitter<'a> {
    fn settle(&'a self, part: Vec<&'a Member>, depth: u32) -> BoxFuture<'a, ()> {
        async move {
            tokio::select! {
                biased;
                () = self.batch.all_have_replies(&part) => {}
                () = self.ask_whole_and_in_parts(&part, depth) => {}
            }
        }
        .boxed()
    }

    async fn ask_whole_and_in_parts(&'a self, part: &[&'a Member], depth: u32) {
        let permit = self.calls.acquire().await;
        let part = waiting(part);
        // Each split waits longer, so that a cloud which is slow for all is not asked about each node singly.
        let slow_after = self.slow_after * depth;
        let mut whole = pin!(maybe_done(self.batch.ask(&part, slow_after)));
        let _ = timeout(slow_after, &mut whole).await;
        drop(permit);
        if let [alone] = part[..] {
            join(whole, self.ask_without_witnesses(alone, slow_after)).await;
            self.batch.give_up(alone);
        } else {
            join(whole, self.ask_in_parts(waiting(&part), depth + 1)).await;
        }
    }

    /// Asks about one node with no other in the call, since one of its witnesses may be what fails or hangs.
    async fn ask_without_witnesses(&self, alone: &Member, slow_after: Duration) {
        let may_help = alone.is_waiting() && alone.request.wants_witness;
        if may_help && !self.batch.provider.is_throttled() {
            self.batch.ask_with(&[alone], &[], slow_after).await;
        }
    }

    async fn ask_in_parts(&'a self, mut members: Vec<&'a Member>, depth: u32) {
        if members.is_empty() || self.batch.provider.is_throttled() {
            return;
        }
        fastrand::shuffle(&mut members);
        members.sort_by_cached_key(|member| self.bad_lookups(member));
        if self.batch.has_cloud_answered() {
            self.settle_each(parts_of(members), depth).await;
        } else {
            self.probe_then_split(members, depth).await;
        }
    }

    /// Asks about the first few members singly, and splits the rest only once the cloud has answered something.
    /// So an outage costs few calls.
    async fn probe_then_split(&'a self, mut members: Vec<&'a Member>, depth: u32) {
        // Nodes that have all failed before are split only if one of them now gets an answer.
        let has_first_failure = members.iter().any(|member| self.bad_lookups(member) == 0);
        let rest = members.split_off(PROBES.min(members.len()));
        let ask_about_others = async {
            if has_first_failure && !rest.is_empty() {
                self.batch.ask_about_others().await;
            }
        };
        let ask_singly = self.settle_each(singly(members), depth);
        let mut probes = pin!(maybe_done(join(ask_singly, ask_about_others)));
        tokio::select! {
            biased;
            () = &mut probes => {}
            () = self.batch.cloud_answers() => {}
        }
        if self.batch.has_cloud_answered() {
            let parts = parts_of(waiting(&rest));
            join(probes, self.settle_each(parts, depth)).await;
        }
    }

    async fn settle_each(&'a self, parts: Vec<Vec<&'a Member>>, depth: u32) {
        let settling: Vec<_> = parts.into_iter().map(|part| self.settle(part, depth)).collect();
        join_all(settling).await;
    }

    fn bad_lookups(&self, member: &Member) -> u32 {
        self.batch.caller.last_answers.bad_lookups(&member.request.node)
    }
}

fn waiting<'a>(members: &[&'a Member]) -> Vec<&'a Member> {
    members.iter().copied().filter(|member| member.is_waiting()).collect()
}

fn singly(members: Vec<&Member>) -> Vec<Vec<&Member>> {
    members.into_iter().map(|member| vec![member]).collect()
}

/// The parts into which these members are split. Zones fail whole, so they are kept apart first.
fn parts_of(members: Vec<&Member>) -> Vec<Vec<&Member>> {
    let mut by_zone = BTreeMap::<_, Vec<_>>::new();
    for &member in &members {
        by_zone.entry(zone(&member.request.node)).or_default().push(member);
    }
    if by_zone.len() > 1 {
        by_zone.into_values().collect()
    } else if members.len() <= PROBES {
        singly(members)
    } else {
        members.chunks(members.len().div_ceil(PARTS)).map(<[_]>::to_vec).collect()
    }
}
