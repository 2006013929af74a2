//! The controller, with the providers that this build includes.

use std::{io, process::ExitCode};

fn main() -> io::Result<ExitCode> {
    // The work is waiting on two APIs; one thread does it with the least memory.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let status = runtime.block_on(ccm_rs::run(vec![
        #[cfg(feature = "aws")]
        Box::new(ccm_aws::Aws::default()),
        #[cfg(feature = "openstack")]
        Box::new(ccm_openstack::OpenStack::default()),
        Box::new(ccm_fake::Fake::default()),
    ]));
    // A library may still be waiting for a file or a name server, which must not delay the exit.
    runtime.shutdown_background();
    Ok(status)
}
