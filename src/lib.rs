//! A Kubernetes cloud controller manager.
//!
//! To add a cloud, implement [`provider::Factory`] and [`provider::Provider`], and call [`run`]
//! from your own `main`.

mod cli;
mod cloud;
mod controllers;
mod diagnosis;
mod kubernetes;
mod logging;
mod manager;
mod metrics;
mod serving;
#[cfg(test)]
mod simulation;
mod task;
mod text;

use std::{fs::OpenOptions, io::Write, process::ExitCode, sync::Arc};

pub use ccm_provider as provider;
use cli::{Command, Request};
use provider::Factory;

/// Runs the `cloud-controller-manager` command line with these providers, until it is done or the
/// process is told to stop. Sets up logging and signal handling, so call it once, from `main`.
pub async fn run(providers: Vec<Box<dyn Factory>>) -> ExitCode {
    // rustls refuses to choose when a build holds two backends. An earlier choice stands.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();

    let names: Vec<_> = providers.iter().map(|factory| factory.name()).collect();
    let arguments = std::env::args_os().skip(1).map(|argument| argument.to_string_lossy().into_owned());
    let options = match cli::parse(cli::with_controllers_flags(arguments.collect()), &names) {
        Ok(Request::Work(options)) => options,
        Ok(Request::Print(text)) => {
            let _ = writeln!(std::io::stdout(), "{text}");
            return ExitCode::SUCCESS;
        }
        Err(problems) => return refuse(&problems),
    };

    let chosen =
        providers.into_iter().find(|factory| Some(factory.name()) == options.cloud.provider.as_deref());
    let chosen: Option<Arc<dyn Factory>> = chosen.map(Arc::from);
    let outcome = match (&options.command, chosen) {
        (Command::Run, Some(factory)) => manager::run(&options, factory).await.map(|()| ExitCode::SUCCESS),
        (Command::Plan(format), Some(factory)) => diagnosis::plan(&options, factory, *format).await,
        (Command::Run | Command::Plan(_), None) => Err(vec![cli::provider_required(&names)]),
        (Command::Doctor(format), factory) => diagnosis::doctor(&options, factory, *format).await,
        (Command::Explain(node, format), factory) => {
            diagnosis::explain(&options, factory, node, *format).await
        }
        #[cfg(feature = "load-balancers")]
        (Command::ExplainService(namespace, name, format), factory) => {
            diagnosis::explain_service(&options, factory, namespace.as_deref(), name, *format).await
        }
        #[cfg(not(feature = "load-balancers"))]
        (Command::ExplainService(..), _) => {
            Err(vec!["this build lacks the Cargo feature load-balancers".into()])
        }
    };
    outcome.unwrap_or_else(|problems| refuse(&problems))
}

fn refuse(problems: &[String]) -> ExitCode {
    let report: String =
        problems.iter().map(|problem| format!("error: {}\n", text::printable(problem))).collect();
    let _ = std::io::stderr().write_all(report.as_bytes());
    // `kubectl logs` does not work on an uninitialized node, but the pod's status does.
    if let Ok(mut file) = OpenOptions::new().write(true).open("/dev/termination-log") {
        let _ = file.write_all(report.as_bytes());
    }
    ExitCode::from(2)
}
