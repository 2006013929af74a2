//! Finds the API server and the credentials for it.

use std::{
    net::IpAddr,
    path::PathBuf,
    sync::{Arc, Weak},
    time::Duration,
};

use http::Uri;
use kube::{Client, Config};
use tokio::time::sleep;

use super::{
    failover::{Endpoint, Failover},
    kubeconfig::{self, Access, ProxyChoice},
    transport,
};
use crate::{logging::ThrottledLog, task::off_thread};

/// A name that every API server's certificate has. kubeadm's does not have the loopback address.
const SERVICE_NAME: &str = "kubernetes.default.svc";

const REREAD_PERIOD: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default)]
pub struct ApiOptions {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub master: Option<Uri>,
    pub fallbacks: Vec<Uri>,
    pub qps: Option<f64>,
    pub burst: u32,
    /// How many nodes are written to at once.
    pub concurrency: usize,
}

/// Builds the client, without a request. `like_kubectl` also looks in `$KUBECONFIG` and the home folder, which a
/// controller that deletes nodes should not do by accident.
pub fn connect(options: &ApiOptions, like_kubectl: bool) -> Result<Client, String> {
    let access = load(options, like_kubectl)?;
    let failover = Arc::new(Failover::new(endpoints(options, &access)?));
    // In a pod, kube itself reads the service account's token and CA again.
    if options.kubeconfig.is_some() {
        tokio::spawn(follow_kubeconfig(options.clone(), access, Arc::downgrade(&failover)));
    }
    Ok(failover.into_client())
}

fn load(options: &ApiOptions, like_kubectl: bool) -> Result<Access, String> {
    let context = options.context.as_deref();
    let read_default = || if like_kubectl { kubeconfig::read_default(context) } else { None };
    let mut access = match &options.kubeconfig {
        Some(path) => kubeconfig::read(path, context)?,
        None => match read_default() {
            Some(Ok(access)) => access,
            // The pod's own cluster must not stand in for the one that was named.
            Some(Err(problem)) if context.is_some() => return Err(problem),
            None if context.is_some() => return Err("--context needs a kubeconfig".into()),
            // The fault in kubectl's file says more than that this is no pod.
            Some(Err(problem)) => without_kubeconfig(options).map_err(|_| problem)?,
            None => without_kubeconfig(options)?,
        },
    };
    if let Some(master) = &options.master {
        access.config.cluster_url = master.clone();
    }
    Ok(access)
}

fn without_kubeconfig(options: &ApiOptions) -> Result<Access, String> {
    let config = match (Config::incluster(), &options.master) {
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
    };
    Ok(Access::direct(config))
}

fn endpoints(options: &ApiOptions, access: &Access) -> Result<Vec<Endpoint>, String> {
    let mut accesses = vec![access.clone()];
    for url in options.fallbacks.iter().filter(|&url| *url != access.config.cluster_url) {
        let mut fallback = Access { proxy: ProxyChoice::Direct, ..access.clone() };
        fallback.config.cluster_url = url.clone();
        fallback.config.tls_server_name = Some(SERVICE_NAME.into());
        fallback.config.accept_invalid_certs = false;
        accesses.push(fallback);
    }
    let endpoints: Result<_, _> = accesses.iter().map(transport::endpoint).collect();
    endpoints.map_err(|cause| format!("cannot use the API server credentials: {cause}"))
}

/// Puts a replaced token, certificate or CA into use, for as long as the client lives.
async fn follow_kubeconfig(options: ApiOptions, mut in_use: Access, failover: Weak<Failover>) {
    let mut failure_log = ThrottledLog::default();
    loop {
        sleep(REREAD_PERIOD).await;
        let Some(failover) = failover.upgrade() else { return };
        let options = options.clone();
        let old = in_use.clone();
        // A credential plugin's certificate expires with no change to any file.
        let must_renew = failover.take_refusal() && old.config.auth_info.exec.is_some();
        match off_thread(move || renew(&options, &old, must_renew)).await {
            Ok(Some((access, renewed))) => {
                tracing::info!("the kubeconfig's new credentials are in use");
                failover.replace(renewed);
                in_use = access;
            }
            Ok(None) => failure_log.end("the kubeconfig is in use again"),
            Err(problem) => failure_log.report("the changed kubeconfig is not in use", &problem),
        }
    }
}

fn renew(
    options: &ApiOptions,
    in_use: &Access,
    must_renew: bool,
) -> Result<Option<(Access, Vec<Endpoint>)>, String> {
    let access = load(options, false)?;
    // What is known of one cluster's nodes must not be acted on in another.
    if access.config.cluster_url != in_use.config.cluster_url {
        return Err(format!("it names another server, {}; restart to use that", access.config.cluster_url));
    }
    if access.has_same_credentials(in_use) && !must_renew {
        return Ok(None);
    }
    let renewed = endpoints(options, &access)?;
    Ok(Some((access, renewed)))
}

/// Whether a URL has a DNS name, which must be kept: a load balancer in front of hosted control planes routes by
/// it.
fn has_own_name(url: &Uri) -> bool {
    url.host()
        .is_some_and(|host| host != "localhost" && host.trim_matches(['[', ']']).parse::<IpAddr>().is_err())
}
