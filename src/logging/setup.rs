//! What is logged, and in which format.

use std::io::IsTerminal;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use super::queue::{Flusher, LogQueue};

/// These repeat the errors that we report with their context, and can print secrets when verbose.
const LIBRARIES: [&str; 8] = ["aws_", "h2", "hyper", "kube", "osauth", "reqwest", "rustls", "tower"];

#[derive(Debug, Default)]
pub struct LogOptions {
    pub verbosity: u32,
    pub json: bool,
}

/// Keep the result until the last line has been logged.
pub fn start(options: &LogOptions) -> Flusher {
    let (queue, flusher) = LogQueue::start(std::io::stderr());
    let ours = if options.verbosity >= 4 { LevelFilter::DEBUG } else { LevelFilter::INFO };
    let theirs = if options.verbosity >= 6 { LevelFilter::WARN } else { LevelFilter::OFF };
    let filter = Targets::new().with_default(ours).with_targets(LIBRARIES.map(|library| (library, theirs)));
    let layer = fmt::layer().with_writer(queue).with_target(false);
    let layer = if options.json {
        layer.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed()
    } else {
        layer.with_ansi(std::io::stderr().is_terminal()).boxed()
    };
    // A program that embeds the manager may have set up logging of its own.
    let _ = tracing_subscriber::registry().with(layer.with_filter(filter)).try_init();
    flusher
}
