//! The flags in a pod's container.

use k8s_openapi::api::core::v1::Container;

/// The words of a container's command line, even from inside `sh -c`.
pub fn words(container: &Container) -> impl Iterator<Item = &str> {
    container.command.iter().chain(&container.args).flatten().flat_map(|argument| argument.split_whitespace())
}

/// Each value that a container gives a flag.
pub fn flag_values(container: &Container, flag: &str) -> Vec<String> {
    let mut words = words(container);
    let mut values = Vec::new();
    while let Some(word) = words.next() {
        let value = if word == flag {
            words.next()
        } else {
            word.strip_prefix(flag).and_then(|rest| rest.strip_prefix('='))
        };
        values.extend(value.map(|value| value.trim_matches(['"', '\'']).to_owned()));
    }
    values
}
