//! The text of `--help`.

use super::table::{Flag, GROUPS, Kind, Role};

const INTRODUCTION: &str = "\
Initializes Kubernetes nodes from their cloud instances, and follows their shutdown and deletion.

Usage:
  cloud-controller-manager [flags]               Run the controller
  cloud-controller-manager doctor [flags]        Find out why nodes are stuck, changing nothing
  cloud-controller-manager explain NODE [flags]  Show a node, its instance, and what would be done
";

const CLOSING: &str = "\nThe Go controllers' other flags are accepted too: see docs/flags.md.";

pub fn text(providers: &[&str]) -> String {
    let mut text = INTRODUCTION.to_owned();
    for (group, flags) in GROUPS {
        let lines: String = flags.iter().filter_map(line).collect();
        if !lines.is_empty() {
            text += &format!("\n{group}:\n{lines}");
        }
    }
    text.replace("{providers}", &providers.join(", ")) + CLOSING
}

fn line(flag: &Flag) -> Option<String> {
    let Role::Shown(help) = flag.role else { return None };
    let value = match (flag.kind, flag.default) {
        (Kind::Switch, "" | "false") => String::new(),
        (Kind::Duration, "") => "=DURATION".into(),
        (Kind::Number, "") => "=N".into(),
        (_, "") => "=…".into(),
        (_, default) => format!("={default}"),
    };
    let usage = format!("--{}{value}", flag.name);
    let gap = if usage.chars().count() > 34 { format!("\n{:36}", "") } else { String::new() };
    Some(format!("  {usage:34}{gap} {help}\n"))
}
