//! Finds the API server and the credentials for it.

use std::{net::IpAddr, path::PathBuf, time::Duration};

use ccm_provider::error_chain;
use http::{HeaderValue, Uri, header};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

use super::failover;

/// Every API server's certificate has this name. kubeadm's does not have the loopback address.
const SERVICE_NAME: &str = "kubernetes.default.svc";

/// Short enough for a fallback to be tried within a Lease request's deadline.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
pub struct ApiOptions {
    pub kubeconfig: Option<PathBuf>,
    pub master: Option<Uri>,
    pub fallbacks: Vec<Uri>,
    pub qps: Option<f64>,
    pub burst: u32,
    /// How many nodes are written to at once.
    pub concurrency: usize,
}

/// Makes no request. `like_kubectl` also looks in `$KUBECONFIG` and the home folder, which a
/// controller that deletes nodes should not do by accident.
pub async fn connect(options: &ApiOptions, like_kubectl: bool) -> Result<Client, String> {
    let mut config = load(options, like_kubectl).await?;
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    // kube's own retries have no deadline, and would outlast a lost Lease.
    config.default_retry = false;
    let agent = concat!("cloud-controller-manager/", env!("CARGO_PKG_VERSION"), " (ccm-rs)");
    config.headers.push((header::USER_AGENT, HeaderValue::from_static(agent)));

    let mut configs = vec![config.clone()];
    for url in options.fallbacks.iter().filter(|&url| *url != config.cluster_url) {
        let mut fallback = config.clone();
        fallback.cluster_url = url.clone();
        fallback.tls_server_name = Some(SERVICE_NAME.into());
        fallback.accept_invalid_certs = false;
        fallback.proxy_url = None;
        configs.push(fallback);
    }
    let routes =
        configs.into_iter().map(|config| Ok((config.cluster_url.clone(), Client::try_from(config)?)));
    let routes: Result<Vec<_>, kube::Error> = routes.collect();
    routes
        .map(failover::client)
        .map_err(|error| format!("cannot use the API server credentials: {}", error_chain(&error)))
}

async fn load(options: &ApiOptions, like_kubectl: bool) -> Result<Config, String> {
    let mut config = if let Some(path) = &options.kubeconfig {
        // A YAML error goes on to quote the file, which holds credentials.
        let explain = |error| format!("kubeconfig {}: {}", path.display(), first_line(&error));
        let file = Kubeconfig::read_from(path).map_err(explain)?;
        Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.map_err(explain)?
    } else if like_kubectl && let Ok(config) = Config::from_kubeconfig(&KubeConfigOptions::default()).await {
        config
    } else {
        match (Config::incluster(), &options.master) {
            (Ok(mut config), Some(master)) if !has_own_name(master) => {
                config.tls_server_name = Some(SERVICE_NAME.into());
                config
            }
            (Ok(config), _) => config,
            (Err(_), Some(master)) => Config::new(master.clone()),
            (Err(error), None) => {
                return Err(format!(
                    "not in a pod with a service account ({error}); pass a working --kubeconfig"
                ));
            }
        }
    };
    if let Some(master) = &options.master {
        config.cluster_url = master.clone();
    }
    Ok(config)
}

/// A load balancer in front of hosted control planes routes by the name that was asked for.
fn has_own_name(url: &Uri) -> bool {
    url.host()
        .is_some_and(|host| host != "localhost" && host.trim_matches(['[', ']']).parse::<IpAddr>().is_err())
}

fn first_line(error: &kube::config::KubeconfigError) -> String {
    error_chain(error).lines().next().unwrap_or_default().to_owned()
}
