//! The poll for changes, and the labels that follow them.

use ccm_provider::State;

use super::*;

fn in_state(number: u32, state: &str) -> Instance {
    Instance { state: state.into(), ..Instance::numbered(number) }
}

fn take_sent(mock: &Mock<Ec2>) -> usize {
    mock.with(|ec2| std::mem::take(&mut ec2.instances_sent))
}

#[tokio::test]
async fn a_quiet_cluster_among_50_000_other_instances_costs_one_call_and_no_instance() {
    let others = (5001..=55_000).map(|number| Instance {
        tag: "kubernetes.io/cluster/other".into(),
        vpc: "vpc-2".into(),
        ..in_state(number, ["running", "stopped", "terminated", "stopping"][number as usize % 4])
    });
    let mock = start((1..=5000).map(Instance::numbered).chain(others)).await;
    let provider = provider(&mock, IN_CLUSTER).await;
    mock.take_count();
    assert_eq!(provider.changed_instances().await, Ok(Vec::new()));
    assert_eq!((mock.take_count(), take_sent(&mock)), (1, 0));
}

#[tokio::test]
async fn without_a_cluster_tag_the_vpc_is_polled() {
    let untagged = |instance| Instance { tag: "Name".into(), ..instance };
    let elsewhere = Instance { vpc: "vpc-2".into(), ..in_state(3, "shutting-down") };
    let mock = start([Instance::numbered(1), in_state(2, "shutting-down"), elsewhere].map(untagged)).await;
    let provider = provider(&mock, "Region=us-east-1").await;
    assert_eq!(provider.changed_instances().await, Ok(vec![Instance::numbered(2).id]));
}

#[tokio::test]
async fn a_large_warm_pool_is_listed_once_and_hides_no_shutdown() {
    let mock =
        start((1..=3000).map(|number| in_state(number, "stopped")).chain([Instance::numbered(3001)])).await;
    let provider = provider(&mock, IN_CLUSTER).await;
    mock.take_count();
    provider.changed_instances().await.unwrap();
    assert_eq!((mock.take_count(), take_sent(&mock)), (1, 1000));

    mock.with(|ec2| ec2.instances[3000].state = "shutting-down".into());
    assert_eq!(provider.changed_instances().await, Ok(vec![Instance::numbered(3001).id]));
    assert_eq!((mock.take_count(), take_sent(&mock)), (1, 1));
}

#[tokio::test]
async fn an_instance_that_may_be_hibernating_is_not_shutting_down() {
    let hibernating =
        Instance { state_reason: "Client.UserInitiatedHibernate".into(), ..in_state(3, "stopping") };
    let mock = start([in_state(1, "shutting-down"), in_state(2, "stopping"), hibernating]).await;
    let provider = provider(&mock, IN_CLUSTER).await;
    let expected = [State::Terminating, State::Stopping, State::Other("stopping".into())];
    for (number, state) in (1..).zip(expected) {
        assert_eq!(found(&*provider, by_id(number)).await.state, state);
    }
}

#[tokio::test]
async fn tags_and_spot_are_given() {
    let tag = ("team".to_owned(), "a".to_owned());
    let spot = Instance { is_spot: true, other_tags: vec![tag.clone()], ..Instance::numbered(1) };
    let mock = start([spot, Instance::numbered(2)]).await;
    let provider = provider(&mock, IN_CLUSTER).await;
    for (number, expected) in [(1, true), (2, false)] {
        let instance = found(&*provider, by_id(number)).await;
        assert_eq!((instance.is_spot, instance.tags.unwrap().contains(&tag)), (Some(expected), expected));
    }
}
