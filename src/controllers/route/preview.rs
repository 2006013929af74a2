//! What a pass would do, for `--dry-run`, `plan`, `explain` and `doctor`.

use std::{collections::HashMap, sync::Arc};

use ccm_provider::{Provider, route::Survey};

use super::{
    condition,
    rules::{NodePlan, Plan, decide},
    view::{Scope, View},
};
use crate::{
    cloud::GuardedRoutes,
    controllers::preview::{DryRunLog, PlanStatus, Preview},
    kubernetes::{
        events::{Notice, Reason},
        nodes::Node,
    },
    text::printable,
};

#[derive(Debug)]
pub struct RoutePreview {
    /// Each node of ours that has a range, with its name. One that would get no route has a Warning.
    pub nodes: Vec<(String, Preview)>,
    /// The writes that take stale routes away.
    pub removals: Vec<String>,
    pub foreign: Vec<String>,
}

pub async fn survey(provider: &dyn Provider, view: &View) -> Result<(GuardedRoutes, Survey), String> {
    let cloud = GuardedRoutes::of(provider)
        .ok_or("--manage-routes does nothing, since this provider has no routes")?;
    match cloud.survey(&view.cluster).await {
        Ok(survey) => Ok((cloud, survey)),
        Err(cause) => Err(printable(&format!("cannot read the routes: {cause}"))),
    }
}

/// What a pass would do now. Unlike a running controller, this knows of no node that has been deleted.
pub async fn preview(provider: &dyn Provider, nodes: &[Node], scope: &Scope) -> Result<RoutePreview, String> {
    let view = View::of(nodes, scope, provider);
    let (_, survey) = survey(provider, &view).await?;
    let plan = decide(&view, &survey);
    let shown = |texts: &[String]| texts.iter().map(|text| printable(text)).collect();
    let with_name = |node: &Node| Some((node.name.clone(), of_node(node, plan.nodes.get(&node.uid)?)));
    Ok(RoutePreview {
        nodes: nodes.iter().filter_map(with_name).collect(),
        removals: shown(&plan.removals()),
        foreign: shown(&plan.foreign),
    })
}

fn of_node(node: &Node, plan: &NodePlan) -> Preview {
    let has_problem = plan.problem.is_some();
    let mut changes = plan.changes();
    if !condition::says(node, has_problem) {
        changes.push(condition::describe(has_problem));
    }
    let warnings =
        plan.problem.iter().map(|problem| Notice::new(Reason::FailedToCreateRoute, problem)).collect();
    let shortfall = if has_problem { Some(PlanStatus::NoAnswer) } else { None };
    Preview::new(&changes, warnings, shortfall)
}

/// What `--dry-run` has logged.
#[derive(Default)]
pub struct DryRun {
    removals: DryRunLog,
    /// What has been logged for each node, by UID.
    nodes: HashMap<String, DryRunLog>,
}

impl DryRun {
    pub fn log(&mut self, plan: &Plan, nodes: &[Arc<Node>]) {
        self.removals.log(None, plan.removals(), None);
        self.nodes.retain(|uid, _| plan.nodes.contains_key(uid));
        for node in nodes {
            if let Some(planned) = plan.nodes.get(&node.uid) {
                let log = self.nodes.entry(node.uid.clone()).or_default();
                log.log(Some(&node.as_subject()), of_node(node, planned).changes, None);
            }
        }
    }
}
