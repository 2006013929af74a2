//! From credentials to Keystone's login request.

use ccm_cloud_config::CloudConfig;
use serde_json::{Value, json};
use url::Url;

use super::{Account, GLOBAL, Keys};

/// A key, and what is wrong with it.
type Problem = (&'static str, &'static str);

pub fn account(config: &mut CloudConfig, keys: &Keys) -> Option<Account> {
    let mut report = |(key, problem): Problem| config.reject(GLOBAL, key, problem);
    let tokens_url = tokens_url(keys).map_err(&mut report);
    let login = login(keys).map_err(&mut report);
    let interface = interface(keys).map_err(&mut report);
    Some(Account {
        tokens_url: tokens_url.ok()?,
        login: login.ok()?.to_string().into(),
        region: keys.get("region").cloned(),
        interface: interface.ok()?,
    })
}

fn tokens_url(keys: &Keys) -> Result<Url, Problem> {
    let base = keys.get("auth-url").ok_or(("auth-url", "is required"))?.trim_end_matches('/');
    if base.ends_with("/v2.0") {
        return Err(("auth-url", "names Keystone's v2.0 API, which is not supported; end it in /v3"));
    }
    let url = Url::parse(&format!("{}/v3/auth/tokens", base.trim_end_matches("/v3"))).ok();
    url.filter(|url| matches!(url.scheme(), "https" | "http") && url.password().is_none())
        .ok_or(("auth-url", "must be a URL such as https://keystone.example:5000/v3"))
}

fn interface(keys: &Keys) -> Result<&'static str, Problem> {
    let given = keys.get("os-endpoint-type").map_or("public".into(), |name| name.to_ascii_lowercase());
    let known =
        ["public", "internal", "admin"].into_iter().find(|&name| name == given.trim_end_matches("url"));
    known.ok_or(("os-endpoint-type", "must be public, internal or admin"))
}

/// The methods are tried in upstream's order.
fn login(keys: &Keys) -> Result<Value, Problem> {
    let (method, details) = if let Some(token) = keys.get("token") {
        ("token", json!({"id": token}))
    } else if let Some(password) = first(keys, &["trustee-password", "password"]) {
        let mut user = user(keys)?;
        user.as_object_mut().map(|user| user.insert("password".into(), json!(password)));
        ("password", json!({"user": user}))
    } else if let Some(secret) = keys.get("application-credential-secret") {
        let details = match (keys.get("application-credential-id"), keys.get("application-credential-name")) {
            (Some(id), _) => json!({"id": id, "secret": secret}),
            (None, Some(name)) => json!({"name": name, "secret": secret, "user": user(keys)?}),
            (None, None) => {
                return Err(("application-credential-secret", "needs application-credential-id or -name"));
            }
        };
        // It carries its own scope, and Keystone refuses another.
        return Ok(
            json!({"auth": {"identity": {"methods": ["application_credential"], "application_credential": details}}}),
        );
    } else {
        return Err(("password", "is required, or else application-credential-secret or token"));
    };
    let identity = json!({"methods": [method], method: details});
    Ok(match scope(keys)? {
        Some(scope) => json!({"auth": {"identity": identity, "scope": scope}}),
        None => json!({"auth": {"identity": identity}}),
    })
}

fn user(keys: &Keys) -> Result<Value, Problem> {
    if let Some(id) = first(keys, &["trustee-id", "user-id"]) {
        return Ok(json!({"id": id}));
    }
    let name = keys.get("username").ok_or(("username", "is required, or else user-id"))?;
    let domain = domain(keys, &["user-", "", "tenant-", "project-"]);
    Ok(
        json!({"name": name, "domain": domain.ok_or(("username", "needs user-domain-name, domain-name or their -id forms"))?}),
    )
}

fn scope(keys: &Keys) -> Result<Option<Value>, Problem> {
    if let Some(id) = keys.get("trust-id") {
        return Ok(Some(json!({"OS-TRUST:trust": {"id": id}})));
    }
    if let Some(id) = first(keys, &["tenant-id", "project-id"]) {
        return Ok(Some(json!({"project": {"id": id}})));
    }
    let Some(name) = first(keys, &["tenant-name", "project-name"]) else { return Ok(None) };
    let domain = domain(keys, &["tenant-", "project-", "", "user-"]);
    let domain = domain.ok_or(("tenant-name", "needs tenant-domain-name, domain-name or their -id forms"))?;
    Ok(Some(json!({"project": {"name": name, "domain": domain}})))
}

/// The domain under the first of these prefixes that has one.
fn domain(keys: &Keys, prefixes: &[&str]) -> Option<Value> {
    let mut spellings = prefixes.iter().flat_map(|prefix| [(prefix, "id"), (prefix, "name")]);
    spellings.find_map(|(prefix, by)| Some(json!({by: keys.get(format!("{prefix}domain-{by}").as_str())?})))
}

fn first<'a>(keys: &'a Keys, names: &[&str]) -> Option<&'a String> {
    names.iter().find_map(|&name| keys.get(name))
}
