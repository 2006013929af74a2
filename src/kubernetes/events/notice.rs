use super::Subject;
use crate::text::printable;

/// An Event's reason. Alerts match on these names, so they never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Deserialize, serde::Serialize)]
pub enum Reason {
    Synced,
    NodeAdopted,
    NodeShutdown,
    NodeShuttingDown,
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
    RoutesNotCreated,
    CloudConfigInvalid,
    CloudCredentialsRefused,
    CloudSettingsRefused,
    NoNodesManaged,
    EnsuringLoadBalancer,
    EnsuredLoadBalancer,
    UpdatedLoadBalancer,
    DeletingLoadBalancer,
    DeletedLoadBalancer,
    ReleasedLoadBalancer,
    SyncLoadBalancerFailed,
    DeleteLoadBalancerFailed,
    UnAvailableLoadBalancer,
    LoadBalancerRefused,
    LoadBalancerDiffers,
    LoadBalancerDown,
    LoadBalancerDegraded,
    FailedToCreateRoute,
    FailedToSyncRoutes,
    ForeignRoutesKept,
}

impl Reason {
    pub fn is_warning(self) -> bool {
        use Reason::*;
        !matches!(
            self,
            Synced
                | NodeAdopted
                | NodeShutdown
                | NodeShuttingDown
                | NodeOutOfService
                | NodeRecovered
                | InstanceTypeChanged
                | DeletingNode
                | LeaderElection
                | EnsuringLoadBalancer
                | EnsuredLoadBalancer
                | UpdatedLoadBalancer
                | DeletingLoadBalancer
                | DeletedLoadBalancer
                | ReleasedLoadBalancer
        )
    }

    /// Whether a standby logs this too, which raises no Event.
    pub(super) fn is_logged_where_it_arises(self) -> bool {
        use Reason::*;
        matches!(
            self,
            ControllersNotRun
                | RoutesNotCreated
                | CloudConfigInvalid
                | CloudCredentialsRefused
                | CloudSettingsRefused
        )
    }

    /// The name under which the Go controllers report the same kind of thing.
    pub fn component(self) -> &'static str {
        use Reason::*;
        match self {
            Synced | NodeAdopted | InstanceTypeChanged | InitializationFailed | NodeSkipped
            | NodeUpdateFailed | InvalidCloudLabel | ZoneChanged => "cloud-node-controller",
            NodeShutdown | NodeShuttingDown | NodeOutOfService | NodeRecovered | DeletingNode
            | InstanceGone | DeletionHeld | DeletingNodeFailed => "cloud-node-lifecycle-controller",
            LeaderElection
            | ControllersNotRun
            | RoutesNotCreated
            | CloudConfigInvalid
            | CloudCredentialsRefused
            | CloudSettingsRefused
            | NoNodesManaged => "cloud-controller-manager",
            EnsuringLoadBalancer
            | EnsuredLoadBalancer
            | UpdatedLoadBalancer
            | DeletingLoadBalancer
            | DeletedLoadBalancer
            | ReleasedLoadBalancer
            | SyncLoadBalancerFailed
            | DeleteLoadBalancerFailed
            | UnAvailableLoadBalancer
            | LoadBalancerRefused
            | LoadBalancerDiffers
            | LoadBalancerDown
            | LoadBalancerDegraded => "service-controller",
            FailedToCreateRoute | FailedToSyncRoutes | ForeignRoutesKept => "route_controller",
        }
    }
}

/// What one Event says.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Notice {
    pub reason: Reason,
    pub message: String,
    /// Which of the reason's causes applies, where `doctor` tells them apart. The message's wording may change.
    #[serde(skip)]
    pub cause: Option<String>,
}

impl Notice {
    pub fn new(reason: Reason, message: impl AsRef<str>) -> Self {
        Self { reason, message: printable(message.as_ref()), cause: None }
    }

    pub fn with_cause(self, cause: &str) -> Self {
        Self { cause: Some(cause.into()), ..self }
    }

    pub fn has_cause(&self, cause: &str) -> bool {
        self.cause.as_deref() == Some(cause)
    }

    pub(super) fn log(&self, subject: Option<&Subject>) {
        let Self { reason, message, .. } = self;
        let node = subject.and_then(Subject::node);
        let service = subject.and_then(Subject::service);
        if reason.is_warning() {
            tracing::warn!(node, service, ?reason, "{message}");
        } else {
            tracing::info!(node, service, ?reason, "{message}");
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_lists_every_reason() {
        let (_, variants) = include_str!("notice.rs").split_once("pub enum Reason {").unwrap();
        let reasons: Vec<_> = variants.split('}').next().unwrap().split_whitespace().collect();
        assert!(reasons.contains(&"Synced,"));
        for reason in reasons {
            let row = format!("| `{}` |", reason.trim_end_matches(','));
            assert!(include_str!("../../../docs/troubleshooting.md").contains(&row), "{row}");
        }
    }
}
