//! Either stand-in cloud, behind one face. Machines are known by their numbers, from 1.

use std::time::Duration;

use mock_clouds::{
    Mock,
    ec2::{Ec2, Instance},
    openstack::{OpenStack, PASSWORD, Server},
};

const LATENCY: Duration = Duration::from_millis(100);

pub enum Cloud {
    Aws(Mock<Ec2>),
    OpenStack(Mock<OpenStack>),
}

impl Cloud {
    pub async fn start(provider: &str, machines: u32) -> Self {
        if provider == "aws" {
            let mock = Mock::start(Ec2 {
                instances: (1..=machines).map(Instance::numbered).collect(),
                ..Ec2::default()
            })
            .await;
            mock.set_latency(LATENCY);
            Self::Aws(mock)
        } else {
            let mock = Mock::start(OpenStack {
                servers: (1..=machines).map(Server::numbered).collect(),
                keeps_old_tokens: true,
                ..OpenStack::default()
            })
            .await;
            mock.set_latency(LATENCY);
            Self::OpenStack(mock)
        }
    }

    /// `VPC`, `SubnetID` and `search-order` keep the Go controllers off the metadata service.
    pub fn config(&self) -> String {
        match self {
            Self::Aws(Mock { url, .. }) => format!(
                "[Global]\nZone=us-east-1a\nVPC=vpc-1\nSubnetID=subnet-1\nKubernetesClusterID=test\n\
                 [ServiceOverride \"1\"]\nService=EC2\nRegion=us-east-1\nSigningRegion=us-east-1\nURL={url}\n"
            ),
            Self::OpenStack(Mock { url, .. }) => format!(
                "[Global]\nauth-url={url}/v3\nuser-id=u\npassword={PASSWORD}\ntenant-id=p\nregion=RegionOne\n\
                 [Metadata]\nsearch-order=configDrive\n"
            ),
        }
    }

    pub fn node_name(&self, number: u32) -> String {
        match self {
            Self::Aws(_) => Instance::numbered(number).dns_name,
            Self::OpenStack(_) => Server::numbered(number).name,
        }
    }

    pub fn stop(&self, number: u32) {
        self.set_state(number, "stopped", "SHUTOFF");
    }

    pub fn terminate(&self, number: u32) {
        self.set_state(number, "terminated", "DELETED");
    }

    /// Polls are left out, since their number follows the time and not the work.
    pub fn take_call_count(&self) -> usize {
        let polls = self.count_polls();
        self.take_count_with_polls() - polls
    }

    pub fn take_count_with_polls(&self) -> usize {
        match self {
            Self::Aws(mock) => mock.take_count(),
            Self::OpenStack(mock) => mock.take_count(),
        }
    }

    fn count_polls(&self) -> usize {
        match self {
            Self::Aws(mock) => mock.calls("instance-state-name").len(),
            // The search for a deleted server is sorted too, but goes back to a fixed year.
            Self::OpenStack(mock) => {
                mock.calls("updated_at").iter().filter(|call| !call.mentions("2010-")).count()
            }
        }
    }

    fn set_state(&self, number: u32, in_ec2: &str, in_nova: &str) {
        let index = number as usize - 1;
        match self {
            Self::Aws(mock) => mock.with(|ec2| ec2.instances[index].state = in_ec2.into()),
            Self::OpenStack(mock) => {
                mock.with(|nova| nova.server(&Server::numbered(number).id).status = in_nova.into())
            }
        }
    }
}
