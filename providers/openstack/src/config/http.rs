//! The HTTP client: trust, client certificate and deadlines.

use std::{path::Path, time::Duration};

use ccm_cloud_config::CloudConfig;
use ccm_http::{Identity, Proxies, Trust};
use ccm_provider::{Setup, error_chain};
use reqwest::{Client, Proxy, redirect};

use super::keys::Keys;

/// The usual deadline of a request, which leaves time for a lookup's other calls.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// The longest deadline of a request. The manager gives up on a whole lookup by then.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long an idle connection is kept. Connections can die in silence, and each that is tried then costs a whole
/// timeout.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

pub fn client(config: &mut CloudConfig, setup: &mut Setup, keys: &mut Keys) -> Option<Client> {
    let [ca, certificate, key] = ["ca-file", "cert-file", "key-file"].map(|name| {
        let read = setup.read(Path::new(keys.get(name)?));
        read.map_err(|error| keys.reject(config, name, format!("cannot be used: {error}"))).ok()
    });
    let private_trust = private_trust(config, keys, ca);
    let trust = if is_insecure(setup, keys) { Some(Trust::insecure()) } else { private_trust };
    let tls = trust.unwrap_or_else(Trust::system).into_client_config();
    let mut tls = tls.map_err(|error| keys.problems.push(format!("TLS cannot be set up: {error}"))).ok()?;

    match (keys.get("cert-file"), keys.get("key-file")) {
        (Some(_), None) => keys.reject(config, "cert-file", "and key-file must be given together"),
        (None, Some(_)) => keys.reject(config, "key-file", "and cert-file must be given together"),
        _ => {}
    }
    if let Some((certificate, key)) = certificate.zip(key) {
        // Either file may hold both.
        let pem = format!("{certificate}\n{key}");
        match Identity::from_pem(pem.as_bytes(), pem.as_bytes()) {
            Ok(identity) => identity.present_in(&mut tls),
            Err(cause) => keys.reject(config, "cert-file", format!("and key-file cannot be used: {cause}")),
        }
    }

    let agent =
        [setup.user_agents(), &[concat!("ccm-rs/", env!("CARGO_PKG_VERSION")).into()]].concat().join(" ");
    let proxies = proxies();
    let builder = Client::builder()
        .user_agent(agent)
        .timeout(timeout(config))
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(IDLE_TIMEOUT)
        // A redirect would carry the token to wherever it points.
        .redirect(redirect::Policy::none())
        .proxy(Proxy::custom(move |url| proxies.choose_url(&url.as_str().parse().ok()?)))
        .use_preconfigured_tls(tls);
    let explain = |error| format!("cannot be reached with these settings: {}", error_chain(&error));
    builder.build().map_err(|error| keys.reject(config, "auth-url", explain(error))).ok()
}

/// Why a request failed. The path and the query are left out, and the proxy is named.
pub fn explain(error: reqwest::Error) -> String {
    let proxy = error.url().and_then(|url| proxies().choose(&url.as_str().parse().ok()?));
    let cause = error_chain(&error.without_url());
    match proxy {
        Some(proxy) => format!("{cause} (through the proxy {})", proxy.uri()),
        None => cause,
    }
}

fn proxies() -> Proxies {
    Proxies::from_env().or_all_proxy()
}

fn private_trust(config: &mut CloudConfig, keys: &mut Keys, ca_file: Option<String>) -> Option<Trust> {
    let (name, pem) = match ca_file {
        Some(pem) => ("ca-file", pem),
        None => ("CAFileContents", keys.get("CAFileContents")?.to_owned()),
    };
    let trust = Trust::from_pem(pem.as_bytes());
    if trust.is_none() {
        keys.reject(config, name, "holds no PEM certificate");
    }
    trust
}

fn timeout(config: &mut CloudConfig) -> Duration {
    let Some(text) = config.text("Metadata", "request-timeout") else { return DEFAULT_TIMEOUT };
    if text == "0" {
        return DEFAULT_TIMEOUT;
    }
    let timeout =
        text.parse::<jiff::SignedDuration>().ok().and_then(|timeout| Duration::try_from(timeout).ok());
    let timeout = timeout.map(|timeout| timeout.min(LONGEST_TIMEOUT));
    if timeout.is_none() {
        config.reject("Metadata", "request-timeout", "must be a duration such as 30s");
    }
    timeout.filter(|timeout| !timeout.is_zero()).unwrap_or(DEFAULT_TIMEOUT)
}

/// Whether `tls-insecure` is on. `yes` and the like leave verification on upstream, and a migration must not switch
/// it off.
fn is_insecure(setup: &mut Setup, keys: &Keys) -> bool {
    let given = keys.get("tls-insecure").unwrap_or("false");
    let is_on = given.eq_ignore_ascii_case("true");
    let unverified = "tls-insecure is on: the cloud's certificates are not verified";
    match given.to_ascii_lowercase().as_str() {
        "true" if given == "true" => setup.warn(unverified),
        "true" => setup.warn(format!(
            "{unverified}. The Go controller does verify them, since it takes only `true` and not `{given}`"
        )),
        "false" | "no" | "off" | "0" => {}
        _ => setup.warn("tls-insecure is off: only `true` switches it on"),
    }
    is_on
}
