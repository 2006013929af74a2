//! Names, tags and descriptions. All but those that hold a UID or reserve an address are the Go controller's, so
//! that either can take over from the other. Changing one strands what is in the cloud.

use std::{fmt::Display, net::IpAddr};

use ccm_provider::load_balancer::Service;

pub const PREFIX: &str = "kube_service_";
/// How the next three begin. The Go controller keeps any tag that does not start with [`PREFIX`].
pub const OWN_PREFIX: &str = "ccm_rs_";
pub const OWNER_PREFIX: &str = "ccm_rs_owner_";
pub const GUEST_PREFIX: &str = "ccm_rs_guest_";
pub const RESERVED_PREFIX: &str = "ccm_rs_reserved_";
/// The tag of a monitor that is still to get the settings that the user asks for.
pub const FIRST_SETTINGS_TAG: &str = "ccm_rs_first_settings";
pub const DESCRIPTION_PREFIX: &str = "Kubernetes external service ";
pub const FLOATING_IP_PREFIX: &str = "Floating IP for ";
pub const SECURITY_GROUP_PREFIX: &str = "lb-sg-";
/// Neither controller deletes a floating IP with such a description unless it is told to.
pub const RESERVED_FOR: &str = "Reserved for the Kubernetes Service ";
/// The description with the same meaning in format version 2.
pub const KEPT: &str = "Kept after its Kubernetes Service was deleted";
const UID_LEAD: &str = ", UID ";
pub const LONGEST: usize = 255;
/// What is left of a floating IP's description beside a UID.
const LONGEST_BESIDE_A_UID: usize = 210;

#[derive(Clone, Debug)]
pub struct Names {
    /// The name of the load balancer, and the tag of all that is this Service's on it.
    pub balancer: String,
    /// What early Go controllers called the load balancer.
    pub legacy: String,
    pub owner_tag: String,
    pub guest_tag: String,
    pub description: String,
    /// The description of a floating IP that is made for the Service.
    pub floating_ip: String,
    pub security_group: String,
    pub security_group_description: String,
}

impl Names {
    pub fn of(service: &Service, cluster: &str) -> Self {
        let Service { namespace, name, uid, .. } = service;
        let description = cut(format!("{DESCRIPTION_PREFIX}{service} from cluster {cluster}"));
        Self {
            balancer: cut(format!("{PREFIX}{cluster}_{namespace}_{name}")),
            legacy: format!("a{uid}").chars().filter(|&c| c != '-').take(32).collect(),
            owner_tag: format!("{OWNER_PREFIX}{uid}"),
            guest_tag: format!("{GUEST_PREFIX}{uid}"),
            floating_ip: cut(format!("{}{UID_LEAD}{uid}", floating_ip_description(&description))),
            description,
            security_group: cut(format!("{SECURITY_GROUP_PREFIX}{uid}-{namespace}-{name}")),
            security_group_description: cut(format!(
                "Security Group for {service} Service LoadBalancer in cluster {cluster}"
            )),
        }
    }

    /// The name of a listener, a pool or a monitor that is made for the port at this index.
    pub fn child(&self, kind: &str, index: usize) -> String {
        cut(format!("{kind}_{index}_{}", self.balancer))
    }

    /// The name of a listener that only tries settings out.
    pub fn trial(&self) -> String {
        cut(format!("trial_{}", self.balancer))
    }

    /// Whether this is the name of one of the Service's listeners, pools or monitors. Early Go controllers put the
    /// index last.
    pub fn is_child(&self, kind: &str, name: &str) -> bool {
        let mut indexes = name.split('_').filter_map(|word| word.parse::<usize>().ok());
        indexes.any(|index| {
            [&self.balancer, &self.legacy].into_iter().any(|parent| {
                name == cut(format!("{kind}_{index}_{parent}")) || name == format!("{kind}_{parent}_{index}")
            })
        })
    }
}

/// How the description of a floating IP begins that was made with this load balancer.
pub fn floating_ip_description(balancer_description: &str) -> String {
    let mut text = format!("{FLOATING_IP_PREFIX}{balancer_description}");
    text.truncate(text.floor_char_boundary(LONGEST_BESIDE_A_UID));
    text
}

/// A floating IP's description without the UID of its Service, and that UID if it has one.
pub fn split_uid(description: &str) -> (&str, Option<&str>) {
    match description.rsplit_once(UID_LEAD) {
        Some((text, uid)) => (text, Some(uid)),
        None => (description, None),
    }
}

/// The description of a floating IP that is reserved for this Service, which is shown as `namespace/name`.
pub fn reserved_description(service: impl Display) -> String {
    format!("{RESERVED_FOR}{service}")
}

/// The tag that says that a load balancer's floating IP must outlive it.
pub fn reservation_tag(address: IpAddr) -> String {
    format!("{RESERVED_PREFIX}{address}")
}

pub fn cut(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(LONGEST));
    text
}
