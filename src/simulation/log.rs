//! Reads the controllers' log for the deletions and evictions that they announce.

use std::{cell::RefCell, fmt::Debug, sync::Once};

use tracing::{Event, Subscriber, field::Field};
use tracing_subscriber::{Layer, filter::filter_fn, layer::Context, prelude::*};

thread_local! {
    /// Each simulation runs on one thread.
    static ANNOUNCED: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

struct Announcements;

pub fn start() {
    static INSTALLED: Once = Once::new();
    let has_why = filter_fn(|metadata| metadata.fields().field("why").is_some());
    INSTALLED.call_once(|| {
        let is_ours = filter_fn(|metadata| metadata.target().starts_with("ccm_rs"));
        let printer = tracing_subscriber::fmt::layer().without_time().with_test_writer().with_filter(is_ours);
        let printer = std::env::var_os("SIMULATION_LOG").map(|_| printer);
        tracing_subscriber::registry().with(Announcements.with_filter(has_why)).with(printer).init();
    });
    ANNOUNCED.take();
}

/// Whether the log has announced this, `a deletion` or `an eviction`, for this node since it was last asked.
pub fn take_announcement(what: &str, node: &str) -> bool {
    let announces = |line: &mut String| {
        line.contains(&format!("sending {what}")) && line.contains(&format!("node={node:?}"))
    };
    ANNOUNCED.with_borrow_mut(|lines| lines.extract_if(.., announces).count() > 0)
}

impl<S: Subscriber> Layer<S> for Announcements {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| line += &format!("{field}={value:?} "));
        if line.contains("sending a") {
            ANNOUNCED.with_borrow_mut(|lines| lines.push(line));
        }
    }
}
