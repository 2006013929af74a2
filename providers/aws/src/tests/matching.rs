use ccm_provider::Evidence;

use super::*;
use crate::identity::instance_in;

#[test]
fn every_historic_provider_id_is_read_and_others_are_not_ours() {
    for (prefix, region, is_ours) in [
        ("aws:///us-east-1a/", "us-east-1", true),
        ("aws:////", "us-east-1", true),
        ("aws:///", "us-east-1", true),
        ("aws://us-east-1a/", "us-east-1", true),
        ("", "us-east-1", true),
        ("aws:///us-west-2-lax-1a/", "us-west-2", true),
        ("aws:///us-east-1-wl1-bos-wlz-1/", "us-east-1", true),
        ("aws:///us-gov-west-1a/", "us-gov-west-1", true),
        ("aws:///cn-northwest-1a/", "cn-northwest-1", true),
        ("aws:///cn-northwest-1a/", "cn-north-1", false),
        ("aws:///us-gov-west-1a/", "us-west-1", false),
        ("aws:///us-east-10a/", "us-east-1", false),
        ("aws://us-east-2a/", "us-east-1", false),
        ("alicloud:///", "us-east-1", false),
    ] {
        let id = "i-0123456789abcdef0";
        assert_eq!(
            instance_in(&format!("{prefix}{id}"), region),
            is_ours.then_some(id),
            "{prefix} in {region}"
        );
    }
    for other in [
        "aws:///us-east-1a/0a1b/fargate-ip-10-0-0-1.ec2.internal",
        "eks-hybrid:///us-east-1/cluster/mi-0123456789abcdef0",
        "aws:///us-east-1/mi-0123456789abcdef0",
        "/abcdef00-0000-4000-8000-000000000001",
    ] {
        assert_eq!(instance_in(other, "us-east-1"), None, "{other}");
    }
}

#[tokio::test]
async fn nodes_that_are_not_ours_or_are_malformed_cost_no_call() {
    let mock = start([Instance::numbered(1)]).await;
    let queries = [
        Query::new("a").with_provider_id("aws:///eu-west-1a/i-00000000000000001"),
        Query::new("fargate-ip-10-0-0-1.ec2.internal"),
        Query::new("mi-0123456789abcdef0"),
        Query::new("a").with_provider_id("aws:///us-east-1a/i-*"),
    ];
    assert_eq!(
        outlines(&*provider(&mock, IN_CLUSTER).await, &queries).await,
        ["not ours", "not ours", "not ours", "failed"]
    );
    assert_eq!(mock.take_count(), 0);
}

#[tokio::test]
async fn names_resolve_under_any_domain() {
    let wanted = Instance::numbered(263);
    let without_dns = Instance { dns_name: String::new(), ..Instance::numbered(264) };
    let mock = start([Instance::numbered(7), wanted.clone(), without_dns.clone()]).await;
    let provider = provider(&mock, IN_CLUSTER).await;
    for (name, evidence) in [
        ("ip-10-0-1-7.ec2.internal", Evidence::Name),
        ("ip-10-0-1-7", Evidence::AlteredName),
        ("ip-10-0-1-7.corp.example", Evidence::AlteredName),
        ("i-00000000000000107", Evidence::Name),
        ("i-00000000000000107.corp.example", Evidence::Name),
    ] {
        let instance = found(&*provider, Query::new(name)).await;
        assert_eq!((instance.provider_id, instance.matched_by), (wanted.provider_id(), evidence), "{name}");
    }
    assert_eq!(found(&*provider, Query::new("ip-10-0-1-8")).await.provider_id, without_dns.provider_id());
    assert!(mock.calls("instance-id").iter().all(|call| !call.mentions("corp.example")));

    let mut contradicted = Query::new("ip-10-0-1-7.corp.example");
    contradicted.requested_ips = vec![[10, 0, 0, 7].into()];
    assert_eq!(outlines(&*provider, &[contradicted, Query::new("i-am-no-id")]).await, ["absent", "absent"]);
}

#[tokio::test]
async fn a_name_counts_only_inside_the_cluster() {
    let twin = |id: &str, vpc: &str, tag: &str| Instance {
        id: id.into(),
        vpc: vpc.into(),
        tag: tag.into(),
        ..Instance::numbered(1)
    };
    let mock = start([
        twin("i-0000000a", "vpc-2", "kubernetes.io/cluster/other"),
        twin("i-0000000b", "vpc-1", "none"),
    ])
    .await;
    let query = Query::new("ip-10-0-0-1.ec2.internal");
    let tagged = provider(&mock, IN_CLUSTER).await;
    let untagged = answer(&*tagged, query.clone()).await.to_string();
    assert!(
        untagged.contains("with the tag kubernetes.io/cluster/test; i-0000000a has the name"),
        "{untagged}"
    );

    let no_imds = [("AWS_EC2_METADATA_DISABLED", "true")];
    let in_vpc = build(&factory(), &mock, "Region=us-east-1\nVPC=vpc-1", &no_imds).await.unwrap();
    assert!(found(&*in_vpc, query.clone()).await.provider_id.ends_with("i-0000000b"));

    mock.with(|ec2| ec2.instances.push(twin("i-0000000c", "vpc-3", ec2::CLUSTER_TAG)));
    assert!(found(&*tagged, query.clone()).await.provider_id.ends_with("i-0000000c"));
    mock.with(|ec2| ec2.instances.push(twin("i-0000000d", "vpc-4", ec2::CLUSTER_TAG)));
    assert!(
        matches!(answer(&*tagged, query).await, Answer::Ambiguous(ids) if ids.ends_with("i-0000000c, i-0000000d"))
    );
}

#[tokio::test]
async fn calls_grow_with_pages_and_one_unknown_id_costs_none() {
    let mock = start((1..=1000).map(Instance::numbered)).await;
    let provider = provider(&mock, IN_CLUSTER).await;
    let by_name: Vec<_> = (1..=1000).map(|number| Query::new(Instance::numbered(number).dns_name)).collect();
    assert_eq!(outlines(&*provider, &by_name).await, ["running"; 1000]);
    assert_eq!(mock.take_count(), 5 + 2, "five lists, the zones, and one try for the topology");

    mock.with(|ec2| ec2.instances[0].state = "terminated".into());
    let answers = outlines(&*provider, &(0..1000).map(by_id).collect::<Vec<_>>()).await;
    assert_eq!(answers[..2], ["absent", "terminated"]);
    assert_eq!(answers[2..], ["running"; 998]);
    assert_eq!(mock.take_count(), 5);
}

#[tokio::test]
async fn an_ip_name_matches_an_instance_with_a_resource_based_name() {
    let instance = Instance { dns_name: "i-00000000000000005.ec2.internal".into(), ..Instance::numbered(5) };
    let mock = start([instance.clone()]).await;
    let provider = provider(&mock, IN_CLUSTER).await;
    for name in ["ip-10-0-0-5", "ip-10-0-0-5.ec2.internal", "ip-10-0-0-5.corp.example"] {
        assert_eq!(found(&*provider, Query::new(name)).await.provider_id, instance.provider_id(), "{name}");
    }
}

#[tokio::test]
async fn an_ec2_compatible_cloud_may_have_other_ids_and_zones() {
    let ids = ["i-3A5B07", "i-0123456789abcdef0123", "i-x9"];
    let mock = start((1..).zip(ids).map(|(n, id)| Instance { id: id.into(), ..Instance::numbered(n) })).await;
    let provider = provider(&mock, IN_CLUSTER).await;
    let mut queries = ids.map(|id| Query::new("a").with_provider_id(format!("aws:///az-1a/{id}"))).to_vec();
    queries.extend([Query::new("i-x9.internal"), Query::new("ip-10-0-0-1.ec2.internal")]);
    assert_eq!(outlines(&*provider, &queries).await, ["running"; 5]);

    let elsewhere = build(&factory(), &mock, "Zone=region-1a", &[]).await.unwrap();
    assert!(elsewhere.instance_id("aws:///region-1b/i-x9").is_some());
    assert!(elsewhere.instance_id("aws:///region-2a/i-x9").is_none());
}

#[tokio::test]
async fn our_own_instance_needs_no_cluster_tag() {
    let mock =
        start([1, 2].map(|number| Instance { tag: "none".into(), ..Instance::numbered(number) })).await;
    let queries = [1, 2].map(|number| Query::new(Instance::numbered(number).dns_name));
    assert_eq!(outlines(&*provider(&mock, IN_CLUSTER).await, &queries).await, ["running", "absent"]);
}

#[tokio::test]
async fn hidden_managed_instances_are_asked_for_unless_the_cloud_does_not_know_of_them() {
    let mock = start([Instance { is_hidden: true, ..Instance::numbered(1) }, Instance::numbered(2)]).await;
    let provider = provider(&mock, IN_CLUSTER).await;
    assert_eq!(outlines(&*provider, &[by_id(1), Query::new("ip-10-0-0-1")]).await, ["running"; 2]);

    mock.inject("IncludeManagedResources", usize::MAX, ec2::error(400, "UnknownParameter"));
    mock.take_count();
    for _ in 0..2 {
        found(&*provider, by_id(2)).await;
    }
    assert_eq!(mock.calls("IncludeManagedResources").len(), 1);
}
