//! From cloud.conf and clouds.yaml to settings.

mod clouds_yaml;
mod credentials;
mod http;
mod keys;

use ccm_cloud_config::CloudConfig;
use ccm_provider::{Setup, SetupError};
use clouds_yaml::Source;
pub use http::explain;
use keys::Keys;
use secrecy::SecretString;
use url::Url;

use crate::addresses::Networking;

const GLOBAL: &str = "Global";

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
    /// As it was configured, for when Keystone cannot be asked.
    pub project: Option<String>,
}

pub fn read(setup: &mut Setup) -> Result<Settings, SetupError> {
    let Some(path) = setup.cloud_config() else {
        return Err(SetupError::invalid(
            "--cloud-provider=openstack needs --cloud-config, the path of a cloud.conf or a clouds.yaml",
        ));
    };
    let is_yaml = clouds_yaml::is_one(&setup.read(&path)?);
    let mut config = if is_yaml { CloudConfig::default() } else { CloudConfig::load(setup)? };
    config.ignore("Metadata", &["search-order"]);
    if !config.has("Route", "router-id") {
        setup.declare_no_routes();
    }
    let mut keys = Keys::read(&mut config);
    let source = if is_yaml { Some(Source::alone(path)) } else { Source::named_in(&mut config, setup) };
    let merged = source.map_or(Ok(()), |source| source.merge_into(&mut keys, setup));

    let networking = networking(&mut config, setup);
    let http = http::client(&mut config, setup, &mut keys);
    // Without its clouds.yaml, every credential would be reported as missing too.
    let account = merged.is_ok().then(|| credentials::account(&mut config, &mut keys)).flatten();
    let mut problems = Vec::new();
    for error in [config.finish(setup).err(), merged.err()].into_iter().flatten() {
        problems.extend(error.to_string().lines().map(str::to_owned));
    }
    problems.append(&mut keys.problems);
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
