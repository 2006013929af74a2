//! From credentials to Keystone's login request.

use ccm_cloud_config::CloudConfig;
use secrecy::SecretString;
use serde_json::{Value, json};
use url::Url;

use super::keys::Keys;

#[derive(Debug)]
pub struct Account {
    pub tokens_url: Url,
    /// The JSON that Keystone is sent.
    pub login: SecretString,
    /// Keystone's name for the way of logging in.
    pub method: &'static str,
    pub region: Option<String>,
    pub interface: &'static str,
    /// The project as it was configured, for when Keystone cannot be asked.
    pub project: Option<String>,
}

/// A key, and what is wrong with it.
type Problem = (&'static str, &'static str);

pub fn account(config: &mut CloudConfig, keys: &mut Keys) -> Option<Account> {
    let tokens_url = tokens_url(keys);
    let login = login(keys);
    let interface = interface(keys);
    let mut report = |(key, problem): Problem| keys.reject(config, key, problem);
    let tokens_url = tokens_url.map_err(&mut report);
    let login = login.map_err(&mut report);
    let interface = interface.map_err(&mut report);
    let project = keys.first(&["tenant-id", "project-id", "tenant-name", "project-name"]);
    let (method, login) = login.ok()?;
    Some(Account {
        tokens_url: tokens_url.ok()?,
        login: login.to_string().into(),
        method,
        region: keys.get("region").map(str::to_owned),
        interface: interface.ok()?,
        project: project.map(|(_, project)| project.to_owned()),
    })
}

/// The URL at which to log in. As in gophercloud, whatever follows the API's version is dropped.
fn tokens_url(keys: &Keys) -> Result<Url, Problem> {
    let given = keys.get("auth-url").ok_or(("auth-url", "is required"))?;
    let is_usable = |url: &Url| matches!(url.scheme(), "https" | "http") && url.password().is_none();
    let Some(mut url) = Url::parse(given).ok().filter(is_usable) else {
        return Err(("auth-url", "must be a URL such as https://keystone.example:5000/v3"));
    };
    let mut segments: Vec<_> = url.path().split('/').filter(|segment| !segment.is_empty()).collect();
    if let Some(version) = segments.iter().rposition(|&segment| segment == "v3" || segment.starts_with("v3."))
    {
        segments.truncate(version);
    } else if segments.contains(&"v2.0") {
        return Err(("auth-url", "names Keystone's v2.0 API, which is not supported; end it in /v3"));
    }
    segments.extend(["v3", "auth", "tokens"]);
    url.set_path(&segments.join("/"));
    url.set_query(None);
    url.set_fragment(None);
    Ok(url)
}

fn interface(keys: &Keys) -> Result<&'static str, Problem> {
    let Some((key, given)) = keys.first(&["os-endpoint-type", "interface"]) else { return Ok("public") };
    let given = given.to_ascii_lowercase();
    let known =
        ["public", "internal", "admin"].into_iter().find(|&name| name == given.trim_end_matches("url"));
    known.ok_or((key, "must be public, internal or admin"))
}

/// The method and the request. The methods are tried in upstream's order.
fn login(keys: &Keys) -> Result<(&'static str, Value), Problem> {
    let (method, details) = if let Some(token) = keys.get("token") {
        ("token", json!({"id": token}))
    } else if let Some((_, password)) = keys.first(&["trustee-password", "password"]) {
        let mut user = user(keys)?;
        user.as_object_mut().map(|user| user.insert("password".into(), json!(password)));
        ("password", json!({"user": user}))
    } else if let Some(secret) = keys.get("application-credential-secret") {
        let details = match (keys.get("application-credential-id"), keys.get("application-credential-name")) {
            (Some(id), _) => json!({"id": id, "secret": secret}),
            (None, Some(name)) => json!({"name": name, "secret": secret, "user": user(keys)?}),
            (None, None) => {
                return Err((
                    "application-credential-secret",
                    "needs application-credential-id or application-credential-name",
                ));
            }
        };
        // An application credential carries its own scope, and Keystone refuses another.
        let method = "application_credential";
        return Ok((method, json!({"auth": {"identity": {"methods": [method], method: details}}})));
    } else {
        return Err(("password", "is required, or else application-credential-secret or token"));
    };
    let identity = json!({"methods": [method], method: details});
    let request = match scope(keys)? {
        Some(scope) => json!({"auth": {"identity": identity, "scope": scope}}),
        None => json!({"auth": {"identity": identity}}),
    };
    Ok((method, request))
}

fn user(keys: &Keys) -> Result<Value, Problem> {
    if let Some((_, id)) = keys.first(&["trustee-id", "user-id"]) {
        return Ok(json!({"id": id}));
    }
    let name = keys.get("username").ok_or(("username", "is required, or else user-id"))?;
    let domain = domain(keys, &["user-", ""], &["tenant-", "project-"]);
    Ok(
        json!({"name": name, "domain": domain.ok_or(("username", "needs user-domain-name, user-domain-id, domain-name or domain-id"))?}),
    )
}

fn scope(keys: &Keys) -> Result<Option<Value>, Problem> {
    if let Some(id) = keys.get("trust-id") {
        return Ok(Some(json!({"OS-TRUST:trust": {"id": id}})));
    }
    if let Some((_, id)) = keys.first(&["tenant-id", "project-id"]) {
        return Ok(Some(json!({"project": {"id": id}})));
    }
    let Some((key, name)) = keys.first(&["tenant-name", "project-name"]) else { return Ok(None) };
    let domain = domain(keys, &["tenant-", "project-", ""], &["user-"]);
    let domain =
        domain.ok_or((key, "needs project-domain-name, project-domain-id, domain-name or domain-id"))?;
    Ok(Some(json!({"project": {"name": name, "domain": domain}})))
}

/// The domain under the first of its own prefixes, or else the default, or else the other's.
fn domain(keys: &Keys, own: &[&str], others: &[&str]) -> Option<Value> {
    let under = |prefixes: &[&str]| {
        let mut spellings = prefixes.iter().flat_map(|prefix| [(prefix, "id"), (prefix, "name")]);
        spellings.find_map(|(prefix, by)| Some(json!({by: keys.get(&format!("{prefix}domain-{by}"))?})))
    };
    let default = keys.get("default_domain").map(|id| json!({"id": id}));
    under(own).or(default).or_else(|| under(others))
}
