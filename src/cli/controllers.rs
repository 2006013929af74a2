//! `--controllers`, and the controllers that are not run here.

use super::values::GivenFlags;

/// The two names under which `--controllers` knows a controller.
#[derive(Clone, Copy, PartialEq)]
struct ControllerNames {
    long: &'static str,
    short: &'static str,
}

const NODE: ControllerNames = ControllerNames { long: "cloud-node-controller", short: "cloud-node" };
const LIFECYCLE: ControllerNames =
    ControllerNames { long: "cloud-node-lifecycle-controller", short: "cloud-node-lifecycle" };
const SERVICE: ControllerNames = ControllerNames { long: "service-lb-controller", short: "service" };
const ROUTE: ControllerNames = ControllerNames { long: "node-route-controller", short: "route" };
const TAGGING: ControllerNames = ControllerNames { long: "tagging-controller", short: "tagging" };

/// A controller that only a flag of its own switches on.
struct OptIn {
    names: ControllerNames,
    flag: &'static str,
    feature: &'static str,
    is_built: bool,
}

const LOAD_BALANCERS: OptIn = OptIn {
    names: SERVICE,
    flag: "manage-load-balancers",
    feature: "load-balancers",
    is_built: cfg!(feature = "load-balancers"),
};
const ROUTES: OptIn =
    OptIn { names: ROUTE, flag: "manage-routes", feature: "routes", is_built: cfg!(feature = "routes") };

/// The entries of `--controllers`: names, names with a `-` before them, and `*`.
struct ControllerList(Vec<String>);

/// Which controllers a command line asks for, and which of them run here.
pub struct Controllers {
    pub node: bool,
    pub lifecycle: bool,
    /// Whether the Go controller would serve load balancers with these flags.
    pub service: bool,
    /// Whether this program serves load balancers. `--controllers` cannot switch that on, since an upgrade must
    /// never start a second writer.
    pub manages_load_balancers: bool,
    /// Whether this program makes routes, which `--controllers` cannot switch on either.
    pub manages_routes: bool,
    pub warning: Option<String>,
    pub routes: Option<RouteRequest>,
}

/// The flag with which a command line asks for cloud routes, without `--manage-routes`. Whether the Go controller would make
/// any also depends on the cloud config.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RouteRequest {
    /// `--allocate-node-cidrs`, which is refused.
    AllocateNodeCidrs,
    /// `--cluster-cidr` alone, which only gets a warning, since manifests often carry it where the CNI routes.
    ClusterCidr,
}

impl RouteRequest {
    pub const REMEDY: &str = "To have them made, pass --manage-routes and --cluster-cidr. If your CNI routes pod \
        traffic, or the Go controller runs `route` beside this one, pass --configure-cloud-routes=false";

    pub fn consequence(self) -> &'static str {
        match self {
            Self::AllocateNodeCidrs => {
                "--allocate-node-cidrs=true asks for cloud routes, which this controller does not create unless told to, \
                 so pod networking would break"
            }
            Self::ClusterCidr => {
                "With --cluster-cidr and routes left on, the Go controller creates cloud routes even without \
                 --allocate-node-cidrs. This controller does not unless told to, so new nodes get no routes and their \
                 pods may be unreachable"
            }
        }
    }

    pub fn message(self) -> String {
        format!("{}. {}", self.consequence(), Self::REMEDY)
    }
}

impl ControllerNames {
    fn matches(self, entry: &str) -> bool {
        let name = entry.strip_prefix('-').unwrap_or(entry);
        name == self.long || name == self.short
    }
}

impl ControllerList {
    fn read(given: &mut GivenFlags) -> Self {
        let entries = given.list("controllers");
        for entry in &entries {
            let is_known =
                [NODE, LIFECYCLE, SERVICE, ROUTE, TAGGING].iter().any(|names| names.matches(entry));
            if !is_known && entry != "*" {
                let known = "cloud-node, cloud-node-lifecycle, service, route, tagging or *";
                given.problems.push(format!("--controllers: {entry:?} is unknown; use {known}"));
            }
        }
        Self(entries)
    }

    /// The entry that decides on this controller, which is the first to name it.
    fn first_for(&self, names: ControllerNames) -> Option<&String> {
        self.0.iter().find(|entry| names.matches(entry))
    }

    fn excludes(&self, names: ControllerNames) -> bool {
        self.first_for(names).is_some_and(|entry| entry.starts_with('-'))
    }

    fn enables(&self, names: ControllerNames) -> bool {
        match self.first_for(names) {
            Some(entry) => !entry.starts_with('-'),
            None => names != TAGGING && self.0.iter().any(|entry| entry == "*"),
        }
    }
}

impl OptIn {
    /// Whether its flag is on. A flag that cannot be honoured is added to the problems.
    fn read(&self, given: &mut GivenFlags, entries: &ControllerList) -> bool {
        let Self { names, flag, feature, is_built } = self;
        if !given.switch(flag) {
            return false;
        }
        if !is_built {
            given.problems.push(format!("--{flag} needs a build with the Cargo feature {feature}"));
        } else if entries.excludes(*names) {
            given.problems.push(format!("--{flag} contradicts -{} in --controllers", names.short));
        }
        true
    }
}

pub fn read(given: &mut GivenFlags) -> Controllers {
    let entries = ControllerList::read(given);
    let manages_load_balancers = LOAD_BALANCERS.read(given, &entries);
    let manages_routes = ROUTES.read(given, &entries);
    if manages_routes && !given.switch("configure-cloud-routes") {
        given.problems.push("--manage-routes contradicts --configure-cloud-routes=false".into());
    }
    let node = entries.enables(NODE);
    let lifecycle = entries.enables(LIFECYCLE);

    let mut not_run = Vec::new();
    if entries.enables(SERVICE) && !manages_load_balancers {
        not_run.push(SERVICE);
    }
    if entries.enables(ROUTE) && !manages_routes {
        not_run.push(ROUTE);
    }
    if entries.enables(TAGGING) {
        not_run.push(TAGGING);
    }
    let runs_any = node || lifecycle || manages_load_balancers || manages_routes;
    let warning = if !not_run.is_empty() {
        Some(warning_about(&not_run))
    } else if !runs_any {
        Some("--controllers enables nothing; add cloud-node,cloud-node-lifecycle".into())
    } else {
        None
    };
    let routes = if not_run.contains(&ROUTE) { route_request(given) } else { None };
    Controllers {
        node,
        lifecycle,
        service: entries.enables(SERVICE),
        manages_load_balancers,
        manages_routes,
        warning,
        routes,
    }
}

fn route_request(given: &mut GivenFlags) -> Option<RouteRequest> {
    if !given.switch("configure-cloud-routes") {
        None
    } else if given.switch("allocate-node-cidrs") {
        Some(RouteRequest::AllocateNodeCidrs)
    } else if given.text("cluster-cidr").is_some() {
        Some(RouteRequest::ClusterCidr)
    } else {
        None
    }
}

fn warning_about(not_run: &[ControllerNames]) -> String {
    let mut opt_in = String::new();
    for part in [LOAD_BALANCERS, ROUTES] {
        if not_run.contains(&part.names) {
            opt_in += &format!(" For {}, see --{} first.", part.feature.replace('-', " "), part.flag);
        }
    }
    let names: Vec<_> = not_run.iter().map(|names| names.short).collect();
    format!(
        "--controllers includes {}, not run here.{opt_in} If you need that, run the Go controller beside this one with \
         --controllers={} --leader-elect-resource-name=cloud-controller-manager-go --secure-port=10268. \
         To end this warning, pass --controllers=cloud-node,cloud-node-lifecycle",
        names.join(" and "),
        names.join(","),
    )
}
