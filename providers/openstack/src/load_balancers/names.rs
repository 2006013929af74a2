//! Names, tags and descriptions. All but the owner's tag are the Go controller's, so that either can take
//! over from the other. Changing one strands what is in the cloud.

use ccm_provider::load_balancer::Service;

pub const PREFIX: &str = "kube_service_";
/// The Go controller keeps any tag that does not start with [`PREFIX`].
pub const OWNER_PREFIX: &str = "ccm_rs_owner_";
pub const DESCRIPTION_PREFIX: &str = "Kubernetes external service ";
pub const FLOATING_IP_PREFIX: &str = "Floating IP for ";
pub const SECURITY_GROUP_PREFIX: &str = "lb-sg-";
/// Neither controller takes a floating IP with this description for its own.
pub const KEPT: &str = "Kept after its Kubernetes Service was deleted";
const LONGEST: usize = 255;

#[derive(Clone, Debug)]
pub struct Names {
    /// The name of the load balancer, and the tag of all that is this Service's on it.
    pub balancer: String,
    /// What early Go controllers called the load balancer.
    pub legacy: String,
    pub owner_tag: String,
    pub description: String,
    pub security_group: String,
    pub security_group_description: String,
}

impl Names {
    pub fn of(service: &Service, cluster: &str) -> Self {
        let Service { namespace, name, uid, .. } = service;
        Self {
            balancer: cut(format!("{PREFIX}{cluster}_{namespace}_{name}")),
            legacy: format!("a{uid}").chars().filter(|&c| c != '-').take(32).collect(),
            owner_tag: format!("{OWNER_PREFIX}{uid}"),
            description: cut(format!("{DESCRIPTION_PREFIX}{service} from cluster {cluster}")),
            security_group: cut(format!("{SECURITY_GROUP_PREFIX}{uid}-{namespace}-{name}")),
            security_group_description: cut(format!(
                "Security Group for {service} Service LoadBalancer in cluster {cluster}"
            )),
        }
    }

    /// For a listener, a pool or a monitor, made for the port at this index.
    pub fn child(&self, kind: &str, index: usize) -> String {
        cut(format!("{kind}_{index}_{}", self.balancer))
    }

    pub fn is_child(&self, kind: &str, name: &str) -> bool {
        let index = name.split('_').nth(1).and_then(|index| index.parse().ok());
        index.is_some_and(|index| name == self.child(kind, index))
    }
}

pub fn floating_ip_description(balancer_description: &str) -> String {
    cut(format!("{FLOATING_IP_PREFIX}{balancer_description}"))
}

pub fn cut(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(LONGEST));
    text
}
