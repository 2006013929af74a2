//! Why an EC2 call failed, and what follows from that.

use std::{error::Error, fmt};

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_ec2::{
    config::http::HttpResponse,
    error::{ProvideErrorMetadata, SdkError},
};
use ccm_provider::error_chain;

use crate::metrics::Operation;

/// The advice when no credentials are found. The Go SDK hides this fault by falling back to IMDSv1, so a migration
/// is where it shows.
pub const HOP_LIMIT_ADVICE: &str = "With a metadata hop limit of 1, a pod off the host's network gets no answer from \
    IMDSv2, and IMDSv1 is never used. Set hostNetwork: true, or raise the limit with `aws ec2 \
    modify-instance-metadata-options --http-put-response-hop-limit 2`";

/// The codes with which EC2 and STS turn credentials down.
const REFUSALS: [&str; 8] = [
    "AccessDenied",
    "AuthFailure",
    "ExpiredToken",
    "InvalidClientTokenId",
    "InvalidIdentityToken",
    "OptInRequired",
    "SignatureDoesNotMatch",
    "UnauthorizedOperation",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Throttled,
    /// A server error, or a connection that broke.
    Transient,
    TimedOut,
    Other,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub code: Option<String>,
    pub kind: Kind,
    message: String,
}

impl Failure {
    pub fn of<E>(operation: Operation, error: &SdkError<E, HttpResponse>) -> Self
    where
        E: ProvideErrorMetadata + Error + 'static,
    {
        let status = status_of(error);
        let kind = match error {
            _ if status == Some(429)
                || matches!(error.code(), Some("RequestLimitExceeded" | "Throttling")) =>
            {
                Kind::Throttled
            }
            _ if status >= Some(500) => Kind::Transient,
            SdkError::DispatchFailure(failure) if failure.is_io() => Kind::Transient,
            SdkError::TimeoutError(_) => Kind::TimedOut,
            _ => Kind::Other,
        };
        let cause = match (error.code(), status) {
            (Some(code), _) => {
                format!("{code}: {}", without_encoded_part(error.message().unwrap_or_default()))
            }
            (None, Some(status)) => format!("HTTP {status}, and not a whole reply from EC2"),
            (None, None) if lacks_credentials(error) => format!("{}. {HOP_LIMIT_ADVICE}", error_chain(error)),
            (None, None) => error_chain(error),
        };
        Self { code: error.code().map(str::to_owned), kind, message: format!("{}: {cause}", operation.0) }
    }

    /// Whether a fault in one zone could be the cause, so that other calls may still work.
    pub fn may_be_partial(&self) -> bool {
        matches!(self.kind, Kind::Transient | Kind::TimedOut)
    }

    /// Whether asking again is pointless until an operator acts.
    pub fn is_lasting(&self) -> bool {
        let lasting = ["UnauthorizedOperation", "AccessDenied", "UnsupportedOperation", "InvalidAction"];
        self.code.as_deref().is_some_and(|code| lasting.contains(&code))
    }

    pub fn is_unknown_parameter(&self) -> bool {
        self.code.as_deref() == Some("UnknownParameter")
    }

    /// Whether EC2 refused the call because it does not know this instance, and perhaps others.
    pub fn is_about(&self, id: &str) -> bool {
        self.code.as_deref().is_some_and(|code| code.starts_with("InvalidInstanceID"))
            && self.message.contains(id)
    }

    pub fn new(message: String) -> Self {
        Self { code: None, kind: Kind::Other, message }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Whether an error from AWS turns the credentials down. STS's errors reach us through the SDK's credential
/// providers, which keep their codes only as text.
pub fn is_refusal(message: &str) -> bool {
    REFUSALS.iter().any(|code| message.contains(code))
}

pub fn status_of<E>(error: &SdkError<E, HttpResponse>) -> Option<u16> {
    error.raw_response().map(|response| response.status().as_u16())
}

fn lacks_credentials(error: &(dyn Error + 'static)) -> bool {
    let mut causes = std::iter::successors(Some(error), |&cause| cause.source());
    causes.any(|cause| matches!(cause.downcast_ref(), Some(CredentialsError::CredentialsNotLoaded(_))))
}

/// A denial's message without the long blob at its end, which differs each time.
fn without_encoded_part(message: &str) -> &str {
    message.split(" Encoded authorization failure message").next().unwrap_or(message)
}
