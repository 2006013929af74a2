//! The chart, through helm.

use std::process::Command;

use serde_json::Value;

use super::{CHART, in_repository, output_of};

pub fn helm(arguments: &[&str]) -> Command {
    let mut command = Command::new("helm");
    command.args(arguments).args(["ccm-rs", "--namespace=kube-system"]).arg(in_repository(CHART));
    command
}

pub fn render(arguments: &[&str]) -> Vec<Value> {
    let mut command = helm(&["template"]);
    serde_saphyr::from_multiple(&output_of(command.args(arguments))).unwrap()
}

pub fn of_kind<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind).unwrap_or_else(|| panic!("no {kind}"))
}
