//! The Service controller's metrics. They exist only under `--manage-load-balancers`.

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
    pub watch_failures: Counter,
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
            watch_failures: add(
                registry,
                "ccm_service_watch_failures",
                "Failures to list or watch Services",
                Counter::default(),
            ),
        }
    }

    pub fn count_in(&self, state: State) -> Counted {
        Counted::new(&self.states.get_or_create_owned(&state.label()))
    }
}
