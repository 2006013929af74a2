//! One thing at a time is broken, and `doctor` must name it.

use super::*;

const NO_SUCH_ID: &str = "00000000-0000-4000-8000-000000000001";
const SETTINGS: &str = "lb-provider=ovn\nmanage-security-groups=true\ncreate-monitor=true";

/// A healthy cluster with the Service `web`, and routes switched on.
struct OnCall {
    site: Site,
    servers: Vec<Host>,
    controller: Controller,
}

#[tokio::test]
#[ignore = "needs a control plane and OpenStack with packets"]
async fn on_a_real_openstack_that_carries_packets_doctor_names_each_thing_that_is_broken() {
    let mut on_call = OnCall::start().await;
    on_call.is_healthy().await;
    on_call.each_wrong_id();
    on_call.a_missing_role().await;
    on_call.octavia_down().await;
    on_call.a_full_quota().await;
    on_call.missing_rights().await;
    on_call.parts_that_are_switched_off().await;
    on_call.dead_members().await;
}

fn config(lab: &Lab, settings: &str) -> String {
    let router = lab.facts["router"].as_str().unwrap();
    lab.config(&format!(
        "[Route]\nrouter-id={router}\n[LoadBalancer]\n{SETTINGS}\n{QUICK_MONITORS}\n{settings}"
    ))
}

fn flags(site: &Site, config: &str) -> Vec<String> {
    let mut flags = site.flags().to_vec();
    flags.push(site.cluster.flag("cloud-config", config));
    flags.extend(["--manage-routes".into(), "--cluster-cidr=10.244.0.0/16".into()]);
    flags
}

impl OnCall {
    async fn start() -> Self {
        let site = Site::without_nodes(Lab::with_packets("on-call", "10.0.2").await).await;
        let mut servers = join_all(SERVERS[..2].iter().map(|name| Host::boot(&site.lab, name))).await;
        for (number, server) in servers.iter_mut().enumerate() {
            answer_on_node_ports(server);
            let mut node = joining(server.name);
            node.0["spec"]["podCIDRs"] = json!([format!("10.244.{number}.0/24")]);
            site.cluster.register([node]).await;
        }
        replace_file(&site.cluster.file("cloud.conf"), &config(&site.lab, ""));
        let controller = Controller::spawn_with_metrics(
            site.cluster.command("openstack").args(flags(&site, "cloud.conf")),
        );
        site.cluster.create_service("web", json!({"spec": {"ports": [port("TCP", 80, 30000)]}})).await;
        site.cluster.ingress("web").await;
        Self { site, servers, controller }
    }

    fn run(&self, words: &[&str], config: &str) -> (i32, String) {
        let flags = flags(&self.site, config);
        let arguments: Vec<_> = words.iter().copied().chain(flags.iter().map(String::as_str)).collect();
        self.site.cluster.diagnose(&arguments)
    }

    fn doctor(&self, config: &str) -> (i32, Value) {
        let (status, text) = self.run(&["doctor", "-o=json"], config);
        (status, serde_json::from_str(&text).unwrap())
    }

    /// Expects exactly one finding, a problem of this kind that holds this text, and returns its first subject.
    fn names(&self, config: &str, kind: &str, text: &str) -> Value {
        let (status, report) = self.doctor(config);
        assert_eq!((status, kinds(&report)), (1, vec![kind]), "{report:#}");
        let subject = finding(&report, kind)["subjects"][0].clone();
        assert!(subject.to_string().contains(text), "{text}: {report:#}");
        subject
    }

    async fn is_healthy(&self) {
        until("doctor finds nothing", async || {
            let (status, report) = self.doctor("cloud.conf");
            eprintln!("doctor reports {:?}", kinds(&report));
            status == 0 && kinds(&report).is_empty()
        })
        .await;
        assert!(self.controller.is_ready().await);
    }

    fn each_wrong_id(&self) {
        let lab = &self.site.lab;
        let keys =
            ["network-id", "subnet-id", "member-subnet-id", "floating-network-id", "floating-subnet-id"];
        let mut cases = Vec::new();
        for key in keys.into_iter().chain(["flavor-id", "availability-zone"]) {
            cases.push((key, config(lab, &format!("{key}={NO_SUCH_ID}"))));
        }
        cases.push(("lb-provider", config(lab, "").replace("lb-provider=ovn", "lb-provider=vendor")));
        cases.push(("router-id", config(lab, "").replace(lab.facts["router"].as_str().unwrap(), NO_SUCH_ID)));
        for (key, config) in cases {
            replace_file(&self.site.cluster.file("wrong.conf"), &config);
            let (status, report) = self.doctor("wrong.conf");
            let named = finding(&report, "settings-refused")["subjects"].to_string();
            assert!(status == 1 && named.contains(&format!("] {key} is")), "{key}: {report:#}");
            let (status, text) = self.run(&["plan"], "wrong.conf");
            assert!(status == 1 && text.contains(&format!("] {key} is")), "{key}: {text}");
        }
    }

    async fn as_administrator(&self, method: Method, service: &str, path: &str, body: Value) -> Value {
        let lab = &self.site.lab;
        lab.call_with(&lab.token_of("admin").await, method, service, path, body).await
    }

    async fn project_id(&self) -> String {
        self.site.get("lbaas/loadbalancers").await[0]["project_id"].as_str().unwrap().into()
    }

    async fn a_missing_role(&self) {
        let Site { lab, cluster } = &self.site;
        let user = json!({"user": {"name": "plain", "domain_id": "default", "password": "secret"}});
        let user = self.as_administrator(Method::POST, "identity", "/users", user).await;
        let roles = self.as_administrator(Method::GET, "identity", "/roles?name=member", Value::Null).await;
        let [user, role] = [&user["user"]["id"], &roles["roles"][0]["id"]].map(|id| id.as_str().unwrap());
        let grant = format!("/projects/{}/users/{user}/roles/{role}", self.project_id().await);
        self.as_administrator(Method::PUT, "identity", &grant, Value::Null).await;
        let without_the_role = config(lab, "").replace("username=on-call", "username=plain");
        replace_file(&cluster.file("wrong.conf"), &without_the_role);
        self.names("wrong.conf", "settings-refused", "the role load-balancer_member");

        let standby = Controller::spawn_with_metrics(
            cluster.command("openstack").args(flags(&self.site, "wrong.conf")),
        );
        standby.logs("the role load-balancer_member").await;
        assert!(!standby.is_ready().await);
        assert_eq!(standby.metric("ccm_cloud_settings_refused").await, 1);

        replace_file(&cluster.file("cloud.conf"), &without_the_role);
        self.controller.logs("is not in use: the cloud refuses it: Octavia answered 403").await;
        assert!(self.controller.is_ready().await);
        replace_file(&cluster.file("cloud.conf"), &config(lab, ""));
        self.is_healthy().await;
    }

    async fn octavia_down(&self) {
        let outage = self.site.lab.file("octavia-down-for-on-call");
        std::fs::write(&outage, "").unwrap();
        let (status, report) = self.doctor("cloud.conf");
        assert!(status == 1 && finding(&report, "cloud-outage").to_string().contains("Octavia answered 503"));
        std::fs::remove_file(outage).unwrap();
        self.is_healthy().await;
    }

    async fn a_full_quota(&self) {
        let cluster = &self.site.cluster;
        let path = format!("/v2/lbaas/quotas/{}", self.project_id().await);
        self.as_administrator(Method::PUT, "load-balancer", &path, json!({"quota": {"loadbalancer": 1}}))
            .await;
        cluster.create_service("second", json!({})).await;
        cluster.event("second", "SyncLoadBalancerFailed", "Quota has been met").await;
        self.names("cloud.conf", "load-balancer-failing", "to raise that quota");
        let explained = self.run(&["explain", "service/second"], "cloud.conf").1;
        assert_eq!(explained.matches("Quota has been met").count(), 1, "{explained}");
        cluster.delete_service("second").await;
    }

    async fn missing_rights(&self) {
        let cluster = &self.site.cluster;
        let labels = json!({"app": "ccm-rs"});
        let container = json!({"name": "ccm-rs", "image": "ccm-rs", "args": ["--manage-load-balancers"]});
        let pod =
            json!({"hostNetwork": true, "tolerations": [{"operator": "Exists"}], "containers": [container]});
        let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
        let deployments = "/apis/apps/v1/namespaces/kube-system/deployments";
        cluster.create(deployments, json!({"metadata": {"name": "ccm-rs"}, "spec": spec})).await;
        self.names("cloud.conf", "rbac", "patch services/status");
        cluster.fix("rbac", &[]);

        let (status, text) = self.run(&["doctor", "--cluster-name=other"], "cloud.conf");
        assert!(status == 1 && text.contains("run doctor with --cluster-name=kubernetes"), "{text}");
    }

    async fn parts_that_are_switched_off(&self) {
        let site = &self.site;
        let balancer = site.balancer_id("web").await;
        let listener = site.listeners(&balancer).await[0]["id"].as_str().unwrap().to_owned();
        let outside = Host::outside(&site.lab);
        let client = Client::new(&outside, FRIEND, &site.address("web").await, 80);
        for (kind, id) in [("listener", &listener), ("loadbalancer", &balancer)] {
            site.call(Method::PUT, &format!("lbaas/{kind}s/{id}"), json!({kind: {"admin_state_up": false}}))
                .await;
            site.rest().await;
            let subject = self.names("cloud.conf", "load-balancer-down", "switched off by hand");
            site.cluster.event("web", "LoadBalancerDown", id).await;
            let series =
                r#"ccm_load_balancer_problems{service_namespace="default",service_name="web",state="down"}"#;
            assert_eq!(self.controller.metric(series).await, 1);
            site.lab.paste(subject["detail"].as_str().unwrap().split('`').nth(1).unwrap());
            self.is_healthy().await;
            client.reaches(&SERVERS[..2]).await;
        }
    }

    async fn dead_members(&mut self) {
        self.servers[1].stop_responding().await;
        self.site.cluster.event("web", "LoadBalancerDegraded", "1 of 2 members: node-2").await;
        self.names("cloud.conf", "load-balancer-degraded", "node-2");

        let explained = self.run(&["explain", "service/web"], "cloud.conf").1;
        let rows: Vec<Vec<_>> = explained.lines().map(|line| line.split_whitespace().collect()).collect();
        assert!(rows.contains(&vec!["ID", &self.site.balancer_id("web").await]), "{explained}");
        assert!(rows.contains(&vec!["Provider", "ovn"]), "{explained}");
        let is_dead = |row: &Vec<&str>| matches!(row[..], ["TCP", "80", "DEGRADED", "node-2", _, "ERROR"]);
        assert!(rows.iter().any(is_dead), "{explained}");
        assert_eq!(explained.matches("gets no answer").count(), 1, "{explained}");

        // Nothing will resolve the Event now, and what the cloud says counts for more.
        self.controller.signal(rustix::process::Signal::TERM);
        answer_on_node_ports(&mut self.servers[1]);
        until("doctor sees that the member is back", async || {
            kinds(&self.doctor("cloud.conf").1) == ["no-leader"]
        })
        .await;
    }
}
