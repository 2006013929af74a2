//! `AWS_CA_BUNDLE`, which the Go SDK reads and the Rust SDK does not.

use std::{path::Path, time::Duration};

use aws_config::SdkConfig;
use aws_smithy_runtime_api::client::{
    http::{HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn},
    orchestrator::{HttpRequest, HttpResponse},
    result::ConnectorError,
};
use aws_smithy_types::body::SdkBody;
use aws_types::service_config::ServiceConfigKey;
use ccm_http::{Proxies, Trust};
use ccm_provider::{Setup, SetupError, error_chain};
use reqwest::{Client, Proxy, redirect};

/// The SDK's own.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(3100);

/// A client that trusts only the bundle, if one is named.
pub fn http_client(setup: &mut Setup, ambient: &SdkConfig) -> Result<Option<SharedHttpClient>, SetupError> {
    let Some(path) = setup.env("AWS_CA_BUNDLE").or_else(|| from_profile(ambient)) else { return Ok(None) };
    let trust = match setup.read(Path::new(&path)) {
        Ok(pem) => Trust::from_pem(pem.as_bytes()).ok_or(format!("{path}: it holds no PEM certificate")),
        Err(error) => Err(error.to_string()),
    };
    // Earlier releases start with a bundle that cannot be used, so this is no reason to stop.
    let warn =
        |cause| setup.warn(format!("AWS_CA_BUNDLE is ignored, and the system's CAs are trusted: {cause}"));
    let Ok(trust) = trust.map_err(warn) else { return Ok(None) };

    let proxies = Proxies::from_env().or_all_proxy();
    let client = Client::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        .redirect(redirect::Policy::none())
        .proxy(Proxy::custom(move |url| proxies.choose_url(&url.as_str().parse().ok()?)))
        .use_preconfigured_tls(trust.into_client_config().map_err(unusable)?)
        .build()
        .map_err(unusable)?;
    Ok(Some(http_client_fn(move |settings, _| {
        SharedHttpConnector::new(Connector { client: client.clone(), timeout: settings.read_timeout() })
    })))
}

fn from_profile(ambient: &SdkConfig) -> Option<String> {
    let key = ServiceConfigKey::builder().service_id("ec2").env("AWS_CA_BUNDLE").profile("ca_bundle");
    ambient.service_config()?.load_config(key.build().ok()?).filter(|path| !path.is_empty())
}

fn unusable(error: impl std::error::Error + 'static) -> SetupError {
    SetupError::invalid(format!("AWS_CA_BUNDLE cannot be used: {}", error_chain(&error)))
}

/// The SDK's own client takes further roots, but refuses a server that presents one of them.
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
        (*reply.status_mut(), *reply.headers_mut()) = (response.status(), response.headers().clone());
        *reply.body_mut() = response.bytes().await.map_err(broken)?.into();
        HttpResponse::try_from(reply).map_err(|error| ConnectorError::other(error.into(), None))
    }
}
