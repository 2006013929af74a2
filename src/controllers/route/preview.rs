//! What a pass would do, for `--dry-run`, `plan`, `explain` and `doctor`.

use ccm_provider::{Provider, route::Survey};

use super::{
    condition,
    rules::{Plan, decide},
    view::{Scope, View},
};
use crate::{cloud::guard, kubernetes::nodes::Node, text::printable};

#[derive(Debug, Default, PartialEq)]
pub struct Preview {
    /// Each node of ours that has a range.
    pub nodes: Vec<NodePreview>,
    /// The writes that take stale routes away.
    pub removals: Vec<String>,
    pub foreign: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub struct NodePreview {
    pub name: String,
    pub changes: Vec<String>,
    pub problem: Option<String>,
}

pub async fn survey(provider: &dyn Provider, view: &View) -> Result<Survey, String> {
    let cloud = provider.routes().ok_or("--manage-routes does nothing, since this provider has no routes")?;
    let survey = guard(async { cloud.survey(&view.cluster).await }).await.flatten();
    survey.map_err(|cause| printable(&format!("cannot read the routes: {cause}")))
}

/// Unlike a running controller, this knows of no node that has been deleted.
pub async fn preview(provider: &dyn Provider, nodes: &[Node], scope: &Scope) -> Result<Preview, String> {
    let view = View::of(nodes, scope, provider);
    Ok(Preview::of(&decide(&view, &survey(provider, &view).await?), nodes))
}

impl Preview {
    pub(super) fn of<'a>(plan: &Plan, nodes: impl IntoIterator<Item = &'a Node>) -> Self {
        let shown = |texts: &[String]| Vec::from_iter(texts.iter().map(|text| printable(text)));
        let of_node = |node: &Node| {
            let plan = plan.nodes.get(&node.uid)?;
            let (mut changes, has_problem) = (shown(&plan.changes()), plan.problem.is_some());
            changes.extend((!condition::says(node, has_problem)).then(|| condition::describe(has_problem)));
            Some(NodePreview {
                name: node.name.clone(),
                changes,
                problem: plan.problem.as_deref().map(printable),
            })
        };
        Self {
            nodes: nodes.into_iter().filter_map(of_node).collect(),
            removals: shown(&plan.removals()),
            foreign: shown(&plan.foreign),
        }
    }

    pub(super) fn log(&self) {
        for change in &self.removals {
            tracing::info!("dry run: would {change}");
        }
        for NodePreview { name, changes, .. } in self.nodes.iter().filter(|node| !node.changes.is_empty()) {
            tracing::info!(node = name, "dry run: would {}", changes.join("; "));
        }
    }
}
