//! Each setting that the lab can show.

use super::*;

pub async fn one_service_through_every_setting(site: &Site) {
    let ports = ["SCTP", "TCP", "UDP"]
        .map(|protocol| json!({"name": protocol.to_lowercase(), "protocol": protocol, "port": 80}));
    let spec = json!({"ports": ports, "externalTrafficPolicy": "Local", "loadBalancerSourceRanges": ["192.0.2.0/24"]});
    let web = site.cluster.create_service("web", json!({"spec": spec})).await;
    let id = site.balancer_id("web").await;
    let floating_ip = site.get("floatingips").await[0]["floating_ip_address"].take();
    assert_eq!(site.cluster.ingress("web").await["ip"], floating_ip);
    for (listener, port) in site.listeners(&id).await.iter().zip(web["spec"]["ports"].as_array().unwrap()) {
        let (pool, member) = (&listener["pool"], &listener["pool"]["members"][0]);
        assert_eq!([&listener["protocol"], &pool["protocol"]], [&port["protocol"]; 2]);
        assert_eq!(
            (&listener["allowed_cidrs"], &pool["monitor"]["url_path"]),
            (&json!(["192.0.2.0/24"]), &json!("/healthz"))
        );
        assert_eq!(
            [&member["protocol_port"], &member["monitor_port"]],
            [&port["nodePort"], &web["spec"]["healthCheckNodePort"]]
        );
        assert_eq!(texts(&pool["members"], "name"), NODES.into());
    }
    let group = site.managed_groups().await.remove(0);
    assert_eq!(texts(&group["security_group_rules"], "remote_ip_prefix"), ["10.0.0.0/24"].into());
    assert_eq!(group["security_group_rules"].as_array().unwrap().len(), 4);
    assert_eq!(site.list(&format!("ports?security_groups={}", group["id"].as_str().unwrap())).await.len(), 2);

    let mut patch = annotated(&[
        ("enable-health-monitor", "true"),
        ("timeout-client-data", "7000"),
        ("connection-limit", "9"),
        ("lb-method", "SOURCE_IP"),
        ("health-monitor-delay", "8"),
    ]);
    patch["spec"] = json!({"ports": [web["spec"]["ports"][1]], "externalTrafficPolicy": "Cluster", "sessionAffinity": "ClientIP", "loadBalancerSourceRanges": null});
    site.edit("web", patch).await;
    let [listener] = &site.listeners(&id).await[..] else { panic!("the other listeners stayed") };
    let pool = &listener["pool"];
    assert_eq!(
        [&listener["timeout_client_data"], &listener["connection_limit"], &pool["monitor"]["delay"]],
        [7000, 9, 8]
    );
    assert_eq!(
        [&pool["lb_algorithm"], &pool["session_persistence"]["type"], &pool["monitor"]["type"]],
        ["SOURCE_IP", "SOURCE_IP", "TCP"]
    );
    assert_eq!(
        (&listener["allowed_cidrs"], &pool["members"][0]["monitor_port"]),
        (&json!(["0.0.0.0/0"]), &Value::Null)
    );

    let mut patch = annotated(&[("enable-health-monitor", "false"), ("health-monitor-delay", "")]);
    patch["spec"] = json!({"sessionAffinity": "None", "sessionAffinityConfig": null});
    site.edit("web", patch).await;
    for (annotations, protocols) in [
        (&[("proxy-protocol", "v2")][..], ["TCP", "PROXYV2"]),
        (&[("proxy-protocol", ""), ("x-forwarded-for", "true")], ["HTTP", "HTTP"]),
        (&[("default-tls-container-ref", "a-certificate")], ["TERMINATED_HTTPS", "HTTP"]),
        (&[("x-forwarded-for", "")], ["TERMINATED_HTTPS", "HTTP"]),
    ] {
        let service = site.edit("web", annotated(annotations)).await;
        let listener = &site.listeners(&id).await[0];
        assert_eq!([&listener["protocol"], &listener["pool"]["protocol"]], protocols);
        assert_eq!(texts(&listener["pool"]["members"], "name"), NODES.into());
        let forwards = service["metadata"]["annotations"][format!("{PREFIX}x-forwarded-for")].is_string();
        assert_eq!(listener["insert_headers"]["X-Forwarded-For"].is_string(), forwards);
    }

    let own = json!({"floatingip": {"floating_network_id": site.lab.facts["public_network"]}});
    let own = site.call(Method::POST, "floatingips", own).await;
    site.edit("web", json!({"spec": {"loadBalancerIP": own["floating_ip_address"]}})).await;
    assert_eq!(site.cluster.ingress("web").await["ip"], own["floating_ip_address"]);
    site.cluster.delete_service("web").await;
    site.call(Method::DELETE, &format!("floatingips/{}", own["id"].as_str().unwrap()), Value::Null).await;
    site.assert_empty().await;
}

pub async fn internal_ipv6_and_shared(site: &Site) {
    let internal = json!({"service.beta.kubernetes.io/openstack-internal-load-balancer": "true"});
    site.cluster
        .create_service(
            "inner",
            json!({"metadata": {"annotations": internal}, "spec": {"loadBalancerIP": "10.0.0.250"}}),
        )
        .await;
    site.cluster.create_service("six", json!({"spec": {"ipFamilies": ["IPv6"]}})).await;
    site.cluster
        .create_service("owner", annotated(&[("keep-floatingip", "true"), ("floating-subnet", "*")]))
        .await;
    assert_eq!(site.cluster.ingress("inner").await["ip"], "10.0.0.250");
    assert!(site.cluster.ingress("six").await["ip"].as_str().unwrap().starts_with("fd00:10:"));

    let id = site.balancer_id("owner").await;
    site.cluster.create_service("guest", annotated(&[("load-balancer-id", &id)])).await;
    site.cluster.event("guest", "LoadBalancerRefused", "TCP port 80 of the load balancer").await;
    site.edit("guest", json!({"spec": {"ports": [{"port": 81}]}})).await;
    assert_eq!(site.cluster.ingress("guest").await, site.cluster.ingress("owner").await);
    site.cluster.delete_service("owner").await;
    assert_eq!(
        Vec::from_iter(site.listeners(&id).await.iter().map(|listener| &listener["protocol_port"])),
        [81]
    );

    for name in ["guest", "inner", "six"] {
        site.cluster.delete_service(name).await;
    }
    let kept = site.get("floatingips").await[0].take();
    site.call(Method::DELETE, &format!("floatingips/{}", kept["id"].as_str().unwrap()), Value::Null).await;
    site.assert_empty().await;
}

pub async fn one_call_at_a_time(site: &Site) {
    let network = site.lab.facts["private_network"].as_str().unwrap();
    let _controller = site.run(
        &format!("network-id={network}\nprovider-requires-serial-api-calls=true\ncascade-delete=false"),
        &[],
    );
    site.cluster.create_service("serial", json!({})).await;
    let listeners = site.listeners(&site.balancer_id("serial").await).await;
    let members = texts(&listeners[0]["pool"]["members"], "name");
    assert!(members.len() == 2 && members.iter().all(|name| name.starts_with("member_node-")), "{members:?}");
    site.cluster.delete_service("serial").await;
}
