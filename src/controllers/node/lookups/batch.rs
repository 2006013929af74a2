//! The requests that were gathered together. Each gets its reply as soon as any call answers it.

use std::{pin::pin, sync::Arc, time::Duration};

use ccm_provider::Provider;
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, oneshot, watch},
    time::{Instant, timeout},
};

use super::cloud_caller::{Finding, Inquirer, Question};
use crate::kubernetes::nodes::Node;

/// How often an absence that lacks witnesses is asked about again with others, before it is handed out.
const MORE_WITNESS_TRIES: usize = 4;

pub struct Request {
    pub question: Question,
    pub reply: oneshot::Sender<Reply>,
}

pub struct Reply {
    pub finding: Finding,
    /// Further lookups wait for it, so keep it until the answer has been acted on.
    pub permit: Option<OwnedSemaphorePermit>,
}

pub struct Batch {
    pub inquirer: Arc<Inquirer>,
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
    pub question: Question,
    /// `None` once it has its reply.
    reply: Mutex<Option<oneshot::Sender<Reply>>>,
    last_failure: Mutex<Option<Finding>>,
}

impl Member {
    pub fn is_waiting(&self) -> bool {
        self.reply.lock().is_some()
    }
}

impl Batch {
    pub fn new(
        inquirer: Arc<Inquirer>,
        provider: Arc<dyn Provider>,
        requests: Vec<Request>,
        permits: Option<OwnedSemaphorePermit>,
    ) -> Self {
        let member = |Request { question, reply }| Member {
            question,
            reply: Mutex::new(Some(reply)),
            last_failure: Mutex::default(),
        };
        let members = requests.into_iter().map(member).collect();
        Self {
            inquirer,
            provider,
            members,
            permits: Mutex::new(permits),
            has_answered: watch::Sender::new(false),
            answer_times: Mutex::default(),
        }
    }

    /// Looks these members up together, and replies to those that get an answer.
    pub async fn ask(&self, part: &[&Member], patience: Duration) {
        let witnesses = self.inquirer.first_witnesses(&*self.provider, &questions(part));
        self.ask_with(part, &witnesses, patience).await;
    }

    pub async fn ask_with(&self, part: &[&Member], witnesses: &[Arc<Node>], patience: Duration) {
        let questions = questions(part);
        let mut asking = pin!(self.inquirer.ask(&*self.provider, &questions, witnesses));
        let (findings, was_slow) = match timeout(patience, &mut asking).await {
            Ok(findings) => (findings, false),
            Err(_) => {
                self.inquirer.distrust(witnesses);
                (asking.await, true)
            }
        };
        let mut unwitnessed = Vec::new();
        for (&member, finding) in part.iter().zip(findings) {
            if finding.has_failed() {
                *member.last_failure.lock() = Some(finding);
            } else if finding.needs_more_witnesses(&member.question) {
                unwitnessed.push((member, finding));
            } else {
                self.reply(member, finding, was_slow);
            }
        }
        for attempt in 0..MORE_WITNESS_TRIES {
            // A witness in a node's own zone serves both ends, but that zone may have none to give.
            let from_anywhere =
                attempt % 2 == 1 && unwitnessed.iter().any(|(_, best)| !best.testimony.has_witness);
            let mut others =
                self.ask_with_other_witnesses(&unwitnessed, from_anywhere, patience).await.into_iter();
            for (member, earlier) in std::mem::take(&mut unwitnessed) {
                let best = others.next().filter(|other| other.is_better_than(&earlier)).unwrap_or(earlier);
                if best.needs_more_witnesses(&member.question) {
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
        part: &[(&Member, Finding)],
        from_anywhere: bool,
        patience: Duration,
    ) -> Vec<Finding> {
        if part.is_empty() {
            return Vec::new();
        }
        let questions: Vec<_> = part.iter().map(|(member, _)| &member.question).collect();
        let witnesses = self.inquirer.second_witnesses(&*self.provider, &questions, from_anywhere);
        if witnesses.is_empty() {
            return Vec::new();
        }
        match timeout(patience, self.inquirer.ask(&*self.provider, &questions, &witnesses)).await {
            Ok(findings) if !findings.iter().all(Finding::has_failed) => findings,
            _ => {
                self.inquirer.distrust(&witnesses);
                Vec::new()
            }
        }
    }

    /// Finds out whether the cloud answers about nodes outside this batch.
    pub async fn ask_about_others(&self) {
        let members: Vec<_> = self.members.iter().collect();
        if self.inquirer.answers_about_others(&*self.provider, &questions(&members)).await {
            self.has_answered.send_replace(true);
        }
    }

    /// Replies with its last failure, unless it has a reply already.
    pub fn give_up(&self, member: &Member) {
        let failure = member.last_failure.lock().take();
        self.reply(member, failure.unwrap_or_else(|| Finding::failed("the provider gave no answer")), true);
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

    fn reply(&self, member: &Member, finding: Finding, was_troubled: bool) {
        let Some(reply) = member.reply.lock().take() else { return };
        self.inquirer.sightings.note_lookup(&member.question.node, was_troubled);
        self.inquirer.report(&finding.answer);
        self.answer_times.lock().extend((!finding.has_failed()).then(Instant::now));
        self.has_answered.send_modify(|has_answered| *has_answered |= !finding.has_failed());
        let permit = self.permits.lock().as_mut().and_then(|permits| permits.split(1));
        // The worker may have stopped waiting.
        let _ = reply.send(Reply { finding, permit });
    }
}

fn questions<'a>(part: &[&'a Member]) -> Vec<&'a Question> {
    part.iter().map(|member| &member.question).collect()
}
