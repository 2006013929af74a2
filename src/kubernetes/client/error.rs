//! How a request to the API server fails.

use std::time::Duration;

use ccm_http::{BodyError, LARGEST_BODY};
use ccm_provider::error_chain;

/// The longest `Retry-After` that is obeyed, so that a misconfigured proxy cannot switch the controller off for a
/// day. The API server's own is at most 32 s.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{message} (HTTP {code})")]
    Refused { code: u16, message: String, retry_after: Option<Duration> },
    #[error("the namespace is being deleted")]
    NamespaceTerminating,
    #[error("{0}")]
    Transport(String),
    #[error("the API server did not answer within {0:.0?}")]
    Timeout(Duration),
    #[error("the API server's reply is larger than the limit of {} MiB", LARGEST_BODY >> 20)]
    TooLarge,
    #[error("this replica no longer leads")]
    NotLeader,
    #[error("the request was throttled until it was out of date")]
    OutOfDate,
}

impl ApiError {
    pub fn is_forbidden(&self) -> bool {
        matches!(self, Self::Refused { code: 403, .. })
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Refused { code: 404, .. })
    }

    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::Refused { code: 409, .. })
    }

    /// Whether a resourceVersion or a continue token is too old.
    pub fn is_expired(&self) -> bool {
        matches!(self, Self::Refused { code: 410, .. })
    }

    pub fn is_throttled(&self) -> bool {
        matches!(self, Self::Refused { code: 429, .. })
    }

    /// Whether a write may have been made all the same.
    pub fn is_inconclusive(&self) -> bool {
        matches!(
            self,
            Self::Refused { code: 500.., .. } | Self::Transport(_) | Self::Timeout(_) | Self::TooLarge
        )
    }

    /// How long the server asked us to wait, or zero.
    pub fn retry_after(&self) -> Duration {
        match self {
            Self::Refused { retry_after: Some(pause), .. } => LONGEST_PAUSE.min(*pause),
            _ => Duration::ZERO,
        }
    }

    pub(super) fn transport(error: impl std::error::Error + 'static) -> Self {
        Self::Transport(error_chain(&error))
    }
}

impl From<BodyError<kube::Error>> for ApiError {
    fn from(error: BodyError<kube::Error>) -> Self {
        match error {
            BodyError::TooLarge => Self::TooLarge,
            BodyError::Broken(error) => Self::transport(error),
        }
    }
}
