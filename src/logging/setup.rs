//! Logs, as text or JSON on standard error.

use std::io::IsTerminal;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use crate::text::printable;

/// These repeat the errors that we report with their context, and can print secrets when verbose.
const LIBRARIES: [&str; 8] = ["aws_", "h2", "hyper", "kube", "osauth", "reqwest", "rustls", "tower"];

#[derive(Debug, Default)]
pub struct LogOptions {
    pub verbosity: u32,
    pub json: bool,
}

pub fn start(options: &LogOptions) {
    let ours = if options.verbosity >= 4 { LevelFilter::DEBUG } else { LevelFilter::INFO };
    let theirs = if options.verbosity >= 6 { LevelFilter::WARN } else { LevelFilter::OFF };
    let filter = Targets::new().with_default(ours).with_targets(LIBRARIES.map(|library| (library, theirs)));
    let layer = fmt::layer().with_writer(std::io::stderr).with_target(false);
    let layer = if options.json {
        layer.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed()
    } else {
        layer.with_ansi(std::io::stderr().is_terminal()).boxed()
    };
    // A program that embeds the manager may have set up logging of its own.
    let _ = tracing_subscriber::registry().with(layer.with_filter(filter)).try_init();
}

/// Reports a lasting fault when it starts, once a minute while it lasts, and when it ends.
#[derive(Debug, Default)]
pub struct ThrottledLog {
    last_report: Option<tokio::time::Instant>,
}

impl ThrottledLog {
    pub fn report(&mut self, what: &str, cause: &dyn std::fmt::Display) {
        if self.last_report.is_none_or(|at| at.elapsed().as_secs() >= 60) {
            tracing::warn!("{what}: {}", printable(&cause.to_string()));
            self.last_report = Some(tokio::time::Instant::now());
        }
    }

    /// For a fault that touches only some calls, where one success proves little.
    pub fn end_if_quiet(&mut self, what: &str) {
        if self.last_report.is_some_and(|at| at.elapsed().as_secs() >= 120) {
            self.end(what);
        }
    }

    pub fn end(&mut self, what: &str) {
        if self.last_report.take().is_some() {
            tracing::info!("{what}");
        }
    }
}
