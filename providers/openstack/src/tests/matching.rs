use ccm_provider::{Detail, Evidence};
use mock_clouds::openstack::{Database, bad_request};

use super::*;
use crate::identity::server_in;

#[tokio::test]
async fn both_provider_id_forms_are_read_and_the_configured_one_is_written() {
    let id = Server::numbered(1).id;
    for (prefix, is_ours) in [
        ("openstack:///", true),
        ("openstack://RegionOne/", true),
        ("/", true),
        ("RegionOne/", true),
        ("openstack://RegionTwo/", false),
        ("aws:///", false),
        ("", false),
    ] {
        let read = server_in(&format!("{prefix}{}", id.to_uppercase()), Some("RegionOne"));
        assert_eq!(read.as_ref(), is_ours.then_some(&id), "{prefix}");
    }

    let mock = start([Server::numbered(1)]).await;
    let config = format!("[Global]\nauth-url={}\n{USER}", mock.url);
    for (variable, prefix) in [("", "openstack:///"), ("true", "openstack://RegionOne/")] {
        let provider = build(&[("cloud.conf", &config)], &[("OS_CCM_REGIONAL", variable)]).await.0.unwrap();
        assert_eq!(
            found(&*provider, Query::new("cluster-worker-1")).await.provider_id,
            format!("{prefix}{id}")
        );
        assert!(
            failure(&*provider, Query::new("a").with_provider_id("openstack:///detail"))
                .await
                .contains("UUID")
        );
    }
}

#[tokio::test]
async fn nodes_match_by_uuid_name_or_altered_name_alone_and_in_a_batch() {
    let names = ["renamed", "Web-v1.31.2", "pool-10", "twin", "twin", "db.example.com", "gone"];
    let mock = start((1..).zip(names).map(|(number, name)| Server::named(number, name))).await;
    mock.with(|project| project.servers[6].status = "DELETED".into());
    let query = |name: &str, uuid: Option<u32>, ip: Option<u8>| {
        let mut query = Query::new(name);
        query.system_uuid = uuid.map(|number| Server::numbered(number).id.to_uppercase());
        query.requested_ips.extend(ip.map(|ip| IpAddr::from([10, 0, 0, ip])));
        query
    };
    let cases = [
        (query("pool-10", Some(1), None), Ok((1, Evidence::SystemUuid))),
        (query("pool-10", Some(99), None), Ok((3, Evidence::Name))),
        (query("web-v1-31-2", None, None), Ok((2, Evidence::AlteredName))),
        (query("web-v1-31-2.novalocal", None, Some(2)), Ok((2, Evidence::AlteredName))),
        (query("db", None, None), Ok((6, Evidence::AlteredName))),
        (query("twin", Some(5), None), Ok((5, Evidence::SystemUuid))),
        (query("twin", None, Some(4)), Ok((4, Evidence::Name))),
        (query("twin", None, None), Err("ambiguous")),
        (query("web-v1-31-2", None, Some(9)), Err("absent")),
        (query("pool-1", None, None), Err("absent")),
        (query("gone", Some(7), None), Err("absent")),
    ];
    let batches = cases.chunks(1).chain([&cases[2..5], &cases[5..8], &cases[..]]);
    for (batch, database) in batches.flat_map(|batch| [(batch, Database::MariaDb), (batch, Database::Sqlite)])
    {
        mock.with(|project| project.database = database);
        let answers = provider(&mock)
            .await
            .lookup(&batch.iter().map(|(query, _)| query.clone()).collect::<Vec<_>>())
            .await;
        for ((query, expected), answer) in batch.iter().zip(answers) {
            let got = match answer {
                Answer::Found(instance) => Ok((instance.provider_id, instance.matched_by)),
                other => Err(outline(&other)),
            };
            let expected = expected
                .map(|(number, by)| (Server::numbered(number).provider_id(), by))
                .map_err(str::to_owned);
            assert_eq!(got, expected, "{query:?} in a batch of {} on {database:?}", batch.len());
        }
    }
}

#[tokio::test]
async fn only_deleted_means_terminated() {
    let mock = start([Server::numbered(1)]).await;
    let provider = provider(&mock).await;
    let others = "BUILD ERROR HARD_REBOOT MIGRATING PASSWORD REBOOT REBUILD RESCUE RESIZE REVERT_RESIZE SOFT_DELETED UNKNOWN VERIFY_RESIZE NEWLY_INVENTED";
    let mapped = [
        ("ACTIVE", "running"),
        ("SHUTOFF", "stopped"),
        ("SHELVED", "stopped"),
        ("SHELVED_OFFLOADED", "stopped"),
        ("SUSPENDED", "suspended"),
        ("PAUSED", "suspended"),
        ("DELETED", "terminated"),
    ];
    for (status, expected) in others.split(' ').map(|status| (status, status)).chain(mapped) {
        mock.with(|project| project.servers[0].status = status.into());
        assert_eq!(outlines(&*provider, &[by_id(1)]).await, [expected]);
    }
}

#[tokio::test]
async fn a_404_is_terminated_only_if_nova_lists_the_deletion() {
    let with_status = |server: Server, status: &str| Server { status: status.into(), ..server };
    let mock = start([
        with_status(Server::named(1, "Renamed"), "DELETED"),
        with_status(Server::numbered(2), "SOFT_DELETED"),
    ])
    .await;
    mock.inject(
        &format!("/servers/{}", Server::numbered(2).id),
        usize::MAX,
        mock_clouds::openstack::item_not_found(),
    );
    let queries = [1, 2, 3].map(by_id);
    let provider = provider(&mock).await;

    mock.inject("changes-since", 1, Reply::new(403, ""));
    assert_eq!(outlines(&*provider, &queries[..1]).await, ["absent"]);
    for _ in 0..2 {
        assert_eq!(outlines(&*provider, &queries).await, ["terminated", "SOFT_DELETED", "absent"]);
    }
    mock.take_count();
    assert_eq!(outlines(&*provider, &[by_id(1), by_id(3)]).await, ["terminated", "absent"]);
    assert_eq!(mock.take_count(), 1, "only the absent one is asked about again");
}

#[tokio::test]
async fn cost_follows_the_cluster_and_not_the_project() {
    let mock = start((1..=5000).map(Server::numbered)).await;
    let provider = provider(&mock).await;
    let cost = || (mock.take_count(), mock.with(|project| std::mem::take(&mut project.servers_sent)));
    found(&*provider, by_id(1)).await;
    assert_eq!(cost(), (4, 1), "a login, the server, its ports and its flavor");

    assert_eq!(outlines(&*provider, &(4000..4020).map(by_id).collect::<Vec<_>>()).await, ["running"; 20]);
    assert_eq!(cost(), (2, 20));

    let mut many: Vec<_> = (1000..2000).map(by_id).collect();
    assert_eq!(outlines(&*provider, &many).await, ["running"; 1000]);
    assert_eq!(cost(), (5 + 8, 1000));

    many.truncate(100);
    many.iter_mut().for_each(|query| (query.detail, query.node_name) = (Detail::State, "unrelated".into()));
    assert_eq!(outlines(&*provider, &many).await, ["running"; 100]);
    assert_eq!(cost().0, 3, "one list by name in vain, and two pages of the project");
    assert_eq!(outlines(&*provider, &many).await, ["running"; 100]);
    assert_eq!(cost(), (1, 100), "their names are known now");
}

/// A node that is named as its server, and whose system UUID is no server's ID.
fn by_name(number: u32, domain: &str) -> Query {
    let mut query = Query::new(format!("cluster-worker-{number}{domain}"));
    query.system_uuid = Some(format!("4c4c4544-0000-4000-8000-{number:012}"));
    query
}

#[tokio::test]
async fn names_are_matched_in_batches_and_a_uuid_still_outranks_them() {
    let mock = start((1..=5000).map(Server::numbered)).await;
    let provider = provider(&mock).await;
    found(&*provider, by_id(1)).await;
    mock.take_count();
    for (domain, calls) in [("", 4), (".novalocal", 4 + 2), (".novalocal", 4)] {
        let queries: Vec<_> = (4000..4200).map(|number| by_name(number, domain)).collect();
        assert_eq!(outlines(&*provider, &queries).await, ["running"; 200]);
        assert_eq!(mock.take_count(), calls, "one list and three for ports, and once two to prove the form");
    }

    let mut queries: Vec<_> = (1..=10).map(|number| by_name(number, "")).collect();
    queries[0].system_uuid = Some(Server::numbered(77).id);
    for hides_ports in [false, true] {
        if hides_ports {
            mock.inject("/ports", 1, Reply::new(200, json!({"ports": []})));
        }
        let Answer::Found(first) = provider.lookup(&queries).await.remove(0) else { panic!() };
        assert_eq!(first.provider_id, Server::numbered(77).provider_id());
    }
    mock.inject("/ports", 1, Reply::new(403, ""));
    assert_eq!(
        outlines(&*provider, &queries[1..]).await,
        ["failed"; 9],
        "an unchecked UUID is not passed over"
    );
}

#[tokio::test]
async fn a_cloud_that_misreads_or_refuses_groups_is_asked_name_by_name() {
    for reply in [Reply::new(200, json!({"servers": []})), bad_request("no"), Reply::new(414, "")] {
        for count in [3, 30] {
            let mock = start((1..count).map(Server::numbered)).await;
            mock.inject("name=^(", usize::MAX, reply.clone());
            let queries: Vec<_> = (1..=count).map(|number| by_name(number, "")).collect();
            let mut answers = outlines(&*provider(&mock).await, &queries).await;
            assert_eq!(answers.pop().unwrap(), "absent");
            assert!(answers.iter().all(|answer| answer == "running"), "{reply:?}: {answers:?}");
        }
    }
}
