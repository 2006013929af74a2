//! Every flag: its type, its default, and whether it does anything.

/// The type of a flag's value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Bare means true, and a value needs `=`.
    Switch,
    Text,
    Number,
    Duration,
    /// Comma-separated. Repeats add up, and the first use replaces the default.
    List,
}

/// What a flag does here.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// Honoured, and listed by `--help` with this text.
    Shown(&'static str),
    /// Honoured, and listed only by `--help=all`.
    Hidden,
    /// Accepted so that existing manifests start.
    NoEffect,
    /// A security setting that we cannot honour. Refused while serving.
    Unsupported,
}

#[derive(Debug)]
pub struct Flag {
    pub name: &'static str,
    pub kind: Kind,
    pub default: &'static str,
    pub role: Role,
}

use Kind::{Duration, List, Number, Switch, Text};
use Role::{Hidden, NoEffect, Shown, Unsupported};

const fn flag(name: &'static str, kind: Kind, default: &'static str, role: Role) -> Flag {
    Flag { name, kind, default, role }
}

const fn inert(name: &'static str, kind: Kind) -> Flag {
    flag(name, kind, "", NoEffect)
}

#[rustfmt::skip]
pub const GROUPS: &[(&str, &[Flag])] = &[
    ("Cloud", &[
        flag("cloud-provider", Text, "", Shown("One of: {providers}")),
        flag("cloud-config", Text, "", Shown("The provider's config file, read again when it changes")),
        flag("user-agent", List, "", Hidden),
    ]),
    ("Nodes", &[
        flag("controllers", List, "*", Shown("Which of cloud-node and cloud-node-lifecycle to run")),
        flag("node-selector", Text, "", Shown("Leave alone the nodes that this label selector does not match")),
        flag("node-monitor-period", Duration, "5s", Shown("How often a node that is not Ready is looked up")),
        flag("node-status-update-frequency", Duration, "5m", Shown("How often addresses and labels are refreshed")),
        flag("cloud-poll-period", Duration, "5s", Shown("How often to ask the cloud what has changed, or 0 for never")),
        flag("node-labels-from-tags", List, "", Shown("The keys of the instances' tags or metadata to copy to labels")),
        flag("node-deletion-delay", Duration, "0", Shown("How long an instance must be gone before its Node goes")),
        flag("unmatched-node-grace", Duration, "", Shown("Delete a silent node that never matched, after this long")),
        flag("vanished-zone-grace", Duration, "30m", Shown("How long to keep the nodes of a zone that is absent whole")),
        flag("adopt-nodes", Switch, "false", Shown("Also initialize nodes that registered without the taint")),
        flag("out-of-service-taint", Switch, "false", Shown("Move the pods and volumes of silent, powered-off nodes")),
        flag("dry-run", Switch, "false", Shown("Log each change instead of making it, and take no Lease")),
        flag("concurrent-node-syncs", Number, "32", Hidden),
        flag("configure-cloud-routes", Switch, "true", Hidden),
        flag("allocate-node-cidrs", Switch, "false", Hidden),
    ]),
    ("Load balancers", &[
        flag("manage-load-balancers", Switch, "false", Shown("Also serve Services of type LoadBalancer")),
        flag("cluster-name", Text, "kubernetes", Shown("The cluster's name in the names of its load balancers")),
        flag("adopt-load-balancers", Switch, "false", Shown("Let Services take the load balancers of a cluster that was lost")),
        flag("load-balancer-drain-timeout", Duration, "10m", Shown("How long a node that leaves keeps its connections")),
    ]),
    ("Routes", &[
        flag("manage-routes", Switch, "false", Shown("Also keep a cloud route to each node's pods")),
        flag("cluster-cidr", Text, "", Shown("The range of all pods, or one range of each IP family")),
    ]),
    ("API server", &[
        flag("kubeconfig", Text, "", Shown("Credentials to use instead of the pod's service account")),
        flag("context", Text, "", Shown("The kubeconfig's context to use instead of its current one")),
        flag("master", Text, "", Shown("The API server's URL")),
        flag("api-server-fallbacks", List, "", Shown("URLs to try when the usual address does not answer")),
        flag("kube-api-qps", Number, "", Shown("Limit node and Event requests to this many a second")),
        flag("kube-api-burst", Number, "30", Hidden),
    ]),
    ("Leader election", &[
        flag("leader-elect", Switch, "true", Shown("Work only while holding the Lease")),
        flag("leader-elect-resource-name", Text, "cloud-controller-manager", Shown("The Lease's name")),
        flag("leader-elect-resource-namespace", Text, "kube-system", Hidden),
        flag("leader-elect-resource-lock", Text, "leases", Hidden),
        flag("leader-elect-lease-duration", Duration, "15s", Hidden),
        flag("leader-elect-renew-deadline", Duration, "10s", Hidden),
        flag("leader-elect-retry-period", Duration, "2s", Hidden),
    ]),
    ("Health and metrics", &[
        flag("bind-address", Text, "0.0.0.0", Shown("The address to serve HTTPS on")),
        flag("secure-port", Number, "10258", Shown("The port, or 0 for none")),
        flag("tls-cert-file", Text, "", Shown("A certificate to use instead of a self-signed one")),
        flag("tls-private-key-file", Text, "", Shown("Its key")),
        flag("cert-dir", Text, "", Hidden),
        flag("tls-min-version", Text, "", Hidden),
        flag("tls-cipher-suites", List, "", Hidden),
        flag("tls-curve-preferences", List, "", Hidden),
        flag("permit-port-sharing", Switch, "false", Hidden),
        flag("authentication-kubeconfig", Text, "", Hidden),
        flag("authorization-kubeconfig", Text, "", Hidden),
        flag("authorization-always-allow-paths", List, "/healthz,/readyz,/livez", Hidden),
        flag("tls-sni-cert-key", List, "", Unsupported),
        flag("client-ca-file", Text, "", Unsupported),
        flag("requestheader-client-ca-file", Text, "", Unsupported),
    ]),
    ("Output", &[
        flag("v", Number, "0", Shown("Verbosity: 4 adds each lookup")),
        flag("logging-format", Text, "text", Shown("text or json")),
        flag("output", Text, "text", Shown("text or json, for plan, doctor and explain; also -o")),
        flag("version", Switch, "", Shown("Print the version")),
        flag("help", Switch, "", Shown("Print this text; --help=all lists every flag")),
    ]),
    ("Accepted for compatibility", &[
        inert("allow-untagged-cloud", Switch),
        inert("authentication-skip-lookup", Switch),
        inert("authentication-token-webhook-cache-ttl", Duration),
        inert("authentication-tolerate-lookup-failure", Switch),
        inert("authorization-webhook-cache-authorized-ttl", Duration),
        inert("authorization-webhook-cache-unauthorized-ttl", Duration),
        inert("cidr-allocator-type", Text),
        inert("concurrent-node-lifecycle-syncs", Number),
        inert("concurrent-node-status-updates", Number),
        inert("concurrent-service-syncs", Number),
        inert("contention-profiling", Switch),
        inert("controller-start-interval", Duration),
        inert("disable-http2-serving", Switch),
        inert("enable-leader-migration", Switch),
        inert("external-cloud-volume-plugin", Text),
        inert("feature-gates", List),
        inert("http2-max-streams-per-connection", Number),
        inert("kube-api-content-type", Text),
        inert("leader-migration-config", Text),
        inert("log-flush-frequency", Duration),
        inert("log-text-info-buffer-size", Text),
        inert("log-text-split-stream", Switch),
        inert("min-resync-period", Duration),
        inert("node-sync-period", Duration),
        inert("permit-address-sharing", Switch),
        inert("profiling", Switch),
        inert("requestheader-allowed-names", List),
        inert("requestheader-extra-headers-prefix", List),
        inert("requestheader-group-headers", List),
        inert("requestheader-uid-headers", List),
        inert("requestheader-username-headers", List),
        inert("resources", List),
        inert("route-reconciliation-period", Duration),
        inert("tagging-controller-burst-limit", Number),
        inert("tagging-controller-concurrent-node-syncs", Number),
        inert("tagging-controller-enable-batching", Switch),
        inert("tagging-controller-rate-limit", Number),
        inert("tags", List),
        inert("use-service-account-credentials", Switch),
        inert("vmodule", List),
        inert("webhook-bind-address", Text),
        inert("webhook-cert-dir", Text),
        inert("webhook-disable-http2-serving", Switch),
        inert("webhook-secure-port", Number),
        inert("webhook-tls-cert-file", Text),
        inert("webhook-tls-cipher-suites", List),
        inert("webhook-tls-curve-preferences", List),
        inert("webhook-tls-min-version", Text),
        inert("webhook-tls-private-key-file", Text),
        inert("webhook-tls-sni-cert-key", List),
        inert("webhooks", List),
    ]),
];

pub fn all() -> impl Iterator<Item = &'static Flag> {
    GROUPS.iter().flat_map(|(_, flags)| *flags)
}

pub fn find(name: &str) -> Option<&'static Flag> {
    all().find(|flag| flag.name == name)
}

/// The flags that bear on what is done about nodes and Services.
pub fn deciding() -> impl Iterator<Item = &'static Flag> {
    let is_deciding = |title: &str| ["Cloud", "Nodes", "Load balancers", "Routes"].contains(&title);
    GROUPS.iter().filter(move |(title, _)| is_deciding(title)).flat_map(|(_, flags)| *flags)
}
