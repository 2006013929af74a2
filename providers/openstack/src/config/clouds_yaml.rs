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

use super::keys::{self, GLOBAL, Keys, Value, YamlPlace};

/// The keys that upstream takes from cloud.conf even when a named cloud replaces its credentials.
const KEPT_FROM_CLOUD_CONF: [&str; 4] = ["auth-url", "trust-id", "trustee-id", "trustee-password"];

type Values = BTreeMap<&'static str, Value>;

#[derive(Default, Deserialize)]
struct File {
    #[serde(default, alias = "public-clouds")]
    clouds: BTreeMap<String, Entry>,
}

/// One cloud's keys, with those of its `auth` block among them.
#[derive(Default)]
struct Entry(BTreeMap<&'static str, String>);

/// Which clouds.yaml is read, and how much of it counts.
pub struct Source {
    path: Option<PathBuf>,
    cloud: Option<String>,
    /// Whether the file fills whatever cloud.conf leaves empty, and not only the credentials.
    fills_gaps: bool,
    /// Whether the file is the `--cloud-config` itself.
    is_alone: bool,
}

/// Whether a text is a clouds.yaml. This goes by the content, since the key of a Secret may have any name. No
/// cloud.conf can hold either sign.
pub fn is_one(text: &str) -> bool {
    text.trim_start().starts_with('{')
        || text.split(['\r', '\n']).any(|line| line.trim_start().starts_with("clouds:"))
}

impl Source {
    pub fn alone(path: PathBuf) -> Self {
        Self { path: Some(path), cloud: None, fills_gaps: true, is_alone: true }
    }

    pub fn named_in(config: &mut CloudConfig, setup: &Setup) -> Option<Self> {
        let fills_gaps = config.flag(GLOBAL, "use-clouds").unwrap_or(false);
        let cloud = config.text(GLOBAL, "cloud");
        let path = config.text(GLOBAL, "clouds-file").or_else(|| setup.env("OS_CLIENT_CONFIG_FILE"));
        let source = Self { path: path.map(PathBuf::from), cloud, fills_gaps, is_alone: false };
        if source.fills_gaps || source.cloud.is_some() { Some(source) } else { None }
    }

    /// Adds the file's keys by upstream's rules: naming a `cloud` makes its credentials replace those of
    /// cloud.conf, and `use-clouds` fills whatever is still empty.
    pub fn merge_into(self, keys: &mut Keys, setup: &mut Setup) -> Result<(), SetupError> {
        let (place, mut entry) = self.load(setup)?;
        if entry.get("verify").is_some_and(|value| value.text.eq_ignore_ascii_case("false")) {
            setup.warn(
                "`verify: false` in clouds.yaml is ignored; give `cacert`, or tls-insecure=true in cloud.conf",
            );
        }
        if entry.get("auth_type").is_some_and(|kind| kind.text.contains("applicationcredential")) {
            entry.remove("password");
        }
        if !self.fills_gaps
            && keys.get("region").is_none()
            && let Some(region) = entry.get("region")
        {
            setup.warn(format!(
                "region_name {:?} in clouds.yaml is ignored; set use-clouds=true or region in cloud.conf",
                region.text
            ));
        }

        let has_credentials = entry.keys().any(|name| keys::is_credential(name));
        if self.cloud.is_some() && has_credentials {
            keys.values.retain(|name, _| !keys::is_credential(name) || KEPT_FROM_CLOUD_CONF.contains(name));
        }
        if self.is_alone || has_credentials {
            keys.credentials_place = Some(place);
        }
        for (name, value) in entry {
            if self.fills_gaps || keys::is_credential(name) {
                keys.values.entry(name).or_insert(value);
            }
        }
        Ok(())
    }

    fn load(&self, setup: &mut Setup) -> Result<(YamlPlace, Values), SetupError> {
        let home = setup.env("HOME").map(|home| Path::new(&home).join(".config/openstack"));
        let mut folders: Vec<_> =
            [Some(".".into()), home, Some("/etc/openstack".into())].into_iter().flatten().collect();
        let (file, mut clouds) = self.find_clouds(setup, &folders)?;
        let cloud = self.choose_cloud(setup, &file, &clouds)?;
        let mut values = take_cloud(&file, &mut clouds, &cloud);

        folders.splice(..0, file.parent().map(Path::to_owned));
        let secure = setup.env("OS_CLIENT_SECURE_FILE").map(PathBuf::from);
        if let Some((file, mut clouds)) = find(setup, secure, &folders, "secure")? {
            values.extend(take_cloud(&file, &mut clouds, &cloud));
        }
        if let Some(profile) = values.get("profile").or(values.get("cloud"))
            && let Some((file, mut clouds)) = find(setup, None, &folders, "clouds-public")?
        {
            values = take_cloud(&file, &mut clouds, &profile.text).into_iter().chain(values).collect();
        }
        Ok((YamlPlace { file, cloud }, values))
    }

    fn find_clouds(&self, setup: &mut Setup, usual_folders: &[PathBuf]) -> Result<Found, SetupError> {
        // Upstream does not look beside cloud.conf, so that place is the last.
        let beside = setup.cloud_config().and_then(|path| Some(path.parent()?.to_owned()));
        let folders: Vec<_> = usual_folders.iter().cloned().chain(beside).collect();
        let Some((file, clouds)) = find(setup, self.path.clone(), &folders, "clouds")? else {
            let places: Vec<_> =
                self.path.iter().chain(&folders).map(|place| place.display().to_string()).collect();
            return Err(SetupError::invalid(format!(
                "no clouds.yaml was found; tried {}",
                places.join(", ")
            )));
        };
        if let Some(given) = self.path.as_ref().filter(|&given| *given != file) {
            setup.warn(format!("{} does not exist, so {} is used", given.display(), file.display()));
        }
        Ok((file, clouds))
    }

    fn choose_cloud(
        &self,
        setup: &Setup,
        file: &Path,
        clouds: &BTreeMap<String, Entry>,
    ) -> Result<String, SetupError> {
        let file = file.display();
        if clouds.is_empty() {
            return Err(SetupError::invalid(format!("{file} has no entry under `clouds:`")));
        }
        let only = if clouds.len() == 1 { clouds.keys().next().cloned() } else { None };
        let problem = match self.cloud.clone().or_else(|| setup.env("OS_CLOUD")).or(only) {
            Some(name) if clouds.contains_key(&name) => return Ok(name),
            Some(name) => format!("has no cloud {name:?}"),
            None => "has several clouds".into(),
        };
        let setting = if self.is_alone { "the variable OS_CLOUD" } else { "`cloud` in cloud.conf" };
        let names = clouds.keys().cloned().collect::<Vec<_>>().join(", ");
        Err(SetupError::invalid(format!("{file} {problem}; set {setting} to one of: {names}")))
    }
}

fn take_cloud(file: &Path, clouds: &mut BTreeMap<String, Entry>, cloud: &str) -> Values {
    let place = YamlPlace { file: file.to_owned(), cloud: cloud.to_owned() };
    let Entry(texts) = clouds.remove(cloud).unwrap_or_default();
    texts.into_iter().map(|(name, text)| (name, Value { text, place: Some(place.clone()) })).collect()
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
            } else if let Some(name) = keys::from_yaml_name(&key) {
                let value = map.next_value::<Option<String>>()?.filter(|value| !value.is_empty());
                self.0.extend(value.map(|value| (name, value)));
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(self)
    }
}
