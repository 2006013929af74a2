use std::fmt::Display;

/// A node's labels, as `key=value` lines in one allocation, since a map would be most of the
/// store's memory. The API server allows neither separator in a label.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Labels(Box<str>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='))
    }

    #[cfg(test)]
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.lines().filter_map(|line| line.split_once('='))
    }
}

impl<K: Display, V: Display> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(labels: I) -> Self {
        Self(labels.into_iter().map(|(key, value)| format!("{key}={value}\n")).collect::<String>().into())
    }
}
