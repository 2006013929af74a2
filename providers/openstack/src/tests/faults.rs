use std::time::Duration;

use ccm_provider::Detail;
use mock_clouds::{
    Fault,
    openstack::{bad_request, internal_error},
};

use super::*;

#[tokio::test]
async fn no_fault_passes_for_an_absence() {
    let faults: [(Fault, &str); 9] = [
        (Reply::new(404, "<html>itemNotFound</html>").into(), "404 Not Found: the reply is not its own"),
        (Reply::new(404, json!({"error": {"message": "no route"}})).into(), "no route"),
        (Reply::new(300, json!({"choices": []})).into(), "300"),
        (Reply::new(302, "").with_header("location", "/v3/auth/tokens").into(), "302"),
        (Reply::new(401, "").into(), "401"),
        (Reply::new(403, json!({"forbidden": {"message": "policy"}})).into(), "policy"),
        (Reply::new(200, "{}").into(), "cannot be read"),
        (Fault::Truncate, "cannot be read"),
        (Fault::Endless, "larger than the limit of 16 MiB"),
    ];
    for (fault, cause) in faults {
        for count in [1, 30] {
            let mock = start((1..=count).map(Server::numbered)).await;
            mock.inject("/compute", usize::MAX, fault.clone());
            let queries: Vec<_> = (1..=count).map(by_id).chain([Query::new("cluster-worker-1")]).collect();
            for answer in provider(&mock).await.lookup(&queries).await {
                assert!(
                    matches!(&answer, Answer::Failed(text) if text.contains(cause)),
                    "{cause}: {answer:?}"
                );
            }
            assert!(mock.calls("/compute").len() <= 4, "a failed batch must not fan out");
        }
    }
}

#[tokio::test]
async fn a_missing_endpoint_or_a_neutron_outage_is_a_failure_of_what_needs_it() {
    let mock = start([Server::numbered(1)]).await;
    let mut state_only = by_id(1);
    state_only.detail = Detail::State;
    for (services, expected) in [(["compute"], ["failed", "running"]), (["network"], ["failed", "failed"])] {
        mock.with(|project| project.services = services.into());
        let provider = provider(&mock).await;
        assert_eq!(outlines(&*provider, &[by_id(1), state_only.clone()]).await, expected);
        assert!(failure(&*provider, by_id(1)).await.contains("the catalog has no public"));
    }
}

#[tokio::test]
async fn one_bad_server_fails_no_other() {
    let mock = start([1, 2].map(Server::numbered)).await;
    mock.inject(&format!("/servers/{}", Server::numbered(1).id), usize::MAX, Reply::new(500, ""));
    assert_eq!(outlines(&*provider(&mock).await, &[by_id(1), by_id(2)]).await, ["failed", "running"]);
}

#[tokio::test]
async fn paging_restarts_on_a_lost_marker_and_a_skipped_server_is_confirmed_by_id() {
    let mock = start((1..=6).map(Server::numbered)).await;
    mock.with(|project| project.page_size = 2);
    let provider = provider(&mock).await;
    let queries = [1, 2, 3, 4, 5, 6].map(by_id);

    mock.inject("marker=abcdef00-0000-4000-8000-000000000004", 1, bad_request("marker not found"));
    for (number, answer) in (1..).zip(provider.lookup(&queries).await) {
        assert!(
            matches!(&answer, Answer::Found(i) if i.addresses[0].address == format!("10.0.0.{number}")),
            "{answer:?}"
        );
    }
    assert_eq!((mock.calls("/servers").len(), mock.calls("/ports").len()), (3 + 4, 4));

    mock.take_count();
    mock.inject("marker=abcdef00-0000-4000-8000-000000000004", 1, Reply::new(200, json!({"servers": []})));
    assert_eq!(outlines(&*provider, &queries).await, ["running"; 6]);
    assert_eq!(mock.calls("/servers/abcdef").len(), 2);
}

#[tokio::test]
async fn throttling_is_retried_and_retry_after_holds_every_caller() {
    let mock = start([Server::numbered(1)]).await;
    let provider = provider(&mock).await;
    mock.inject("/servers", 1, Reply::new(429, ""));
    mock.inject("/servers", 1, Reply::new(503, ""));
    found(&*provider, by_id(1)).await;

    mock.inject("/servers", 1, Reply::new(429, "").with_header("retry-after", 120));
    mock.take_count();
    for _ in 0..2 {
        assert!(failure(&*provider, by_id(1)).await.contains("throttling"));
    }
    assert_eq!((mock.take_count(), provider.is_throttled()), (1, true));
    skip(Duration::from_secs(120)).await;
    found(&*provider, by_id(1)).await;
}

#[tokio::test]
async fn a_hang_ends_at_the_configured_deadline() {
    for path in ["/v3", "/compute", "/network"] {
        let mock = start([Server::numbered(1)]).await;
        mock.inject(path, usize::MAX, Fault::Hang);
        let provider = provider_with(&mock, &format!("{USER}\n[Metadata]\nrequest-timeout=300ms")).await;
        assert!(failure(&*provider, by_id(1)).await.contains("timed out"));
    }
}

#[tokio::test]
async fn lists_that_fail_or_hang_fall_back_to_ids() {
    for fault in [internal_error().into(), Fault::Hang] {
        let mock = start((1..=20).map(Server::numbered)).await;
        mock.inject("/servers/detail", usize::MAX, fault);
        mock.with(|project| project.servers[0].is_broken = true);
        let provider = provider_with(&mock, &format!("{USER}\n[Metadata]\nrequest-timeout=2s")).await;
        let mut queries: Vec<_> = (1..=20).map(by_id).collect();
        queries[1] = Query::new("cluster-worker-2");
        queries[2] = Query::new("joining");
        queries[2].system_uuid = Some(Server::numbered(3).id);
        let outlines = outlines(&*provider, &queries).await;
        assert!(outlines[..2] == ["failed"; 2] && outlines[2..] == ["running"; 18], "{outlines:?}");
        assert!(!provider.is_throttled());
    }
}

#[tokio::test]
async fn an_outage_stops_the_calls_by_id_early() {
    let mock = start((1..=200).map(Server::numbered)).await;
    mock.inject("/compute", usize::MAX, internal_error());
    let queries: Vec<_> = (1..=200).map(by_id).collect();
    assert_eq!(outlines(&*provider(&mock).await, &queries).await, ["failed"; 200]);
    assert!(mock.calls("/compute").len() <= 2 * (1 + 16));
}

#[tokio::test]
async fn a_list_that_does_not_end_fails_early() {
    let page = |ids: std::ops::Range<u32>| {
        let servers: Vec<_> = ids.map(|id| json!({"id": id.to_string()})).collect();
        Reply::new(200, json!({"servers": servers, "servers_links": [{"rel": "next"}]}))
    };
    for (step, calls, cause) in [(0, 2, "does not advance"), (1000, 10, "limit of 10000 rows")] {
        let mock = start([]).await;
        for number in 0..20 {
            mock.inject("/servers/detail", 1, page(number * step..number * step + 1000));
        }
        assert!(failure(&*provider(&mock).await, Query::new("a")).await.contains(cause));
        assert_eq!(mock.calls("/servers").len(), calls);
    }
}

#[tokio::test]
async fn a_thousand_deleted_servers_take_few_calls_together_or_one_by_one() {
    for batch_size in [200, 1] {
        let deleted =
            (1..=1000).map(|number| Server { status: "DELETED".into(), ..Server::numbered(number) });
        let mock = start(deleted.chain((1001..=3000).map(Server::numbered))).await;
        let provider = provider(&mock).await;
        for batch in (1..=1000).map(by_id).collect::<Vec<_>>().chunks(batch_size) {
            assert_eq!(outlines(&*provider, batch).await, vec!["terminated"; batch_size]);
        }
        let calls = mock.take_count();
        assert!(calls <= 15, "{calls}");
    }
}

pub async fn skip(time: Duration) {
    tokio::time::pause();
    tokio::time::advance(time).await;
    tokio::time::resume();
}
