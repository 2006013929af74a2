use super::*;

const NO_IMDS: (&str, &str) = ("AWS_EC2_METADATA_DISABLED", "true");

#[tokio::test]
async fn the_region_comes_from_the_config_then_the_environment_then_the_instance() {
    let mock = start([]).await;
    for (global, variable, region, asks_imds) in [
        ("Zone=us-west-2-lax-1a\nRegion=eu-west-1", "ap-south-1", "us-west-2", false),
        ("Region=eu-west-1", "ap-south-1", "eu-west-1", false),
        ("", "ap-south-1", "ap-south-1", false),
        ("", "", "us-east-1", true),
    ] {
        let provider = build(&factory(), &mock, global, &[("AWS_REGION", variable)]).await.unwrap();
        assert!(provider.instance_id(&format!("aws:///{region}a/i-00000001")).is_some(), "{region}");
        assert_eq!(mock.take_count() > 0, asks_imds);
    }

    assert!(matches!(build(&factory(), &mock, "", &[NO_IMDS]).await, Err(SetupError::Invalid(_))));
    mock.inject("/latest", usize::MAX, mock_clouds::Reply::new(403, ""));
    assert!(matches!(build(&factory(), &mock, "", &[]).await, Err(SetupError::Unavailable(_))));
}

#[tokio::test]
async fn the_cluster_id_comes_from_our_own_instance_and_ids_work_without_one() {
    let outsider = Instance { tag: "kubernetes.io/cluster/other".into(), ..Instance::numbered(3) };
    let mock = start([Instance::numbered(1), Instance::numbered(2), outsider]).await;
    let queries =
        [Query::new("ip-10-0-0-2"), Query::new("ip-10-0-0-3"), Query::new("i-00000000000000002"), by_id(3)];
    assert_eq!(
        outlines(&*provider(&mock, "").await, &queries).await,
        ["running", "absent", "running", "running"]
    );

    mock.take_count();
    let unscoped = build(&factory(), &mock, "Region=us-east-1", &[NO_IMDS]).await.unwrap();
    assert_eq!(outlines(&*unscoped, &queries).await, ["failed", "failed", "running", "running"]);
    assert!(answer(&*unscoped, queries[0].clone()).await.to_string().contains("set KubernetesClusterID"));
    assert!(mock.calls("/latest").is_empty());
}

#[tokio::test]
async fn a_role_is_assumed_once_and_names_its_source() {
    let mock = start([Instance::numbered(1)]).await;
    let source = "arn:aws:eks:us-east-1:111111111111:cluster/test";
    let provider = provider(
        &mock,
        &format!("{IN_CLUSTER}\nRoleARN=arn:aws:iam::222222222222:role/ccm\nSourceARN={source}"),
    )
    .await;
    found(&*provider, by_id(1)).await;
    found(&*provider, by_id(1)).await;

    let [assumed] = &mock.calls("AssumeRole")[..] else { panic!("not assumed once") };
    assert_eq!(
        [assumed.header("x-amz-source-account"), assumed.header("x-amz-source-arn")],
        ["222222222222", source]
    );
    assert!(assumed.header("authorization").contains("KEYStatic"));
    assert!(mock.calls("Describe").iter().all(|call| call.header("authorization").contains("KEYAssumeRole")));
}

#[tokio::test]
async fn an_override_signs_for_its_own_region() {
    let mock = start([Instance::numbered(1)]).await;
    let provider =
        provider(&mock, &format!("{IN_CLUSTER}\n[serviceoverride \"ec2\"]\nsigningregion=elsewhere-1")).await;
    assert_eq!(found(&*provider, by_id(1)).await.region.unwrap(), "us-east-1");
    assert!(mock.calls("Describe")[0].header("authorization").contains("/elsewhere-1/ec2/"));
}

#[tokio::test]
async fn every_mistake_in_the_config_is_named() {
    let global = "Zone=east\nKubernetesClusterID=a\nKubernetesClusterTag=b\nRoleARN=role\nNodeIPFamilies=ipv5\n\
                  SupportedTopologyInstanceTypePattern=(\n[ServiceOverride \"1\"]\nService=EC2\nRegion=us-east-1\n\
                  URL=ec2.example\n[ServiceOverride \"2\"]\nService=s3\nRegion=us-east-1";
    let Err(SetupError::Invalid(problems)) = build(&factory(), &start([]).await, global, &[NO_IMDS]).await
    else {
        panic!()
    };
    let expected = [
        "\"2\"] URL is required",
        ":2: Zone",
        ":4: Kube",
        ":5: RoleARN",
        ":6: NodeIP",
        ":7: Supp",
        ":11: URL",
        "twice",
    ];
    assert_eq!(problems.len(), expected.len(), "{problems:#?}");
    assert!(problems.iter().zip(expected).all(|(problem, text)| problem.contains(text)), "{problems:#?}");
}

#[tokio::test]
async fn the_ca_bundle_is_trusted_and_one_that_cannot_be_used_is_no_reason_to_stop() {
    let pki = mock_clouds::tls::self_signed();
    let cloud = Ec2 { instances: vec![Instance::numbered(1)], ..Ec2::default() };
    let mock = Mock::start_with_tls(cloud, Some(pki.acceptor)).await;
    let bundle = tempfile::NamedTempFile::new().unwrap();
    let environment = [("AWS_CA_BUNDLE", bundle.path().to_str().unwrap()), NO_IMDS];
    let with_role = format!("{IN_CLUSTER}\nRoleARN=arn:aws:iam::1:role/r");
    for (pem, expected) in [(&*pki.ca_pem, "running"), ("no certificate", "failed")] {
        std::fs::write(&bundle, pem).unwrap();
        let provider = build(&factory(), &mock, &with_role, &environment).await.unwrap();
        assert_eq!(outlines(&*provider, &[by_id(1)]).await, [expected]);
        let scope = provider.scope().await.unwrap().description;
        assert_eq!(scope, "region us-east-1, role arn:aws:iam::1:role/r, cluster ID test");
    }
}
