//! The text of `--help`.

use super::table::{Flag, GROUPS, Kind, Role};

const INTRODUCTION: &str = "\
Initializes Kubernetes nodes from their cloud instances, and follows their shutdown and deletion.
If asked to, it also makes load balancers for Services, and routes to pods.

Usage:
  cloud-controller-manager [flags]                       Run the controller
  cloud-controller-manager plan [flags]                  Show what it would change, and end
  cloud-controller-manager doctor [flags]                Find out what is wrong, changing nothing
  cloud-controller-manager explain NODE [flags]          Show a node and its instance
  cloud-controller-manager explain service/NAME [flags]  Show a Service and its load balancer

Each command has its own --help.
";

const PLAN: &str = "\
Looks every node up once, prints what the controller would change, and ends. It writes nothing.
With --manage-load-balancers it does the same for Services, and with --manage-routes for routes.

Usage:
  cloud-controller-manager plan --cloud-provider=NAME [the controller's other flags]

Exit status:
  0  Nothing would change
  3  Something would change
  1  Something got no answer, would be refused or would be left unserved, or no node is this controller's
  2  The flags or the config cannot be used
";

const DOCTOR: &str = "\
Checks the controller's installation, its standing Warnings, the nodes, load balancers and routes,
and names a fix for each finding. It writes nothing. With the controller's flags it also asks the
cloud. In the controller's own container, it has those flags already.

Usage:
  cloud-controller-manager doctor [flags]

Exit status:
  0  At most warnings were found
  1  A problem was found
  2  It could not run
";

const EXPLAIN: &str = "\
Shows one node and the Warnings that stand against it. It writes nothing. With the controller's cloud
flags it also shows the node's instance, and what the controller would do. It does the same for a
Service and its load balancer.

Usage:
  cloud-controller-manager explain NODE [flags]
  cloud-controller-manager explain node/NODE [flags]
  cloud-controller-manager explain service/[NAMESPACE/]NAME [flags]
";

/// The flags that matter to a command which only reads.
const READING_FLAGS: [&str; 20] = [
    "adopt-load-balancers",
    "adopt-nodes",
    "cloud-config",
    "cloud-poll-period",
    "cloud-provider",
    "cluster-cidr",
    "cluster-name",
    "context",
    "controllers",
    "help",
    "kubeconfig",
    "leader-elect-resource-name",
    "manage-load-balancers",
    "manage-routes",
    "master",
    "node-deletion-delay",
    "node-labels-from-tags",
    "node-selector",
    "out-of-service-taint",
    "output",
];

const CLOSING: &str = "\nThe Go controllers' other flags are accepted too: --help=all lists them.";

/// The help for the command among `words`, which are the arguments that are not flags.
pub fn text(words: &[String], providers: &[&str]) -> String {
    let of_command = words.iter().find_map(|word| match word.as_str() {
        "plan" => Some(PLAN),
        "doctor" => Some(DOCTOR),
        "explain" => Some(EXPLAIN),
        _ => None,
    });
    let is_wanted = |flag: &Flag| {
        matches!(flag.role, Role::Shown(_)) && (of_command.is_none() || READING_FLAGS.contains(&flag.name))
    };
    of_command.unwrap_or(INTRODUCTION).to_owned() + &flags(is_wanted, providers) + CLOSING
}

pub fn all_flags(providers: &[&str]) -> String {
    INTRODUCTION.to_owned() + &flags(|_| true, providers) + "\ndocs/flags.md describes each flag."
}

fn flags(is_wanted: impl Fn(&Flag) -> bool, providers: &[&str]) -> String {
    let mut text = String::new();
    for (group, flags) in GROUPS {
        let lines: String = flags.iter().filter(|flag| is_wanted(flag)).map(line).collect();
        if !lines.is_empty() {
            text += &format!("\n{group}:\n{lines}");
        }
    }
    text.replace("{providers}", &providers.join(", "))
}

fn line(flag: &Flag) -> String {
    let value = match (flag.kind, flag.default) {
        (Kind::Switch, "" | "false") => String::new(),
        (Kind::Duration, "") => "=DURATION".into(),
        (Kind::Number, "") => "=N".into(),
        (_, "") => "=…".into(),
        (_, default) => format!("={default}"),
    };
    let usage = format!("--{}{value}", flag.name);
    let help = match flag.role {
        Role::Shown(help) => help,
        Role::Unsupported => "Refused, unless --secure-port=0",
        Role::Hidden | Role::NoEffect => return format!("  {usage}\n"),
    };
    let gap = if usage.chars().count() > 34 { format!("\n{:36}", "") } else { String::new() };
    format!("  {usage:34}{gap} {help}\n")
}
