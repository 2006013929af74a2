//! The controller, with the providers that this build includes.

use std::process::ExitCode;

// The work is waiting on two APIs; one thread does it with the least memory.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    ccm_rs::run(vec![Box::new(ccm_fake::Fake::default())]).await
}
