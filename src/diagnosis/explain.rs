//! One node, with its standing Warnings, the cloud's view of it and the controller's plan for it.

use std::{process::ExitCode, sync::Arc};

use anstyle::Style;
use ccm_provider::{Answer, Factory, Instance};
use serde::Serialize;

use super::{
    assessment::{self, CloudAccess, Outcome},
    terminal::{paragraph, print, spinner},
    warnings::Warnings,
};
use crate::{
    cli::{Format, Options},
    controllers::node::rules::{cloud_labels, predictions},
    kubernetes::{events::Notice, nodes::Node},
    text::{list, printable},
};

/// What `explain` says of a node. The JSON form is a promise to scripts: add to it, and change nothing.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Explanation {
    name: String,
    ready: String,
    taints: Vec<String>,
    node: MachineFacts,
    cloud: Option<MachineFacts>,
    answer: Option<String>,
    matched_by: Option<String>,
    changes: Vec<String>,
    reasons: Vec<String>,
    /// The Warnings that the running controller has standing, on this node and, in the next field, on itself.
    warnings: Vec<Notice>,
    controller_warnings: Vec<Notice>,
    /// What could not be looked at, and why.
    skipped: Vec<String>,
}

/// The facts about a machine, as the Node or the cloud has them.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct MachineFacts {
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
    instance_type: Option<String>,
    zone: Option<String>,
    region: Option<String>,
    addresses: Vec<String>,
}

pub async fn explain(
    options: &Options,
    factory: Option<Arc<dyn Factory>>,
    name: &str,
    format: Format,
) -> Result<ExitCode, Vec<String>> {
    let progress = spinner();
    let client = assessment::connect(options)?;
    let nodes = assessment::list_nodes(&client, &progress).await?;
    let node = nodes
        .iter()
        .find(|node| node.name == name)
        .ok_or_else(|| vec![format!("there is no node {name:?}")])?;
    let mut explanation = Explanation::of(node);
    match Warnings::read(&client, options).await {
        Ok(warnings) => {
            explanation.warnings = warnings.on_node(node);
            explanation.controller_warnings = warnings.on_lease;
        }
        Err(error) => explanation.skipped.push(printable(&format!("the controller's Warnings: {error}"))),
    }
    let mut status = ExitCode::SUCCESS;
    match assessment::reach_cloud(options, factory, &client, &nodes, &progress).await.0 {
        CloudAccess::Working(assessment) => {
            explanation
                .reasons
                .extend(assessment.exclusion(node).map(|why| format!("the node is not ours: {why}")));
            for outcome in assessment.outcomes(|node| node.name == name, &progress).await {
                explanation.add(&outcome);
            }
            #[cfg(feature = "routes")]
            if let Some(scope) = options.route_scope() {
                explanation.add_routes(
                    node,
                    crate::controllers::route::preview(&*assessment.provider, &nodes, &scope).await,
                );
            }
        }
        CloudAccess::BadConfig(problems) => return Err(problems),
        CloudAccess::Unavailable(why) => explanation.skipped.push(printable(&format!("the cloud: {why}"))),
        CloudAccess::Refused(cause, _) => {
            explanation.skipped.push(printable(&format!("cannot ask the cloud: {cause}")));
            status = 2.into();
        }
    }
    progress.finish_and_clear();
    print(&match format {
        Format::Text => explanation.text(),
        Format::Json => serde_json::to_string_pretty(&explanation).unwrap_or_default(),
    });
    Ok(status)
}

impl Explanation {
    fn of(node: &Node) -> Self {
        Self {
            name: node.name.clone(),
            ready: format!("{:?}", node.ready),
            taints: node
                .taints
                .iter()
                .map(|taint| printable(&format!("{}:{}", taint.key, taint.effect)))
                .collect(),
            node: MachineFacts::new(node.provider_id.as_deref(), cloud_labels(node), &node.addresses),
            ..Self::default()
        }
    }

    fn add(&mut self, Outcome { node, observation, plan }: &Outcome) {
        if let Answer::Found(instance) = &observation.answer {
            let Instance { provider_id, instance_type, zone, region, addresses, matched_by, .. } =
                &**instance;
            self.cloud = Some(MachineFacts::new(
                Some(provider_id),
                [instance_type, zone, region].map(Option::as_deref),
                addresses,
            ));
            self.matched_by = Some(matched_by.to_string());
        }
        self.answer = Some(printable(&observation.answer.to_string()));
        self.changes = plan.changes(node);
        let notices = predictions(plan, Some(&observation.answer))
            .into_iter()
            .map(|(reason, text)| format!("{reason:?}: {text}"));
        self.reasons = notices.chain(plan.reasons.iter().cloned()).collect();
    }

    #[cfg(feature = "routes")]
    fn add_routes(&mut self, node: &Node, preview: Result<crate::controllers::route::RoutePreview, String>) {
        let planned = match preview {
            Ok(preview) => preview.nodes.into_iter().find(|(name, _)| *name == node.name),
            Err(cause) => return self.skipped.push(cause),
        };
        let ranges = list(&node.pod_cidrs);
        self.reasons.push(match &planned {
            Some((_, planned)) => match planned.warnings.first() {
                Some(warning) => format!("{:?}: {}", warning.reason, warning.message),
                None => format!("its pods in {ranges} need a route to its machine"),
            },
            None if node.pod_cidrs.is_empty() => {
                "it gets no route, since it has no podCIDR. kube-controller-manager assigns one under --allocate-node-cidrs".into()
            }
            None => "it gets no route until it is ours and initialized".into(),
        });
        self.changes.extend(planned.into_iter().flat_map(|(_, planned)| planned.changes));
    }

    fn text(&self) -> String {
        let bold = Style::new().bold();
        let ours = self.node.column();
        let theirs = self.cloud.as_ref().map(MachineFacts::column).unwrap_or_default();
        let width = ours.iter().map(|cell| cell.chars().count()).max().unwrap_or(0).max("Node".len());
        let mut lines = vec![
            format!("{bold}{}{bold:#}", self.name),
            format!("{:<12}{}", "Ready", self.ready),
            paragraph("Taints      ", &list(&self.taints), 12),
            paragraph("Cloud       ", self.answer.as_deref().unwrap_or("not asked"), 12),
        ];
        lines.extend(self.matched_by.iter().map(|evidence| format!("{:<12}{evidence}", "Matched by")));
        lines.push(format!("\n{bold}{:<12}{:<width$}  Cloud{bold:#}", "", "Node"));
        for row in 0..ours.len().max(theirs.len()) {
            let heading = ["providerID", "Type", "Zone", "Region", "Addresses"].get(row).unwrap_or(&"");
            let [ours, theirs] = [&ours, &theirs].map(|column| column.get(row).copied().unwrap_or_default());
            lines.push(format!("{heading:<12}{ours:<width$}  {theirs}").trim_end().into());
        }
        let is_predicted = self.answer.is_some() || !self.reasons.is_empty();
        let changes = if is_predicted && self.changes.is_empty() {
            &vec!["change nothing".into()]
        } else {
            &self.changes
        };
        lines.extend(sections(&[
            ("Warnings that stand on this node", &said(&self.warnings)),
            ("Warnings that stand on the controller", &said(&self.controller_warnings)),
            ("The controller would", changes),
            ("Why", &self.reasons),
            ("Not checked", &self.skipped),
        ]));
        lines.join("\n")
    }
}

pub fn said(notices: &[Notice]) -> Vec<String> {
    notices.iter().map(|notice| format!("{:?}: {}", notice.reason, notice.message)).collect()
}

/// Each heading that has any items, and those items.
pub fn sections(sections: &[(&str, &Vec<String>)]) -> Vec<String> {
    let bold = Style::new().bold();
    let mut lines = Vec::new();
    for (heading, items) in sections.iter().filter(|(_, items)| !items.is_empty()) {
        lines.push(format!("\n{bold}{heading}{bold:#}"));
        lines.extend(items.iter().map(|item| paragraph("  - ", item, 4)));
    }
    lines
}

impl MachineFacts {
    fn new(
        provider_id: Option<&str>,
        labels: [Option<&str>; 3],
        addresses: &[ccm_provider::Address],
    ) -> Self {
        let [instance_type, zone, region] = labels.map(|value| value.map(printable));
        let addresses = addresses.iter().map(|address| printable(&address.to_string())).collect();
        Self { provider_id: provider_id.map(printable), instance_type, zone, region, addresses }
    }

    fn column(&self) -> Vec<&str> {
        let facts = [&self.provider_id, &self.instance_type, &self.zone, &self.region];
        facts
            .into_iter()
            .map(|fact| fact.as_deref().unwrap_or("-"))
            .chain(self.addresses.iter().map(String::as_str))
            .collect()
    }
}
