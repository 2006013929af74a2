use ccm_conformance::{Leads, routes};
use ccm_provider::route::{Cluster, Node, Route, Routes, Survey, Target};
use mock_clouds::router::{ROUTER, route};

use super::*;

async fn build_with(mock: &Mock<Project>, router: &str) -> Result<Arc<dyn Provider>, SetupError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("[Global]\nauth-url={}/v3\n{USER}\n[Route]\n{router}", mock.url)).unwrap();
    crate::OpenStack::default().build(&mut Setup::new(Some(file.path().into())).with_routes(true)).await
}

async fn routes_of(mock: &Mock<Project>) -> Arc<dyn Routes> {
    build_with(mock, &format!("router-id={}", ROUTER.to_uppercase())).await.unwrap().routes().unwrap()
}

async fn with_servers(count: u32) -> (Mock<Project>, Arc<dyn Routes>) {
    let mock = start((1..=count).map(Server::numbered)).await;
    let routes = routes_of(&mock).await;
    (mock, routes)
}

fn cluster(nodes: u32) -> Cluster {
    let node = |number: u32| {
        let server = Server::numbered(number);
        let range = format!("10.244.{number}.0/24").parse().unwrap();
        Node::new(
            number.to_string(),
            server.id,
            vec![server.ports[0].fixed_ips[0].parse().unwrap()],
            vec![range],
        )
    };
    let cidrs = ["10.244.0.0/16", "fd00:244::/32"].map(|cidr| cidr.parse().unwrap());
    Cluster::new(cidrs.into(), (1..=nodes).map(node).collect())
}

fn wanted(survey: &Survey) -> Vec<Route> {
    survey.hops.iter().map(|hop| Route::new(ROUTER, hop.destination, hop.next_hop.clone().unwrap())).collect()
}

fn on_router(mock: &Mock<Project>) -> Vec<serde_json::Value> {
    mock.with(|project| project.neutron.router.routes.clone())
}

struct Network(Mock<Project>);

#[async_trait]
impl routes::Cloud for Network {
    async fn routes(&mut self) -> Arc<dyn Routes> {
        routes_of(&self.0).await
    }
    async fn launch(&mut self, ip: IpAddr) -> String {
        let IpAddr::V4(ip) = ip else { panic!("{ip}") };
        self.0.with(|project| {
            project.servers.push_mut(Server::numbered(u32::from(ip) - 0x0a00_0000)).id.clone()
        })
    }
    async fn terminate(&mut self, id: &str) {
        self.0.with(|project| project.servers.retain(|server| server.id != id));
    }
    async fn break_down(&mut self) {
        self.0.inject("", usize::MAX, Reply::new(403, "{}"));
    }
}

#[tokio::test]
async fn conforms_with_and_without_the_extensions() {
    for has_them in [true, false] {
        let mock = start([]).await;
        mock.with(|project| {
            let router = &mut project.neutron.router;
            (router.has_atomic_calls, router.has_address_pairs) = (has_them, has_them);
        });
        routes::run(&mut Network(mock)).await;
    }
}

#[tokio::test]
async fn the_router_must_be_named_and_exist() {
    let mock = start([]).await;
    for line in ["", "router-id=my-router", "router-id=../ports"] {
        let refusal = build_with(&mock, line).await.err().unwrap().to_string();
        assert!(refusal.contains("router-id must be the UUID"), "{refusal}");
    }
    let elsewhere = build_with(&mock, &format!("router-id={}", Server::numbered(1).id)).await.unwrap();
    assert!(
        elsewhere
            .routes()
            .unwrap()
            .survey(&cluster(0))
            .await
            .unwrap_err()
            .contains("Router could not be found")
    );
    assert!(provider(&mock).await.routes().is_none());
}

#[tokio::test]
async fn two_hundred_routes_take_one_write_and_a_bad_one_fails_alone() {
    let (mock, routes) = with_servers(200).await;
    mock.with(|project| project.neutron.router.quota = 200);
    let mut wanted = wanted(&routes.survey(&cluster(200)).await.unwrap());
    assert!(routes.create(&wanted, &Leads(true)).await.iter().all(Result::is_ok));
    assert!(routes.delete(&wanted, &Leads(true)).await.iter().all(Result::is_ok));
    assert_eq!(mock.calls("PUT").len(), 2);

    wanted[77].next_hop = "192.0.2.1".into();
    let results = routes.create(&wanted, &Leads(true)).await;
    assert!(results[77].as_ref().unwrap_err().contains("not connected with router"));
    assert_eq!((results.iter().flatten().count(), on_router(&mock).len()), (199, 199));
    assert!(mock.calls("PUT").len() <= 2 + 17);
}

#[tokio::test]
async fn a_full_router_takes_what_fits_and_says_why_not_more() {
    let (mock, routes) = with_servers(100).await;
    let results = routes.create(&wanted(&routes.survey(&cluster(100)).await.unwrap()), &Leads(true)).await;
    assert_eq!((results.len(), results.iter().flatten().count()), (100, 30));
    assert!(results[30..].iter().all(|result| result.as_ref().unwrap_err().contains("Quota exceeded")));
    assert!(mock.calls("PUT").len() <= 15);
}

#[tokio::test]
async fn a_whole_list_is_written_without_losing_another_writers_change() {
    let (mock, routes) = with_servers(1).await;
    let theirs = route("192.0.2.0/24", "10.0.0.9");
    mock.with(|project| {
        let router = &mut project.neutron.router;
        (router.has_atomic_calls, router.racing_route) = (false, Some(theirs.clone()));
    });
    let survey = routes.survey(&cluster(1)).await.unwrap();
    assert_eq!(routes.create(&wanted(&survey), &Leads(true)).await, [Ok(())]);
    assert_eq!(on_router(&mock), [theirs, route("10.244.1.0/24", "10.0.0.1")]);

    let vip = json!({"ip_address": "10.0.0.200", "mac_address": "fa:16:3e:00:00:01"});
    let port = json!({"allowed_address_pairs": [vip], "revision_number": 7});
    mock.with(|project| project.neutron.ports.insert("port-10.0.0.1".into(), port));
    mock.inject("PUT /network/v2.0/ports", 1, Reply::new(412, "{}"));
    let pairs =
        || mock.with(|project| project.neutron.ports["port-10.0.0.1"]["allowed_address_pairs"].clone());
    let permit = survey.hops[0].missing_permit.as_ref().unwrap();
    assert_eq!(routes.grant(permit, &Leads(true)).await, Ok(()));
    assert_eq!(pairs(), json!([vip, {"ip_address": "10.244.1.0/24"}]));
    assert_eq!(mock.calls("PUT /network/v2.0/ports")[1].header("if-match"), "revision_number=7");
    assert_eq!(routes.revoke(permit, &Leads(true)).await, Ok(()));
    assert_eq!(pairs(), json!([vip]));
}

#[tokio::test]
async fn a_route_that_is_spelled_differently_is_deleted_all_the_same() {
    let (mock, routes) = with_servers(0).await;
    mock.with(|project| project.neutron.router.routes.push(route("FD00:244:1:0::/64", "fd00:10::9")));
    let found = routes.survey(&cluster(0)).await.unwrap().routes.remove(0);
    assert_eq!(
        (found.target, routes.delete(&[found.route], &Leads(true)).await),
        (Target::Dead, vec![Ok(())])
    );
    assert!(on_router(&mock).is_empty());
}

#[tokio::test]
async fn no_pair_is_needed_without_port_security_or_under_a_wider_one() {
    let (mock, routes) = with_servers(3).await;
    mock.with(|project| {
        let ports = &mut project.neutron.ports;
        ports.insert("port-10.0.0.1".into(), json!({"port_security_enabled": false}));
        ports.insert(
            "port-10.0.0.2".into(),
            json!({"allowed_address_pairs": [{"ip_address": "10.244.0.0/16"}]}),
        );
    });
    let hops = routes.survey(&cluster(3)).await.unwrap().hops;
    assert_eq!(hops.iter().map(|hop| hop.missing_permit.is_some()).collect::<Vec<_>>(), [false, false, true]);
}

#[tokio::test]
async fn each_family_has_its_own_next_hop() {
    let (mock, routes) = with_servers(2).await;
    mock.with(|project| project.servers[0].ports[0].fixed_ips.push("fd00:10::1".into()));
    let mut cluster = cluster(2);
    cluster.nodes[0].ips = ["192.0.2.1", "fd00:10::1", "10.0.0.1"].map(|ip| ip.parse().unwrap()).into();
    cluster
        .nodes
        .iter_mut()
        .for_each(|node| node.pod_cidrs.push(format!("fd00:244:{}::/64", node.uid).parse().unwrap()));
    let hops = routes.survey(&cluster).await.unwrap().hops;
    assert_eq!(
        hops.iter().map(|hop| hop.next_hop.as_deref().map_err(String::as_str)).collect::<Vec<_>>(),
        [Ok("10.0.0.1"), Ok("fd00:10::1"), Ok("10.0.0.2"), Err("the node has no IPv6 InternalIP")]
    );
}

#[tokio::test]
async fn an_address_is_dead_only_where_all_ports_can_be_seen() {
    let (mock, routes) = with_servers(1).await;
    mock.with(|project| project.neutron.router.routes = vec![route("10.244.7.0/24", "10.0.0.7")]);
    let target = async || routes.survey(&cluster(1)).await.map(|mut survey| survey.routes.remove(0).target);
    assert_eq!(target().await, Ok(Target::Dead));
    mock.inject("fixed_ips", 1, Reply::new(200, json!({"ports": []})));
    assert!(target().await.unwrap_err().contains("lacks the router's own"));
    mock.inject("device_id", 1, Reply::new(200, json!({"ports": []})));
    assert!(matches!(target().await, Ok(Target::Foreign(_))));
    mock.with(|project| project.neutron.subnets[0]["project_id"] = "another".into());
    assert!(matches!(target().await, Ok(Target::Foreign(_))));
}

#[tokio::test]
async fn an_address_that_a_port_holds_as_a_pair_is_alive() {
    let (mock, routes) = with_servers(2).await;
    mock.with(|project| project.neutron.router.routes.push(route("10.244.200.0/24", "10.0.0.200")));
    let held = Target::Foreign("an allowed address pair of the port port-10.0.0.2".into());
    for (pair, expected) in [
        ("10.0.0.200", held.clone()),
        ("10.0.0.200/32", held.clone()),
        ("10.0.0.192/28", held),
        ("10.0.0.201", Target::Dead),
        ("10.0.0.0/16", Target::Dead),
        ("0.0.0.0/0", Target::Dead),
    ] {
        let port = json!({"allowed_address_pairs": [{"ip_address": pair}]});
        mock.with(|project| project.neutron.ports.insert("port-10.0.0.2".into(), port));
        assert_eq!(routes.survey(&cluster(1)).await.unwrap().routes[0].target, expected, "{pair}");
    }
}

#[tokio::test]
async fn a_write_to_the_router_waits_for_the_one_before_it() {
    let (mock, routes) = with_servers(2).await;
    let both = wanted(&routes.survey(&cluster(2)).await.unwrap());
    let (first, second) = both.split_at(1);
    mock.inject("add_extraroutes", 1, mock_clouds::Fault::Delay(std::time::Duration::from_millis(300)));
    // The removal would otherwise arrive first, and find nothing to remove.
    let leads = Leads(true);
    tokio::join!(routes.create(&both, &leads), routes.delete(first, &leads));
    assert_eq!(on_router(&mock), [route(&second[0].destination.to_string(), &second[0].next_hop)]);
}
