use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};

/// A node's labels, as `key=value` lines in one allocation, since a map would be most of the
/// cache's memory. The API server allows neither separator in a label.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Labels(Box<str>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.lines().filter_map(|line| line.split_once('='))
    }
}

#[cfg(test)]
impl<K: fmt::Display, V: fmt::Display> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(labels: I) -> Self {
        let line = |(key, value): (K, V)| format!("{key}={value}\n");
        Self(labels.into_iter().map(line).collect::<String>().into())
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Labels {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("labels")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        #[derive(Deserialize)]
        struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

        let mut lines = String::with_capacity(1000);
        while let Some((Text(key), Text(value))) = map.next_entry()? {
            lines.extend([&key, "=", &value, "\n"]);
        }
        Ok(Self(lines.as_str().into()))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn every_key_reads_back_with_its_own_value() {
        let keys = [
            "a",
            "example.com/kubernetes.io",
            "kubernetes.io/o",
            "kubernetes.io/os",
            "kubernetes.io/os-version",
        ];
        let sent: BTreeMap<_, _> =
            keys.into_iter().enumerate().map(|(number, key)| (key, number.to_string())).collect();
        let labels: Labels = serde_json::from_str(&serde_json::to_string(&sent).unwrap()).unwrap();

        for (key, value) in &sent {
            assert_eq!(labels.get(key), Some(value.as_str()), "{key}");
        }
        assert_eq!(
            labels.iter().map(|(key, value)| (key, value.to_owned())).collect::<BTreeMap<_, _>>(),
            sent
        );
        assert_eq!(labels.get("kubernetes.io"), None);
    }
}
