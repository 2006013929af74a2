//! Each check adds its findings to the report, or says why it was skipped.

pub mod cloud;
pub mod control_plane;
pub mod installation;
pub mod lease;
pub mod nodes;
pub mod rbac;
pub mod routes;
pub mod scheduling;
pub mod services;

use k8s_openapi::api::core::v1::Container;

/// The words of a container's command line, even from inside `sh -c`.
fn words(container: &Container) -> impl Iterator<Item = &str> {
    container.command.iter().chain(&container.args).flatten().flat_map(|argument| argument.split_whitespace())
}

/// Each value that a container gives a flag.
fn flag_values(container: &Container, flag: &str) -> Vec<String> {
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
