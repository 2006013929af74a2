//! The settings of cloud.conf and clouds.yaml in one table, which knows where each belongs.

use std::{collections::BTreeMap, fmt::Display, path::PathBuf};

use ccm_cloud_config::CloudConfig;
use ccm_provider::{KeyKind, Setup};

pub const GLOBAL: &str = "Global";

/// Each key of cloud.conf, and its name in the `auth` block of clouds.yaml.
const AUTH: [(&str, &str); 23] = [
    ("auth-url", "auth_url"),
    ("token", "token"),
    ("username", "username"),
    ("user-id", "user_id"),
    ("password", "password"),
    ("application-credential-id", "application_credential_id"),
    ("application-credential-name", "application_credential_name"),
    ("application-credential-secret", "application_credential_secret"),
    ("trust-id", "trust_id"),
    ("trustee-id", "trustee_id"),
    ("trustee-password", "trustee_password"),
    ("tenant-id", "tenant_id"),
    ("tenant-name", "tenant_name"),
    ("project-id", "project_id"),
    ("project-name", "project_name"),
    ("domain-id", "domain_id"),
    ("domain-name", "domain_name"),
    ("tenant-domain-id", "tenant_domain_id"),
    ("tenant-domain-name", "tenant_domain_name"),
    ("project-domain-id", "project_domain_id"),
    ("project-domain-name", "project_domain_name"),
    ("user-domain-id", "user_domain_id"),
    ("user-domain-name", "user_domain_name"),
];

/// The keys beside `auth`.
const CONNECTION: [(&str, &str); 5] = [
    ("region", "region_name"),
    ("os-endpoint-type", "endpoint_type"),
    ("ca-file", "cacert"),
    ("cert-file", "cert"),
    ("key-file", "key"),
];

const ONLY_IN_CLOUD_CONF: [&str; 2] = ["CAFileContents", "tls-insecure"];

/// The keys that only clouds.yaml has, which keep their own names in the table.
const ONLY_IN_CLOUDS_YAML: [&str; 6] =
    ["default_domain", "interface", "profile", "cloud", "verify", "auth_type"];

/// One cloud in one YAML file.
#[derive(Clone, Debug)]
pub struct YamlPlace {
    pub file: PathBuf,
    pub cloud: String,
}

#[derive(Clone, Debug)]
pub struct Value {
    pub text: String,
    /// Where the value is from, or `None` for cloud.conf.
    pub place: Option<YamlPlace>,
}

/// Values under cloud.conf's names for them.
#[derive(Default)]
pub struct Keys {
    pub values: BTreeMap<&'static str, Value>,
    /// Where a missing credential belongs, if not in cloud.conf.
    pub credentials_place: Option<YamlPlace>,
    /// The problems that are not cloud.conf's.
    pub problems: Vec<String>,
}

impl Keys {
    pub fn read(config: &mut CloudConfig) -> Self {
        let names = AUTH.iter().chain(&CONNECTION).map(|&(name, _)| name).chain(ONLY_IN_CLOUD_CONF);
        let read = |name| Some((name, Value { text: config.text(GLOBAL, name)?, place: None }));
        Self { values: names.filter_map(read).collect(), ..Self::default() }
    }

    /// Declares the keys that are set. A key is the same key in whichever file gives it.
    pub fn declare(&self, setup: &mut Setup) {
        for &name in self.values.keys() {
            let kind = match name {
                // These three count only by the keys that they bring, and the last is ignored.
                "profile" | "cloud" | "auth_type" | "verify" => KeyKind::Unused,
                _ if is_credential(name) => KeyKind::Credential,
                _ => KeyKind::Setting,
            };
            setup.declare_key(name, kind);
        }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(|value| value.text.as_str())
    }

    /// The first of these keys that is set, with its value.
    pub fn first(&self, names: &[&'static str]) -> Option<(&'static str, &str)> {
        names.iter().find_map(|&name| Some((name, self.get(name)?)))
    }

    /// Records a problem, in the file where the key belongs and in that file's words.
    pub fn reject(&mut self, config: &mut CloudConfig, name: &'static str, problem: impl Display) {
        let place = self.values.get(name).map_or(&self.credentials_place, |value| &value.place);
        let Some(YamlPlace { file, cloud }) = place else { return config.reject(GLOBAL, name, problem) };
        let block = if is_credential(name) { "auth." } else { "" };
        let sentence = format!("{name} {problem}");
        let words: Vec<_> = sentence.split(' ').map(in_yaml_words).collect();
        self.problems.push(format!("{}: clouds.{cloud}.{block}{}", file.display(), words.join(" ")));
    }
}

pub fn is_credential(name: &str) -> bool {
    name == "default_domain" || AUTH.iter().any(|&(known, _)| known == name)
}

/// The table's name for a key of clouds.yaml, unless it is of no use here.
pub fn from_yaml_name(key: &str) -> Option<&'static str> {
    let shared = AUTH.iter().chain(&CONNECTION).find(|&&(_, in_yaml)| in_yaml == key);
    shared.map(|&(name, _)| name).or(ONLY_IN_CLOUDS_YAML.into_iter().find(|&name| name == key))
}

fn in_yaml_words(word: &str) -> String {
    let bare = word.trim_end_matches(',');
    match AUTH.iter().chain(&CONNECTION).find(|&&(name, _)| name == bare) {
        Some((name, in_yaml)) => word.replace(name, in_yaml),
        None => word.to_owned(),
    }
}
