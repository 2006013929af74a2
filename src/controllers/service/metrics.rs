//! The Service controller's metrics. They exist only under `--manage-load-balancers`.

use std::sync::atomic::{AtomicBool, Ordering};

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::metrics::{Counted, add};

type Label = [(&'static str, &'static str); 1];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Ready,
    Changing,
    Refused,
    Unavailable,
    Failing,
}

impl State {
    const ALL: [Self; 5] = [Self::Ready, Self::Changing, Self::Refused, Self::Unavailable, Self::Failing];

    fn label(self) -> Label {
        let name = match self {
            Self::Ready => "ready",
            Self::Changing => "changing",
            Self::Refused => "refused",
            Self::Unavailable => "unavailable",
            Self::Failing => "failing",
        };
        [("state", name)]
    }
}

pub struct ServiceMetrics {
    states: Family<Label, Gauge>,
    pub changes: Counter,
    orphans: Gauge,
    watch_failures: Counter,
    is_watch_failing: AtomicBool,
}

impl ServiceMetrics {
    pub fn new(registry: &mut Registry) -> Self {
        let states = add(
            registry,
            "ccm_load_balancers",
            "Services that are served, by state",
            Family::<Label, Gauge>::default(),
        );
        for state in State::ALL {
            states.get_or_create(&state.label()).set(0);
        }
        Self {
            states,
            changes: add(
                registry,
                "ccm_load_balancer_changes",
                "Writes to the cloud that were made",
                Counter::default(),
            ),
            orphans: add(
                registry,
                "ccm_load_balancer_orphans",
                "Things in the cloud that were made for a Service which is gone",
                Gauge::default(),
            ),
            watch_failures: add(
                registry,
                "ccm_service_watch_failures",
                "Failures to list or watch Services",
                Counter::default(),
            ),
            is_watch_failing: AtomicBool::new(false),
        }
    }

    pub fn note_watch(&self, has_worked: bool) {
        self.is_watch_failing.store(!has_worked, Ordering::Relaxed);
        if !has_worked {
            self.watch_failures.inc();
        }
    }

    pub fn set_orphans(&self, count: usize) {
        self.orphans.set(count as i64);
    }

    pub fn is_watch_failing(&self) -> bool {
        self.is_watch_failing.load(Ordering::Relaxed)
    }

    pub fn count_in(&self, state: State) -> Counted {
        Counted::new(&self.states.get_or_create_owned(&state.label()))
    }
}
