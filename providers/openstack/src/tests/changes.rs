//! The poll for changes, and the labels that follow them.

use std::time::Duration;

use mock_clouds::openstack::HOST_ID;

use super::*;

fn change(mock: &Mock<Project>, number: u32, fields: serde_json::Value) -> String {
    let id = Server::numbered(number).id;
    mock.with(|project| project.server(&id).fields = fields);
    id
}

/// Lets time pass while no call is under way.
async fn pass(seconds: u64) {
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(seconds)).await;
    tokio::time::resume();
}

#[tokio::test]
async fn a_quiet_project_of_55_000_servers_costs_one_call_and_no_server() {
    let mock = start((1..=55_000).map(Server::numbered)).await;
    let provider = provider(&mock).await;
    provider.changed_instances().await.unwrap();
    assert_eq!(mock.with(|project| std::mem::take(&mut project.servers_sent)), 2);
    mock.take_count();
    assert_eq!(provider.changed_instances().await, Ok(Vec::new()));
    assert_eq!((mock.take_count(), mock.with(|project| project.servers_sent)), (1, 0));
}

#[tokio::test]
async fn a_change_that_is_stored_late_or_in_the_same_second_is_named_and_then_the_polls_are_empty_again() {
    let mock = start((1..=3).map(Server::numbered)).await;
    mock.with(|project| project.servers[0].updated = 100);
    let provider = provider(&mock).await;
    provider.changed_instances().await.unwrap();
    let id = change(&mock, 1, json!({"OS-EXT-STS:task_state": "powering-off"}));
    assert_eq!(provider.changed_instances().await, Ok(vec![id.clone()]));

    mock.with(|project| project.servers[0].status = "SHUTOFF".into());
    assert_eq!(provider.changed_instances().await, Ok(vec![id]));

    // However long Nova is away, the overlap lasts until it has been read.
    mock.with(|project| project.servers[1].updated = 95);
    pass(60).await;
    assert_eq!(provider.changed_instances().await, Ok(vec![Server::numbered(2).id]));
    mock.with(|project| project.servers_sent = 0);
    assert_eq!(provider.changed_instances().await, Ok(Vec::new()));
    assert_eq!(mock.with(|project| project.servers_sent), 0);
}

#[tokio::test]
async fn a_task_shows_a_shutdown_before_the_status_does() {
    let mock = start([Server::numbered(1)]).await;
    let provider = provider(&mock).await;
    for (status, task, expected) in [
        ("ACTIVE", "powering-off", "stopping"),
        ("ACTIVE", "deleting", "terminating"),
        ("ACTIVE", "suspending", "running"),
        ("ACTIVE", "soft-deleting", "running"),
        ("SHUTOFF", "deleting", "stopped"),
        ("REBOOT", "rebooting", "REBOOT"),
    ] {
        change(&mock, 1, json!({"status": status, "OS-EXT-STS:task_state": task}));
        assert_eq!(outlines(&*provider, &[by_id(1)]).await, [expected], "{task}");
    }
}

#[tokio::test]
async fn the_host_and_the_metadata_are_given_and_left_alone_where_nova_does_not_know() {
    let mock = start([Server::numbered(1)]).await;
    let provider = provider(&mock).await;
    let label =
        |value: Option<&str>| vec![("topology.openstack.org/host-id".to_owned(), value.map(String::from))];
    for (fields, labels, tags) in [
        (json!({"metadata": {"team": "a"}}), label(Some(HOST_ID)), Some(vec![("team".into(), "a".into())])),
        (json!({"hostId": ""}), label(None), Some(Vec::new())),
        (json!({"hostId": null, "metadata": null}), Vec::new(), None),
    ] {
        change(&mock, 1, fields);
        let instance = found(&*provider, by_id(1)).await;
        assert_eq!((instance.changing_labels, instance.tags), (labels, tags));
    }
}
