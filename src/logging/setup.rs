//! What is logged, and in which format.

use std::io::IsTerminal;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::filter_fn, fmt, prelude::*};

use super::queue::{Flusher, LogQueue};

#[derive(Debug, Default)]
pub struct LogOptions {
    pub verbosity: u32,
    pub json: bool,
}

/// Starts logging. Keep the result until the last line has been logged.
pub fn start(options: &LogOptions, provider_crates: Vec<&'static str>) -> Flusher {
    let (queue, flusher) = LogQueue::start(std::io::stderr());
    let verbosity = options.verbosity;
    let filter = filter_fn(move |line| level_of(line.target(), verbosity, &provider_crates) >= *line.level());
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

/// The level at which a target is logged. Libraries repeat the errors that we report with their context, and can
/// print secrets when verbose.
fn level_of(target: &str, verbosity: u32, provider_crates: &[&str]) -> LevelFilter {
    let name = target.split("::").next().unwrap_or_default();
    match (name.starts_with("ccm_") || provider_crates.contains(&name), verbosity) {
        (true, 4..) => LevelFilter::DEBUG,
        (true, _) => LevelFilter::INFO,
        (false, 6..) => LevelFilter::WARN,
        (false, _) => LevelFilter::OFF,
    }
}

#[cfg(test)]
mod tests {
    use ccm_provider::Factory;

    use super::*;

    #[test]
    fn our_lines_and_the_providers_pass_and_libraries_stay_quiet() {
        assert_eq!(ccm_fake::Fake::default().logged_crates(), ["ccm_fake"]);
        for (target, verbosity, expected) in [
            ("ccm_rs::manager", 0, LevelFilter::INFO),
            ("kubevirt_ccm::lookup", 0, LevelFilter::INFO),
            ("kubevirt_ccm", 4, LevelFilter::DEBUG),
            ("kube_client::client", 4, LevelFilter::OFF),
            ("some_sdk::auth", 4, LevelFilter::OFF),
            ("some_sdk::auth", 9, LevelFilter::WARN),
        ] {
            assert_eq!(level_of(target, verbosity, &["kubevirt_ccm"]), expected, "{target}");
        }
    }
}
