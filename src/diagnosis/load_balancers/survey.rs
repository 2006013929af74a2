//! Every Service that has or wants a load balancer, and what the controller would do for each.

use std::sync::Arc;

use ccm_provider::load_balancer::Service;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1;
use kube::{Client, core::params::ListParams};

use crate::{
    cloud::GuardedLoadBalancers,
    controllers::{
        preview::PlanStatus,
        service::{Backends, ServiceObject, ServicePreview, preview},
    },
    diagnosis::{
        explain::said,
        objects,
        service_pass::{ServiceItem, ServicePass},
    },
    kubernetes::{
        client::{ApiError, Collection},
        nodes::Node,
    },
};

const SERVICES_AT_ONCE: usize = 8;

pub struct Survey {
    pub services: Vec<Arc<Service>>,
    backends: Backends,
}

impl Survey {
    pub async fn read(client: &Client, nodes: &[Node]) -> Result<Self, ApiError> {
        let all = Collection::of::<v1::Service>(None);
        let objects: Vec<ServiceObject> = objects::list(client, &all, ListParams::default()).await?;
        let services = objects.into_iter().filter_map(|object| object.service).collect();
        Ok(Self { services, backends: Backends::of(nodes) })
    }

    pub async fn preview(&self, cloud: &GuardedLoadBalancers, service: &Service) -> ServicePreview {
        preview(cloud, service, &self.backends, &self.services).await
    }

    pub async fn previews(&self, cloud: &GuardedLoadBalancers) -> Vec<(&Service, ServicePreview)> {
        let each = stream::iter(&self.services)
            .map(async |service| (&**service, self.preview(cloud, service).await));
        each.buffered(SERVICES_AT_ONCE).collect().await
    }

    pub async fn pass(&self, cloud: &GuardedLoadBalancers) -> ServicePass {
        let mut pass = ServicePass::default();
        for (service, preview) in self.previews(cloud).await {
            let (status, changes, remarks) = match preview {
                ServicePreview::Planned(planned) => {
                    (planned.status, planned.changes, said(&planned.warnings))
                }
                ServicePreview::NoAnswer(why) => (PlanStatus::NoAnswer, Vec::new(), vec![why]),
                ServicePreview::NotOurs(why) | ServicePreview::Unsupported(why) => {
                    (PlanStatus::NotOurs, Vec::new(), vec![why])
                }
            };
            pass.counts.add(status);
            if !changes.is_empty() || !remarks.is_empty() {
                pass.items.push(ServiceItem { service: service.to_string(), changes, remarks });
            }
        }
        pass
    }
}
