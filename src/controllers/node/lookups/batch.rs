//! The requests that were gathered together. Each gets its reply as soon as any call answers it.

use std::{pin::pin, sync::Arc, time::Duration};

use ccm_provider::Provider;
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, oneshot, watch},
    time::{Instant, timeout},
};

use super::cloud_caller::{CloudCaller, LookupRequest, LookupResult};
use crate::kubernetes::nodes::Node;

/// How often an absence that lacks witnesses is asked about again with others, before it is handed out.
const MORE_WITNESS_TRIES: usize = 4;

/// A request that waits in a queue, with the way back to its worker.
pub struct QueuedRequest {
    pub request: LookupRequest,
    pub reply: oneshot::Sender<Reply>,
}

pub struct Reply {
    pub result: LookupResult,
    /// This answer's place among those that wait to be acted on. Further lookups wait for a place, so keep it until
    /// the writes are made.
    pub permit: Option<OwnedSemaphorePermit>,
}

/// Requests that are looked up together, in one call if all goes well.
pub struct Batch {
    pub caller: Arc<CloudCaller>,
    pub provider: Arc<dyn Provider>,
    pub members: Vec<Member>,
    /// The permits for the members that have no reply yet, one for each.
    permits: Mutex<Option<OwnedSemaphorePermit>>,
    /// Whether the cloud has answered anything. Its watchers are also woken after each reply.
    has_answered: watch::Sender<bool>,
    /// When each answer was handed out.
    answer_times: Mutex<Vec<Instant>>,
}

/// One request of a batch.
pub struct Member {
    pub request: LookupRequest,
    /// The way back to the worker. `None` once the reply is sent.
    reply: Mutex<Option<oneshot::Sender<Reply>>>,
    last_failure: Mutex<Option<LookupResult>>,
}

impl Member {
    pub fn is_waiting(&self) -> bool {
        self.reply.lock().is_some()
    }
}

impl Batch {
    pub fn new(
        caller: Arc<CloudCaller>,
        provider: Arc<dyn Provider>,
        queued: Vec<QueuedRequest>,
        permits: Option<OwnedSemaphorePermit>,
    ) -> Self {
        let member = |QueuedRequest { request, reply }| Member {
            request,
            reply: Mutex::new(Some(reply)),
            last_failure: Mutex::default(),
        };
        let members = queued.into_iter().map(member).collect();
        Self {
            caller,
            provider,
            members,
            permits: Mutex::new(permits),
            has_answered: watch::Sender::new(false),
            answer_times: Mutex::default(),
        }
    }

    /// Looks these members up together, and replies to those that get an answer.
    pub async fn ask(&self, part: &[&Member], slow_after: Duration) {
        let witnesses = self.caller.first_witnesses(&*self.provider, &requests(part));
        self.ask_with(part, &witnesses, slow_after).await;
    }

    pub async fn ask_with(&self, part: &[&Member], witnesses: &[Arc<Node>], slow_after: Duration) {
        let requests = requests(part);
        let mut asking = pin!(self.caller.ask(&*self.provider, &requests, witnesses));
        let (results, was_slow) = match timeout(slow_after, &mut asking).await {
            Ok(results) => (results, false),
            Err(_) => {
                self.caller.avoid_witnesses(witnesses);
                (asking.await, true)
            }
        };
        let mut unwitnessed = Vec::new();
        for (&member, result) in part.iter().zip(results) {
            if result.has_failed() {
                *member.last_failure.lock() = Some(result);
            } else if result.needs_more_witnesses(&member.request) {
                unwitnessed.push((member, result));
            } else {
                self.reply(member, result, was_slow);
            }
        }
        self.seek_witnesses(unwitnessed, slow_after, was_slow).await;
    }

    /// Asks about these absences again with other witnesses, and replies to each with the best result that it gets.
    async fn seek_witnesses(
        &self,
        mut unwitnessed: Vec<(&Member, LookupResult)>,
        slow_after: Duration,
        was_slow: bool,
    ) {
        for attempt in 0..MORE_WITNESS_TRIES {
            // A witness in a node's own zone shows both the account and the zone, but that zone may have none.
            let is_any_without_witness = unwitnessed.iter().any(|(_, best)| !best.witness_check.has_witness);
            let from_anywhere = attempt % 2 == 1 && is_any_without_witness;
            let results = self.ask_with_other_witnesses(&unwitnessed, from_anywhere, slow_after).await;
            let mut results = results.into_iter();
            for (member, earlier) in std::mem::take(&mut unwitnessed) {
                let best = match results.next() {
                    Some(result) if result.is_better_than(&earlier) => result,
                    _ => earlier,
                };
                if best.needs_more_witnesses(&member.request) {
                    unwitnessed.push((member, best));
                } else {
                    self.reply(member, best, was_slow);
                }
            }
        }
        for (member, best) in unwitnessed {
            self.reply(member, best, was_slow);
        }
    }

    /// Asks about these absences once more. Gives no results if there are no other witnesses, or if they make the
    /// call fail or slow.
    async fn ask_with_other_witnesses(
        &self,
        part: &[(&Member, LookupResult)],
        from_anywhere: bool,
        slow_after: Duration,
    ) -> Vec<LookupResult> {
        if part.is_empty() {
            return Vec::new();
        }
        let requests: Vec<_> = part.iter().map(|(member, _)| &member.request).collect();
        let witnesses = self.caller.second_witnesses(&*self.provider, &requests, from_anywhere);
        if witnesses.is_empty() {
            return Vec::new();
        }
        match timeout(slow_after, self.caller.ask(&*self.provider, &requests, &witnesses)).await {
            Ok(results) if !results.iter().all(LookupResult::has_failed) => results,
            _ => {
                self.caller.avoid_witnesses(&witnesses);
                Vec::new()
            }
        }
    }

    /// Finds out whether the cloud answers about nodes outside this batch.
    pub async fn ask_about_others(&self) {
        let members: Vec<_> = self.members.iter().collect();
        if self.caller.answers_about_others(&*self.provider, &requests(&members)).await {
            self.has_answered.send_replace(true);
        }
    }

    /// Replies to a member with its last failure, unless it has a reply already.
    pub fn give_up(&self, member: &Member) {
        let failure = member.last_failure.lock().take();
        let result = failure.unwrap_or_else(|| LookupResult::failed("the provider gave no answer"));
        self.reply(member, result, true);
    }

    pub fn has_cloud_answered(&self) -> bool {
        *self.has_answered.borrow()
    }

    pub fn half_answered_at(&self) -> Option<Instant> {
        self.answer_times.lock().get(self.members.len() / 2).copied()
    }

    pub async fn cloud_answers(&self) {
        let _ = self.has_answered.subscribe().wait_for(|&has_answered| has_answered).await;
    }

    pub async fn all_have_replies(&self, part: &[&Member]) {
        let mut replies = self.has_answered.subscribe();
        while part.iter().any(|member| member.is_waiting()) {
            // The batch holds the sender, so this cannot fail.
            let _ = replies.changed().await;
        }
    }

    /// Sends a member its result, unless it has one. `was_bad` says whether the lookup failed or was slow.
    fn reply(&self, member: &Member, result: LookupResult, was_bad: bool) {
        let Some(reply) = member.reply.lock().take() else { return };
        self.caller.last_answers.note_lookup(&member.request.node, was_bad);
        self.caller.report(&result.answer);
        let is_answer = !result.has_failed();
        if is_answer {
            self.answer_times.lock().push(Instant::now());
        }
        self.has_answered.send_modify(|has_answered| *has_answered |= is_answer);
        let permit = self.permits.lock().as_mut().and_then(|permits| permits.split(1));
        // The worker may have stopped waiting.
        let _ = reply.send(Reply { result, permit });
    }
}

fn requests<'a>(part: &[&'a Member]) -> Vec<&'a LookupRequest> {
    part.iter().map(|member| &member.request).collect()
}
