//! What is shown while a command runs, and when it ends.

use std::{io::Write, time::Duration};

use indicatif::ProgressBar;

/// Drawn on standard error, and only if that is a terminal.
pub fn spinner() -> ProgressBar {
    let spinner = ProgressBar::new_spinner();
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}

/// Colours are dropped unless standard output is a terminal. A closed pipe is no error.
pub fn print(text: &str) {
    let _ = writeln!(anstream::stdout(), "{text}");
}
