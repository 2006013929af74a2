//! Services with both IP families.

use mock_clouds::neutron::{SUBNET, SUBNET_V6};

use super::*;

const GROUPS: &str = "manage-security-groups=true";
const OVN: &str = "manage-security-groups=true\nlb-provider=ovn";
const BOTH: [&str; 4] = ["10.0.0.1:30080", "fd00:10::1:30080", "10.0.0.2:30080", "fd00:10::2:30080"];
const IPV4: [&str; 2] = ["10.0.0.1:30080", "10.0.0.2:30080"];

/// Both nodes have both families.
async fn start(settings: &str) -> Rig {
    let mut rig = Rig::start(settings).await;
    for (index, node) in rig.cluster.backends.iter_mut().enumerate() {
        let address = format!("fd00:10::{}", index + 1);
        node.ips.push(address.parse().unwrap());
        rig.mock.with(|project| project.servers[index].ports[0].fixed_ips.push(address));
    }
    rig
}

fn dual(annotations: &[(&str, &str)], ranges: &[&str]) -> Service {
    let mut web = service("web", annotations);
    web.is_dual_stack = true;
    web.source_ranges = ranges.iter().map(ToString::to_string).collect();
    web
}

fn addresses(service: &Service) -> Vec<String> {
    service.ingress.iter().map(ToString::to_string).collect()
}

impl Rig {
    fn admitted_by_the_group(&self) -> Vec<Value> {
        let rules = self.groups()[0]["security_group_rules"].as_array().unwrap().clone();
        rules.iter().map(|rule| rule["remote_ip_prefix"].clone()).collect()
    }

    /// Expects the Service to be served with nothing to say.
    async fn serves_quietly(&self, service: &mut Service) {
        let plan = self.settle(service).await.unwrap().plan;
        assert!(plan.is_settled() && plan.warnings.is_empty() && plan.refusals.is_empty(), "{plan:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn each_family_gets_an_address_members_ranges_and_rules_in_either_order() {
    let ranges = ["192.0.2.0/24", "2001:db8::/32"];
    for (settings, sources) in [(GROUPS, ["10.0.0.0/16", "fd00:10::/64"]), (OVN, ranges)] {
        for is_ipv6 in [false, true] {
            let rig = start(settings).await;
            let mut web = dual(&[], &ranges);
            web.is_ipv6 = is_ipv6;
            rig.serves_quietly(&mut web).await;
            let mut expected = ["198.18.0.1", "fd00:10::ff:1"];
            if is_ipv6 {
                expected.reverse();
            }
            assert_eq!(addresses(&web), expected);
            assert_eq!(
                rig.floating_ips()[0]["port_id"],
                rig.balancers()[0].vips()[usize::from(is_ipv6)]["port_id"]
            );
            assert_eq!(rig.members(), BOTH);
            assert_eq!(rig.of_members("subnet_id"), [SUBNET, SUBNET_V6, SUBNET, SUBNET_V6]);
            assert_eq!(rig.admitted_by_the_group(), sources);
            if settings == GROUPS {
                assert_eq!(rig.listener()["allowed_cidrs"], json!(ranges));
            }
            assert_eq!(rig.changes(&mut web).await, [""; 0]);
            rig.delete(&mut web).await;
            rig.assert_empty();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn where_the_cloud_cannot_only_a_service_that_requires_both_gets_a_warning() {
    let lacks: [fn(&mut Rig); 4] = [
        |rig| rig.octavia_with(|it| it.version = Some(25)),
        |rig| rig.reject("additional_vips"),
        |rig| rig.mock.with(|project| project.neutron.subnets.retain(|subnet| subnet["id"] != SUBNET_V6)),
        |rig| rig.cluster.backends = vec![node(1), node(2)],
    ];
    for lack in lacks {
        let mut rig = start(GROUPS).await;
        lack(&mut rig);
        let mut web = dual(&[], &["192.0.2.0/24", "2001:db8::/32"]);
        rig.serves_quietly(&mut web).await;
        assert_eq!(addresses(&web), ["198.18.0.1"]);
        assert_eq!(rig.members(), IPV4);
        web.requires_dual_stack = true;
        rig.warns(&mut web, "requires dual-stack, and has no IPv6 address").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_has_another_cause_does_not_cost_the_second_family() {
    let rig = start("").await;
    let mut web = dual(&[], &[]);
    let mut session = rig.octavia().await.open();
    rig.reject(WEB);
    assert_eq!(settle(&mut session, &mut web, &rig.cluster).await.unwrap().errors.len(), 1);
    rig.octavia_with(|it| it.rejected.clear());
    rig.mock.with(|project| project.omits_from = Some("subnets".into()));
    settle(&mut session, &mut web, &rig.cluster).await.unwrap();
    assert_eq!(web.ingress.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_load_balancer_that_exists_is_not_made_again() {
    let rig = start("").await;
    let mut web = rig.serve(service("web", &[])).await;
    let before = rig.contents();
    web.is_dual_stack = true;
    rig.serves_quietly(&mut web).await;
    web.requires_dual_stack = true;
    rig.warns(&mut web, "was made with one VIP").await;
    assert_eq!(rig.contents(), before);
}

#[tokio::test(start_paused = true)]
async fn a_family_that_the_service_drops_is_closed_and_comes_back() {
    for (is_ipv6, left, range) in [(false, "198.18.0.1", "0.0.0.0/0"), (true, "fd00:10::ff:1", "::/0")] {
        let rig = start(GROUPS).await;
        let mut web = dual(&[], &[]);
        web.is_ipv6 = is_ipv6;
        rig.changes(&mut web).await;
        web.is_dual_stack = false;
        rig.serves_quietly(&mut web).await;
        assert_eq!(addresses(&web), [left]);
        assert_eq!(rig.listener()["allowed_cidrs"], json!([range]));
        assert_eq!((rig.members().len(), rig.admitted_by_the_group().len()), (2, 1));
        assert_eq!(rig.floating_ips().is_empty(), is_ipv6);

        web.is_dual_stack = true;
        rig.serves_quietly(&mut web).await;
        assert_eq!((web.ingress.len(), rig.members().len()), (2, 4));
    }
}

#[tokio::test(start_paused = true)]
async fn a_family_without_a_source_range_admits_nobody() {
    for settings in ["", "lb-provider=ovn"] {
        let rig = start(settings).await;
        rig.warns(&mut dual(&[], &["0.0.0.0/0"]), "the IPv6 address admits nobody").await;
        assert_eq!(rig.members(), IPV4);
    }
    let half_open = dual(&[], &["0.0.0.0/0", "2001:db8::/32"]);
    start("lb-provider=ovn").await.refuses(&half_open, "only with manage-security-groups").await;
}

#[tokio::test(start_paused = true)]
async fn an_internal_service_has_a_global_ipv6_address_only_behind_a_source_range() {
    let rig = start("").await;
    let mut web = rig.serve(dual(&[(INTERNAL, "true")], &[])).await;
    assert_eq!(addresses(&web), ["10.0.200.1", "fd00:10::ff:1"]);

    rig.octavia_with(|it| it.balancers[0].fields["additional_vips"][0]["ip_address"] = "2001:db8::5".into());
    rig.serves_quietly(&mut web).await;
    assert_eq!(addresses(&web), ["10.0.200.1"]);
    assert_eq!(rig.listener()["allowed_cidrs"], json!(["0.0.0.0/0"]));
    assert_eq!(rig.members(), IPV4);

    web.source_ranges = vec!["10.0.0.0/8".into(), "2001:db8::/48".into()];
    rig.serves_quietly(&mut web).await;
    assert_eq!(addresses(&web), ["10.0.200.1", "2001:db8::5"]);
}

#[tokio::test(start_paused = true)]
async fn load_balancer_ip_can_name_the_ipv6_address() {
    for is_ipv6 in [false, true] {
        let rig = start("").await;
        let mut web = dual(&[], &[]);
        web.is_ipv6 = is_ipv6;
        web.requested_ip = Some("fd00:10::77".into());
        rig.serves_quietly(&mut web).await;
        assert_eq!(addresses(&web)[usize::from(!is_ipv6)], "fd00:10::77");
        web.requested_ip = Some("fd00:10::78".into());
        rig.warns(&mut web, "cannot be changed").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_guest_gets_only_its_own_families() {
    let rig = start("max-shared-lb=3").await;
    let owner = rig.serve(dual(&[], &[])).await;
    for (port, is_ipv6, range) in [(81, false, "0.0.0.0/0"), (82, true, "::/0")] {
        let mut guest = guest(&format!("guest-{port}"), port, &owner.annotations[ID]);
        guest.is_ipv6 = is_ipv6;
        rig.serves_quietly(&mut guest).await;
        assert_eq!(guest.ingress, [owner.ingress[usize::from(is_ipv6)].clone()]);
        assert_eq!(rig.balancers()[0].listeners.last().unwrap()["allowed_cidrs"], json!([range]));
    }
}

#[tokio::test(start_paused = true)]
async fn both_members_of_a_node_drain_and_one_that_loses_an_address_keeps_its_member() {
    let mut rig = start("").await;
    let mut web = rig.serve(dual(&[], &[])).await;
    rig.cluster.backends[1].ips.pop();
    assert_eq!(rig.changes(&mut web).await, [""; 0]);
    rig.cluster.excluded.push(rig.cluster.backends.remove(0));
    rig.changes(&mut web).await;
    assert_eq!(rig.of_members("weight"), [json!(0), json!(0), Value::Null, Value::Null]);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_leaving_serves_a_family_that_came_later() {
    let mut rig = start("lb-provider=ovn").await;
    let mut web = rig.serve(dual(&[], &["0.0.0.0/0"])).await;
    rig.cluster.excluded.push(rig.cluster.backends.remove(0));
    rig.cluster.backends.clear();
    web.source_ranges.clear();
    rig.changes(&mut web).await;
    assert_eq!(rig.members(), BOTH[..2]);
}
