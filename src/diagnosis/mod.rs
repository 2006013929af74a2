//! `doctor` and `explain`. They only read, and what they say of a node is the controller's own plan.

mod assessment;
mod checks;
mod doctor;
mod explain;
mod objects;
mod report;

use std::{io::Write, time::Duration};

pub use doctor::doctor;
pub use explain::explain;
use indicatif::ProgressBar;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Text,
    Json,
}

/// Drawn on standard error, and only if that is a terminal.
fn spinner() -> ProgressBar {
    let spinner = ProgressBar::new_spinner();
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}

/// Colours are dropped unless standard output is a terminal. A closed pipe is no error.
fn print(text: &str) {
    let _ = writeln!(anstream::stdout(), "{text}");
}
