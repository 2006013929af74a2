//! What is read from the cloud, piece by piece. If one read fails, only what depends on it is left as it is.

use ccm_provider::load_balancer::Error;
use tokio::time::{Instant, timeout_at};

/// One thing that is read from the cloud, and how far that has got.
#[derive(Debug, Default)]
pub enum Reading<T> {
    /// Not read yet, or touched by a write since.
    #[default]
    Due,
    Read(T),
    /// The cloud answered, and does not have what the Service names.
    Refused(String),
    /// The read failed, and is not tried again in this session.
    Failed(String),
}

impl<T> Reading<T> {
    pub async fn of(deadline: Instant, read: impl Future<Output = Result<T, Error>>) -> Self {
        match timeout_at(deadline, read).await {
            Ok(Ok(value)) => Self::Read(value),
            Ok(Err(Error::Refused(why))) => Self::Refused(why),
            Ok(Err(error)) => Self::Failed(error.to_string()),
            Err(_) => Self::Failed("no answer in time".into()),
        }
    }

    /// Makes the read, if it is due.
    pub async fn fill(&mut self, deadline: Instant, read: impl Future<Output = Result<T, Error>>) {
        if matches!(self, Self::Due) {
            *self = Self::of(deadline, read).await;
        }
    }

    pub fn get(&self) -> Option<&T> {
        match self {
            Self::Read(value) => Some(value),
            _ => None,
        }
    }

    pub fn get_mut(&mut self) -> Option<&mut T> {
        match self {
            Self::Read(value) => Some(value),
            _ => None,
        }
    }

    pub fn refusal(&self) -> Option<String> {
        match self {
            Self::Refused(why) => Some(why.clone()),
            _ => None,
        }
    }

    pub fn failure(&self, what: &str) -> Option<String> {
        match self {
            Self::Failed(cause) => Some(format!("cannot read {what}: {cause}")),
            _ => None,
        }
    }
}
