//! Counts each fetch of credentials. The SDK keeps them until they are about to expire.

use std::sync::Arc;

use aws_credential_types::provider::{ProvideCredentials, future};
use ccm_provider::error_chain;

use crate::{failure::is_refusal, metrics::Metrics};

#[derive(Debug)]
pub struct CountingCredentialsProvider<P>(pub P, pub Arc<Metrics>);

impl<P: ProvideCredentials> ProvideCredentials for CountingCredentialsProvider<P> {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(async {
            let credentials = self.0.provide_credentials().await;
            self.1.count_login(match &credentials {
                Ok(_) => "accepted",
                Err(error) if is_refusal(&error_chain(error)) => "refused",
                Err(_) => "failed",
            });
            credentials
        })
    }
}
