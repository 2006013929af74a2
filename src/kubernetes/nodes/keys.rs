//! Names that are stored on Nodes. Changing one strands what earlier releases wrote.

pub const UNINITIALIZED_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";
pub const SHUTDOWN_TAINT: &str = "node.cloudprovider.kubernetes.io/shutdown";
pub const OUT_OF_SERVICE_TAINT: &str = "node.kubernetes.io/out-of-service";
/// Marks an out-of-service taint as ours to lift.
pub const OUT_OF_SERVICE_VALUE: &str = "ccm-rs";
/// Evicts pods and forces nothing, for a machine that may still be writing.
pub const SHUTTING_DOWN_TAINT: &str = "ccm-rs/shutting-down";

pub const SPOT: &str = "ccm-rs/spot";
/// Every label with this prefix is ours to set and to remove.
pub const TAG_PREFIX: &str = "tags.ccm-rs/";

pub const PROVIDED_IP: &str = "alpha.kubernetes.io/provided-node-ip";
pub const KEEP: &str = "ccm-rs/keep";
pub const ALIVE_WHILE_ABSENT: &str = "ccm-rs/alive-while-absent";
pub const KUBELET_ADDRESSES: &str = "ccm-rs/kubelet-addresses";
pub const LAST_HEARTBEAT: &str = "ccm-rs/last-heartbeat";
