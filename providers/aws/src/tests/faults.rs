use std::time::Duration;

use mock_clouds::{Fault, Reply};

use super::*;

#[tokio::test]
async fn no_fault_passes_for_an_absence() {
    let faults: [(Fault, &str); 9] = [
        (ec2::error(403, "UnauthorizedOperation").into(), "UnauthorizedOperation"),
        (ec2::error(401, "AuthFailure").into(), "AuthFailure"),
        (ec2::error(500, "InternalError").into(), "InternalError"),
        (Reply::new(404, "<html>InvalidInstanceID.NotFound</html>").into(), "HTTP 404"),
        (Reply::new(200, "<html>Please log in</html>").into(), "HTTP 200"),
        (Reply::new(200, "").into(), "HTTP 200"),
        (Reply::new(200, "<DescribeInstancesResponse></DescribeInstancesResponse>").into(), "without a list"),
        (Fault::Truncate, "not a whole reply"),
        (Fault::Endless, "larger than the limit of 16 MiB"),
    ];
    for (fault, cause) in faults {
        let mock = start((1..=4).map(Instance::numbered)).await;
        mock.inject("DescribeInstances", usize::MAX, fault);
        let queries: Vec<_> = (1..=4).map(by_id).chain([Query::new("ip-10-0-0-1")]).collect();
        for answer in provider(&mock, IN_CLUSTER).await.lookup(&queries).await {
            assert!(matches!(&answer, Answer::Failed(text) if text.contains(cause)), "{cause}: {answer:?}");
        }
        assert!(mock.take_count() <= 8, "a failed batch must not fan out");
    }
}

#[tokio::test]
async fn throttling_in_mid_list_resumes_and_a_list_that_broke_off_proves_nothing() {
    let mock = start((1..=5).map(Instance::numbered)).await;
    mock.with(|ec2| ec2.page_size = Some(2));
    let aws = factory();
    let provider = build(&aws, &mock, IN_CLUSTER, &[]).await.unwrap();
    let queries = [1, 2, 3, 4, 5, 6].map(by_id);

    mock.inject("NextToken=2", 2, ec2::error(503, "RequestLimitExceeded"));
    assert_eq!(
        outlines(&*provider, &queries).await,
        ["running", "running", "running", "running", "running", "absent"]
    );
    assert_eq!(mock.calls("DescribeInstances").len(), 3 + 2);
    let metrics = aws.metrics();
    for line in [
        "cloudprovider_aws_api_throttled_requests_total{operation_name=\"DescribeInstances\"} 2",
        "cloudprovider_aws_api_request_errors{request=\"describe_instance\"} 2",
        "cloudprovider_aws_api_request_duration_seconds_count{request=\"describe_instance\"} 3",
    ] {
        assert!(metrics.contains(line), "{line}: {metrics}");
    }

    mock.inject("NextToken=4", usize::MAX, ec2::error(503, "RequestLimitExceeded"));
    assert_eq!(outlines(&*provider, &queries).await, ["failed"; 6]);

    // The pause that this left behind holds for every caller.
    assert!(provider.is_throttled());
    mock.take_count();
    assert!(tokio::time::timeout(Duration::from_millis(50), provider.lookup(&queries[..1])).await.is_err());
    assert_eq!(mock.take_count(), 0);
}

#[tokio::test]
async fn an_instance_that_appears_late_or_flickers_is_never_remembered_as_absent() {
    let mock = start([]).await;
    let provider = provider(&mock, IN_CLUSTER).await;
    for is_visible in [false, true, false, true] {
        mock.with(|ec2| ec2.instances = Vec::from_iter(is_visible.then(|| Instance::numbered(1))));
        let expected = if is_visible { "running" } else { "absent" };
        assert_eq!(outlines(&*provider, &[by_id(1), Query::new("ip-10-0-0-1")]).await, [expected; 2]);
    }
}

#[tokio::test]
async fn a_call_that_hangs_ends_as_a_failure() {
    let mock = start([]).await;
    mock.inject("", usize::MAX, Fault::Hang);
    let provider = provider(&mock, IN_CLUSTER).await;
    let skip_ahead = async {
        while mock.calls("").is_empty() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        tokio::time::pause();
    };
    let both = async { tokio::join!(answer(&*provider, by_id(1)), skip_ahead).0 };
    let answer = tokio::time::timeout(Duration::from_secs(50), both).await.unwrap();
    assert!(matches!(&answer, Answer::Failed(cause) if cause.contains("time")), "{answer:?}");
}

#[tokio::test]
async fn a_disrupted_zone_fails_only_its_own_instances_and_makes_none_absent() {
    let in_zone = |number, zone: &str| Instance { zone: zone.into(), ..Instance::numbered(number) };
    let instances = [
        in_zone(1, "us-east-1a"),
        in_zone(2, "us-east-1a"),
        in_zone(3, "us-east-1b"),
        in_zone(4, "us-east-1c"),
    ];
    let mut queries: Vec<_> =
        instances.iter().map(|i| Query::new("node").with_provider_id(i.provider_id())).collect();
    queries.push(by_id(5));
    let mock = start(instances).await;
    mock.with(|ec2| ec2.disrupted_zone = Some("us-east-1b".into()));
    let provider = provider(&mock, IN_CLUSTER).await;
    assert_eq!(outlines(&*provider, &queries).await, ["running", "running", "failed", "running", "failed"]);
    assert!(!provider.is_throttled());
}

#[tokio::test]
async fn a_page_token_that_does_not_advance_fails_at_once() {
    let mock = start([]).await;
    let page =
        "<DescribeInstancesResponse><reservationSet/><nextToken>a</nextToken></DescribeInstancesResponse>";
    mock.inject("DescribeInstances", usize::MAX, Reply::new(200, page));
    let answer = answer(&*provider(&mock, IN_CLUSTER).await, by_id(1)).await;
    assert!(matches!(&answer, Answer::Failed(cause) if cause.contains("same page token")), "{answer:?}");
    assert_eq!(mock.take_count(), 2);
}

#[tokio::test]
async fn an_optional_call_that_is_throttled_or_hangs_is_made_once_and_slows_no_other() {
    for action in ["DescribeInstanceTopology", "DescribeAvailabilityZones"] {
        for fault in [ec2::error(503, "RequestLimitExceeded").into(), Fault::Hang] {
            let mock = start((1..=3).map(Instance::numbered)).await;
            mock.inject(action, usize::MAX, fault);
            let provider = provider(&mock, IN_CLUSTER).await;
            futures::future::join_all((1..=3).map(|number| found(&*provider, by_id(number)))).await;
            assert_eq!((mock.calls(action).len(), provider.is_throttled()), (1, false), "{action}");
        }
    }
}
