//! The flags of the controller in whose container `plan`, `doctor` or `explain` runs.

use std::fs;

use super::syntax;

/// Flags that switch this off. With any of them, the user means another cloud or cluster than the controller's, or
/// has given every flag.
const OWN_CHOICES: [&str; 4] = ["cloud-provider", "context", "kubeconfig", "master"];

/// Puts the controller's arguments before the user's, so that the user's win.
pub fn with_controllers_flags(arguments: Vec<String>) -> Vec<String> {
    let given = syntax::split(arguments.clone());
    if !has_a_command(&given.words) || OWN_CHOICES.iter().any(|flag| given.is_set(flag)) {
        return arguments;
    }
    let mut all = arguments_of_first_process().unwrap_or_default();
    if has_a_command(&syntax::split(all.clone()).words) {
        return arguments;
    }
    all.extend(arguments);
    all
}

fn has_a_command(words: &[String]) -> bool {
    words.iter().any(|word| ["doctor", "explain", "plan"].contains(&word.as_str()))
}

/// The arguments of process 1, or `None` unless that is this program.
fn arguments_of_first_process() -> Option<Vec<String>> {
    if fs::read_link("/proc/1/exe").ok()? != fs::read_link("/proc/self/exe").ok()? {
        return None;
    }
    let line = fs::read_to_string("/proc/1/cmdline").ok()?;
    Some(line.split_terminator('\0').skip(1).map(str::to_owned).collect())
}
