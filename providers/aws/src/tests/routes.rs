use ccm_conformance::{Leads, routes};
use ccm_provider::{
    CheckError,
    route::{Cluster, Node, Route, Routes, Survey, Target},
};
use mock_clouds::{ec2::Interface, route_tables::RouteTable};

use super::*;

async fn with_tables(instances: u32, tables: u32) -> Mock<Ec2> {
    let mock = start((1..=instances).map(Instance::numbered)).await;
    mock.with(|ec2| ec2.route_tables = (1..=tables).map(RouteTable::numbered).collect());
    mock
}

async fn routes_of(mock: &Mock<Ec2>, global: &str) -> Arc<dyn Routes> {
    provider(mock, global).await.routes().unwrap()
}

fn cluster(nodes: u32) -> Cluster {
    let node = |number: u32| {
        let instance = Instance::numbered(number);
        let range = format!("10.244.{number}.0/24").parse().unwrap();
        Node::new(number.to_string(), instance.id, vec![instance.ip.parse().unwrap()], vec![range])
    };
    Cluster::new(vec!["10.244.0.0/16".parse().unwrap()], (1..=nodes).map(node).collect())
}

fn wanted(survey: &Survey) -> Vec<Route> {
    survey
        .hops
        .iter()
        .map(|hop| Route::new("rtb-1", hop.destination, hop.next_hop.clone().unwrap()))
        .collect()
}

#[async_trait]
impl routes::Cloud for Account {
    async fn routes(&mut self) -> Arc<dyn Routes> {
        routes_of(&self.0, IN_CLUSTER).await
    }
    async fn launch(&mut self, ip: IpAddr) -> String {
        Cloud::launch(self, ip).await.provider_id.rsplit('/').next().unwrap().into()
    }
    async fn terminate(&mut self, id: &str) {
        self.0.with(|ec2| ec2.instance(id).state = "terminated".into());
    }
    async fn break_down(&mut self) {
        Cloud::break_down(self).await;
    }
}

#[tokio::test]
async fn conforms() {
    routes::run(&mut Account(with_tables(0, 3).await)).await;
}

#[tokio::test]
async fn the_tables_are_the_named_one_or_all_that_are_tagged() {
    let mock = with_tables(0, 4).await;
    mock.with(|ec2| {
        ec2.route_tables[1].tag = ("KubernetesCluster", "test");
        ec2.route_tables[2].tag = ("KubernetesCluster", "other");
        ec2.route_tables[3].tag = ("Name", "test");
    });
    let tables = async |global: &str| {
        let routes = routes_of(&mock, &format!("Region=us-east-1\n{global}")).await;
        routes.survey(&cluster(0)).await.map(|survey| survey.tables.join(" "))
    };
    assert_eq!(tables("KubernetesClusterID=test").await.unwrap(), "rtb-1 rtb-2");
    assert_eq!(mock.take_count(), 1);
    assert_eq!(tables("RouteTableID=rtb-4").await.unwrap(), "rtb-4");
    assert_eq!(
        tables("RouteTableID=rtb-9").await.unwrap_err(),
        "there is no route table rtb-9; check RouteTableID"
    );
    assert!(tables("KubernetesClusterID=none").await.unwrap_err().contains("kubernetes.io/cluster/none"));
    let refusal = build(&factory(), &mock, "Region=us-east-1\nRouteTableID=rtb-*", &[]).await.err().unwrap();
    assert!(refusal.to_string().contains("RouteTableID must be one ID"), "{refusal}");
}

#[tokio::test]
async fn a_wrong_table_and_a_missing_right_are_refused_settings_and_an_outage_is_not() {
    let mock = with_tables(0, 1).await;
    let check = async |table: &str| {
        provider(&mock, &format!("Region=us-east-1\nRouteTableID={table}")).await.check_settings().await
    };
    assert!(check("rtb-1").await.is_empty());
    assert!(matches!(&check("rtb-9").await[..], [CheckError::Refused(cause)] if cause.contains("rtb-9")));

    mock.inject("DescribeRouteTables", 1, ec2::error(403, "UnauthorizedOperation"));
    assert!(matches!(&check("rtb-1").await[..], [CheckError::Refused(_)]));
    mock.inject("DescribeRouteTables", usize::MAX, ec2::error(500, "InternalError"));
    assert!(matches!(&check("rtb-1").await[..], [CheckError::Failed(_)]));
}

#[tokio::test]
async fn a_blackhole_is_dead_only_if_its_instance_is() {
    let mock = with_tables(4, 1).await;
    mock.with(|ec2| {
        (ec2.instances[0].state, ec2.instances[1].state) = ("stopped".into(), "stopped".into());
        ec2.instances[2].state = "terminated".into();
        let targets = ["eni-10.0.0.1", "eni-10.0.0.2", "eni-10.0.0.3", "eni-10.0.0.4", "vgw-1"];
        ec2.route_tables[0].routes =
            (1..).zip(targets).map(|(n, id)| (format!("10.244.{n}.0/24"), id.into())).collect();
    });
    let survey = routes_of(&mock, IN_CLUSTER).await.survey(&cluster(1)).await.unwrap();
    let foreign = |number| Target::Foreign(format!("the instance {}", Instance::numbered(number).id));
    assert_eq!(
        survey.routes.iter().map(|found| found.target.clone()).collect::<Vec<_>>(),
        [
            Target::Node("1".into()),
            foreign(2),
            Target::Dead,
            foreign(4),
            Target::Foreign("something other than an instance".into())
        ]
    );
    assert_eq!(survey.routes[0].route, wanted(&survey)[0]);
}

#[tokio::test]
async fn a_machine_with_several_interfaces_is_routed_to_the_one_that_has_the_nodes_ip() {
    let mock = with_tables(2, 1).await;
    let second = Interface { device: 1, status: "in-use", ipv4: vec!["10.0.9.1".into()], ipv6: Vec::new() };
    mock.with(|ec2| ec2.instances[0].interfaces.push(second));
    let routes = routes_of(&mock, IN_CLUSTER).await;
    let mut cluster = cluster(2);
    cluster.nodes[0].ips.insert(0, "10.0.9.1".parse().unwrap());
    cluster.nodes[1].pod_cidrs.push("fd00:244:2::/64".parse().unwrap());
    let before = routes.survey(&cluster).await.unwrap();
    assert_eq!(wanted(&before)[0].next_hop, "eni-10.0.9.1");
    assert_eq!(routes.create(&wanted(&before), &Leads(true)).await, [Ok(()), Ok(()), Ok(())]);

    // The upstream policy lacks this action, which only the first machine needs.
    mock.inject("ModifyNetworkInterfaceAttribute", 1, ec2::error(403, "UnauthorizedOperation"));
    let grant = async |index: usize| {
        routes.grant(before.hops[index].missing_permit.as_ref().unwrap(), &Leads(true)).await
    };
    assert_eq!(grant(1).await, Ok(()));
    assert!(
        grant(0).await.unwrap_err().starts_with("ModifyNetworkInterfaceAttribute: UnauthorizedOperation")
    );
    // The refusal stands for a moment, and is gone before the controller tries again.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    assert_eq!(grant(0).await, Ok(()));

    let after = routes.survey(&cluster).await.unwrap();
    assert_eq!(after.routes.len(), 3);
    assert!(after.routes.iter().all(|found| wanted(&after).contains(&found.route)));
    assert!(after.hops.iter().all(|hop| hop.missing_permit.is_none()));
}

#[tokio::test]
async fn a_refusal_fails_one_route_and_a_full_table_ends_the_calls() {
    let mock = with_tables(30, 1).await;
    mock.with(|ec2| {
        ec2.route_tables[0].quota = 7;
        ec2.instances[0].state = "stopped".into();
    });
    let routes = routes_of(&mock, IN_CLUSTER).await;
    let wanted = wanted(&routes.survey(&cluster(30)).await.unwrap());
    mock.with(|ec2| ec2.route_tables[0].routes.push(("10.244.2.0/24".into(), "vgw-1".into())));
    let results = routes.create(&wanted, &Leads(true)).await;
    let count = |code| {
        results.iter().filter(|result| result.as_ref().is_err_and(|cause| cause.contains(code))).count()
    };
    assert_eq!(["IncorrectInstanceState", "RouteAlreadyExists", "RouteLimitExceeded"].map(count), [1, 1, 22]);
    assert_eq!((results.len(), mock.calls("CreateRoute").len()), (30, 9));
}

#[tokio::test]
async fn an_interface_that_is_only_detached_is_alive() {
    let mock = with_tables(1, 1).await;
    mock.with(|ec2| {
        ec2.detached_interfaces.push("eni-spare".into());
        let routes =
            [("10.244.1.0/24", "eni-gone"), ("10.244.8.0/24", "eni-gone"), ("10.244.9.0/24", "eni-spare")];
        ec2.route_tables[0].routes = routes.map(|(range, id)| (range.into(), id.into())).into();
    });
    let routes = routes_of(&mock, IN_CLUSTER).await;
    let are_dead = async || -> Vec<bool> {
        let survey = routes.survey(&cluster(1)).await.unwrap();
        survey.routes.iter().map(|found| found.target == Target::Dead).collect()
    };
    assert_eq!(are_dead().await, [true, true, false]);

    // Without the right to ask, only the route that is in a node's way goes.
    mock.inject("DescribeNetworkInterfaces", 1, ec2::error(403, "UnauthorizedOperation"));
    assert_eq!(are_dead().await, [true, false, false]);
    mock.inject("DescribeNetworkInterfaces", 1, ec2::error(400, "InvalidParameterValue"));
    assert_eq!(are_dead().await, [false, false, false]);
}
