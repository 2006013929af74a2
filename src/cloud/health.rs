//! What the cloud has made of the settings in use.

use std::sync::atomic::{AtomicBool, Ordering};

use ccm_provider::{Answer, CheckError};
use jiff::Timestamp;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::{Notify, watch};

/// What the cloud has said of the credentials.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Credentials {
    #[default]
    Unchecked,
    Accepted,
    /// The cloud did not answer, which says nothing about the credentials.
    Unreachable(String),
    Refused(String),
}

#[derive(Default)]
pub struct Health {
    pub credentials: watch::Sender<Credentials>,
    /// What the cloud refuses of the settings for load balancers and routes.
    pub refused_settings: watch::Sender<Vec<String>>,
    are_settings_unchecked: AtomicBool,
    /// When the cloud last answered, as a Unix time, or 0 if it never has.
    pub last_answer: Gauge,
    pub(super) lookup_failed: Notify,
    was_ever_accepted: AtomicBool,
}

impl From<Result<(), CheckError>> for Credentials {
    fn from(checked: Result<(), CheckError>) -> Self {
        match checked {
            Ok(()) => Self::Accepted,
            Err(CheckError::Refused(cause) | CheckError::NoCredentials(cause)) => Self::Refused(cause),
            Err(error) => Self::Unreachable(error.to_string()),
        }
    }
}

impl Credentials {
    pub fn are_refused(&self) -> bool {
        matches!(self, Self::Refused(_))
    }
}

impl Health {
    pub fn are_refused(&self) -> bool {
        self.credentials.borrow().are_refused()
    }

    pub fn are_settings_unchecked(&self) -> bool {
        self.are_settings_unchecked.load(Ordering::Relaxed)
    }

    pub(super) fn note_settings_checked(&self) {
        self.are_settings_unchecked.store(false, Ordering::Relaxed);
    }

    /// Returns once the cloud refuses the settings in use.
    pub async fn refusal(&self) {
        let _ = self.credentials.subscribe().wait_for(Credentials::are_refused).await;
    }

    /// Whether the settings in use are worth keeping in place of ones that the cloud has not accepted.
    pub(super) fn are_proven(&self) -> bool {
        self.was_ever_accepted.load(Ordering::Relaxed) && !self.are_refused()
    }

    pub(super) fn start_over(&self, credentials: Credentials) {
        self.was_ever_accepted.store(false, Ordering::Relaxed);
        self.are_settings_unchecked.store(credentials == Credentials::Unchecked, Ordering::Relaxed);
        self.credentials.send_replace(Credentials::Unchecked);
        self.note(credentials);
    }

    pub(super) fn note(&self, credentials: Credentials) {
        if credentials == Credentials::Accepted {
            self.was_ever_accepted.store(true, Ordering::Relaxed);
            self.last_answer.set(Timestamp::now().as_second());
        }
        // An outage does not take back a refusal.
        if !(self.are_refused() && matches!(credentials, Credentials::Unreachable(_))) {
            self.credentials
                .send_if_modified(|known| std::mem::replace(known, credentials.clone()) != credentials);
        }
    }

    pub(super) fn note_answers(&self, answers: &[Answer]) {
        // The other answers can come from a provider's memory.
        if answers.iter().any(|answer| matches!(answer, Answer::Found(_) | Answer::Absent(_))) {
            self.note(Credentials::Accepted);
        } else if answers.iter().any(|answer| matches!(answer, Answer::Failed(_))) {
            self.lookup_failed.notify_waiters();
        }
    }
}
