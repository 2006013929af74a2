//! Reads a kubeconfig as kubectl does. kube's own loader refuses some proxy variables that kubectl
//! accepts, and its result does not show whether a credential has been replaced.

use std::path::Path;

use base64::{Engine, engine::general_purpose::STANDARD};
use ccm_provider::error_chain;
use http::{HeaderValue, Uri};
use kube::{
    Config,
    config::{AuthInfo, Cluster, Kubeconfig, KubeconfigError},
};
use secrecy::ExposeSecret;

use crate::text::list;

/// A way to an API server, with the contents of every file that it depends on.
#[derive(Clone)]
pub struct Access {
    /// kube's settings, without the client certificate and the CA, since kube is stricter about those than Go.
    pub config: Config,
    pub authority: Option<Vec<u8>>,
    pub certificate_and_key: Option<(Vec<u8>, Vec<u8>)>,
    pub proxy: ProxyChoice,
}

#[derive(Clone, PartialEq)]
pub enum ProxyChoice {
    Direct,
    FromEnvironment,
    Url(String),
}

impl Access {
    pub fn direct(config: Config) -> Self {
        Self { config, authority: None, certificate_and_key: None, proxy: ProxyChoice::Direct }
    }

    pub fn has_same_credentials(&self, other: &Self) -> bool {
        // Secrets cannot be compared in any other form.
        let [ours, theirs] = [self, other].map(|access| serde_json::to_value(&access.config.auth_info).ok());
        ours == theirs
            && self.authority == other.authority
            && self.certificate_and_key == other.certificate_and_key
    }
}

pub fn read(path: &Path, context: Option<&str>) -> Result<Access, String> {
    let access = Kubeconfig::read_from(path).map_err(first_line).and_then(|file| from_context(file, context));
    access.map_err(|problem| format!("kubeconfig {}: {problem}", path.display()))
}

/// Reads the kubeconfig from `$KUBECONFIG` or the home folder. Gives `None` if there is no such file.
pub fn read_default(context: Option<&str>) -> Option<Result<Access, String>> {
    let file = match Kubeconfig::read() {
        Err(KubeconfigError::FindPath) => return None,
        Err(KubeconfigError::ReadConfig(error, _)) if error.kind() == std::io::ErrorKind::NotFound => {
            return None;
        }
        file => file.map_err(first_line),
    };
    Some(
        file.and_then(|file| from_context(file, context))
            .map_err(|problem| format!("kubectl's kubeconfig: {problem}")),
    )
}

fn from_context(file: Kubeconfig, chosen: Option<&str>) -> Result<Access, String> {
    let choose = || {
        let names = list(file.contexts.iter().map(|named| &named.name));
        format!("choose one of [{names}] with --context or `kubectl config use-context`")
    };
    let Some(name) = chosen.or(file.current_context.as_deref()).filter(|name| !name.is_empty()) else {
        return Err(format!("no current context is set; {}", choose()));
    };
    let which = if chosen.is_some() { "" } else { "current " };
    let context =
        file.contexts.iter().find(|named| named.name == name).and_then(|named| named.context.as_ref());
    let context =
        context.ok_or_else(|| format!("the {which}context {name:?} does not exist; {}", choose()))?;
    let cluster = file.clusters.iter().find(|named| named.name == context.cluster);
    let cluster = cluster.and_then(|named| named.cluster.as_ref());
    let cluster =
        cluster.ok_or(format!("the cluster {:?} of context {name:?} does not exist", context.cluster))?;
    // As in kubectl, a missing user is anonymous.
    let user = file.auth_infos.iter().find(|named| Some(&named.name) == context.user.as_ref());
    access(cluster, user.and_then(|named| named.auth_info.clone()).unwrap_or_default())
}

fn access(cluster: &Cluster, mut user: AuthInfo) -> Result<Access, String> {
    let authority = contents(
        "certificate-authority",
        cluster.certificate_authority_data.clone(),
        cluster.certificate_authority.clone(),
    )?;
    let certificate =
        contents("client-certificate", user.client_certificate_data.take(), user.client_certificate.take())?;
    let key_data = user.client_key_data.take().map(|data| data.expose_secret().to_owned());
    let certificate_and_key = match (certificate, contents("client-key", key_data, user.client_key.take())?) {
        (Some(_), None) => return Err("client-certificate is given without client-key".into()),
        (certificate, key) => certificate.zip(key),
    };
    user.token = token(&user)?.map(Into::into);
    user.token_file = None;
    if let Some(exec) = user.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
        exec.cluster = Some(cluster.try_into().map_err(first_line)?);
    }

    let mut config = Config::new(server(cluster)?);
    config.auth_info = user;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
    config.tls_server_name = cluster.tls_server_name.clone().filter(|name| !name.is_empty());
    let proxy = cluster.proxy_url.clone().filter(|url| !url.is_empty());
    let proxy = proxy.map_or(ProxyChoice::FromEnvironment, ProxyChoice::Url);
    Ok(Access { config, authority, certificate_and_key, proxy })
}

fn server(cluster: &Cluster) -> Result<Uri, String> {
    let server = cluster.server.as_deref().ok_or("the cluster has no server")?;
    let url = if server.contains("://") { server.parse() } else { format!("https://{server}").parse() };
    url.map_err(|_| format!("the server {server:?} is not a URL"))
}

/// The user's token. As in client-go, a file that can be read wins, since it is the one that gets renewed.
fn token(user: &AuthInfo) -> Result<Option<String>, String> {
    let inline = user.token.as_ref().map(|token| token.expose_secret().to_owned());
    let from_file =
        |path: &String| std::fs::read_to_string(path).map_err(|error| format!("tokenFile {path}: {error}"));
    let token = match (user.token_file.as_ref().filter(|path| !path.is_empty()).map(from_file), inline) {
        (Some(Ok(token)), _) | (_, Some(token)) => token.trim().to_owned(),
        (Some(Err(problem)), None) => return Err(problem),
        (None, None) => return Ok(None),
    };
    if HeaderValue::from_str(&token).is_err() {
        return Err("the token holds a line break or another control character".into());
    }
    Ok(Some(token).filter(|token| !token.is_empty()))
}

/// A value that is given as `KEY-data`, or else as the file `KEY`.
fn contents(key: &str, data: Option<String>, path: Option<String>) -> Result<Option<Vec<u8>>, String> {
    if let Some(data) = data.filter(|data| !data.is_empty()) {
        let decoded = STANDARD.decode(data.split_whitespace().collect::<String>());
        return decoded.map(Some).map_err(|_| format!("{key}-data is not base64"));
    }
    let Some(path) = path.filter(|path| !path.is_empty()) else { return Ok(None) };
    std::fs::read(&path).map(Some).map_err(|error| format!("{key} {path}: {error}"))
}

/// The first line of an error. A YAML error goes on to quote the file, which holds credentials.
fn first_line(error: KubeconfigError) -> String {
    error_chain(&error).lines().next().unwrap_or_default().to_owned()
}
