//! The folder of a lab script, and the processes that run in it.

use std::{
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use super::{free_ports, in_repository, output_of};

/// A lab that is up until this is dropped, or until the test process ends in any way.
pub struct LabFolder {
    script: PathBuf,
    pub path: PathBuf,
    /// The first of its ports.
    pub port: u16,
    /// A shell that ends the lab once its input closes.
    cleaner: Child,
}

impl LabFolder {
    pub fn start(script: &str) -> Self {
        let script = in_repository(script);
        let path = tempfile::tempdir().unwrap().keep();
        let mut cleaner = Command::new("sh");
        cleaner.args(["-c", r#"cat; "$0" "$1" down && rm -rf "$1""#]).arg(&script).arg(&path);
        cleaner.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        let lab = Self { script, path, port: free_ports(), cleaner: cleaner.spawn().unwrap() };
        output_of(lab.script("up").arg(lab.port.to_string()));
        lab
    }

    pub fn script(&self, action: &str) -> Command {
        let mut command = Command::new(&self.script);
        command.arg(&self.path).arg(action);
        command
    }
}

impl Drop for LabFolder {
    /// Waiting for a child closes its input.
    fn drop(&mut self) {
        let _ = self.cleaner.wait();
    }
}
