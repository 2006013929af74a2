use crate::text::printable;

/// An Event's reason. Alerts match on these names, so they never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Synced,
    NodeAdopted,
    NodeShutdown,
    NodeOutOfService,
    NodeRecovered,
    InstanceTypeChanged,
    DeletingNode,
    LeaderElection,
    InitializationFailed,
    NodeSkipped,
    NodeUpdateFailed,
    InvalidCloudLabel,
    ZoneChanged,
    InstanceGone,
    DeletionHeld,
    DeletingNodeFailed,
    ControllersNotRun,
    CloudConfigInvalid,
}

impl Reason {
    pub fn is_warning(self) -> bool {
        use Reason::*;
        !matches!(
            self,
            Synced
                | NodeAdopted
                | NodeShutdown
                | NodeOutOfService
                | NodeRecovered
                | InstanceTypeChanged
                | DeletingNode
                | LeaderElection
        )
    }

    /// The name under which the Go controllers report the same kind of thing.
    pub fn component(self) -> &'static str {
        use Reason::*;
        match self {
            Synced | NodeAdopted | InstanceTypeChanged | InitializationFailed | NodeSkipped
            | NodeUpdateFailed | InvalidCloudLabel | ZoneChanged => "cloud-node-controller",
            NodeShutdown | NodeOutOfService | NodeRecovered | DeletingNode | InstanceGone | DeletionHeld
            | DeletingNodeFailed => "cloud-node-lifecycle-controller",
            LeaderElection | ControllersNotRun | CloudConfigInvalid => "cloud-controller-manager",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub reason: Reason,
    pub message: String,
}

impl Notice {
    pub fn new(reason: Reason, message: impl AsRef<str>) -> Self {
        Self { reason, message: printable(message.as_ref()) }
    }
}
