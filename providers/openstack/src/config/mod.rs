//! From cloud.conf and clouds.yaml to settings.

mod clouds_yaml;
mod credentials;
mod http;

use std::collections::BTreeMap;

use ccm_cloud_config::CloudConfig;
use ccm_provider::{Setup, SetupError};
use secrecy::SecretString;
use url::Url;

use crate::addresses::Networking;

const GLOBAL: &str = "Global";

/// Values under cloud.conf's names for them, from either file.
type Keys = BTreeMap<&'static str, String>;

/// Each key of cloud.conf, and its name in the `auth` block of clouds.yaml.
const AUTH_KEYS: [(&str, &str); 23] = [
    ("auth-url", "auth_url"),
    ("token", "token"),
    ("username", "username"),
    ("user-id", "user_id"),
    ("password", "password"),
    ("application-credential-id", "application_credential_id"),
    ("application-credential-name", "application_credential_name"),
    ("application-credential-secret", "application_credential_secret"),
    ("trust-id", "trust_id"),
    ("trustee-id", "trustee_id"),
    ("trustee-password", "trustee_password"),
    ("tenant-id", "tenant_id"),
    ("tenant-name", "tenant_name"),
    ("project-id", "project_id"),
    ("project-name", "project_name"),
    ("domain-id", "domain_id"),
    ("domain-name", "domain_name"),
    ("tenant-domain-id", "tenant_domain_id"),
    ("tenant-domain-name", "tenant_domain_name"),
    ("project-domain-id", "project_domain_id"),
    ("project-domain-name", "project_domain_name"),
    ("user-domain-id", "user_domain_id"),
    ("user-domain-name", "user_domain_name"),
];

const CONNECTION_KEYS: [&str; 7] =
    ["region", "os-endpoint-type", "ca-file", "CAFileContents", "cert-file", "key-file", "tls-insecure"];

pub struct Settings {
    pub http: reqwest::Client,
    pub account: Account,
    pub networking: Networking,
}

#[derive(Debug)]
pub struct Account {
    pub tokens_url: Url,
    /// The JSON that Keystone is sent.
    pub login: SecretString,
    pub region: Option<String>,
    pub interface: &'static str,
}

pub fn read(setup: &mut Setup) -> Result<Settings, SetupError> {
    if setup.cloud_config().is_none() {
        return Err(SetupError::invalid(
            "--cloud-provider=openstack needs --cloud-config, the path of a cloud.conf",
        ));
    }
    let mut config = CloudConfig::load(setup)?;
    config.ignore("Metadata", &["search-order"]);
    let names = AUTH_KEYS.iter().map(|&(name, _)| name).chain(CONNECTION_KEYS);
    let mut keys: Keys = names.filter_map(|name| Some((name, config.text(GLOBAL, name)?))).collect();

    let from_yaml = clouds_yaml::merge(&mut config, setup, &mut keys);
    let networking = networking(&mut config, setup);
    let http = http::client(&mut config, setup, &keys);
    // Without its clouds.yaml, every credential would be reported as missing too.
    let account = from_yaml.is_ok().then(|| credentials::account(&mut config, &keys)).flatten();
    let mut problems = Vec::new();
    for error in [config.finish(setup).err(), from_yaml.err()].into_iter().flatten() {
        problems.extend(error.to_string().lines().map(str::to_owned));
    }
    match http.zip(account) {
        Some((http, account)) if problems.is_empty() => Ok(Settings { http, account, networking }),
        _ => Err(SetupError::Invalid(problems)),
    }
}

fn networking(config: &mut CloudConfig, setup: &mut Setup) -> Networking {
    let section = "Networking";
    let order = config.text(section, "address-sort-order").unwrap_or_default();
    let parse = |text: &str| {
        let warn = |_: &_| {
            setup.warn(format!("[{section}] address-sort-order: {text:?} is not a CIDR, and is skipped"))
        };
        text.parse::<ipnet::IpNet>().inspect_err(warn).ok()
    };
    Networking {
        ipv6_disabled: config.flag(section, "ipv6-support-disabled").unwrap_or(false),
        public_networks: config.list(section, "public-network-name"),
        internal_networks: config.list(section, "internal-network-name"),
        sort_order: order.split([',', ' ', '\t']).filter(|text| !text.is_empty()).filter_map(parse).collect(),
        reported: Default::default(),
    }
}
