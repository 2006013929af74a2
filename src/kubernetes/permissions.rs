//! Asks the API server what RBAC allows.

use std::time::Duration;

use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec, SubjectAccessReview,
    SubjectAccessReviewSpec,
};
use kube::Client;

use super::client::{ApiError, Collection, DEADLINE};
use crate::{logging::ThrottledLog, text::list};

#[derive(Clone, Debug, PartialEq)]
pub struct Permission {
    pub verb: &'static str,
    pub group: &'static str,
    /// The resource, with any subresource after a slash.
    pub resource: &'static str,
    pub namespace: Option<String>,
    pub name: Option<String>,
}

impl std::fmt::Display for Permission {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        match &self.namespace {
            Some(namespace) => write!(f, " in {namespace}"),
            None => Ok(()),
        }
    }
}

impl Permission {
    fn attributes(&self) -> ResourceAttributes {
        let (resource, subresource) = self.resource.split_once('/').unwrap_or((self.resource, ""));
        ResourceAttributes {
            verb: Some(self.verb.into()),
            group: Some(self.group.into()),
            resource: Some(resource.into()),
            subresource: Some(subresource.into()),
            namespace: self.namespace.clone(),
            name: self.name.clone(),
            ..ResourceAttributes::default()
        }
    }

    fn review_of(&self, namespace: &str, service_account: &str) -> SubjectAccessReviewSpec {
        let groups = [
            "system:authenticated",
            "system:serviceaccounts",
            &format!("system:serviceaccounts:{namespace}"),
        ];
        SubjectAccessReviewSpec {
            resource_attributes: Some(self.attributes()),
            user: Some(format!("system:serviceaccount:{namespace}:{service_account}")),
            groups: Some(groups.map(str::to_owned).into()),
            ..SubjectAccessReviewSpec::default()
        }
    }
}

/// The permissions that a service account, given as namespace and name, lacks; or else that the caller lacks.
pub async fn missing(
    client: &Client,
    needed: &[Permission],
    account: Option<(&str, &str)>,
) -> Result<Vec<Permission>, ApiError> {
    let mut missing = Vec::new();
    for permission in needed {
        let is_allowed = match account {
            Some((namespace, name)) => is_allowed(client, permission.review_of(namespace, name)).await?,
            None => is_allowed_to_us(client, permission.attributes()).await?,
        };
        if !is_allowed {
            missing.push(permission.clone());
        }
    }
    Ok(missing)
}

pub async fn is_allowed(client: &Client, spec: SubjectAccessReviewSpec) -> Result<bool, ApiError> {
    let review = SubjectAccessReview { spec, ..Default::default() };
    let call = Collection::of::<SubjectAccessReview>(None).create(&review);
    let review: SubjectAccessReview = call.send(client, DEADLINE).await?;
    Ok(review.status.is_some_and(|status| status.allowed))
}

async fn is_allowed_to_us(client: &Client, attributes: ResourceAttributes) -> Result<bool, ApiError> {
    let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
    let review = SelfSubjectAccessReview { spec, ..Default::default() };
    let call = Collection::of::<SelfSubjectAccessReview>(None).create(&review);
    let review: SelfSubjectAccessReview = call.send(client, DEADLINE).await?;
    Ok(review.status.is_some_and(|status| status.allowed))
}

/// Names the missing verbs until there are none. RBAC often arrives after the pod.
pub async fn report_missing(client: Client, needed: Vec<Permission>) {
    let mut failure_log = ThrottledLog::default();
    loop {
        match missing(&client, &needed, None).await {
            Ok(missing) if missing.is_empty() => {
                return failure_log.end("RBAC now grants everything that is needed");
            }
            Ok(missing) => failure_log.report("RBAC does not allow", &list(missing)),
            // The node watch reports an API server that is down.
            Err(error) => tokio::time::sleep(error.retry_after()).await,
        }
        tokio::time::sleep(Duration::from_secs(10)).await;
    }
}
