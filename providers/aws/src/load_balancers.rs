//! No load balancer is made on AWS, which recommends its own controller for that. This only tells whose
//! each Service is.

use std::{convert::Infallible, sync::Arc};

use ccm_provider::{
    Leadership, async_trait,
    load_balancer::{
        Applied, BoxedSession, Claim, Cluster, Error, LoadBalancers, Plan, Service, Session, boxed,
    },
};

const TYPE: &str = "service.beta.kubernetes.io/aws-load-balancer-type";

pub struct LeftToOthers;

impl LoadBalancers for LeftToOthers {
    fn claim(&self, service: &Service) -> Claim {
        let kind = match service.annotation(TYPE) {
            Some("external" | "nlb-ip") => return Claim::ServedBy("the AWS Load Balancer Controller"),
            Some("nlb") => "an NLB of type nlb",
            _ => "a Classic Load Balancer",
        };
        Claim::Unsupported(format!("it asks for {kind}, which only the Go controller makes and deletes"))
    }

    fn open(self: Arc<Self>) -> BoxedSession {
        boxed(Self)
    }
}

#[async_trait]
impl Session for LeftToOthers {
    type Write = Infallible;

    async fn plan(&mut self, _: &Service, _: &dyn Cluster) -> Result<Plan<Infallible>, Error> {
        Err(Error::Refused("load balancers are not managed on AWS".into()))
    }

    async fn apply(&mut self, write: Infallible, _: &dyn Leadership) -> Result<Applied, Error> {
        match write {}
    }
}
