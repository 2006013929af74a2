//! The HTTP client under the SDK. The SDK's own reads replies of any size, keeps dead connections for
//! 90 s, and refuses a server that presents one of the trusted certificates as its own.

use std::time::Duration;

use aws_smithy_runtime_api::client::{
    http::{HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn},
    orchestrator::{HttpRequest, HttpResponse},
    result::ConnectorError,
};
use aws_smithy_types::body::SdkBody;
use ccm_http::{BodyError, BodyReader, Proxies, Trust};
use ccm_provider::{SetupError, error_chain};
use reqwest::{Body, Client, Proxy, redirect};

/// The time to connect, which is the SDK's own.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(3100);
/// How long an idle connection is kept. Connections can die in silence, and each that is tried then costs a whole
/// timeout.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

static REPLIES: BodyReader = BodyReader::new();

pub fn client(trust: Trust) -> Result<SharedHttpClient, SetupError> {
    let proxies = Proxies::from_env().or_all_proxy();
    let client = Client::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(IDLE_TIMEOUT)
        .redirect(redirect::Policy::none())
        .proxy(Proxy::custom(move |url| proxies.choose_url(&url.as_str().parse().ok()?)))
        .use_preconfigured_tls(trust.into_client_config().map_err(unusable)?)
        .build()
        .map_err(unusable)?;
    Ok(http_client_fn(move |settings, _| {
        SharedHttpConnector::new(Connector { client: client.clone(), timeout: settings.read_timeout() })
    }))
}

fn unusable(error: impl std::error::Error + 'static) -> SetupError {
    SetupError::invalid(format!("TLS cannot be set up: {}", error_chain(&error)))
}

#[derive(Clone, Debug)]
struct Connector {
    client: Client,
    timeout: Option<Duration>,
}

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        HttpConnectorFuture::new(self.clone().exchange(request))
    }
}

impl Connector {
    async fn exchange(self, request: HttpRequest) -> Result<HttpResponse, ConnectorError> {
        let request = request.try_into_http1x().map_err(|error| ConnectorError::user(error.into()))?;
        let request = request.map(|body| body.bytes().unwrap_or_default().to_vec());
        let mut request =
            reqwest::Request::try_from(request).map_err(|error| ConnectorError::user(error.into()))?;
        *request.timeout_mut() = self.timeout;

        let broken = |error: reqwest::Error| ConnectorError::io(error.into());
        let response = self.client.execute(request).await.map_err(broken)?;
        let mut reply = http::Response::new(SdkBody::empty());
        *reply.status_mut() = response.status();
        *reply.headers_mut() = response.headers().clone();
        *reply.body_mut() = match REPLIES.read(Body::from(response)).await {
            Ok(body) => body.into(),
            Err(BodyError::Broken(error)) => return Err(broken(error)),
            Err(too_large) => return Err(ConnectorError::other(too_large.into(), None)),
        };
        HttpResponse::try_from(reply).map_err(|error| ConnectorError::other(error.into(), None))
    }
}
