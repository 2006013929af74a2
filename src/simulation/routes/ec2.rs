//! The route controller with the real AWS provider, against the scripted EC2.

use ccm_provider::{Factory, Setup};
use mock_clouds::{
    Fault, Mock,
    ec2::{Ec2, Instance},
    route_tables::RouteTable,
};
use serde_json::json;

use super::{FLAGS, range};
use crate::simulation::{
    Replica, Simulation,
    scene::ticker,
    seconds,
    world::{NODES, World},
};

/// A leader, and so many nodes in three route tables.
async fn start(nodes: u32, mock: &Mock<Ec2>) -> (Simulation, Replica) {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let simulation = Simulation::new(0);
    for number in 1..=nodes {
        let instance = Instance::numbered(number);
        let node = json!({"metadata": {"name": number.to_string(), "uid": number.to_string()},
            "spec": {"providerID": instance.provider_id(), "podCIDRs": [range(number)]},
            "status": {"addresses": [{"type": "InternalIP", "address": instance.ip}]}});
        simulation.world().store(&format!("{NODES}/{number}"), Some(node));
        mock.with(|ec2| ec2.instances.push(instance));
    }
    mock.with(|ec2| ec2.route_tables = (1..=3).map(RouteTable::numbered).collect());

    let config = tempfile::NamedTempFile::new().unwrap();
    let endpoint = format!("[ServiceOverride \"ec2\"]\nService=ec2\nRegion=us-east-1\nURL={}", mock.url);
    std::fs::write(&config, format!("[Global]\nRegion=us-east-1\nKubernetesClusterID=test\n{endpoint}"))
        .unwrap();
    // The credentials come from the mock too.
    let environment = [("AWS_EC2_METADATA_SERVICE_ENDPOINT", &mock.url)];
    let mut setup = Setup::new(Some(config.path().into())).with_routes(true).with_environment(environment);
    let provider = ccm_aws::Aws::default().build(&mut setup).await.unwrap();
    let replica = simulation.start_replica_on(provider, 0, FLAGS);
    (simulation, replica)
}

fn count_routed(world: &World) -> usize {
    world
        .storage
        .all(NODES)
        .filter(|node| node["status"]["conditions"][0]["reason"] == "RouteCreated")
        .count()
}

#[tokio::test(start_paused = true)]
async fn routes_are_made_as_fast_as_ec2_allows() {
    let _ticker = ticker();
    let mock = Mock::start(Ec2::default()).await;
    let (simulation, _replica) = start(200, &mock).await;
    // The allowance alone takes 110 s for 600 routes.
    let time = simulation.time_until(|world| count_routed(world) == 200).await;
    assert!(time > seconds(110) && time < seconds(130), "{time:?}");
}

#[tokio::test(start_paused = true)]
async fn a_route_that_hangs_in_ec2_holds_up_only_its_own_node() {
    let _ticker = ticker();
    let mock = Mock::start(Ec2::default()).await;
    mock.inject(&format!("DestinationCidrBlock={}", range(1)), usize::MAX, Fault::Hang);
    let (simulation, _replica) = start(10, &mock).await;
    assert!(simulation.time_until(|world| count_routed(world) == 9).await < seconds(3));
}
