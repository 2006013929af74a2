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

pub struct QueuedRequest {
    pub request: LookupRequest,
    pub reply: oneshot::Sender<Reply>,
}

pub struct Reply {
    pub result: LookupResult,
    /// Further lookups wait for it, so keep it until the answer has been acted on.
    pub permit: Option<OwnedSemaphorePermit>,
}

pub struct Batch {
    pub caller: Arc<CloudCaller>,
    pub provider: Arc<dyn Provider>,
    pub members: Vec<Member>,
    /// One for each member that has no reply yet.
    permits: Mutex<Option<OwnedSemaphorePermit>>,
    /// Whether the cloud has answered anything. It is also sent after each reply.
    has_answered: watch::Sender<bool>,
    /// When each answer was handed out.
    answer_times: Mutex<Vec<Instant>>,
}

pub struct Member {
    pub request: LookupRequest,
    /// `None` once it has its reply.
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
        for attempt in 0..MORE_WITNESS_TRIES {
            // A witness in a node's own zone serves both ends, but that zone may have none to give.
            let from_anywhere =
                attempt % 2 == 1 && unwitnessed.iter().any(|(_, best)| !best.witness_check.has_witness);
            let mut others =
                self.ask_with_other_witnesses(&unwitnessed, from_anywhere, slow_after).await.into_iter();
            for (member, earlier) in std::mem::take(&mut unwitnessed) {
                let best = others.next().filter(|other| other.is_better_than(&earlier)).unwrap_or(earlier);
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

    /// Gives nothing if there are no others, or if they make the call fail or slow.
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

    /// Replies with its last failure, unless it has a reply already.
    pub fn give_up(&self, member: &Member) {
        let failure = member.last_failure.lock().take();
        self.reply(
            member,
            failure.unwrap_or_else(|| LookupResult::failed("the provider gave no answer")),
            true,
        );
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
        let _ =
            self.has_answered.subscribe().wait_for(|_| !part.iter().any(|member| member.is_waiting())).await;
    }

    fn reply(&self, member: &Member, result: LookupResult, was_bad: bool) {
        let Some(reply) = member.reply.lock().take() else { return };
        self.caller.last_answers.note_lookup(&member.request.node, was_bad);
        self.caller.report(&result.answer);
        if !result.has_failed() {
            self.answer_times.lock().push(Instant::now());
        }
        self.has_answered.send_modify(|has_answered| *has_answered |= !result.has_failed());
        let permit = self.permits.lock().as_mut().and_then(|permits| permits.split(1));
        // The worker may have stopped waiting.
        let _ = reply.send(Reply { result, permit });
    }
}

fn requests<'a>(part: &[&'a Member]) -> Vec<&'a LookupRequest> {
    part.iter().map(|member| &member.request).collect()
}
