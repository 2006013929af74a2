//! The metrics, alerts and dashboard, through Prometheus's own programs.

use std::{fs, process::Command};

use mock_clouds::router::ROUTER;
use serde_json::{Value, json};

use crate::support::*;

type Pairs = &'static [(&'static str, &'static str)];

const WEB: Pairs = &[("service_namespace", "shop"), ("service_name", "web")];

/// For each alert: series that make it fire, series that do not, and the labels that it adds to its severity.
const CASES: [(&str, Pairs, Pairs, Pairs); 19] = [
    (
        "CloudControllerHasNoLeader",
        &[("leader_election_master_status{@}", "0x30")],
        &[("leader_election_master_status{@}", "1x30")],
        &[],
    ),
    (
        "CloudControllerManagesNoNodes",
        &[("ccm_managed_nodes{@}", "0x30"), ("ccm_ignored_nodes{@}", "3x30")],
        &[("ccm_managed_nodes{@}", "1x30"), ("ccm_ignored_nodes{@}", "3x30")],
        &[],
    ),
    (
        "CloudCredentialsRefused",
        &[("ccm_cloud_credentials_refused{@}", "1x30")],
        &[("ccm_cloud_credentials_refused{@}", "0x27 1x3")],
        &[],
    ),
    (
        "CloudConfigInvalid",
        &[("ccm_cloud_config_valid{@}", "0x30")],
        &[("ccm_cloud_config_valid{@}", "1x30")],
        &[],
    ),
    (
        "CloudLookupsFailing",
        &[("ccm_cloud_answers_total{@,answer='failed'}", "0+1x30")],
        &[("ccm_cloud_answers_total{@,answer='found'}", "0+1x30")],
        &[],
    ),
    (
        "CloudPollFailing",
        &[("ccm_cloud_poll_failures_total{@}", "0+1x30")],
        &[("ccm_cloud_poll_failures_total{@}", "0x20 1x10")],
        &[],
    ),
    (
        "CloudCallsSlow",
        &[
            ("openstack_api_request_duration_seconds_bucket{@,le='3.2'}", "0x30"),
            ("openstack_api_request_duration_seconds_bucket{@,le='6.4'}", "0+1x30"),
            ("openstack_api_request_duration_seconds_bucket{@,le='+Inf'}", "0+1x30"),
        ],
        &[
            ("cloudprovider_aws_api_request_duration_seconds_bucket{@,le='5'}", "0+1x30"),
            ("cloudprovider_aws_api_request_duration_seconds_bucket{@,le='+Inf'}", "0+1x30"),
        ],
        &[],
    ),
    (
        "CloudSettingsRefused",
        &[("ccm_cloud_settings_refused{@}", "1x30")],
        &[("ccm_cloud_settings_refused{@}", "0x27 1x3")],
        &[],
    ),
    (
        "KubernetesWritesFailing",
        &[("ccm_kubernetes_write_failures_total{@,verb='patch'}", "0+1x30")],
        &[("ccm_kubernetes_write_failures_total{@,verb='patch'}", "0x20 1x10")],
        &[("verb", "patch")],
    ),
    (
        "NodeStuckUninitialized",
        &[("ccm_oldest_uninitialized_node_age_seconds{@}", "61x30")],
        &[("ccm_oldest_uninitialized_node_age_seconds{@}", "59x30")],
        &[],
    ),
    (
        "NodeSkipped",
        &[("ccm_skipped_nodes{@}", "0x25 1x5")],
        &[("ccm_skipped_nodes{app='other'}", "1x30")],
        &[],
    ),
    (
        "NodeDeletionHeld",
        &[("ccm_held_deletions{@,reason='zone_vanished'}", "2x30")],
        &[("ccm_held_deletions{@,reason='exempt'}", "2x30")],
        &[("reason", "zone_vanished")],
    ),
    (
        "LoadBalancerDown",
        &[("ccm_load_balancer_problems{@,#,state='down'}", "1x30")],
        &[("ccm_load_balancer_problems{@,#,state='degraded'}", "1x30")],
        WEB,
    ),
    (
        "LoadBalancerDegraded",
        &[("ccm_load_balancer_problems{@,#,state='degraded'}", "1x30")],
        &[("ccm_load_balancer_problems{@,#,state='degraded'}", "_x25 1x5")],
        WEB,
    ),
    (
        "LoadBalancerNotServed",
        &[
            ("ccm_load_balancer_problems{@,#,state='refused'}", "1x25 stale"),
            ("ccm_load_balancer_problems{@,#,state='failing'}", "_x26 1x4"),
        ],
        &[("ccm_load_balancer_problems{@,#,state='degraded'}", "1x30")],
        WEB,
    ),
    (
        "LoadBalancerOrphans",
        &[("ccm_load_balancer_orphans{@}", "1x30")],
        &[("ccm_load_balancer_orphans{@}", "0x30")],
        &[],
    ),
    (
        "ServiceWatchFailing",
        &[("ccm_service_watch_failures_total{@}", "0+1x30")],
        &[("ccm_service_watch_failures_total{@}", "0x20 1x10")],
        &[],
    ),
    (
        "NodesWithoutRoutes",
        &[("ccm_nodes_without_routes{@}", "1x30")],
        &[("ccm_nodes_without_routes{@}", "0x27 1x3")],
        &[],
    ),
    (
        "RoutesFailing",
        &[("ccm_route_failures_total{@}", "0+1x30")],
        &[("ccm_route_failures_total{@}", "0x20 1x10")],
        &[],
    ),
];

#[test]
#[ignore = "needs helm and promtool"]
fn each_alert_fires_when_it_should_and_links_to_a_section_of_the_manual() {
    let objects = render(&[
        "--set=provider=aws,prometheusRule.enabled=true,prometheusRule.uninitializedSeconds=60,prometheusRule.for.NodeSkipped=2m",
        "--set=prometheusRule.for.LoadBalancerOrphans=20m",
        "--set=loadBalancers.enabled=true,routes.enabled=true,routes.clusterCIDR=10.244.0.0/16",
        "--set-literal=prometheusRule.selector=app=\"mine\"",
    ]);
    let groups = &of_kind(&objects, "PrometheusRule")["spec"];
    let rules = groups["groups"][0]["rules"].as_array().unwrap();
    let manual = fs::read_to_string(in_repository("docs/troubleshooting.md")).unwrap().to_lowercase();
    let sections: Vec<_> =
        manual.lines().filter_map(|line| Some(line.strip_prefix("## ")?.replace(' ', "-"))).collect();

    let schema = fs::read_to_string(in_repository(CHART).join("values.schema.json")).unwrap();

    assert_eq!(rules.len(), CASES.len());
    let mut tests = Vec::new();
    for (rule, (name, firing, quiet, labels)) in rules.iter().zip(CASES) {
        let link = rule["annotations"]["runbook_url"].as_str().unwrap();
        assert!(
            sections.iter().any(|section| link == format!("docs/troubleshooting.md#{section}")),
            "{link}"
        );
        assert!(schema.contains(&format!("{name:?}")), "{name} cannot be tuned");
        let mut alert = json!({"exp_labels": rule["labels"], "exp_annotations": rule["annotations"]});
        let summary = rule["annotations"]["summary"].as_str().unwrap();
        alert["exp_annotations"]["summary"] =
            summary.replace("{{ $labels.service_namespace }}/{{ $labels.service_name }}", "shop/web").into();
        for (key, value) in labels {
            alert["exp_labels"][key] = (*value).into();
        }
        for (input, alerts) in [(firing, json!([alert])), (quiet, json!([]))] {
            let series = |(name, values): &(&str, &str)| {
                let name = name
                    .replace('@', "app='mine'")
                    .replace('#', "service_namespace='shop',service_name='web'");
                json!({"series": name, "values": values})
            };
            let expectation = json!({"eval_time": "30m", "alertname": name, "exp_alerts": alerts});
            tests.push(json!({"interval": "1m", "input_series": Vec::from_iter(input.iter().map(series)), "alert_rule_test": [expectation]}));
        }
    }
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("rules.json"), groups.to_string()).unwrap();
    fs::write(
        folder.path().join("tests.json"),
        json!({"rule_files": ["rules.json"], "tests": tests}).to_string(),
    )
    .unwrap();
    output_of(Command::new("promtool").args(["test", "rules", "tests.json"]).current_dir(&folder));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane, helm, prometheus and promtool"]
async fn prometheus_scrapes_the_controller_and_each_query_of_the_dashboard_has_data() {
    let cluster = Cluster::start().await;
    let _mock = with_nova(&cluster, 1).await;
    cluster.grant_service_rights().await;
    let config = fs::read_to_string(cluster.file("cloud.conf")).unwrap();
    replace_file(&cluster.file("cloud.conf"), &format!("{config}\n[Route]\nrouter-id={ROUTER}"));
    let mut command = cluster.command("openstack");
    command.arg(cluster.flag("cloud-config", "cloud.conf"));
    command.args(["--manage-load-balancers", "--manage-routes", "--cluster-cidr=10.244.0.0/16"]);
    let controller = Controller::spawn_with_metrics(&mut command);
    cluster.uninitialized_count_is(0).await;
    let annotations = json!({"loadbalancer.openstack.org/class": "unknown"});
    cluster.create_service("web", json!({"metadata": {"annotations": annotations}})).await;
    cluster.event("web", "LoadBalancerRefused", "").await;
    fs::write(cluster.file("metrics"), controller.metrics().await).unwrap();
    output_of(
        Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(fs::File::open(cluster.file("metrics")).unwrap()),
    );
    assert_eq!(controller.answers("failed").await, 0);
    assert_eq!(controller.metric("openstack_api_request_errors_total{request=\"network_list\"}").await, 0);

    let (address, target) =
        (format!("127.0.0.1:{}", free_ports()), controller.url("").replace("https://", ""));
    let job = json!({"job_name": "ccm", "scrape_interval": "1s", "scheme": "https", "tls_config": {"insecure_skip_verify": true},
        "static_configs": [{"targets": [target]}]});
    fs::write(cluster.file("prometheus.json"), json!({"scrape_configs": [job]}).to_string()).unwrap();
    let flags = [
        cluster.flag("config.file", "prometheus.json"),
        cluster.flag("storage.tsdb.path", "tsdb"),
        format!("--web.listen-address={address}"),
    ];
    let _prometheus = Controller::spawn(Command::new("prometheus").args(flags));

    let objects = render(&["--set=provider=aws,dashboard.enabled=true"]);
    let dashboard: Value =
        serde_json::from_str(of_kind(&objects, "ConfigMap")["data"]["ccm-rs.json"].as_str().unwrap())
            .unwrap();
    let targets =
        dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let queries: Vec<_> =
        targets.map(|target| target["expr"].as_str().unwrap().replace("$job", "ccm")).collect();
    assert!(queries.len() > 10);
    let first_value = async |query: &str| {
        let request = http_client().get(format!("http://{address}/api/v1/query")).query(&[("query", query)]);
        let response = request.send().await.ok()?;
        assert_ne!(response.status(), 400, "{query} is not valid");
        let reply: Value = response.json().await.ok()?;
        reply["data"]["result"][0]["value"][1].as_str().map(str::to_owned)
    };
    for query in queries.iter().map(String::as_str).chain(["ccm_build_info"]) {
        until_some(&format!("{query} has data"), async || first_value(query).await).await;
    }

    let leaders = &queries[0];
    assert_eq!(first_value(leaders).await.unwrap(), "1");
    drop(controller);
    until("no leader is shown", async || first_value(leaders).await.as_deref() == Some("0")).await;
}
