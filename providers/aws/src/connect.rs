//! The region, the credentials and the endpoints.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use aws_config::{
    BehaviorVersion, Region, SdkConfig, default_provider::credentials::DefaultCredentialsChain, imds,
    provider_config::ProviderConfig, retry::RetryConfig, timeout::TimeoutConfig,
};
use aws_credential_types::{
    Credentials,
    provider::{self, ProvideCredentials, SharedCredentialsProvider, error::CredentialsError},
};
use aws_smithy_runtime_api::client::http::SharedHttpClient;
use ccm_http::Trust;
use ccm_provider::{Setup, SetupError, error_chain};

use crate::{
    ca_bundle,
    failure::HOP_LIMIT_ADVICE,
    logins::CountingCredentialsProvider,
    metrics::Metrics,
    settings::{Override, Role, Settings},
    transport,
};

/// The deadline of one call, since the SDK sets none of its own.
const CALL_DEADLINE: Duration = Duration::from_secs(20);

pub struct Connection {
    pub region: String,
    pub client: aws_sdk_ec2::Client,
    /// The credentials, before any role is assumed.
    pub credentials: SharedCredentialsProvider,
    /// The client for the metadata service, or `None` where that is switched off.
    pub imds: Option<imds::Client>,
}

pub async fn connect(
    settings: &Settings,
    setup: &mut Setup,
    credentials: Option<SharedCredentialsProvider>,
    metrics: Arc<Metrics>,
) -> Result<Connection, SetupError> {
    let imds = metadata_service(settings, setup)?;
    let region = region(settings, setup, imds.as_ref()).await?;
    let loader = || aws_config::defaults(BehaviorVersion::latest()).region(Region::new(region.clone()));
    // This reads the environment and the profile, and makes no call.
    let ambient = loader().no_credentials().load().await;
    let bundle = ca_bundle::trust(setup, &ambient);
    let has_bundle = bundle.is_some();
    let http_client = transport::client(bundle.unwrap_or_else(Trust::system))?;
    let credentials = match credentials {
        Some(given) => given,
        None if has_bundle => credential_chain(&ambient, Some(http_client.clone()), imds.clone()).await,
        None => credential_chain(&ambient, None, imds.clone()).await,
    };
    let shared = loader()
        .credentials_provider(credentials.clone())
        .timeout_config(TimeoutConfig::builder().operation_timeout(CALL_DEADLINE).build())
        .http_client(http_client)
        .load()
        .await;
    let override_for =
        |service| settings.overrides.iter().find(|o| o.service == service && o.region == region);

    // Retries are made by the provider, so that throttling slows all of its calls.
    let mut ec2 = aws_sdk_ec2::config::Builder::from(&shared).retry_config(RetryConfig::disabled());
    if let Some(Override { url, signing_region, .. }) = override_for("ec2") {
        // The SDK refuses a URL beside a request for a FIPS or dual-stack endpoint. The URL wins.
        ec2 = ec2
            .endpoint_url(url)
            .use_fips(false)
            .use_dual_stack(false)
            .region(Region::new(signing_region.clone().unwrap_or(region.clone())));
    }
    ec2 = match &settings.role {
        Some(role) => ec2.credentials_provider(CountingCredentialsProvider(
            AssumedRole::new(&shared, role, override_for("sts")),
            metrics,
        )),
        None => ec2.credentials_provider(CountingCredentialsProvider(credentials.clone(), metrics)),
    };
    Ok(Connection { client: aws_sdk_ec2::Client::from_conf(ec2.build()), region, credentials, imds })
}

/// The SDK's chain of credentials. It makes its own STS client for IRSA and profiles, which must follow the same
/// settings.
async fn credential_chain(
    ambient: &SdkConfig,
    http_client: Option<SharedHttpClient>,
    imds: Option<imds::Client>,
) -> SharedCredentialsProvider {
    let mut config = ProviderConfig::without_region()
        .with_region(ambient.region().cloned())
        .with_use_fips(ambient.use_fips())
        .with_use_dual_stack(ambient.use_dual_stack());
    if let Some(http_client) = http_client {
        config = config.with_http_client(http_client);
    }
    let mut chain = DefaultCredentialsChain::builder().configure(config).region(ambient.region().cloned());
    if let Some(imds) = imds {
        chain = chain.imds_client(imds);
    }
    SharedCredentialsProvider::new(chain.build().await)
}

fn metadata_service(settings: &Settings, setup: &Setup) -> Result<Option<imds::Client>, SetupError> {
    if setup.env("AWS_EC2_METADATA_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return Ok(None);
    }
    let overridden = settings.overrides.iter().find(|o| o.service == "ec2imds").map(|o| o.url.clone());
    let mut builder = imds::Client::builder().max_attempts(2);
    if let Some(url) = overridden.or_else(|| setup.env("AWS_EC2_METADATA_SERVICE_ENDPOINT")) {
        let explain =
            |error| SetupError::invalid(format!("the metadata service's URL {url:?} is not valid: {error}"));
        builder = builder.endpoint(&url).map_err(explain)?;
    }
    Ok(Some(builder.build()))
}

async fn region(
    settings: &Settings,
    setup: &Setup,
    imds: Option<&imds::Client>,
) -> Result<String, SetupError> {
    let from_environment = || setup.env("AWS_REGION").or_else(|| setup.env("AWS_DEFAULT_REGION"));
    if let Some(region) = settings.region.clone().or_else(from_environment) {
        return Ok(region);
    }
    let advice = "the region is unknown: set Region in the cloud config, or AWS_REGION";
    let imds =
        imds.ok_or_else(|| SetupError::invalid(format!("{advice}. The metadata service is switched off")))?;
    match imds.get("/latest/meta-data/placement/region").await {
        Ok(region) => Ok(region.as_ref().trim().to_owned()),
        Err(error) => Err(SetupError::Unavailable(format!(
            "{advice}. The metadata service did not answer ({}). {HOP_LIMIT_ADVICE}",
            error_chain(&error)
        ))),
    }
}

/// The credentials of `RoleARN`. The SDK's own provider cannot send the headers that trust policies check against
/// confused deputies.
#[derive(Debug)]
struct AssumedRole {
    sts: aws_sdk_sts::Client,
    role: Role,
}

impl AssumedRole {
    fn new(shared: &SdkConfig, role: &Role, endpoint: Option<&Override>) -> Self {
        let mut sts = aws_sdk_sts::config::Builder::from(shared);
        if let Some(Override { url, region, signing_region, .. }) = endpoint {
            sts = sts
                .endpoint_url(url)
                .use_fips(false)
                .use_dual_stack(false)
                .region(Region::new(signing_region.as_ref().unwrap_or(region).clone()));
        }
        Self { sts: aws_sdk_sts::Client::from_conf(sts.build()), role: role.clone() }
    }

    async fn assume(&self) -> provider::Result {
        let Role { arn, account, source_arn } = self.role.clone();
        let call =
            self.sts.assume_role().role_arn(&arn).role_session_name("cloud-controller-manager").customize();
        let call = call.mutate_request(move |request| {
            request.headers_mut().insert("x-amz-source-account", account.clone());
            if let Some(arn) = &source_arn {
                request.headers_mut().insert("x-amz-source-arn", arn.clone());
            }
        });
        let failure = |cause: &str| CredentialsError::provider_error(format!("cannot assume {arn}: {cause}"));
        let reply = call.send().await.map_err(|error| failure(&error_chain(&error)))?;
        let issued = reply.credentials.ok_or_else(|| failure("the reply holds no credentials"))?;
        let expiry = SystemTime::try_from(issued.expiration).ok();
        Ok(Credentials::new(
            issued.access_key_id,
            issued.secret_access_key,
            Some(issued.session_token),
            expiry,
            "RoleARN",
        ))
    }
}

impl ProvideCredentials for AssumedRole {
    fn provide_credentials<'a>(&'a self) -> provider::future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        provider::future::ProvideCredentials::new(self.assume())
    }
}
