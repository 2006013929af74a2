use std::time::Duration;

use ccm_provider::{Address, AddressKind, Answer, Detail, Evidence, Instance, State};
use proptest::{
    prelude::*,
    sample::{select, subsequence},
    test_runner::RngSeed,
};

use super::{staleness::is_stale, *};
use crate::kubernetes::nodes::{Node, Ready, Taint, keys};

fn address(text: &str) -> Address {
    let (kind, address) = text.split_once(' ').unwrap();
    Address::new(serde_json::from_value(kind.into()).unwrap(), address)
}

fn seconds() -> impl Strategy<Value = Duration> + Clone {
    select(&[0, 11, 12, 39, 40, 59, 60, 71, 72, 239, 240, 600][..]).prop_map(Duration::from_secs)
}

fn any_addresses() -> impl Strategy<Value = Vec<Address>> {
    let all = [
        "InternalIP 10.0.0.1",
        "InternalIP 10.0.0.2",
        "InternalIP fd00::1",
        "ExternalIP 192.0.2.1",
        "Hostname a",
    ];
    subsequence(all.map(address).to_vec(), 0..=5).prop_shuffle()
}

prop_compose! {
    fn any_node()(
        has_id in prop::bool::weighted(0.7),
        taints in subsequence(vec![keys::UNINITIALIZED_TAINT, keys::SHUTDOWN_TAINT, "foreign"], 0..=3),
        labels in subsequence(vec![
            ("topology.kubernetes.io/zone", "old"), ("beta.kubernetes.io/instance-type", "old"), ("x/rack", "old"),
            ("x/host", "old"), ("tags.ccm-rs/team", "old"), ("tags.ccm-rs/dropped", "old"), (keys::SPOT, "true"),
        ], 0..=7),
        provided_ip in select(&[None, None, Some("10.0.0.1"), Some("fd00::1,10.0.0.2"), Some("x")][..]),
        marks in [prop::bool::weighted(0.15); 4],
        last_heartbeat in select(&[None, None, None, Some("before"), Some("now")][..]),
        ready in select(&[Ready::True, Ready::False, Ready::Unknown][..]),
        addresses in any_addresses(),
    ) -> Node {
        let taint = |key: &str| Taint { key: key.into(), effect: "NoSchedule".into(), ..Taint::default() };
        Node {
            name: "a".into(),
            provider_id: has_id.then(|| "x:///preset".into()),
            taints: taints.into_iter().map(taint).collect(),
            labels: labels.into_iter().collect(),
            provided_ip: provided_ip.map(Into::into),
            keep: marks[0],
            alive_while_absent: marks[1],
            kubelet_addresses: marks[2],
            has_volumes: marks[3],
            last_heartbeat: last_heartbeat.map(Into::into),
            ready,
            addresses,
            ..Node::default()
        }
    }
}

prop_compose! {
    fn any_instance()(
        id in select(&["x:///1", "x:///1", "x:///1", ""][..]),
        state in select(vec![State::Running, State::Stopped, State::Suspended, State::Stopping, State::Terminating, State::Other("odd".into())]),
        addresses in any_addresses(),
        facts in [(); 3].map(|()| select(&[None, Some("new"), Some("new"), Some("not legal")][..])),
        labels in subsequence(vec![("x/rack", "1"), ("x/row", "2"), ("k8s.io/no", "3"), ("x/bad", "!")], 0..=4),
        changing in [(); 2].map(|()| select(&[None, Some("new"), Some("not legal")][..])),
        is_spot: Option<bool>,
    ) -> Instance {
        let mut instance = Instance::new(id, state, Evidence::Name);
        instance.addresses = addresses;
        [instance.instance_type, instance.zone, instance.region] = facts.map(|fact| fact.map(Into::into));
        instance.labels = labels.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        instance.changing_labels = vec![("x/host".into(), changing[0].map(Into::into))];
        instance.is_spot = is_spot;
        let tags = ["team", "not-chosen", "../kubernetes.io/hostname"];
        instance.tags = changing[1].map(|value| tags.map(|key| (key.into(), value.into())).into());
        instance
    }
}

prop_compose! {
    fn any_observation()(
        answer in prop_oneof![
            3 => any_instance().prop_map(Answer::from),
            3 => select(vec![Answer::Terminated, Answer::Absent("ID".into())]),
            1 => select(vec![Answer::NotOurs, Answer::Ambiguous("two".into()), Answer::Failed("403".into())]),
        ],
        has_witness: bool,
        zone_missing_for in prop::option::weighted(0.3, seconds()),
        unchanged_for in seconds(),
        on_its_way_for in seconds(),
        not_ready_for in seconds(),
        deletable_for in seconds(),
        is_mass_shutdown in prop::bool::weighted(0.2),
        heartbeat in prop_oneof![
            1 => select(vec![Heartbeat::NotRead, Heartbeat::Unreadable("403".into())]),
            4 => (seconds(), any::<bool>(), seconds(), select(&[40, 240][..]), prop::bool::weighted(0.8)).prop_map(
                |(unrenewed_for, renewed_lately, outlived_instance_by, duration, exists)| Heartbeat::Read {
                    duration: Duration::from_secs(duration),
                    renew_time: exists.then(|| "now".into()),
                    unrenewed_for,
                    renewed_lately,
                    outlived_instance_by,
                }
            ),
        ],
    ) -> Observation {
        Observation {
            answer,
            detail: Detail::Full,
            has_witness,
            zone_missing_for,
            unchanged_for,
            down_for: unchanged_for + on_its_way_for,
            not_ready_for: not_ready_for.min(unchanged_for),
            deletable_for,
            is_mass_shutdown,
            heartbeat,
        }
    }
}

prop_compose! {
    fn any_policy()(delayed in prop::bool::weighted(0.2), grace: bool, adopt: bool, out_of_service: bool, acts_early: bool) -> Policy {
        let mut tag_labels = TagLabels::default();
        tag_labels.choose("team").unwrap();
        Policy {
            initialize: true,
            lifecycle: true,
            deletion_delay: Duration::from_secs(if delayed { 60 } else { 0 }),
            unmatched_grace: grace.then_some(Duration::from_secs(600)),
            vanished_zone_grace: Duration::from_secs(240),
            adopt,
            out_of_service,
            acts_early,
            tag_labels,
            ..Policy::default()
        }
    }
}

fn plan(node: &Node, observation: &Observation, policy: &Policy) -> Plan {
    decide(Facts { node, observation: Some(observation), holder: None, was_initialized: false }, policy)
}

/// The node after one write, as the API server would have it.
fn written(mut node: Node, write: Write) -> Node {
    match write {
        Write::Addresses(addresses) => node.addresses = addresses.to_vec(),
        Write::Delete => node.deleting = true,
        Write::Edit(edit) => {
            let kept = node.labels.iter().filter(|(key, _)| !edit.labels.contains_key(*key));
            let set = edit.labels.iter().filter_map(|(key, value)| Some((key.as_str(), value.as_deref()?)));
            node.labels = kept.chain(set).collect();
            node.provider_id = edit.provider_id.clone().or(node.provider_id);
            node.taints = edit.taints.clone().unwrap_or(node.taints);
            for (&key, value) in &edit.annotations {
                match key {
                    keys::ALIVE_WHILE_ABSENT => node.alive_while_absent = value.is_some(),
                    keys::KUBELET_ADDRESSES => node.kubelet_addresses = value.is_some(),
                    _ => node.last_heartbeat = value.as_deref().map(Into::into),
                }
            }
        }
    }
    node
}

fn has_internal_ip(node: &Node) -> bool {
    node.addresses.iter().any(|address| address.kind == AddressKind::InternalIP)
}

/// The table in docs/safety.md, row by row, written apart from the code that it checks.
fn table_deletes(node: &Node, observation: &Observation, policy: &Policy) -> bool {
    let (silent, beating, seen_alive) = match observation.heartbeat {
        Heartbeat::Read { duration, unrenewed_for, renewed_lately, outlived_instance_by, .. } => {
            let span = Duration::from_secs(match (node.ready, duration.as_secs()) {
                (Ready::Unknown, 40) => 12,
                (Ready::Unknown, _) => 72,
                (_, whole) => whole,
            });
            (
                unrenewed_for >= span && observation.not_ready_for >= span,
                renewed_lately,
                outlived_instance_by.as_secs() >= 60,
            )
        }
        _ => (false, false, false),
    };
    let may_believe = observation.has_witness
        && observation.zone_missing_for.is_none_or(|time| time >= policy.vanished_zone_grace);
    let by_row = match (&observation.answer, node.provider_id.is_some()) {
        (Answer::Terminated, true) => silent || (node.ready == Ready::Unknown && !beating),
        (Answer::Absent(_), true) => silent && may_believe && !seen_alive && !node.alive_while_absent,
        (Answer::Terminated | Answer::Absent(_), false) => {
            let grace_is_over =
                policy.unmatched_grace.is_some_and(|grace| observation.unchanged_for >= grace);
            silent && may_believe && node.is_uninitialized() && grace_is_over
        }
        _ => false,
    };
    by_row && node.ready != Ready::True && !node.keep && observation.unchanged_for >= policy.deletion_delay
}

fn table_waits_for_volumes(node: &Node, observation: &Observation) -> bool {
    let is_terminated = observation.answer == Answer::Terminated && node.provider_id.is_some();
    is_terminated && node.has_volumes && observation.deletable_for.as_secs() < 60
}

/// The table in docs/failover.md: the taint that evicts the pods of a node which is still Ready.
fn table_evicts(node: &Node, observation: &Observation, policy: &Policy) -> Option<&'static str> {
    let Heartbeat::Read { duration, renew_time: Some(_), unrenewed_for, .. } = observation.heartbeat else {
        return None;
    };
    let wait = Duration::from_secs(if duration.as_secs() == 40 { 12 } else { 72 });
    let is_exempt = node.keep || observation.down_for < policy.deletion_delay || observation.is_mass_shutdown;
    let is_initialized = node.provider_id.is_some() && !node.is_uninitialized();
    if !policy.acts_early
        || !is_initialized
        || is_exempt
        || unrenewed_for < wait
        || observation.down_for < wait
    {
        return None;
    }
    let once_off = if observation.unchanged_for >= wait {
        keys::OUT_OF_SERVICE_TAINT
    } else {
        keys::SHUTTING_DOWN_TAINT
    };
    match &observation.answer {
        Answer::Terminated => Some(once_off),
        Answer::Found(instance) => match instance.state {
            State::Terminating => Some(keys::SHUTTING_DOWN_TAINT),
            State::Stopped if policy.out_of_service => Some(once_off),
            State::Stopping if policy.out_of_service => Some(keys::SHUTTING_DOWN_TAINT),
            _ => None,
        },
        _ => None,
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn a_node_is_deleted_exactly_when_the_table_says(node in any_node(), observation in any_observation(), policy in any_policy()) {
        let deletes = table_deletes(&node, &observation, &policy) && !table_waits_for_volumes(&node, &observation);
        prop_assert_eq!(plan(&node, &observation, &policy).delete, deletes);
    }

    #[test]
    fn a_ready_nodes_pods_are_evicted_exactly_when_the_table_says(mut node in any_node(), observation in any_observation(), policy in any_policy()) {
        node.ready = Ready::True;
        let plan = plan(&node, &observation, &policy);
        let evicting: Vec<_> = plan.taints(&node).iter().filter(|taint| taint.effect == "NoExecute").map(|taint| taint.key.as_str()).collect();
        prop_assert_eq!(evicting, Vec::from_iter(table_evicts(&node, &observation, &policy)));
    }

    #[test]
    fn labels_follow_the_cloud_and_a_tag_sets_only_its_own(node in any_node(), mut observation in any_observation(), mut instance in any_instance(), policy in any_policy()) {
        instance.state = State::Running;
        observation.answer = instance.clone().into();
        let node = Node { provider_id: Some("x:///1".into()), taints: Vec::new(), ..node };
        let facts = Facts { node: &node, observation: Some(&observation), holder: None, was_initialized: true };
        let after = written(node.clone(), Write::Edit(&decide(facts, &policy).edit));
        let legal = |value: Option<&str>| (value == Some("new")).then_some("new");
        prop_assert_eq!(after.labels.get("x/host"), legal(instance.changing_labels[0].1.as_deref()));
        prop_assert_eq!(after.labels.get(keys::SPOT).is_some(), instance.is_spot.unwrap_or(node.labels.get(keys::SPOT).is_some()));
        let from_tags = |node: &Node| -> Vec<String> {
            let labels = node.labels.iter().filter(|(key, _)| key.contains("tags.") || key.contains("chosen") || key.contains("hostname"));
            labels.map(|(key, value)| format!("{key}={value}")).collect()
        };
        let expected = match &instance.tags {
            Some(tags) => Vec::from_iter(legal(Some(&tags[0].1)).map(|value| format!("tags.ccm-rs/team={value}"))),
            None => from_tags(&node),
        };
        prop_assert_eq!(from_tags(&after), expected);
    }

    #[test]
    fn every_plan_settles_and_breaks_no_promise(first in any_node(), observation in any_observation(), policy in any_policy()) {
        let mut node = first.clone();
        // Addresses, then the rest, then the taint that only a node with a providerID can get.
        for _ in 0..4 {
            let plan = plan(&node, &observation, &policy);
            let Some(write) = plan.next_write() else { break };
            node = written(node, write);
            prop_assert!(node.deleting || first.provider_id.is_some() || node.provider_id.is_none() || {
                matches!(&observation.answer, Answer::Found(i) if !i.state.is_off() || first.ready == Ready::Unknown)
            }, "a kubelet that reports was tied to a machine that is off");
            prop_assert!(first.is_uninitialized() || !has_internal_ip(&first) || has_internal_ip(&node));
            prop_assert!(!is_stale(&observation.answer, &first, &node), "our own write made the answer stale");
            prop_assert_eq!(node.has_taint("foreign"), first.has_taint("foreign"));
            prop_assert!(first.provider_id.is_none() || node.provider_id == first.provider_id);
            prop_assert!(node.labels.iter().all(|(_, value)| ccm_provider::labels::is_valid_value(value)));
            if first.is_uninitialized() && !node.is_uninitialized() {
                let Answer::Found(instance) = &observation.answer else { panic!("untainted without an instance") };
                prop_assert!(node.provider_id.as_ref().is_some_and(|id| !id.is_empty()));
                prop_assert_eq!(addresses::update(&node, instance), Ok(None));
                prop_assert!(instance.zone.as_deref() != Some("new") || node.labels.get("topology.kubernetes.io/zone") == Some("new"));
            }
        }
        let again = plan(&node, &observation, &policy);
        prop_assert_eq!(again.next_write(), None);
    }

    #[test]
    fn the_order_of_the_clouds_labels_changes_nothing(node in any_node(), mut observation in any_observation(), policy in any_policy()) {
        let before = plan(&node, &observation, &policy);
        if let Answer::Found(instance) = &mut observation.answer {
            instance.labels.reverse();
        }
        prop_assert_eq!(plan(&node, &observation, &policy), before);
    }

    #[test]
    fn the_accidental_order_of_a_reply_moves_no_address(
        (first, second) in any_addresses().prop_flat_map(|first| (Just(first.clone()), Just(first).prop_shuffle())),
    ) {
        let mut instance = Instance::new("x:///1", State::Running, Evidence::ProviderId);
        instance.addresses = first;
        let node = Node { addresses: addresses::update(&Node::default(), &instance).unwrap().unwrap_or_default(), ..Node::default() };
        let mut query = ccm_provider::Query::new("a");
        (query.initialized, query.addresses, instance.addresses) = (true, node.addresses.clone(), second);
        query.keep_order(&mut instance.addresses, |entry| &entry.address);
        prop_assert_eq!(addresses::update(&node, &instance), Ok(None));
    }
}

#[test]
fn the_provided_ip_filters_addresses_as_upstream() {
    let mut instance = Instance::new("x:///1", State::Running, Evidence::Name);
    let listed = [
        "InternalIP 10.0.0.1",
        "InternalIP 10.0.0.2",
        "InternalIP fd00::1",
        "ExternalIP 192.0.2.1",
        "InternalIP 10.0.0.1",
    ];
    instance.addresses = listed.map(address).to_vec();
    let result = |provided: Option<&str>| {
        let addresses = vec![Address::new(AddressKind::Hostname, "a"), address("InternalIP 10.9.9.9")];
        let node = Node { provided_ip: provided.map(Into::into), addresses, ..Node::default() };
        addresses::update(&node, &instance)
            .map(|new| crate::text::list(new.unwrap().iter().map(|a| &a.address)))
    };
    for (provided, expected) in [
        (None, "10.0.0.1, 10.0.0.2, fd00::1, 192.0.2.1, a"),
        (Some("10.0.0.2"), "10.0.0.2, 192.0.2.1, a"),
        (Some("010.000.0.002"), "10.0.0.2, 192.0.2.1, a"),
        (Some("FD00:0::1,10.0.0.2"), "fd00::1, 10.0.0.2, 192.0.2.1, a"),
        (Some("192.0.2.1"), "192.0.2.1, 10.0.0.1, 10.0.0.2, fd00::1, a"),
    ] {
        assert_eq!(result(provided).unwrap(), expected);
    }
    for bad in [
        "",
        "x",
        "0.0.0.0",
        "10.0.0.1,10.0.0.2",
        "10.0.0.1,::",
        "10.0.0.1, fd00::1",
        "10.0.0.1,fd00::1,10.0.0.2",
        "10.0.0.3",
    ] {
        assert!(result(Some(bad)).is_err(), "{bad}");
    }
}

#[test]
fn a_change_to_any_input_of_a_lookup_makes_its_answer_stale() {
    let mut instance = Instance::new("x:///1", State::Running, Evidence::Name);
    instance.addresses = vec![address("InternalIP 10.0.0.1")];
    let asked = Node { system_uuid: Some("old".into()), ready: Ready::Unknown, ..Node::default() };
    let changes: [fn(&mut Node); 6] = [
        |node| node.uid = "another".into(),
        |node| node.system_uuid = Some("new".into()),
        |node| node.provider_id = Some("x:///2".into()),
        |node| node.provided_ip = Some("10.0.0.2".into()),
        |node| node.addresses.push(address("InternalIP 10.0.0.2")),
        |node| node.ready = Ready::True,
    ];
    for answer in [instance.into(), Answer::Absent("ID".into())] {
        assert!(!is_stale(&answer, &asked, &Node { resource_version: "2".into(), ..asked.clone() }));
        for change in changes {
            let mut current = asked.clone();
            change(&mut current);
            assert!(is_stale(&answer, &asked, &current), "{current:?}");
        }
    }
}

#[test]
fn a_tag_is_refused_unless_it_has_a_label_of_its_own() {
    let mut labels = TagLabels::default();
    for tag in ["aws:autoscaling:groupName", "example.com/team", "example.com/team"] {
        labels.choose(tag).unwrap();
    }
    let tags =
        [("example.com/team".to_owned(), "a".to_owned()), ("aws:autoscaling:groupName".into(), "b".into())];
    let expected = [("tags.ccm-rs/aws-autoscaling-groupName", "b"), ("tags.ccm-rs/example.com-team", "a")];
    assert_eq!(labels.of(&tags), expected.into());
    for tag in ["example.com:team", "/", "team/", "é", &"a".repeat(64)] {
        assert!(labels.clone().choose(tag).is_err(), "{tag}");
    }
}
