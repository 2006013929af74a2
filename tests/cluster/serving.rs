use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::*;

struct Site(u16);

impl Site {
    fn flags(&self) -> [String; 2] {
        ["--bind-address=127.0.0.1".into(), format!("--secure-port={}", self.0)]
    }

    fn request(&self, path: &str) -> reqwest::RequestBuilder {
        http_client().get(format!("https://127.0.0.1:{}{path}", self.0))
    }

    async fn status(&self, path: &str) -> Option<u16> {
        Some(self.request(path).send().await.ok()?.status().as_u16())
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn probes_are_open_and_honest_and_metrics_need_a_permitted_token() {
    let cluster = Cluster::start_without_rbac().await;
    cluster.set_inventory(json!({"unlisted": "absent", "instances": [{"name": "good"}]}));
    cluster
        .register([
            joining("good").node_ip("10.0.0.1"),
            joining("stuck"),
            joining("skipped").untainted(),
            member("held"),
        ])
        .await;
    cluster.register([joining("foreign").provider_id("other:///1")]).await;
    let (site, standby_site) = (Site(free_ports()), Site(free_ports()));
    let leader = cluster.run(&site.flags().each_ref().map(String::as_str));
    until("it is live", async || site.status("/livez").await == Some(200)).await;
    assert_eq!(site.status("/readyz").await, Some(503), "it may not list nodes yet");

    cluster.grant_upstream_rights().await;
    cluster.grant("controller", "authentication.k8s.io", "tokenreviews", &["create"]).await;
    cluster.grant("controller", "authorization.k8s.io", "subjectaccessreviews", &["create"]).await;
    for line in ["reason=Synced", "reason=InitializationFailed", "reason=NodeSkipped", "reason=InstanceGone"]
    {
        leader.logs(line).await;
    }
    let token = std::fs::read_to_string(cluster.file("visitor.token")).unwrap();
    let scrape = async |token: &str| site.request("/metrics").bearer_auth(token.trim()).send().await.unwrap();
    until("the visitor is known but not allowed", async || scrape(&token).await.status() == 403).await;
    assert_eq!((site.status("/metrics").await, scrape("wrong").await.status().as_u16()), (Some(401), 401));
    cluster
        .grant_rule("visitor", "scraper", json!({"nonResourceURLs": ["/metrics"], "verbs": ["get"]}))
        .await;
    until("the visitor is allowed", async || scrape(&token).await.status() == 200).await;

    let metrics = scrape(&token).await.text().await.unwrap();
    for line in [
        "leader_election_master_status{name=\"cloud-controller-manager\"} 1",
        "node_controller_cloud_provider_taint_removal_delay_seconds_count 1",
        "node_controller_initial_node_sync_delay_seconds_bucket{le=\"1024\"} 1",
        "ccm_uninitialized_nodes 1",
        "ccm_skipped_nodes 1",
        "ccm_held_deletions{reason=\"kubelet_alive\"} 1",
        "ccm_held_deletions{reason=\"no_witness\"} 0",
        "# TYPE ccm_node_deletions_total counter",
    ] {
        assert!(metrics.lines().any(|actual| actual == line), "{line}:\n{metrics}");
    }
    let age =
        metrics.lines().find_map(|line| line.strip_prefix("ccm_oldest_uninitialized_node_age_seconds "));
    assert!(age.unwrap().parse::<f64>().unwrap() > 0.0);

    cluster.set_inventory(json!({"error": "outage"}));
    let standby = cluster.run(&standby_site.flags().each_ref().map(String::as_str));
    standby.logs("standing by").await;
    leader.logs("lookup failed: outage").await;
    for site in [&site, &standby_site] {
        for (path, status) in
            [("/healthz", 200), ("/livez", 200), ("/readyz?verbose", 200), ("/debug/pprof", 404)]
        {
            assert_eq!(site.status(path).await, Some(status), "{path}");
        }
    }
}

#[tokio::test]
async fn a_given_certificate_is_renewed_and_slow_or_oversized_requests_are_cut_off() {
    let folder = tempfile::tempdir().unwrap();
    let [certificate, key] = ["tls.crt", "tls.key"].map(|name| folder.path().join(name));
    let issue = || {
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        replace_file(&certificate, &issued.cert.pem());
        replace_file(&key, &issued.signing_key.serialize_pem());
        issued.cert.der().to_vec()
    };
    let first = issue();
    let site = Site(free_ports());
    let mut command = binary();
    command.args(["--cloud-provider=fake", "--master=http://127.0.0.1:1"]).args(site.flags());
    let _controller = Controller::spawn(
        command.arg("--tls-cert-file").arg(&certificate).arg("--tls-private-key-file").arg(&key),
    );
    until("it is live", async || site.status("/livez").await == Some(200)).await;

    let served = async || {
        let response = site.request("/livez").send().await.unwrap();
        response.extensions().get::<reqwest::tls::TlsInfo>().unwrap().peer_certificate().unwrap().to_vec()
    };
    assert_eq!(served().await, first);
    let second = issue();
    assert_eq!(served().await, second);

    // The limit is 32 KiB, which hyper may overshoot by one read. Its own default is 400 KiB.
    let padded = |size| site.request("/livez").header("X-Padding", "x".repeat(size)).send();
    assert_eq!(padded(30_000).await.unwrap().status(), 200);
    match padded(100_000).await {
        Ok(response) => assert_eq!(response.status(), 431),
        // The server may hang up while the rest of the head is still being sent.
        Err(error) => assert!(error.is_request() && !error.is_connect() && !error.is_timeout(), "{error:?}"),
    }

    let mut idle = Vec::new();
    for _ in 0..200 {
        let mut stream = TcpStream::connect(("127.0.0.1", site.0)).await.unwrap();
        stream.write_all(&[0x16]).await.unwrap();
        idle.push(stream);
    }
    assert_eq!(site.status("/livez").await, Some(200), "idle connections lock no probe out");
    // The handshake has 5 s. The deadline of the whole connection, 30 s, would be too late for this.
    let mut newest = idle.pop().unwrap();
    let closed =
        tokio::time::timeout(std::time::Duration::from_secs(20), newest.read_to_end(&mut Vec::new())).await;
    assert!(closed.is_ok(), "a handshake that stalls is not cut off");
}

#[tokio::test]
async fn only_the_preferred_curves_are_offered() {
    let site = Site(free_ports());
    let mut command = binary();
    command.args(["--cloud-provider=fake", "--master=http://127.0.0.1:1", "--tls-curve-preferences=24"]);
    let _controller = Controller::spawn(command.args(site.flags()));
    until("it is live", async || site.status("/livez").await == Some(200)).await;
    for (curve, is_offered) in [("P-384", true), ("X25519", false)] {
        let mut client = std::process::Command::new("openssl");
        client.args(["s_client", "-groups", curve, "-connect", &format!("127.0.0.1:{}", site.0)]);
        assert_eq!(client.output().unwrap().status.success(), is_offered, "{curve}");
    }
}
