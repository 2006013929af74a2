//! The checks that a provider's routes must pass.

use std::{net::IpAddr, sync::Arc};

use ccm_provider::{
    async_trait,
    route::{Cluster, IpNet, Node, Route, Routes, Survey, Target},
};

use crate::leads::Leads;

/// A cloud that the suite can change. It starts with no route into 10.244.0.0/16.
#[async_trait]
pub trait Cloud: Send {
    /// The routes of a provider that was just built.
    async fn routes(&mut self) -> Arc<dyn Routes>;
    /// Starts a machine with this private IP, and returns its instance ID.
    async fn launch(&mut self, ip: IpAddr) -> String;
    /// Ends a machine for good.
    async fn terminate(&mut self, instance_id: &str);
    /// Makes every call fail from now on.
    async fn break_down(&mut self);
}

/// Runs every check.
///
/// # Panics
///
/// At the first that fails.
pub async fn run(cloud: &mut dyn Cloud) {
    let range = |third, length| IpNet::new_assert([10, 244, third, 0].into(), length);
    let mut cluster = Cluster::new(vec![range(0, 16)], Vec::new());
    for number in 1..=3 {
        let ip = IpAddr::from([10, 0, 0, number]);
        cluster.nodes.push(Node::new(
            number.to_string(),
            cloud.launch(ip).await,
            vec![ip],
            vec![range(number, 24)],
        ));
    }
    let routes = cloud.routes().await;
    let survey = async |cluster: &Cluster| routes.survey(cluster).await.expect("a survey succeeds");

    let empty = survey(&cluster).await;
    assert!(empty.routes.is_empty() && !empty.tables.is_empty(), "there are tables, and no routes yet");
    assert_eq!(empty.hops.len(), 3, "each range has a hop");
    for wanted in wanted_in_each_table(&empty) {
        let refused = routes.create(&wanted, &Leads(false)).await;
        assert!(refused.len() == 3 && refused.iter().all(Result::is_err), "only a leader creates");
    }
    for permit in empty.hops.iter().filter_map(|hop| hop.missing_permit.as_ref()) {
        assert!(routes.grant(permit, &Leads(false)).await.is_err(), "only a leader grants");
    }
    assert_eq!(survey(&cluster).await, empty, "nothing has been written");

    for wanted in wanted_in_each_table(&empty) {
        assert_eq!(routes.create(&wanted, &Leads(true)).await, [Ok(()), Ok(()), Ok(())]);
    }
    for permit in empty.hops.iter().filter_map(|hop| hop.missing_permit.as_ref()) {
        assert_eq!(routes.grant(permit, &Leads(true)).await, Ok(()));
    }
    let full = survey(&cluster).await;
    for wanted in wanted_in_each_table(&full).concat() {
        assert!(full.routes.iter().any(|found| found.route == wanted), "{wanted} is found as it was made");
    }
    assert!(full.hops.iter().all(|hop| hop.missing_permit.is_none()), "a permit is granted once");
    assert!(full.routes.iter().all(|found| found.permit.is_none()), "a permit that is in use is not to go");

    // The first machine dies, the second lives on as a stranger, and the third as a former node.
    cloud.terminate(&cluster.nodes.remove(0).instance_id).await;
    cluster.nodes.remove(0);
    cluster.nodes.iter_mut().for_each(|node| node.pod_cidrs.clear());
    let left = survey(&cluster).await;
    assert_eq!(left.routes.len(), full.routes.len(), "routes stay until they are deleted");
    for found in &left.routes {
        let is_right = match &found.target {
            Target::Dead => found.route.destination == range(1, 24),
            Target::Foreign(_) => found.route.destination == range(2, 24),
            other => found.route.destination == range(3, 24) && *other == Target::Node("3".into()),
        };
        assert!(is_right, "the target of {found:?} is wrong");
    }
    let elsewhere = Cluster::new(vec![range(128, 17)], Vec::new());
    assert!(survey(&elsewhere).await.routes.is_empty(), "routes to other ranges are left out");

    for found in &left.routes {
        let route = std::slice::from_ref(&found.route);
        assert!(
            routes.delete(route, &Leads(false)).await.iter().all(Result::is_err),
            "only a leader deletes"
        );
        if let Some(permit) = &found.permit {
            assert_eq!(routes.revoke(permit, &Leads(true)).await, Ok(()));
        }
        for _ in 0..2 {
            assert_eq!(routes.delete(route, &Leads(true)).await, [Ok(())], "a deletion can be repeated");
        }
    }
    assert!(survey(&cluster).await.routes.is_empty(), "all is deleted");

    cloud.break_down().await;
    assert!(routes.survey(&cluster).await.is_err(), "a failure is no empty table");
}

fn wanted_in_each_table(survey: &Survey) -> Vec<Vec<Route>> {
    let wanted_in = |table: &String| {
        let hops = survey.hops.iter();
        hops.map(|hop| {
            Route::new(table, hop.destination, hop.next_hop.clone().expect("a live node has a next hop"))
        })
        .collect()
    };
    survey.tables.iter().map(wanted_in).collect()
}
