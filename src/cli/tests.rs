use std::time::Duration;

use super::*;

fn try_parse(line: &str) -> Result<Request, Vec<String>> {
    parse(line.split(' ').map(str::to_owned), &["aws", "openstack", "fake"])
}

fn options(line: &str) -> Options {
    match try_parse(&format!("--cloud-provider=fake {line}")) {
        Ok(Request::Work(options)) => *options,
        other => panic!("{line}: {other:?}"),
    }
}

fn problems(line: &str) -> Vec<String> {
    try_parse(&format!("--cloud-provider=fake {line}")).expect_err(line)
}

#[test]
fn the_upstream_charts_command_lines_start() {
    let openstack = options(
        "/bin/openstack-cloud-controller-manager --v=2 --cloud-config=/etc/config/cloud.conf --cluster-name=kubernetes --cloud-provider=openstack \
         --use-service-account-credentials=false --controllers=cloud-node,cloud-node-lifecycle,route,service \
         --bind-address=127.0.0.1",
    );
    assert_eq!(openstack.cloud.provider.as_deref(), Some("openstack"));
    assert_eq!(openstack.serving.unwrap().address.to_string(), "127.0.0.1:10258");
    assert!(openstack.warning.unwrap().contains("--controllers=service,route --leader-elect-resource-name"));
    assert_eq!(
        openstack.notes,
        [
            "--cloud-provider is given 2 times; the last value, \"openstack\", is used",
            "--use-service-account-credentials is accepted for compatibility and has no effect",
            "--cluster-name has no effect without --manage-load-balancers",
        ]
    );
    assert!(options("--v=2 --cloud-provider=aws --configure-cloud-routes=false").policy.initialize);
}

#[test]
fn values_are_written_as_for_pflag() {
    for line in ["-v=2", "-v 2", "-v2", "--v 2", "--v=2", "--v=9  -v=2"] {
        assert_eq!(options(line).logging.verbosity, 2, "{line}");
    }
    for (line, elects) in [("", true), ("--leader-elect=F", false), ("--leader-elect=0 --leader-elect", true)]
    {
        assert_eq!(options(line).election.is_some(), elects, "{line}");
    }
    for (text, millis) in [("0", 0), ("90s", 90_000), ("1m30s", 90_000), ("1.5h", 5_400_000), ("2000µs", 2)]
    {
        let delay = options(&format!("--node-deletion-delay {text}")).policy.deletion_delay;
        assert_eq!(delay, Duration::from_millis(millis), "{text}");
    }
    for text in ["", "5", "1d", "-5s", "--5s", "1s0", "s", "99999999999999999999999h", "999999999999h"] {
        assert_eq!(problems(&format!("--node-deletion-delay={text}")).len(), 1, "{text}");
    }
}

#[test]
fn the_first_entry_for_a_controller_decides() {
    for (value, node, lifecycle, warns) in [
        ("*", true, true, true),
        ("cloud-node", true, false, false),
        ("cloud-node-lifecycle-controller --controllers cloud-node-controller", true, true, false),
        ("*,-cloud-node,cloud-node,-service,-route", false, true, false),
        ("cloud-node,tagging", true, false, true),
        ("-route", false, false, true),
    ] {
        let options = options(&format!("--controllers {value}"));
        let read = (options.policy.initialize, options.policy.lifecycle, options.warning.is_some());
        assert_eq!(read, (node, lifecycle, warns), "{value}");
    }
}

#[test]
fn routes_are_asked_for_as_the_go_controller_sees_it() {
    for (flags, expected) in [
        ("--v=1", None),
        ("--allocate-node-cidrs", Some(RouteRequest::AllocateNodeCidrs)),
        ("--allocate-node-cidrs=true --cluster-cidr=10.0.0.0/8", Some(RouteRequest::AllocateNodeCidrs)),
        ("--cluster-cidr=10.0.0.0/8", Some(RouteRequest::ClusterCidr)),
        ("--allocate-node-cidrs --configure-cloud-routes=false", None),
        ("--allocate-node-cidrs --cluster-cidr=10.0.0.0/8 --controllers=*,-route", None),
    ] {
        assert_eq!(options(flags).routes, expected, "{flags}");
    }
}

#[cfg(feature = "routes")]
#[test]
fn routes_are_managed_only_with_their_flag_and_a_range() {
    assert!(!options("--cluster-cidr=nonsense --controllers=route").manages_routes());
    let on = options(
        "--manage-routes --allocate-node-cidrs --cluster-cidr=10.244.3.4/16,fd00::/48 --controllers=route",
    );
    assert_eq!(format!("{:?}", on.cluster_cidrs), "[10.244.0.0/16, fd00::/48]");
    assert_eq!((on.routes, on.warning), (None, None));
    for (flags, cause) in [
        ("--v=1", "needs --cluster-cidr"),
        ("--cluster-cidr=10.244.0.0", "needs --cluster-cidr"),
        ("--cluster-cidr=10.0.0.0/8,11.0.0.0/8", "one of each IP family"),
        ("--cluster-cidr=10.0.0.0/8 --controllers=*,-route", "contradicts -route"),
        ("--cluster-cidr=10.0.0.0/8 --configure-cloud-routes=false", "contradicts --configure"),
    ] {
        assert!(problems(&format!("--manage-routes {flags}"))[0].contains(cause), "{flags}");
    }
}

#[test]
fn the_webhook_flags_of_cloud_provider_1_36_are_accepted() {
    let flags = "--webhook-disable-http2-serving --webhook-tls-cipher-suites=a,b --webhook-tls-curve-preferences=29 \
                 --webhook-tls-min-version=VersionTLS13 --webhook-tls-sni-cert-key=a.crt,a.key:a";
    assert_eq!(options(flags).notes.iter().filter(|note| note.ends_with("has no effect")).count(), 5);
}

#[test]
fn each_refusal_names_its_cause_and_has_an_accepted_twin() {
    for (refused, cause, accepted) in [
        (
            "--cloud-provider=external",
            "belongs on the kubelet",
            "--cloud-provider=external --cloud-provider=aws",
        ),
        ("--cloud-provider=gce", "aws, openstack, fake", "--cloud-provider aws"),
        ("--cloud_provider=aws", "did you mean --cloud-provider", ""),
        ("-kubeconfig x", "did you mean --kubeconfig", "--kubeconfig x"),
        ("--port 0", "unknown flag --port", "--secure-port 0"),
        ("--leader-elect false", "--flag=false", "--leader-elect=false"),
        ("--tls-curve-preferences=X25519", "curve's number", "--tls-curve-preferences=29,23"),
        ("--client-ca-file=ca.crt", "cannot be honoured", "--client-ca-file=ca.crt --secure-port=0"),
        ("--tls-cert-file=a", "together", "--tls-cert-file=a --tls-private-key-file=b"),
        ("--controllers=cloud-nod", "\"cloud-nod\" is unknown", "--controllers=cloud-node"),
        ("--leader-elect-lease-duration=10s", "must exceed", "--leader-elect-lease-duration=137s"),
        ("--leader-elect-resource-lock=endpoints", "leases", "--leader-elect-resource-lock=leases"),
        ("--feature-gates=A", "Name=true", "--feature-gates=A=true,B=false"),
        ("--node-selector=a=(", "--node-selector", "--node-selector=a=b,!c"),
        ("--secure-port=70000", "65535", "--secure-port=443"),
        ("--api-server-fallbacks=http://a", "not https", "--api-server-fallbacks=127.0.0.1:6443"),
        ("--min-resync-period=soon", "duration", "--min-resync-period=12h"),
        ("--kubeconfig", "needs a value", "--kubeconfig="),
    ] {
        let problems = problems(refused);
        assert!(matches!(&problems[..], [only] if only.contains(cause)), "{refused}: {problems:?}");
        options(accepted);
    }
}

#[test]
fn every_problem_is_named_at_once() {
    assert_eq!(try_parse("--nope --v=x --profiling=maybe --logging-format=xml").unwrap_err().len(), 5);
}

#[test]
fn help_is_short_and_the_manual_has_every_flag() {
    let Ok(Request::Print(help)) = try_parse("--nope -h") else { panic!("no help") };
    assert!(help.contains("aws, openstack, fake") && !help.contains("--profiling"), "{help}");
    let manual = include_str!("../../docs/flags.md");
    for flag in table::all() {
        assert!(manual.contains(&format!("`--{}`", flag.name)), "docs/flags.md lacks --{}", flag.name);
    }
}

#[test]
fn each_command_has_its_own_help_and_every_flag_can_be_listed() {
    let help = |line| match try_parse(line) {
        Ok(Request::Print(help)) => help,
        other => panic!("{other:?}"),
    };
    for (line, usage) in
        [("plan -h", "plan --cloud"), ("doctor --help", "doctor [flags]"), ("--help explain", "node/NODE")]
    {
        assert!(
            help(line).contains(usage)
                && help(line).contains("--context")
                && !help(line).contains("--secure-port")
        );
    }
    let all = help("--help=all");
    assert!(table::all().all(|flag| all.contains(&format!("  --{}", flag.name))));
}

#[test]
fn explain_names_a_node_as_kubectl_does_and_needs_no_provider() {
    for line in ["explain a", "explain node/a", "explain nodes/a", "explain node a"] {
        let Ok(Request::Work(options)) = try_parse(line) else { panic!("{line}") };
        assert_eq!(options.command, Command::Explain("a".into(), Format::Text));
    }
    assert!(try_parse("plan").is_err());
}

#[test]
#[cfg(feature = "load-balancers")]
fn only_their_own_flag_switches_load_balancers_on() {
    let read = |flags: &str| {
        let arguments = format!("--cloud-provider=fake {flags}");
        match parse(arguments.split(' ').map(Into::into), &["fake"]) {
            Ok(Request::Work(options)) => {
                Ok((options.cloud.load_balancer_cluster, options.warning.is_some()))
            }
            other => Err(format!("{other:?}")),
        }
    };
    assert_eq!(read("--controllers=service --cluster-name=a"), Ok((None, true)));
    assert_eq!(
        read("--controllers=service --cluster-name=a --manage-load-balancers"),
        Ok((Some("a".into()), false))
    );
    assert_eq!(
        read("--controllers=cloud-node --manage-load-balancers"),
        Ok((Some("kubernetes".into()), false))
    );
    assert!(read("--controllers=*,-service --manage-load-balancers").unwrap_err().contains("contradicts"));
}

#[test]
fn the_flags_of_upstreams_newest_library_are_accepted() {
    assert!(options("--concurrent-node-lifecycle-syncs=4").notes[0].contains("has no effect"));
}

#[test]
fn the_help_covers_load_balancers_and_routes() {
    for (line, parts) in [
        ("--help", ["explain service/NAME", "routes to pods"]),
        ("plan --help", ["  --manage-routes", "  --cluster-cidr"]),
    ] {
        let Ok(Request::Print(text)) = try_parse(line) else { panic!("{line}") };
        assert!(parts.iter().all(|part| text.contains(part)), "{text}");
    }
}
