//! The `[Networking]` section.

use ccm_cloud_config::CloudConfig;
use ccm_provider::Setup;
use ipnet::IpNet;

const SECTION: &str = "Networking";

#[derive(Debug)]
pub struct Networking {
    pub ipv6_disabled: bool,
    pub public_networks: Vec<String>,
    pub internal_networks: Vec<String>,
    pub sort_order: Vec<IpNet>,
}

impl Networking {
    pub fn read(config: &mut CloudConfig, setup: &mut Setup) -> Self {
        let order = config.text(SECTION, "address-sort-order").unwrap_or_default();
        let mut sort_order = Vec::new();
        for text in order.split([',', ' ', '\t']).filter(|text| !text.is_empty()) {
            match text.parse() {
                Ok(network) => sort_order.push(network),
                Err(_) => setup
                    .warn(format!("[{SECTION}] address-sort-order: {text:?} is not a CIDR, and is skipped")),
            }
        }
        Self {
            ipv6_disabled: config.flag(SECTION, "ipv6-support-disabled").unwrap_or(false),
            public_networks: config.list(SECTION, "public-network-name"),
            internal_networks: config.list(SECTION, "internal-network-name"),
            sort_order,
        }
    }
}
