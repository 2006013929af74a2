//! The real SDK against a scripted loopback server.

mod changes;
mod describing;
mod faults;
mod matching;
#[cfg(feature = "routes")]
mod routes;
mod setup;

use std::{net::IpAddr, sync::Arc};

use aws_credential_types::{Credentials, provider::SharedCredentialsProvider};
use ccm_conformance::{Cloud, Machine, outline};
use ccm_provider::{Answer, Factory, Provider, Query, Setup, SetupError, async_trait};
use mock_clouds::{
    Mock,
    ec2::{self, Ec2, Instance},
};

use crate::Aws;

const IN_CLUSTER: &str = "Region=us-east-1\nKubernetesClusterID=test";

fn factory() -> Aws {
    let credentials = Credentials::new("KEYStatic", "secret", None, None, "test");
    Aws { credentials: Some(SharedCredentialsProvider::new(credentials)), ..Aws::default() }
}

async fn start(instances: impl IntoIterator<Item = Instance>) -> Mock<Ec2> {
    Mock::start(Ec2 { instances: instances.into_iter().collect(), ..Ec2::default() }).await
}

/// Every endpoint is the mock's, the metadata service's included.
async fn build(
    aws: &Aws,
    mock: &Mock<Ec2>,
    global: &str,
    environment: &[(&str, &str)],
) -> Result<Arc<dyn Provider>, SetupError> {
    let endpoint = |service| {
        format!("[ServiceOverride \"{service}\"]\nService={service}\nRegion=us-east-1\nURL={}\n", mock.url)
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("[Global]\n{global}\n{}{}", endpoint("ec2"), endpoint("STS"))).unwrap();
    let mut setup = Setup::new(Some(file.path().into()))
        .with_routes(mock.with(|ec2| !ec2.route_tables.is_empty()))
        .with_environment([("AWS_EC2_METADATA_SERVICE_ENDPOINT", &mock.url)])
        .with_environment(environment.iter().copied());
    aws.build(&mut setup).await
}

async fn provider(mock: &Mock<Ec2>, global: &str) -> Arc<dyn Provider> {
    build(&factory(), mock, global, &[]).await.unwrap()
}

fn by_id(number: u32) -> Query {
    Query::new("node").with_provider_id(Instance::numbered(number).provider_id())
}

async fn outlines(provider: &dyn Provider, queries: &[Query]) -> Vec<String> {
    provider.lookup(queries).await.iter().map(outline).collect()
}

async fn answer(provider: &dyn Provider, query: Query) -> Answer {
    provider.lookup(&[query]).await.remove(0)
}

async fn found(provider: &dyn Provider, query: Query) -> ccm_provider::Instance {
    match answer(provider, query).await {
        Answer::Found(instance) => *instance,
        other => panic!("{other:?}"),
    }
}

struct Account(Mock<Ec2>);

#[async_trait]
impl Cloud for Account {
    async fn provider(&mut self) -> Arc<dyn Provider> {
        provider(&self.0, IN_CLUSTER).await
    }
    async fn launch(&mut self, ip: IpAddr) -> Machine {
        let IpAddr::V4(ip) = ip else { panic!("{ip}") };
        let instance = Instance::numbered(u32::from(ip) - 0x0a00_0000);
        self.0.with(|ec2| ec2.instances.push(instance.clone()));
        Machine { provider_id: instance.provider_id(), node_name: instance.dns_name }
    }
    async fn stop(&mut self, machine: &Machine) {
        self.0.with(|ec2| ec2.instance(&machine.provider_id).state = "stopped".into());
    }
    async fn terminate(&mut self, machine: &Machine) {
        self.0.with(|ec2| ec2.instance(&machine.provider_id).state = "terminated".into());
    }
    async fn forget(&mut self, machine: &Machine) {
        self.0.with(|ec2| ec2.instances.retain(|instance| instance.provider_id() != machine.provider_id));
    }
    async fn break_down(&mut self) {
        self.0.inject("", usize::MAX, ec2::error(403, "UnauthorizedOperation"));
    }
}

#[tokio::test]
async fn conforms() {
    ccm_conformance::run(&mut Account(start([]).await)).await;
    ccm_conformance::changes::run(&mut Account(start([]).await)).await;
}
