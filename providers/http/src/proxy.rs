//! Which proxy a request goes through.

use std::net::IpAddr;

use http::Uri;
/// A proxy's address and credentials. Its `uri` holds no password, and is safe to show.
pub use hyper_util::client::proxy::matcher::Intercept as Proxy;
use hyper_util::client::proxy::matcher::Matcher;

/// The proxy variables. They may hold passwords.
#[derive(Clone, Default)]
pub struct Proxies {
    http: String,
    https: String,
    no_proxy: String,
}

impl Proxies {
    /// `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`, each also in lower case.
    pub fn from_env() -> Self {
        Self { http: variable("HTTP_PROXY"), https: variable("HTTPS_PROXY"), no_proxy: variable("NO_PROXY") }
    }

    /// Falls back to `ALL_PROXY`, which Go does not read.
    #[must_use]
    pub fn or_all_proxy(mut self) -> Self {
        for proxy in [&mut self.http, &mut self.https].into_iter().filter(|proxy| proxy.is_empty()) {
            *proxy = variable("ALL_PROXY");
        }
        self
    }

    /// Reads a proxy that a config file names, and that no variable overrules.
    pub fn parse(url: &str) -> Option<Proxy> {
        Matcher::builder().all(url).build().intercept(&Uri::from_static("https://any"))
    }

    /// The proxy for this server. Loopback is always reached directly.
    pub fn choose(&self, server: &Uri) -> Option<Proxy> {
        let host = server.host()?.trim_matches(['[', ']']);
        if host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback()) {
            return None;
        }
        let matcher = Matcher::builder().http(&self.http).https(&self.https).no(self.exceptions(server)?);
        matcher.build().intercept(server)
    }

    /// Like [`choose`](Self::choose), as the variable has it, with its credentials.
    pub fn choose_url(&self, server: &Uri) -> Option<String> {
        self.choose(server)?;
        let url = if server.scheme_str() == Some("https") { &self.https } else { &self.http };
        Some(if url.contains("://") { url.clone() } else { format!("http://{url}") })
    }

    /// `NO_PROXY` in the matcher's terms, which lack Go's `host:port` and `*.domain`, and `*` for
    /// an IP. Gives `None` if everything is excepted.
    fn exceptions(&self, server: &Uri) -> Option<String> {
        let usual_port = if server.scheme_str() == Some("https") { 443 } else { 80 };
        let port = format!(":{}", server.port_u16().unwrap_or(usual_port));
        let mut entries = Vec::new();
        for entry in self.no_proxy.split(',').map(str::trim) {
            if entry == "*" {
                return None;
            }
            let is_bare_ip = entry.parse::<IpAddr>().is_ok();
            let host = if is_bare_ip { entry } else { entry.strip_suffix(&port).unwrap_or(entry) };
            entries.push(host.trim_start_matches('*').trim_matches(['[', ']']));
        }
        Some(entries.join(","))
    }
}

fn variable(name: &str) -> String {
    let read = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    read(name).or_else(|| read(&name.to_ascii_lowercase())).unwrap_or_default()
}

// The variables may hold passwords.
impl std::fmt::Debug for Proxies {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Proxies").field("no_proxy", &self.no_proxy).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variables_mean_what_they_do_in_go() {
        for (server, no_proxy, is_proxied) in [
            ("https://api.example:6443", "", true),
            ("https://api.example:6443", "a,", true),
            ("https://api.example:6443", ",, Example ,", false),
            ("https://api.example:6443", "*.example", false),
            ("https://api.example:6443", "api.example:6443", false),
            ("https://api.example:6443", "api.example:443", true),
            ("https://api.example", "api.example:443", false),
            ("https://10.0.0.1:6443", "*", false),
            ("https://10.0.0.1:6443", "10.0.0.0/8", false),
            ("https://10.0.0.1:6443", "10.0.0.1:6443", false),
            ("https://[fd00::1]:6443", "[fd00::1]:6443", false),
            ("https://[fd00::443]", "fd00::443", false),
            ("https://127.0.0.2:6443", "", false),
            ("https://[::1]:6443", "", false),
            ("https://localhost:6443", "", false),
            ("http://api.example", "", false),
        ] {
            let proxies = Proxies {
                https: "u:secret@proxy:3128".into(),
                no_proxy: no_proxy.into(),
                ..Proxies::default()
            };
            let chosen = proxies.choose(&server.parse().unwrap()).map(|proxy| proxy.uri().to_string());
            assert_eq!(chosen.as_deref(), is_proxied.then_some("http://proxy:3128/"), "{server} {no_proxy}");
        }
    }
}
