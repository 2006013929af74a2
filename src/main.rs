//! The controller, with the providers that this build includes.

use std::process::ExitCode;

// The work is waiting on two APIs; one thread does it with the least memory.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    ccm_rs::run(vec![
        #[cfg(feature = "aws")]
        Box::new(ccm_aws::Aws::default()),
        #[cfg(feature = "openstack")]
        Box::new(ccm_openstack::OpenStack::default()),
        Box::new(ccm_fake::Fake::default()),
    ])
    .await
}
