//! One write, and the record of it: log lines, Events and counters.

use tokio::time::Instant;

use crate::{
    controllers::node::{
        context::Context,
        rules::{Binding, Plan, Write},
    },
    kubernetes::{
        client::ApiError,
        events::{Notice, Reason, Subject},
        nodes::{Node, Taint},
    },
};

/// How a write ended.
pub enum Written {
    /// The cache has a newer Node, from this write or from the one that it conflicted with.
    Updated,
    Deleted,
    /// The write was throttled until its evidence was too old.
    Expired,
    /// There is no point in going on from the same observation.
    Abandoned,
    /// The write failed. `is_lasting` says whether the cause may lie with this node, so that trying again soon
    /// would not help.
    Failed {
        warning: Notice,
        is_lasting: bool,
    },
}

/// Writes one Node, and records each write in the log, in Events and in counters.
#[derive(Default)]
pub struct RecordedWriter {
    /// The Event for a deletion that was sent and may have been made.
    unconfirmed_deletion: Option<Box<(Subject, Notice)>>,
}

impl RecordedWriter {
    pub async fn write(
        &mut self,
        context: &Context,
        node: &Node,
        plan: &Plan,
        write: Write<'_>,
        expiry: Option<Instant>,
    ) -> Written {
        if write == Write::Delete {
            return self.delete(context, node, plan, expiry).await;
        }
        if write.evicts(node) {
            let evicts = |notice: &&Notice| {
                matches!(notice.reason, Reason::NodeShuttingDown | Reason::NodeOutOfService)
            };
            let why = plan.notices.iter().find(evicts).map(|notice| &notice.message);
            // Pods cannot be brought back, so as with a deletion the record comes first.
            tracing::info!(node = node.name, why, "sending an eviction");
        }
        let reply = match context.writer.write(node, write, expiry).await {
            Err(error) if error.is_conflict() => return catch_up(context, node, write).await,
            Err(error) => return failure(node, write, &error),
            Ok(reply) => reply.unwrap_or_else(|| node.clone()),
        };
        let was_kept = write.was_kept(node, &reply);
        let was_initialized = node.is_uninitialized() && !reply.is_uninitialized();
        context.shared.nodes.update(reply);
        if was_kept || was_initialized {
            announce(context, node, plan, write);
        }
        if was_kept {
            return Written::Updated;
        }
        let message = format!(
            "The API server accepted a write to this Node but did not keep all of it. Look for a mutating webhook. \
             The plan was to {}",
            plan.changes(node).join("; ")
        );
        Written::Failed { warning: Notice::new(Reason::NodeUpdateFailed, message), is_lasting: true }
    }

    /// Records the deletion that was sent. Call this once the Node is seen to be deleted.
    pub fn confirm_deletion(&mut self, context: &Context) {
        if let Some((subject, notice)) = self.unconfirmed_deletion.take().map(|deletion| *deletion) {
            context.metrics.deletions.inc();
            context.recorder.record(subject, notice);
        }
    }

    /// Drops the record of a deletion that was sent. Call this once the Node is seen to live on.
    pub fn forget_deletion(&mut self) {
        self.unconfirmed_deletion = None;
    }

    async fn delete(
        &mut self,
        context: &Context,
        node: &Node,
        plan: &Plan,
        expiry: Option<Instant>,
    ) -> Written {
        let notice = plan.notices.iter().find(|notice| notice.reason == Reason::DeletingNode);
        // The log line comes first, since the reply may be lost and the process may not outlive the request.
        tracing::info!(node = node.name, why = notice.map(|notice| &notice.message), "sending a deletion");
        let result = context.writer.write(node, Write::Delete, expiry).await;
        if result.as_ref().err().is_none_or(ApiError::is_inconclusive) {
            self.unconfirmed_deletion = notice.map(|notice| Box::new((node.as_subject(), notice.clone())));
        }
        match result {
            Ok(_) => {
                self.confirm_deletion(context);
                Written::Deleted
            }
            // Whatever changed may be a recovery, so a deletion starts again from a new lookup.
            Err(error) if error.is_conflict() => Written::Abandoned,
            Err(error) => failure(node, Write::Delete, &error),
        }
    }
}

async fn catch_up(context: &Context, node: &Node, write: Write<'_>) -> Written {
    match context.writer.read(node).await {
        Ok(latest) if latest.uid != node.uid => Written::Abandoned,
        Ok(latest) => {
            context.shared.nodes.update(latest);
            Written::Updated
        }
        Err(error) => failure(node, write, &error),
    }
}

fn announce(context: &Context, node: &Node, plan: &Plan, write: Write) {
    let is_addresses = matches!(write, Write::Addresses(_));
    if !is_addresses {
        if plan.binding == Some(Binding::Initialize) {
            context.metrics.count_initialization(node);
        }
        if write.evicts(node) && !node.taints.iter().any(Taint::is_our_eviction) {
            context.metrics.evictions.inc();
        }
        for notice in plan.notices.iter().filter(|notice| !notice.reason.is_warning()) {
            context.recorder.record(node.as_subject(), notice.clone());
        }
    }
    // A binding has been logged with its Event.
    if plan.binding.is_none() {
        let mut changes = plan.changes(node);
        if is_addresses {
            changes.truncate(1);
        }
        tracing::info!(node = node.name, "updated: {}", changes.join("; "));
    }
}

fn failure(node: &Node, write: Write, error: &ApiError) -> Written {
    let (reason, action) = match (error, write) {
        (ApiError::OutOfDate, _) => return Written::Expired,
        (ApiError::NotLeader, _) => return Written::Abandoned,
        _ if error.is_not_found() => return Written::Abandoned,
        (_, Write::Delete) => (Reason::DeletingNodeFailed, "delete"),
        _ if node.is_uninitialized() => (Reason::InitializationFailed, "initialize"),
        _ => (Reason::NodeUpdateFailed, "update"),
    };
    let message =
        format!("Cannot {action} this node: {error}. Check the controller's RBAC and any admission policy");
    let is_lasting = !error.is_throttled() && !matches!(error, ApiError::Transport(_));
    Written::Failed { warning: Notice::new(reason, message), is_lasting }
}
