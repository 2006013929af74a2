//! Every Service that has or wants a load balancer, and what the controller would do for each.

use std::collections::HashSet;

use ccm_provider::load_balancer::{Claim, Error, Inventory, Service};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1;
use kube::{Client, core::params::ListParams};

use crate::{
    cloud::{GuardedLoadBalancers, GuardedSession},
    controllers::{
        preview::PlanStatus,
        service::{Backends, ServiceObject, ServicePreview, preview},
    },
    diagnosis::{
        explain::said,
        objects,
        service_report::{ServiceItem, ServiceReport},
    },
    kubernetes::{
        client::{ApiError, Collection},
        nodes::Node,
    },
    text::printable,
};

const SERVICES_AT_ONCE: usize = 8;

pub struct ServiceList {
    /// Every Service, of any type.
    objects: Vec<ServiceObject>,
    /// The UIDs that the cloud has something for, once it has been asked.
    in_the_cloud: HashSet<String>,
    backends: Backends,
}

impl ServiceList {
    pub async fn read(client: &Client, nodes: &[Node]) -> Result<Self, ApiError> {
        let all = Collection::of::<v1::Service>(None);
        let objects = objects::list(client, &all, ListParams::default()).await?;
        Ok(Self { objects, in_the_cloud: HashSet::new(), backends: Backends::of(nodes) })
    }

    /// Adds the Services that have something in the cloud and do not show it.
    pub async fn take_inventory(&mut self, cloud: &GuardedLoadBalancers) -> Result<Inventory, Error> {
        let all: Vec<_> = self.objects.iter().map(|object| object.service.clone()).collect();
        let inventory = cloud.inventory(&all).await?;
        self.in_the_cloud.clone_from(&inventory.service_uids);
        Ok(inventory)
    }

    /// The Services that want a load balancer, or may still have one.
    pub fn objects(&self) -> impl Iterator<Item = &ServiceObject> {
        self.objects
            .iter()
            .filter(|object| object.shows_a_load_balancer() || self.in_the_cloud.contains(&object.uid))
    }

    pub async fn preview(
        &self,
        cloud: &GuardedLoadBalancers,
        object: &ServiceObject,
    ) -> (ServicePreview, Option<GuardedSession>) {
        let services: Vec<_> = self.objects().map(|other| other.service.clone()).collect();
        preview(cloud, object, &self.backends, &services).await
    }

    pub async fn previews(&self, cloud: &GuardedLoadBalancers) -> Vec<(&Service, ServicePreview)> {
        let each = stream::iter(self.objects())
            .map(async |object| (&*object.service, self.preview(cloud, object).await.0));
        each.buffered(SERVICES_AT_ONCE).collect().await
    }

    /// The names of the Services that the provider leaves to the Go controller.
    pub fn unsupported(&self, cloud: &GuardedLoadBalancers) -> HashSet<String> {
        let is_unsupported =
            |object: &&ServiceObject| matches!(cloud.claim(&object.service), Ok(Claim::Unsupported(_)));
        self.objects().filter(is_unsupported).map(|object| object.service.to_string()).collect()
    }

    /// What `plan` says of the Services, and notes about the flags.
    pub async fn report(
        mut self,
        cloud: &GuardedLoadBalancers,
    ) -> Result<(ServiceReport, Vec<String>), Error> {
        let inventory = self.take_inventory(cloud).await?;
        let note =
            |name: &String| printable(&format!("Some load balancers were made under --cluster-name={name}"));
        let notes = inventory.other_cluster_names.iter().map(note).collect();
        let mut report = ServiceReport::default();
        for (service, preview) in self.previews(cloud).await {
            let (status, changes, remarks) = match preview {
                ServicePreview::Planned(planned) => {
                    (planned.status, planned.changes, said(&planned.warnings))
                }
                ServicePreview::Pending(why) | ServicePreview::Failed(why) => {
                    (PlanStatus::NoAnswer, Vec::new(), vec![why])
                }
                ServicePreview::NotOurs(why) | ServicePreview::Unsupported(why) => {
                    (PlanStatus::NotOurs, Vec::new(), vec![why])
                }
            };
            report.counts.add(status);
            if !changes.is_empty() || !remarks.is_empty() {
                report.items.push(ServiceItem { service: service.to_string(), changes, remarks });
            }
        }
        Ok((report, notes))
    }
}
