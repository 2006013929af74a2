//! One Service, with its standing Warnings and the controller's plan for it.

use std::{process::ExitCode, sync::Arc};

use anstyle::Style;
use ccm_provider::{Factory, load_balancer::Service};
use serde::Serialize;

use super::{ServiceList, description::LoadBalancer};
use crate::{
    cli::{Format, Options},
    cloud::{GuardedLoadBalancers, GuardedSession},
    controllers::service::{ServiceObject, ServicePreview},
    diagnosis::{
        assessment::{self, CloudAccess},
        explain::{said, sections},
        terminal::{paragraph, print, spinner},
        warnings::Warnings,
    },
    kubernetes::events::Notice,
    text::{list, printable},
};

/// What `explain` says of a Service. The JSON form is a promise to scripts: add to it, and change nothing.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Explanation {
    name: String,
    addresses: Vec<String>,
    ports: Vec<String>,
    /// The load balancer, or `None` if there is none, or the cloud was not asked.
    load_balancer: Option<LoadBalancer>,
    /// What the controller would do, or `None` if the cloud gave no plan.
    changes: Option<Vec<String>>,
    reasons: Vec<String>,
    /// The Warnings that the running controller has standing.
    warnings: Vec<Notice>,
    /// What could not be looked at, and why.
    skipped: Vec<String>,
}

pub async fn explain_service(
    options: &Options,
    factory: Option<Arc<dyn Factory>>,
    namespace: Option<&str>,
    name: &str,
    format: Format,
) -> Result<ExitCode, Vec<String>> {
    let progress = spinner();
    let client = assessment::connect(options)?;
    let nodes = assessment::list_nodes(&client, &progress).await?;
    let service_list = ServiceList::read(&client, &nodes)
        .await
        .map_err(|error| vec![format!("cannot list Services: {error}")])?;
    let object = find(&service_list, namespace, name).map_err(|problem| vec![problem])?;
    let service = &object.service;

    let mut explanation = Explanation::of(service);
    match Warnings::on_services(&client, options).await {
        Ok(warnings) => explanation.warnings = warnings.on_uid(&service.uid).to_vec(),
        Err(error) => explanation.skip(format!("the controller's Warnings: {error}")),
    }
    let mut status = ExitCode::SUCCESS;
    match assessment::reach_cloud(options, factory, &client, &nodes, &progress).await.0 {
        CloudAccess::Working(assessment) => match GuardedLoadBalancers::of(&*assessment.provider) {
            Some(cloud) => {
                let (preview, session) = service_list.preview(&cloud, object).await;
                if let Some(session) = session {
                    explanation.describe(session).await;
                }
                if matches!(preview, ServicePreview::Failed(_)) && explanation.load_balancer.is_none() {
                    status = 2.into();
                }
                explanation.add(preview);
            }
            None => explanation.reasons.push("the provider or its config offers no load balancers".into()),
        },
        CloudAccess::BadConfig(problems) => return Err(problems),
        CloudAccess::Unavailable(why) => explanation.skip(format!("the cloud: {why}")),
        CloudAccess::Refused(cause, _) => {
            explanation.skip(format!("cannot ask the cloud: {cause}"));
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

fn find<'a>(
    service_list: &'a ServiceList,
    namespace: Option<&str>,
    name: &str,
) -> Result<&'a ServiceObject, String> {
    let fits =
        |service: &Service| service.name == name && namespace.is_none_or(|given| given == service.namespace);
    let fitting: Vec<_> = service_list.objects().filter(|object| fits(&object.service)).collect();
    match &fitting[..] {
        [object] => Ok(object),
        [] => {
            Err(format!("there is no Service {name:?} of type LoadBalancer and without a loadBalancerClass"))
        }
        several => Err(format!(
            "name one of these, as service/NAMESPACE/NAME: {}",
            list(several.iter().map(|object| &object.key))
        )),
    }
}

impl Explanation {
    fn of(service: &Service) -> Self {
        Self {
            name: service.to_string(),
            addresses: service.ingress.iter().map(|entry| printable(&entry.to_string())).collect(),
            ports: service.ports.iter().map(ToString::to_string).collect(),
            ..Self::default()
        }
    }

    fn skip(&mut self, what: String) {
        self.skipped.push(printable(&what));
    }

    async fn describe(&mut self, mut session: GuardedSession) {
        match session.describe().await {
            Ok(description) => self.load_balancer = description.map(LoadBalancer::from),
            Err(error) => self.skip(format!("the ports and their members: {error}")),
        }
    }

    fn add(&mut self, preview: ServicePreview) {
        match preview {
            ServicePreview::Planned(planned) => {
                self.reasons = said(&planned.warnings);
                self.changes = Some(planned.changes);
            }
            ServicePreview::NotOurs(why) | ServicePreview::Unsupported(why) => {
                self.changes = Some(Vec::new());
                self.reasons = vec![why];
            }
            ServicePreview::Pending(why) | ServicePreview::Failed(why) => {
                let is_said = self.warnings.iter().any(|warning| warning.message.contains(&why));
                let why = if is_said { "see the Warnings" } else { &why };
                self.skip(format!("what the controller would do: {why}"));
            }
        }
    }

    fn text(&self) -> String {
        let bold = Style::new().bold();
        let changes = match &self.changes {
            Some(changes) if changes.is_empty() => vec!["change nothing".into()],
            changes => changes.clone().unwrap_or_default(),
        };
        let mut lines = vec![
            format!("{bold}{}{bold:#}", self.name),
            paragraph("Address     ", &list(&self.addresses), 12),
            paragraph("Ports       ", &list(&self.ports), 12),
        ];
        lines.extend(self.load_balancer.iter().flat_map(LoadBalancer::lines));
        let warnings = said(&self.warnings);
        let reasons = self.reasons.iter().filter(|reason| !warnings.contains(reason)).cloned().collect();
        lines.extend(sections(&[
            ("Warnings that stand on this Service", &warnings),
            ("The controller would", &changes),
            ("Also", &reasons),
            ("Not checked", &self.skipped),
        ]));
        lines.join("\n")
    }
}
