//! The Service controller's metrics. They exist only under `--manage-load-balancers`.

use std::sync::atomic::{AtomicBool, Ordering};

use ccm_provider::load_balancer::Service;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::{
    kubernetes::events::Reason,
    metrics::{GaugeGuard, add},
};

type Label = [(&'static str, &'static str); 1];
/// The labels of `ccm_load_balancer_problems`. Prometheus gives a target labels named `namespace` and `service`, so
/// these have other names.
type ProblemLabels = [(&'static str, String); 3];

/// The state of a Service's load balancer. The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Down,
    Failing,
    Refused,
    Unavailable,
    Degraded,
    Changing,
    Ready,
}

impl State {
    const ALL: [Self; 7] = [
        Self::Down,
        Self::Failing,
        Self::Refused,
        Self::Unavailable,
        Self::Degraded,
        Self::Changing,
        Self::Ready,
    ];

    /// The state that a Warning puts a Service in, or `None` if it leaves the Service ready.
    pub fn of(warning: Reason) -> Option<Self> {
        match warning {
            Reason::LoadBalancerDown => Some(Self::Down),
            Reason::SyncLoadBalancerFailed | Reason::DeleteLoadBalancerFailed => Some(Self::Failing),
            Reason::LoadBalancerRefused => Some(Self::Refused),
            Reason::UnAvailableLoadBalancer => Some(Self::Unavailable),
            Reason::LoadBalancerDegraded => Some(Self::Degraded),
            _ => None,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Down => "down",
            Self::Failing => "failing",
            Self::Refused => "refused",
            Self::Unavailable => "unavailable",
            Self::Degraded => "degraded",
            Self::Changing => "changing",
            Self::Ready => "ready",
        }
    }

    fn label(self) -> Label {
        [("state", self.name())]
    }
}

/// One series of `ccm_load_balancer_problems`, which exists for as long as this lives.
pub struct Problem {
    pub state: State,
    labels: ProblemLabels,
    family: Family<ProblemLabels, Gauge>,
}

impl Drop for Problem {
    /// Removes the series with its last user. A new Service may have the same name and problem before the old one's
    /// worker has ended.
    fn drop(&mut self) {
        let before = self.family.get_or_create(&self.labels).dec();
        if before == 1 {
            self.family.remove(&self.labels);
        }
    }
}

pub struct ServiceMetrics {
    states: Family<Label, Gauge>,
    problems: Family<ProblemLabels, Gauge>,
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
            problems: add(
                registry,
                "ccm_load_balancer_problems",
                "1 for each problem of each Service",
                Family::default(),
            ),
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

    pub fn show_problem(&self, service: &Service, state: State) -> Problem {
        let labels = [
            ("service_namespace", service.namespace.clone()),
            ("service_name", service.name.clone()),
            ("state", state.name().to_owned()),
        ];
        self.problems.get_or_create(&labels).inc();
        Problem { state, labels, family: self.problems.clone() }
    }

    pub fn count_in(&self, state: State) -> GaugeGuard {
        GaugeGuard::new(&self.states.get_or_create_owned(&state.label()))
    }
}
