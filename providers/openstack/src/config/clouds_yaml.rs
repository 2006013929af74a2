//! clouds.yaml, with secure.yaml over it and a profile from clouds-public.yaml under it.

use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
};

use ccm_cloud_config::CloudConfig;
use ccm_provider::{Setup, SetupError};
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};

use super::{AUTH_KEYS, GLOBAL, Keys};

/// The keys beside `auth`, under their names in cloud.conf and in clouds.yaml.
const ENTRY_KEYS: [(&str, &str); 10] = [
    ("region", "region_name"),
    ("os-endpoint-type", "endpoint_type"),
    ("os-endpoint-type", "interface"),
    ("ca-file", "cacert"),
    ("cert-file", "cert"),
    ("key-file", "key"),
    ("profile", "profile"),
    ("profile", "cloud"),
    ("verify", "verify"),
    ("auth-type", "auth_type"),
];

#[derive(Default, Deserialize)]
struct File {
    #[serde(default, alias = "public-clouds")]
    clouds: BTreeMap<String, Entry>,
}

/// One cloud's keys, with those of its `auth` block among them.
#[derive(Default)]
struct Entry(Keys);

/// Upstream's rules: naming a `cloud` makes its credentials replace those of cloud.conf, and
/// `use-clouds` fills whatever is still empty.
pub fn merge(config: &mut CloudConfig, setup: &mut Setup, keys: &mut Keys) -> Result<(), SetupError> {
    let fills_gaps = config.flag(GLOBAL, "use-clouds").unwrap_or(false);
    let (name, path) = (config.text(GLOBAL, "cloud"), config.text(GLOBAL, "clouds-file"));
    if !fills_gaps && name.is_none() {
        return Ok(());
    }
    let mut entry = load(setup, name.clone(), path)?;
    if entry.get("verify").is_some_and(|value| value.eq_ignore_ascii_case("false")) {
        setup.warn(
            "`verify: false` in clouds.yaml is ignored; give `cacert`, or tls-insecure=true in cloud.conf",
        );
    }
    if entry.get("auth-type").is_some_and(|kind| kind.contains("applicationcredential")) {
        entry.remove("password");
    }
    let is_auth = |key: &str| AUTH_KEYS.iter().any(|&(name, _)| name == key);
    if name.is_some() && entry.keys().any(|key| is_auth(key)) {
        keys.retain(|key, _| !is_auth(key));
    }
    for (key, value) in entry.into_iter().filter(|(key, _)| fills_gaps || is_auth(key)) {
        keys.entry(key).or_insert(value);
    }
    Ok(())
}

fn load(setup: &mut Setup, name: Option<String>, given: Option<String>) -> Result<Keys, SetupError> {
    let given = given.or_else(|| setup.env("OS_CLIENT_CONFIG_FILE")).map(PathBuf::from);
    let home = setup.env("HOME").map(|home| Path::new(&home).join(".config/openstack"));
    let mut folders: Vec<_> =
        [Some(".".into()), home, Some("/etc/openstack".into())].into_iter().flatten().collect();
    let Some((path, mut clouds)) = find(setup, given.clone(), &folders, "clouds")? else {
        let places: Vec<_> = given.iter().chain(&folders).map(|place| place.display().to_string()).collect();
        return Err(SetupError::invalid(format!("no clouds.yaml was found; tried {}", places.join(", "))));
    };
    if let Some(given) = given.filter(|given| *given != path) {
        setup.warn(format!("{} does not exist, so {} is used", given.display(), path.display()));
    }

    if clouds.is_empty() {
        return Err(SetupError::invalid(format!("{} has no entry under `clouds:`", path.display())));
    }
    let names = clouds.keys().cloned().collect::<Vec<_>>().join(", ");
    let only = clouds.keys().next().filter(|_| clouds.len() == 1).cloned();
    let name = name.or_else(|| setup.env("OS_CLOUD")).or(only).unwrap_or_default();
    let Some(Entry(mut keys)) = clouds.remove(&name) else {
        let problem =
            format!("{} has no cloud {name:?}; set `cloud` in cloud.conf to one of: {names}", path.display());
        return Err(SetupError::invalid(problem));
    };

    folders.splice(..0, path.parent().map(Path::to_owned));
    let secure = setup.env("OS_CLIENT_SECURE_FILE").map(PathBuf::from);
    keys.extend(
        find(setup, secure, &folders, "secure")?
            .and_then(|(_, mut all)| all.remove(&name))
            .unwrap_or_default()
            .0,
    );
    if let Some(profile) = keys.get("profile") {
        let public =
            find(setup, None, &folders, "clouds-public")?.and_then(|(_, mut all)| all.remove(profile));
        keys = public.unwrap_or_default().0.into_iter().chain(keys).collect();
    }
    Ok(keys)
}

type Found = (PathBuf, BTreeMap<String, Entry>);

fn find(
    setup: &mut Setup,
    given: Option<PathBuf>,
    folders: &[PathBuf],
    stem: &str,
) -> Result<Option<Found>, SetupError> {
    let usual = folders
        .iter()
        .flat_map(|folder| ["yaml", "yml"].map(|ending| folder.join(format!("{stem}.{ending}"))));
    for path in given.into_iter().chain(usual) {
        let Some(text) = setup.read_if_present(&path)? else { continue };
        // The parser's own message may quote a secret.
        let file: Option<File> = serde_saphyr::from_str(&text).map_err(|error| {
            let place =
                error.location().map(|at| format!(":{}:{}", at.line(), at.column())).unwrap_or_default();
            let advice =
                "check the indentation, repeated keys, and quotes around values with special characters";
            SetupError::invalid(format!("{}{place}: not a valid {stem}.yaml; {advice}", path.display()))
        })?;
        return Ok(Some((path, file.unwrap_or_default().clouds)));
    }
    Ok(None)
}

// Written out, so that values are read as the text they are (a password may look like a number),
// and keys of any shape that other tools use are skipped.
impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Entry {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a cloud's settings")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            // OpenStack's own tools take dashes for underscores.
            let key = key.replace('-', "_");
            if key == "auth" {
                self.0.extend(map.next_value::<Option<Self>>()?.unwrap_or_default().0);
            } else if let Some(&(name, _)) =
                AUTH_KEYS.iter().chain(&ENTRY_KEYS).find(|&&(_, in_yaml)| in_yaml == key)
            {
                let value = map.next_value::<Option<String>>()?.filter(|value| !value.is_empty());
                self.0.extend(value.map(|value| (name, value)));
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(self)
    }
}
