//! From an HTTP response to a value or a failure.

use std::{fmt, time::Duration};

use ccm_http::{BodyError, BodyReader};
use reqwest::{Body, Response, StatusCode, header};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::config::explain;

static REPLIES: BodyReader = BodyReader::new();

#[derive(Clone, Debug)]
pub struct Failure {
    /// The response's status, or `None` if there was no response.
    pub status: Option<StatusCode>,
    /// Whether this is the service's own 404 for an object. A gateway's says nothing about that object.
    pub is_item_not_found: bool,
    /// Whether this is Neutron's own 404 for a path, which belongs to an extension that it lacks.
    #[cfg(feature = "load-balancers")]
    pub is_unknown_path: bool,
    /// Whether Keystone's catalog lacks the service.
    #[cfg(any(feature = "load-balancers", feature = "routes"))]
    pub lacks_endpoint: bool,
    /// Whether this is a server error or a timeout, which one broken server or cell can cause. Other calls may
    /// still work.
    pub may_be_partial: bool,
    /// Whether the request left, and no whole response came. A write may then have been made, or may still be.
    pub is_unanswered: bool,
    message: String,
}

impl Failure {
    /// Whether the cloud turned the credentials down, as opposed to failing.
    pub fn is_refusal(&self) -> bool {
        matches!(self.status, Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN))
    }

    /// Whether the service turned down what a write holds, and so changed nothing. Octavia's 403 is also for
    /// a full quota, and its 501 for what a provider lacks.
    #[cfg(feature = "load-balancers")]
    pub fn is_rejection(&self) -> bool {
        self.status.is_some_and(|status| matches!(status.as_u16(), 400 | 403 | 413 | 501))
    }

    /// A failed login. Keystone has several statuses for a refusal, and none says anything of a server.
    pub fn of_login(message: String, status: Option<StatusCode>) -> Self {
        let is_refusal = status.is_some_and(|status| matches!(status.as_u16(), 400 | 401 | 403 | 404));
        let status = if is_refusal { Some(StatusCode::UNAUTHORIZED) } else { None };
        Self { status, ..message.into() }
    }

    #[cfg(feature = "load-balancers")]
    pub fn with_advice(self, advice: &str) -> Self {
        Self { message: format!("{} {advice}", self.message), ..self }
    }

    pub fn of_catalog(message: String) -> Self {
        Self {
            #[cfg(any(feature = "load-balancers", feature = "routes"))]
            lacks_endpoint: true,
            ..message.into()
        }
    }

    /// The failure of a call that tries the settings of load balancers or routes.
    #[cfg(any(feature = "load-balancers", feature = "routes"))]
    pub fn into_check_error(self) -> ccm_provider::CheckError {
        if self.is_refusal() || self.lacks_endpoint {
            ccm_provider::CheckError::Refused(self.message)
        } else {
            ccm_provider::CheckError::Failed(self.message)
        }
    }

    /// Marks this as the failure of a step that a request needed first.
    pub fn before_sending(mut self) -> Self {
        self.is_unanswered = false;
        self
    }

    /// The failure of a request that got no whole response.
    pub fn of_transport(who: &str, error: reqwest::Error) -> Self {
        Self {
            may_be_partial: error.is_timeout() && !error.is_connect(),
            is_unanswered: !error.is_connect(),
            ..format!("{who}: {}", explain(error)).into()
        }
    }
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self {
            status: None,
            is_item_not_found: false,
            #[cfg(feature = "load-balancers")]
            is_unknown_path: false,
            #[cfg(any(feature = "load-balancers", feature = "routes"))]
            lacks_endpoint: false,
            may_be_partial: false,
            is_unanswered: false,
            message,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

pub async fn read<T: DeserializeOwned>(response: Response, who: &str) -> Result<T, Failure> {
    let status = response.status();
    let body = REPLIES.read(Body::from(response)).await.map_err(|error| match error {
        BodyError::Broken(error) => Failure::of_transport(who, error),
        too_large => format!("{who}: {too_large}").into(),
    })?;
    if status.is_success() {
        // Several writes are answered with no body.
        return serde_json::from_slice(if body.is_empty() { b"null" } else { &body })
            .map_err(|error| format!("{who}'s reply cannot be read: {error}").into());
    }
    // Octavia has a field for its message, and so has the middleware that limits a request's size. The others wrap
    // it in one object, named for the kind of error.
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    let wrapped = || body.as_object()?.values().find_map(|error| error.get("message")?.as_str());
    let message = body.get("faultstring").or(body.get("message")).and_then(Value::as_str).or_else(wrapped);
    Err(Failure {
        status: Some(status),
        is_item_not_found: status == StatusCode::NOT_FOUND && names_a_missing_object(&body),
        #[cfg(feature = "load-balancers")]
        is_unknown_path: body.pointer("/NeutronError/type").is_some_and(|kind| kind == "HTTPNotFound"),
        #[cfg(any(feature = "load-balancers", feature = "routes"))]
        lacks_endpoint: false,
        may_be_partial: status.is_server_error(),
        is_unanswered: matches!(status, StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT),
        message: format!("{who} answered {status}: {}", with_next_step(message, &body)),
    })
}

/// Adds what to do, to the refusals that do not say so themselves.
fn with_next_step(message: Option<&str>, error: &Value) -> String {
    let Some(message) = message else { return "the reply is not its own".into() };
    let from_octavia = error.get("faultstring").and_then(Value::as_str).unwrap_or_default();
    let is_over_neutrons_quota = error.pointer("/NeutronError/type").is_some_and(|kind| kind == "OverQuota");
    let next_step = if is_over_neutrons_quota || from_octavia.starts_with("Quota has been met") {
        "Ask the cloud's administrator to raise that quota for the project"
    } else if from_octavia.starts_with("Policy does not allow") {
        "Have the cloud's administrator give the user the role load-balancer_member in this project, or member from \
         Octavia 2025.1 on. An application credential must then be made anew"
    } else {
        return message.into();
    };
    format!("{}. {next_step}", message.trim_end_matches('.'))
}

fn names_a_missing_object(error: &Value) -> bool {
    let text = |pointer| error.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let neutron_type = text("/NeutronError/type");
    error.get("itemNotFound").is_some_and(Value::is_object)
        || text("/faultstring").ends_with(" not found.")
        || (neutron_type.ends_with("NotFound") && neutron_type != "HTTPNotFound")
}

/// The pause that `Retry-After` asks for, in seconds or as a date.
pub fn retry_after(response: &Response) -> Option<Duration> {
    let text = response.headers().get(header::RETRY_AFTER)?.to_str().ok()?;
    text.parse().ok().map(Duration::from_secs).or_else(|| {
        let time = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
        time.duration_since(jiff::Timestamp::now()).try_into().ok()
    })
}
