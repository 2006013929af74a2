//! From cloud.conf and clouds.yaml to settings.

mod clouds_yaml;
mod credentials;
#[cfg(feature = "load-balancers")]
pub mod floating_subnets;
mod http;
mod keys;
#[cfg(feature = "load-balancers")]
pub mod load_balancers;
mod networking;

use ccm_cloud_config::CloudConfig;
use ccm_provider::{KeyKind, Setup, SetupError};
use clouds_yaml::Source;
pub use credentials::Account;
pub use http::explain;
use keys::{GLOBAL, Keys};
pub use networking::Networking;

pub struct Settings {
    pub http: reqwest::Client,
    pub account: Account,
    pub networking: Networking,
    #[cfg(feature = "load-balancers")]
    pub load_balancers: Option<load_balancers::Config>,
    /// `router-id`, which is read only under `--manage-routes`.
    #[cfg(feature = "routes")]
    pub router_id: Option<String>,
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

    let networking = Networking::read(&mut config, setup);
    #[cfg(feature = "load-balancers")]
    let load_balancers = load_balancers::Config::read(&mut config, setup);
    #[cfg(feature = "routes")]
    let router_id = router_id(&mut config, setup);
    let http = http::client(&mut config, setup, &mut keys);
    // Without its clouds.yaml, every credential would be reported as missing too.
    let account = if merged.is_ok() { credentials::account(&mut config, &mut keys) } else { None };
    config.declare_elsewhere(GLOBAL);
    keys.declare(setup);
    if let Some(account) = &account {
        // To take a password out from beside an application credential is a swap too.
        setup.declare_key(format!("the login method {}", account.method), KeyKind::Credential);
    }
    let mut problems = Vec::new();
    for error in [config.finish(setup).err(), merged.err()].into_iter().flatten() {
        match error {
            SetupError::Invalid(more) => problems.extend(more),
            other => problems.push(other.to_string()),
        }
    }
    problems.append(&mut keys.problems);
    match http.zip(account) {
        Some((http, account)) if problems.is_empty() => Ok(Settings {
            http,
            account,
            networking,
            #[cfg(feature = "load-balancers")]
            load_balancers,
            #[cfg(feature = "routes")]
            router_id,
        }),
        _ => Err(SetupError::Invalid(problems)),
    }
}

#[cfg(feature = "routes")]
fn router_id(config: &mut CloudConfig, setup: &Setup) -> Option<String> {
    if !setup.manages_routes() {
        return None;
    }
    let id = config.text("Route", "router-id").filter(|id| crate::identity::is_uuid(id));
    if id.is_none() {
        config.reject("Route", "router-id", "must be the UUID of the nodes' router, under --manage-routes");
    }
    id.map(|id| id.to_ascii_lowercase())
}
