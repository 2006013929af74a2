//! From flags to each component's options.

use std::{net::IpAddr, num::NonZeroU16, path::PathBuf, time::Duration};

use ccm_provider::{labels::is_dns_name, route::IpNet};
use http::Uri;

use super::{
    controllers::{self, RouteRequest},
    table::{self, Role},
    values::GivenFlags,
};
use crate::{
    cloud::CloudOptions,
    controllers::node::{
        Periods,
        rules::{Policy, TagLabels},
    },
    kubernetes::{client::ApiOptions, election::ElectionOptions, nodes::Selector},
    logging::LogOptions,
    serving::ServingOptions,
};

/// Everything that the command line says, by component.
#[derive(Debug)]
pub struct Options {
    pub command: Command,
    pub cloud: CloudOptions,
    pub api: ApiOptions,
    pub policy: Policy,
    pub periods: Periods,
    /// How long a load balancer keeps the connections to a node that leaves.
    #[cfg(feature = "load-balancers")]
    pub drain_timeout: Duration,
    pub dry_run: bool,
    /// Leader election, which is off with `--leader-elect=false` or `--dry-run`.
    pub election: Option<ElectionOptions>,
    /// The HTTPS server, which is off with `--secure-port=0`, and for `plan`, `doctor` and `explain`.
    pub serving: Option<ServingOptions>,
    pub logging: LogOptions,
    /// Lines to log at start.
    pub notes: Vec<String>,
    /// Whether the Go controller would serve load balancers with these flags.
    pub asks_for_services: bool,
    /// A warning about controllers that were asked for and are not run.
    pub warning: Option<String>,
    pub routes: Option<RouteRequest>,
    /// The pods' ranges, from `--cluster-cidr`. Empty without `--manage-routes`.
    pub cluster_cidrs: Vec<IpNet>,
    /// The given flags that bear on what is done about nodes and Services, for a command that must judge the same way.
    pub deciding_flags: Vec<(&'static str, String)>,
}

#[derive(Debug, PartialEq)]
pub enum Command {
    Run,
    Plan(Format),
    Doctor(Format),
    Explain(String, Format),
    /// A namespace, if one was given, and a name.
    ExplainService(Option<String>, String, Format),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Text,
    Json,
}

impl Options {
    pub fn manages_load_balancers(&self) -> bool {
        self.cloud.load_balancer_cluster.is_some()
    }

    pub fn manages_routes(&self) -> bool {
        !self.cluster_cidrs.is_empty()
    }

    #[cfg(feature = "routes")]
    pub fn route_scope(&self) -> Option<crate::controllers::route::Scope> {
        if !self.manages_routes() {
            return None;
        }
        let cidrs = self.cluster_cidrs.clone();
        let selector = self.policy.selector.clone();
        Some(crate::controllers::route::Scope { cidrs, selector })
    }

    pub(super) fn read(given: &mut GivenFlags, providers: &[&str]) -> Self {
        let command = command(given);
        let mut cloud = cloud(given, providers, &command);
        let controllers = controllers::read(given);
        // Whoever asks about a Service wants the cloud's view of it, with or without the flag.
        if controllers.manages_load_balancers || matches!(command, Command::ExplainService(..)) {
            cloud.load_balancer_cluster = Some(given.text("cluster-name").unwrap_or_default());
        }
        cloud.adopts_load_balancers = given.switch("adopt-load-balancers");
        cloud.manages_routes = controllers.manages_routes;
        let dry_run = given.switch("dry-run");
        let serving = if command == Command::Run { serving(given) } else { None };
        feature_gates(given);
        let mut notes = given.notes(serving.is_some());
        for flag in ["adopt-load-balancers", "cluster-name", "load-balancer-drain-timeout"] {
            if given.is_set(flag) && !controllers.manages_load_balancers {
                notes.push(format!("--{flag} has no effect without --manage-load-balancers"));
            }
        }
        let poll_period = poll_period(given);
        Self {
            cloud,
            api: api(given),
            policy: Policy {
                initialize: controllers.node,
                lifecycle: controllers.lifecycle,
                selector: selector(given),
                deletion_delay: given.duration("node-deletion-delay").unwrap_or_default(),
                unmatched_grace: given.duration("unmatched-node-grace").filter(|grace| !grace.is_zero()),
                vanished_zone_grace: given.duration("vanished-zone-grace").unwrap_or_default(),
                adopt: given.switch("adopt-nodes"),
                out_of_service: given.switch("out-of-service-taint"),
                acts_early: !poll_period.is_zero(),
                taints_all_down_machines: controllers.manages_load_balancers,
                tag_labels: tag_labels(given),
            },
            periods: Periods {
                monitor: given.positive_duration("node-monitor-period"),
                refresh: given.positive_duration("node-status-update-frequency"),
                poll: poll_period,
            },
            #[cfg(feature = "load-balancers")]
            drain_timeout: given.duration("load-balancer-drain-timeout").unwrap_or_default(),
            election: if given.switch("leader-elect") && !dry_run { Some(election(given)) } else { None },
            logging: LogOptions {
                verbosity: given.parsed("v", "a whole number").unwrap_or_default(),
                json: given.choice("logging-format", &["text", "json"]).as_deref() == Some("json"),
            },
            notes,
            asks_for_services: controllers.service,
            warning: controllers.warning,
            routes: controllers.routes,
            cluster_cidrs: if controllers.manages_routes { cluster_cidrs(given) } else { Vec::new() },
            deciding_flags: given.among(table::deciding()),
            command,
            dry_run,
            serving,
        }
    }
}

fn poll_period(given: &mut GivenFlags) -> Duration {
    let period = given.duration("cloud-poll-period").unwrap_or_default();
    if !period.is_zero() && period < Duration::from_secs(1) {
        given.problems.push("--cloud-poll-period must be 0 or at least 1s".into());
    }
    period
}

fn tag_labels(given: &mut GivenFlags) -> TagLabels {
    let mut labels = TagLabels::default();
    for tag in given.list("node-labels-from-tags") {
        if let Err(cause) = labels.choose(&tag) {
            given.problems.push(format!("--node-labels-from-tags: {cause}"));
        }
    }
    labels
}

fn command(given: &mut GivenFlags) -> Command {
    let is_json = given.choice("output", &["text", "json"]).as_deref() == Some("json");
    let format = if is_json { Format::Json } else { Format::Text };
    let mut words: Vec<_> = given.words.iter().map(String::as_str).collect();
    // The upstream OpenStack chart names the program as the first argument, after our entry point.
    if words.first().is_some_and(|word| word.ends_with("cloud-controller-manager")) {
        words.remove(0);
    }
    let problem = match words.as_slice() {
        [] => return Command::Run,
        ["plan"] => return Command::Plan(format),
        ["doctor"] => return Command::Doctor(format),
        ["explain", "service" | "services" | "svc", service] => return explain_service(service, format),
        ["explain", word] if let Some(("service" | "services" | "svc", service)) = word.split_once('/') => {
            return explain_service(service, format);
        }
        ["explain", node] | ["explain", "node" | "nodes" | "no", node] => {
            let name = ["node/", "nodes/", "no/"].iter().find_map(|kind| node.strip_prefix(kind));
            return Command::Explain(name.unwrap_or(node).into(), format);
        }
        ["explain", ..] => "explain takes the name of one node, or service/NAMESPACE/NAME".into(),
        [.., word @ ("true" | "false")] => {
            format!("unexpected argument {word:?}; a switch is written --flag={word}")
        }
        ["doctor" | "plan", word, ..] | [word, ..] => format!("unexpected argument {word:?}; see --help"),
    };
    given.problems.push(problem);
    Command::Run
}

fn explain_service(text: &str, format: Format) -> Command {
    match text.split_once('/') {
        Some((namespace, name)) => Command::ExplainService(Some(namespace.into()), name.into(), format),
        None => Command::ExplainService(None, text.into(), format),
    }
}

fn cloud(given: &mut GivenFlags, providers: &[&str], command: &Command) -> CloudOptions {
    let choices = providers.join(", ");
    match given.text("cloud-provider").as_deref() {
        Some("external") => given.problems.push(format!(
            "--cloud-provider=external belongs on the kubelet. Here, name the cloud: one of {choices}"
        )),
        None if !matches!(
            command,
            Command::Doctor(_) | Command::Explain(..) | Command::ExplainService(..)
        ) =>
        {
            given.problems.push(provider_required(providers));
        }
        _ => {
            given.choice("cloud-provider", providers);
        }
    }
    CloudOptions {
        provider: given.text("cloud-provider"),
        config: given.text("cloud-config").map(PathBuf::from),
        user_agents: given.list("user-agent"),
        ..CloudOptions::default()
    }
}

pub fn provider_required(providers: &[&str]) -> String {
    format!("--cloud-provider is required: one of {}", providers.join(", "))
}

fn selector(given: &mut GivenFlags) -> Selector {
    let text = given.text("node-selector").unwrap_or_default();
    text.parse().unwrap_or_else(|problem| {
        given.problems.push(format!("--node-selector={text:?}: {problem}"));
        Selector::default()
    })
}

fn cluster_cidrs(given: &mut GivenFlags) -> Vec<IpNet> {
    let text = given.text("cluster-cidr").unwrap_or_default();
    let parsed: Result<Vec<_>, _> = text.split(',').map(|part| part.trim().parse::<IpNet>()).collect();
    match parsed.as_deref() {
        Ok([only]) => vec![only.trunc()],
        Ok([first, second]) if first.addr().is_ipv4() != second.addr().is_ipv4() => {
            vec![first.trunc(), second.trunc()]
        }
        _ => {
            given.problems.push(format!(
                "--manage-routes needs --cluster-cidr to be one range such as 10.244.0.0/16, or one of each IP \
                 family with a comma between, and it is {text:?}"
            ));
            Vec::new()
        }
    }
}

fn feature_gates(given: &mut GivenFlags) {
    for gate in given.list("feature-gates") {
        let value = gate.split_once('=').map(|(_, value)| value.trim().to_ascii_lowercase());
        if !matches!(value.as_deref(), Some("true" | "false" | "t" | "f" | "1" | "0")) {
            given.problems.push(format!("--feature-gates: {gate:?} is not Name=true or Name=false"));
        }
    }
}

fn api(given: &mut GivenFlags) -> ApiOptions {
    let master = given.text("master").and_then(|text| url(given, "master", &text));
    let fallbacks = given.list("api-server-fallbacks");
    let fallbacks: Vec<_> =
        fallbacks.iter().filter_map(|text| url(given, "api-server-fallbacks", text)).collect();
    if let Some(plain) = fallbacks.iter().find(|url| url.scheme_str() != Some("https")) {
        given
            .problems
            .push(format!("--api-server-fallbacks: {plain} is not https, so it cannot be verified"));
    }
    let concurrency = given.parsed::<NonZeroU16>("concurrent-node-syncs", "a whole number from 1 to 65535");
    ApiOptions {
        kubeconfig: given.text("kubeconfig").map(PathBuf::from),
        context: given.text("context"),
        master,
        fallbacks,
        // client-go reads a negative rate as no limit.
        qps: given.parsed("kube-api-qps", "a number").filter(|&qps: &f64| qps > 0.0),
        burst: given.parsed("kube-api-burst", "a whole number").unwrap_or(1),
        concurrency: concurrency.map_or(1, |count| count.get().into()),
    }
}

fn url(given: &mut GivenFlags, flag: &str, text: &str) -> Option<Uri> {
    let with_scheme = if text.contains("://") { text.to_owned() } else { format!("https://{text}") };
    let url =
        with_scheme.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("https" | "http")));
    if url.is_none() {
        given.problems.push(format!("--{flag}: {text:?} is not a URL such as https://10.0.0.1:6443"));
    }
    url
}

fn election(given: &mut GivenFlags) -> ElectionOptions {
    given.choice("leader-elect-resource-lock", &["leases"]);
    let name = dns_name(given, "leader-elect-resource-name");
    let namespace = dns_name(given, "leader-elect-resource-namespace");
    let lease_duration = given.positive_duration("leader-elect-lease-duration");
    let renew_deadline = given.positive_duration("leader-elect-renew-deadline");
    let retry_period = given.positive_duration("leader-elect-retry-period");
    if lease_duration <= renew_deadline {
        given.problems.push("--leader-elect-lease-duration must exceed --leader-elect-renew-deadline".into());
    }
    if renew_deadline <= retry_period.mul_f64(1.2) {
        given
            .problems
            .push("--leader-elect-renew-deadline must exceed 1.2 × --leader-elect-retry-period".into());
    }
    ElectionOptions { name, namespace, lease_duration, renew_deadline, retry_period }
}

fn dns_name(given: &mut GivenFlags, flag: &str) -> String {
    let name = given.text(flag).unwrap_or_default();
    if !is_dns_name(&name) {
        given.problems.push(format!("--{flag}={name:?} is not a lower-case DNS name"));
    }
    name
}

fn serving(given: &mut GivenFlags) -> Option<ServingOptions> {
    let ip = given.parsed("bind-address", "an IP address").unwrap_or(IpAddr::from([0; 4]));
    let port = given.parsed("secure-port", "a port from 0 to 65535").filter(|&port: &u16| port != 0)?;
    for flag in table::all().filter(|flag| flag.role == Role::Unsupported) {
        if given.text(flag.name).is_some() {
            given.problems.push(format!(
                "--{} cannot be honoured: one certificate is served, and clients authenticate by bearer token. \
                 Remove it, or pass --secure-port=0",
                flag.name
            ));
        }
    }
    let path = |flag| given.text(flag).map(PathBuf::from);
    let certificate = path("tls-cert-file");
    let key = path("tls-private-key-file");
    let certificate_dir = path("cert-dir");
    let authentication_kubeconfig = path("authentication-kubeconfig");
    let authorization_kubeconfig = path("authorization-kubeconfig");
    if certificate.is_some() != key.is_some() {
        given.problems.push("--tls-cert-file and --tls-private-key-file must be given together".into());
    }
    let versions = ["VersionTLS10", "VersionTLS11", "VersionTLS12", "VersionTLS13"];
    Some(ServingOptions {
        address: (ip, port).into(),
        share_port: given.switch("permit-port-sharing"),
        certificate: certificate.zip(key),
        certificate_dir,
        tls13_only: given.choice("tls-min-version", &versions).as_deref() == Some("VersionTLS13"),
        cipher_suites: given.list("tls-cipher-suites"),
        curves: curves(given),
        open_paths: given.list("authorization-always-allow-paths"),
        authentication_kubeconfig,
        authorization_kubeconfig,
    })
}

fn curves(given: &mut GivenFlags) -> Vec<u16> {
    let mut curves = Vec::new();
    for text in given.list("tls-curve-preferences") {
        match text.parse() {
            Ok(number) => curves.push(number),
            Err(_) => given
                .problems
                .push(format!("--tls-curve-preferences: {text:?} is not a curve's number, such as 29")),
        }
    }
    curves
}
