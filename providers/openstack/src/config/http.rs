//! The HTTP client: trust, client certificate and deadlines.

use std::{path::Path, time::Duration};

use ccm_cloud_config::CloudConfig;
use ccm_provider::{Setup, error_chain};
use reqwest::{Certificate, Client, Identity, redirect};

use super::{GLOBAL, Keys};

/// Leaves time for a lookup's other calls.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// The manager gives up on a whole lookup by then.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub fn client(config: &mut CloudConfig, setup: &mut Setup, keys: &Keys) -> Option<Client> {
    // reqwest uses the process's choice of backend. An earlier choice stands.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let agent =
        [setup.user_agents(), &[concat!("ccm-rs/", env!("CARGO_PKG_VERSION")).into()]].concat().join(" ");
    let mut builder = Client::builder()
        .user_agent(agent)
        .timeout(timeout(config))
        .connect_timeout(CONNECT_TIMEOUT)
        // A redirect would carry the token to wherever it points.
        .redirect(redirect::Policy::none())
        .danger_accept_invalid_certs(is_insecure(setup, keys));

    let [ca, certificate, key] = ["ca-file", "cert-file", "key-file"].map(|name| {
        let read = setup.read(Path::new(keys.get(name)?));
        read.map_err(|error| config.reject(GLOBAL, name, format!("cannot be used: {error}"))).ok()
    });
    if let Some((name, pem)) =
        ca.as_ref().map(|pem| ("ca-file", pem)).or(keys.get_key_value("CAFileContents").map(|(k, v)| (*k, v)))
    {
        match Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|roots| !roots.is_empty()) {
            Some(roots) => {
                builder = roots
                    .into_iter()
                    .fold(builder.tls_built_in_root_certs(false), |b, root| b.add_root_certificate(root))
            }
            None => config.reject(GLOBAL, name, "holds no PEM certificate"),
        }
    }
    if keys.contains_key("cert-file") != keys.contains_key("key-file") {
        config.reject(GLOBAL, "cert-file", "and key-file must be given together");
    }
    if let Some((certificate, key)) = certificate.zip(key) {
        match Identity::from_pem(format!("{certificate}\n{key}").as_bytes()) {
            Ok(identity) => builder = builder.identity(identity),
            Err(_) => {
                config.reject(GLOBAL, "cert-file", "and key-file do not hold a PEM certificate and its key")
            }
        }
    }
    let explain = |error| {
        config.reject(
            GLOBAL,
            "auth-url",
            format!("cannot be reached with these settings: {}", error_chain(&error)),
        )
    };
    builder.build().map_err(explain).ok()
}

fn timeout(config: &mut CloudConfig) -> Duration {
    let Some(text) = config.text("Metadata", "request-timeout") else { return DEFAULT_TIMEOUT };
    let timeout =
        text.parse::<jiff::SignedDuration>().ok().and_then(|timeout| Duration::try_from(timeout).ok());
    let timeout =
        timeout.or((text == "0").then_some(Duration::ZERO)).map(|timeout| timeout.min(LONGEST_TIMEOUT));
    if timeout.is_none() {
        config.reject("Metadata", "request-timeout", "must be a duration such as 30s");
    }
    timeout.filter(|timeout| !timeout.is_zero()).unwrap_or(DEFAULT_TIMEOUT)
}

/// `yes` and the like leave verification on upstream, and a migration must not switch it off.
fn is_insecure(setup: &mut Setup, keys: &Keys) -> bool {
    let value = keys.get("tls-insecure").map_or("false".into(), |value| value.to_ascii_lowercase());
    match value.as_str() {
        "true" => setup.warn("tls-insecure is on: the cloud's certificates are not verified"),
        "false" | "no" | "off" | "0" => {}
        _ => setup.warn("tls-insecure is off: only `true` switches it on"),
    }
    value == "true"
}
