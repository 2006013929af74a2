//! The benchmark and the soak test. `hack/bench.sh` runs them where only loopback can be reached.

#![allow(
    clippy::indexing_slicing,
    clippy::unwrap_used,
    reason = "a measurement that fails should stop loudly"
)]

mod cloud;
mod cluster;
mod departures;
mod failover;
mod floor;
mod lab;
mod load_balancers;
mod measure;
mod octavia;
mod process;
mod soak;
#[path = "../../../tests/cluster/support/workload.rs"]
mod workload;

use std::{path::PathBuf, process::ExitCode};

use tokio::signal::unix::{SignalKind, signal};

const USAGE: &str = "\
Usage: hack/bench.sh [OPTION...] [-- CONTROLLER_FLAG...]

  --provider aws|openstack  (aws)
  --nodes N                 Nodes in the cluster (1000)
  --unrelated N             Other instances in the account (0)
  --by-name                 No system UUID is an instance's ID, as on bare metal
  --runs N                  Runs of the floor and of the controller, in turn (3)
  --burst-only              Leave out lone joins, stopped nodes, the change of leader and deletions
  --plan                    Also time the plan command
  --binary PATH             Another controller, such as a Go one
  --failover                Instead: how long a dead machine keeps its traffic and its volume
  --services N              Instead: so many load balancers on the OpenStack stand-in
  --octavia                 Instead, on real Octavia: one Service's calls, and a node that joins ten
  --departures              Instead, as root, with packets: the requests that fail as nodes leave
  --soak MINUTES            Instead: churn, kills and API server restarts, with three replicas";

struct Options {
    provider: String,
    nodes: u32,
    unrelated: u32,
    by_name: bool,
    runs: usize,
    burst_only: bool,
    plan: bool,
    binary: PathBuf,
    services: Option<u32>,
    octavia: bool,
    departures: bool,
    failover: bool,
    soak_minutes: Option<u64>,
    controller_flags: Vec<String>,
}

fn parse() -> Option<Options> {
    let mut options = Options {
        provider: "aws".into(),
        nodes: 1000,
        unrelated: 0,
        by_name: false,
        runs: 3,
        burst_only: false,
        plan: false,
        binary: "cloud-controller-manager".into(),
        services: None,
        octavia: false,
        departures: false,
        failover: false,
        soak_minutes: None,
        controller_flags: Vec::new(),
    };
    let mut arguments = std::env::args().skip(1);
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            "--provider" => {
                options.provider = arguments.next().filter(|name| name == "aws" || name == "openstack")?
            }
            "--nodes" => options.nodes = arguments.next()?.parse().ok().filter(|&nodes| nodes > 0)?,
            "--unrelated" => options.unrelated = arguments.next()?.parse().ok()?,
            "--by-name" => options.by_name = true,
            "--runs" => options.runs = arguments.next()?.parse().ok().filter(|&runs| runs > 0)?,
            "--burst-only" => options.burst_only = true,
            "--plan" => options.plan = true,
            "--binary" => options.binary = arguments.next()?.into(),
            "--services" => options.services = Some(arguments.next()?.parse().ok()?),
            "--octavia" => options.octavia = true,
            "--departures" => options.departures = true,
            "--failover" => options.failover = true,
            "--soak" => options.soak_minutes = Some(arguments.next()?.parse().ok()?),
            "--" => options.controller_flags.extend(arguments.by_ref()),
            _ => return None,
        }
    }
    if options.octavia || options.departures || options.services.is_some() {
        options.provider = "openstack".into();
        // Another controller is given its own flags.
        if options.controller_flags.is_empty() {
            options.controller_flags.push("--manage-load-balancers".into());
        }
    }
    Some(options)
}

#[tokio::main]
async fn main() -> ExitCode {
    let Some(options) = parse() else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    let work = async {
        match (options.soak_minutes, options.services) {
            (Some(minutes), _) => soak::run(&options, minutes).await,
            (None, Some(services)) => load_balancers::run(&options, services).await,
            (None, None) if options.octavia => octavia::run(&options).await,
            (None, None) if options.departures => departures::run(&options).await,
            (None, None) if options.failover => failover::run(&options).await,
            (None, None) => measure::run(&options).await,
        }
    };
    let mut terminate = signal(SignalKind::terminate()).unwrap();
    // Dropping the work ends the processes that it started.
    tokio::select! {
        () = work => ExitCode::SUCCESS,
        _ = tokio::signal::ctrl_c() => ExitCode::from(130),
        _ = terminate.recv() => ExitCode::from(143),
    }
}
