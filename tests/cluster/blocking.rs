//! The Lease and signals wait for no file, and not for the log.

use std::{fs::File, path::Path, process::Command};

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

fn make_pipe(path: &Path) {
    output_of(Command::new("mkfifo").arg(path));
}

#[tokio::test]
async fn a_file_that_never_opens_does_not_keep_the_process_from_stopping() {
    let folder = tempfile::tempdir().unwrap();
    let pipe = folder.path().join("pipe");
    make_pipe(&pipe);
    for flag in ["--cloud-config", "--kubeconfig"] {
        let mut controller =
            Controller::spawn(binary().args(["--cloud-provider=fake", "--secure-port=0", flag]).arg(&pipe));
        controller.logs("starting").await;
        controller.signal(Signal::TERM);
        assert!(controller.exit().await.success(), "{flag}");
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn files_that_turn_into_pipes_and_a_log_that_nobody_reads_stop_nothing() {
    let cluster = Cluster::reuse().await;
    cluster.set_inventory(json!({"unlisted": "running"}));
    make_pipe(&cluster.file("log"));
    let unread = File::options().read(true).write(true).open(cluster.file("log")).unwrap();
    let mut command = cluster.command("fake");
    let mut controller =
        Controller::spawn_logging_to(command.arg(cluster.flag("cloud-config", "inventory.yaml")), unread);
    cluster.renewals(1).await;
    for name in ["inventory.yaml", "controller.kubeconfig"] {
        make_pipe(&cluster.file("staged"));
        std::fs::rename(cluster.file("staged"), cluster.file(name)).unwrap();
    }

    // Their lookups log more than a pipe holds.
    cluster.register(many_joining(150)).await;
    cluster.uninitialized_count_is(0).await;
    cluster.renewals(2).await;
    controller.signal(Signal::TERM);
    assert!(controller.exit().await.success());
    assert_eq!(cluster.lease().await["holderIdentity"], "");
}
