use std::{sync::Arc, time::Duration};

use ccm_provider::Detail::{Full, State as StateOnly};
use tokio::time::Instant;

use super::state::{Action, Event, Inputs, Outcome, State, WakeReasons};
use crate::{
    controllers::node::{
        LookupQueue::{Joining, Monitoring, Refreshing},
        Periods,
        rules::{Policy, Recheck},
        schedule::Schedule,
    },
    kubernetes::nodes::{Node, Ready, Taint, keys},
};

/// A worker's state, with the default periods and a clock that is given in seconds.
struct Machine {
    start: Instant,
    state: State,
}

impl Machine {
    fn new() -> Self {
        let start = Instant::now();
        Self { start, state: State::new(start) }
    }

    /// One that looked this node up at second 0, and found nothing to do.
    fn settled(node: &Node) -> Self {
        let mut machine = Self::new();
        machine.wake(0, node, woken());
        machine.step(0, node, applied(settled(node, &[])));
        machine
    }

    fn step(&mut self, second: u64, node: &Node, event: Event) -> Action {
        let policy = Policy { initialize: true, lifecycle: true, ..Policy::default() };
        let periods = Periods {
            monitor: Duration::from_secs(5),
            refresh: Duration::from_secs(300),
            poll: Duration::from_secs(5),
        };
        let schedule = Schedule::new(periods, self.start);
        let inputs = Inputs {
            node,
            policy: &policy,
            schedule: &schedule,
            now: self.at(second),
            retrying: 100,
            jitter: 0.0,
        };
        let (state, action) = self.state.clone().step(event, inputs);
        self.state = state;
        action
    }

    /// Goes past the recovery, which a Ready node always gets first.
    fn wake(&mut self, second: u64, node: &Node, event: Event) -> Action {
        let action = self.step(second, node, event);
        assert_eq!(action == Action::Recover, node.ready == Ready::True);
        if action == Action::Recover {
            self.step(second, node, Event::Recovered(settled(node, &[])))
        } else {
            action
        }
    }

    fn at(&self, second: u64) -> Instant {
        self.start + Duration::from_secs(second)
    }

    fn wait_until(&self, second: u64) -> Action {
        Action::Wait(Some(self.at(second)))
    }
}

fn member(ready: Ready) -> Node {
    Node { provider_id: Some("x:///1".into()), ready, ..Node::default() }
}

fn tainted(key: &str, node: Node) -> Node {
    Node { taints: vec![Taint { key: key.into(), ..Taint::default() }], ..node }
}

fn woken() -> Event {
    Event::Woken(WakeReasons::default())
}

fn settled(node: &Node, rechecks: &[Recheck]) -> Outcome {
    Outcome::Settled(Arc::new(node.clone()), rechecks.to_vec())
}

fn applied(outcome: Outcome) -> Event {
    Event::Applied { outcome, has_cloud_failed: false }
}

#[test]
fn the_first_lookup_is_in_full_and_only_a_waiting_node_joins() {
    for (node, queue) in [
        (tainted(keys::UNINITIALIZED_TAINT, Node::default()), Joining),
        (member(Ready::True), Refreshing),
        (member(Ready::Unknown), Monitoring),
    ] {
        assert_eq!(Machine::new().wake(0, &node, woken()), Action::Observe(queue, Full));
    }
}

#[test]
fn only_a_change_that_matters_causes_a_lookup() {
    let up = member(Ready::True);
    let down = member(Ready::Unknown);
    let booting = member(Ready::False);
    let after_absence = Event::Woken(WakeReasons { was_gone_or_off: true, ..WakeReasons::default() });
    let polled = Event::Woken(WakeReasons { has_changed_in_cloud: true, ..WakeReasons::default() });
    let new_provider = Event::Woken(WakeReasons { is_new_provider: true, ..WakeReasons::default() });
    for (before, after, event, expected) in [
        (&up, Node { labels: [("a", "b")].into_iter().collect(), ..up.clone() }, woken(), None),
        (&booting, up.clone(), woken(), None),
        (&booting, up.clone(), after_absence, Some((Monitoring, StateOnly))),
        (&up, up.clone(), polled, Some((Monitoring, StateOnly))),
        (&down, up.clone(), woken(), Some((Refreshing, Full))),
        (&down, tainted(keys::SHUTDOWN_TAINT, up.clone()), woken(), Some((Refreshing, Full))),
        (&up, down.clone(), woken(), Some((Monitoring, StateOnly))),
        (&down, Node { keep: true, ..down.clone() }, woken(), Some((Monitoring, StateOnly))),
        (&up, Node { provided_ip: Some("x".into()), ..up.clone() }, woken(), Some((Refreshing, Full))),
        (&up, tainted(keys::UNINITIALIZED_TAINT, up.clone()), woken(), Some((Monitoring, Full))),
        (&up, up.clone(), new_provider, Some((Refreshing, Full))),
    ] {
        let mut machine = Machine::settled(before);
        let expected =
            expected.map_or(machine.wait_until(300), |(queue, detail)| Action::Observe(queue, detail));
        assert_eq!(machine.wake(10, &after, event), expected, "{before:?} to {after:?}");
    }
}

#[test]
fn each_outcome_sets_the_next_lookup_and_says_whether_the_refresh_is_done() {
    let node = member(Ready::Unknown);
    let confirmation = Recheck::Confirmation(Duration::from_secs(12));
    let failed = Event::Applied { outcome: settled(&node, &[Recheck::Monitor]), has_cloud_failed: true };
    for (event, next_second, detail) in [
        (applied(settled(&node, &[])), 300, Full),
        (applied(settled(&node, &[Recheck::Minute, confirmation])), 14, StateOnly),
        (applied(Outcome::Refused(Arc::new(node.clone()), vec![Recheck::Minute])), 5, Full),
        (applied(Outcome::Abandoned), 5, Full),
        (applied(Outcome::Stale), 5, Full),
        (failed, 5, StateOnly),
    ] {
        let mut machine = Machine::new();
        let case = format!("{event:?}");
        machine.wake(0, &node, woken());
        assert_eq!(machine.step(1, &node, event), machine.wait_until(next_second), "{case}");
        assert_eq!(machine.wake(next_second, &node, woken()), Action::Observe(Monitoring, detail), "{case}");
    }
}

#[test]
fn our_own_writes_need_no_lookup_but_a_change_during_the_lookup_does() {
    let joining = tainted(keys::UNINITIALIZED_TAINT, Node { ready: Ready::True, ..Node::default() });
    for (outcome, current, needs_lookup) in [
        (settled(&member(Ready::True), &[]), member(Ready::True), false),
        (settled(&member(Ready::Unknown), &[]), member(Ready::Unknown), true),
        (Outcome::Stale, joining.clone(), true),
    ] {
        let mut machine = Machine::new();
        machine.wake(0, &joining, woken());
        machine.step(0, &joining, applied(outcome));
        assert_eq!(
            matches!(machine.wake(1, &current, woken()), Action::Observe(..)),
            needs_lookup,
            "{current:?}"
        );
    }
}

#[test]
fn a_recovery_interrupts_a_lookup_and_is_retried_if_it_fails() {
    let down = member(Ready::Unknown);
    let back = tainted(keys::SHUTDOWN_TAINT, member(Ready::True));
    let mut machine = Machine::new();
    machine.wake(0, &down, woken());
    assert_eq!(machine.step(1, &down, Event::Interrupted), machine.wait_until(0));
    assert_eq!(machine.step(1, &back, woken()), Action::Recover);

    let mut machine = Machine::settled(&back);
    assert_eq!(machine.step(7, &back, woken()), Action::Recover);
    assert_eq!(machine.step(7, &back, Event::Recovered(Outcome::Abandoned)), machine.wait_until(10));
}

#[test]
fn an_excluded_node_is_released_once_and_starts_afresh_when_it_is_ours_again() {
    let node = member(Ready::Unknown);
    let mut machine = Machine::settled(&node);
    assert_eq!(machine.step(1, &node, Event::Excluded), Action::Release);
    assert_eq!(machine.step(2, &node, Event::Excluded), Action::Wait(None));
    assert_eq!(machine.wake(3, &node, woken()), Action::Observe(Monitoring, Full));
}

#[test]
fn a_node_that_reports_its_own_restart_is_refreshed_when_it_is_back() {
    let up = member(Ready::True);
    let restarting = member(Ready::False);
    let mut machine = Machine::settled(&up);
    machine.wake(10, &restarting, woken());
    machine.step(10, &restarting, applied(settled(&restarting, &[])));
    assert_eq!(machine.wake(11, &up, woken()), Action::Observe(Refreshing, Full));
}
