//! `--controllers`, and the controllers that are not run here.

use super::values::Given;

const NODE: [&str; 2] = ["cloud-node-controller", "cloud-node"];
const LIFECYCLE: [&str; 2] = ["cloud-node-lifecycle-controller", "cloud-node-lifecycle"];
const SERVICE: [&str; 2] = ["service-lb-controller", "service"];
const ROUTE: [&str; 2] = ["node-route-controller", "route"];
const TAGGING: [&str; 2] = ["tagging-controller", "tagging"];

/// A controller that only a flag of its own switches on.
struct OptIn {
    names: [&'static str; 2],
    flag: &'static str,
    feature: &'static str,
    is_built: bool,
}

const OPT_IN: [OptIn; 2] = [
    OptIn {
        names: SERVICE,
        flag: "manage-load-balancers",
        feature: "load-balancers",
        is_built: cfg!(feature = "load-balancers"),
    },
    OptIn { names: ROUTE, flag: "manage-routes", feature: "routes", is_built: cfg!(feature = "routes") },
];

pub struct Controllers {
    pub node: bool,
    pub lifecycle: bool,
    /// Whether the Go controller would serve load balancers with these flags.
    pub service: bool,
    /// Whether this one does. `--controllers` cannot switch that on, since an upgrade must never start a second writer.
    pub manages_load_balancers: bool,
    /// The same holds for routes.
    pub manages_routes: bool,
    pub warning: Option<String>,
    pub routes: Option<RouteRequest>,
}

/// The flag with which a command line asks for cloud routes, without `--manage-routes`. Whether the Go controller would make
/// any also depends on the cloud config.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RouteRequest {
    /// It is refused.
    AllocateNodeCidrs,
    /// It gets a warning, since earlier releases start with it.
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

pub fn read(given: &mut Given) -> Controllers {
    let entries = given.list("controllers");
    for entry in entries.iter().filter(|&entry| entry != "*") {
        if ![NODE, LIFECYCLE, SERVICE, ROUTE, TAGGING].as_flattened().contains(&name_in(entry)) {
            let known = "cloud-node, cloud-node-lifecycle, service, route, tagging or *";
            given.problems.push(format!("--controllers: {entry:?} is unknown; use {known}"));
        }
    }
    let is_enabled = |names: [&str; 2]| match entries.iter().find(|entry| names.contains(&name_in(entry))) {
        Some(first) => !first.starts_with('-'),
        None => names != TAGGING && entries.iter().any(|entry| entry == "*"),
    };

    let [manages_load_balancers, manages_routes] = OPT_IN.map(|part| {
        let OptIn { names, flag, feature, is_built } = part;
        let is_on = given.switch(flag);
        let is_excluded = !is_enabled(names) && entries.iter().any(|entry| names.contains(&name_in(entry)));
        if is_on && !is_built {
            given.problems.push(format!("--{flag} needs a build with the Cargo feature {feature}"));
        } else if is_on && is_excluded {
            given.problems.push(format!("--{flag} contradicts -{} in --controllers", names[1]));
        }
        is_on
    });
    if manages_routes && !given.switch("configure-cloud-routes") {
        given.problems.push("--manage-routes contradicts --configure-cloud-routes=false".into());
    }

    let routes = if manages_routes || !is_enabled(ROUTE) || !given.switch("configure-cloud-routes") {
        None
    } else if given.switch("allocate-node-cidrs") {
        Some(RouteRequest::AllocateNodeCidrs)
    } else {
        given.text("cluster-cidr").map(|_| RouteRequest::ClusterCidr)
    };

    let node = is_enabled(NODE);
    let lifecycle = is_enabled(LIFECYCLE);
    let is_managed =
        |names: [&str; 2]| (names == SERVICE && manages_load_balancers) || (names == ROUTE && manages_routes);
    let is_missing = |&names: &[&str; 2]| is_enabled(names) && !is_managed(names);
    let missing: Vec<_> =
        [SERVICE, ROUTE, TAGGING].into_iter().filter(is_missing).map(|[_, name]| name).collect();
    let opt_in = String::from_iter(
        (OPT_IN.iter().filter(|part| is_missing(&part.names)))
            .map(|part| format!(" For {}, see --{} first.", part.feature.replace('-', " "), part.flag)),
    );
    let warning = if !missing.is_empty() {
        Some(format!(
            "--controllers includes {}, not run here.{opt_in} If you need that, run the Go controller beside this one with \
             --controllers={} --leader-elect-resource-name=cloud-controller-manager-go --secure-port=10268. \
             To end this warning, pass --controllers=cloud-node,cloud-node-lifecycle",
            missing.join(" and "),
            missing.join(","),
        ))
    } else {
        (!node && !lifecycle && !manages_load_balancers && !manages_routes)
            .then(|| "--controllers enables nothing; add cloud-node,cloud-node-lifecycle".into())
    };
    Controllers {
        node,
        lifecycle,
        service: is_enabled(SERVICE),
        manages_load_balancers,
        manages_routes,
        warning,
        routes,
    }
}

fn name_in(entry: &str) -> &str {
    entry.strip_prefix('-').unwrap_or(entry)
}
