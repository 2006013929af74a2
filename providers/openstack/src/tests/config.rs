use super::{login::last_login, *};

#[tokio::test]
async fn clouds_yaml_is_layered_as_upstream() {
    let mock = start([]).await;
    mock.with(|project| project.password = "0123".into());
    let public =
        format!("public-clouds:\n  vendor:\n    auth: {{auth_url: '{}', user_domain_name: d}}\n", mock.url);
    let clouds = "clouds:\n  other: {regions: [{name: x}]}\n  ours:\n    profile: vendor\n    verify: false\n    region_name: RegionTwo\n    \
                  interface: internal\n    auth:\n      username: from-yaml\n      password: wrong\n      project_id: p\n";
    for (settings, variable, user) in [
        ("use-clouds=true\nusername=from-conf", "ours", "from-conf"),
        ("use-clouds=true\nusername=from-conf\ncloud=ours", "other", "from-yaml"),
        ("token=replaced\ncloud=ours", "", "from-yaml"),
    ] {
        let files = [
            ("cloud.conf", &*format!("[Global]\nclouds-file=@/clouds.yaml\n{settings}")),
            ("clouds.yaml", clouds),
            ("secure.yaml", "clouds: {ours: {auth: {password: 0123}}}"),
            ("clouds-public.yaml", &public),
        ];
        let (provider, warnings) = build(&files, &[("OS_CLOUD", variable)]).await;
        provider.unwrap().check().await.unwrap();
        let expected = json!({"name": user, "password": "0123", "domain": {"name": "d"}});
        assert_eq!(last_login(&mock)["identity"]["password"]["user"], expected);
        let expected = ["verify", "region_name \"RegionTwo\" in clouds.yaml is ignored"];
        assert_eq!(warnings.len(), if settings.contains("use-clouds") { 1 } else { 2 }, "{warnings:?}");
        assert!(warnings.iter().zip(expected).all(|(warning, text)| warning.contains(text)), "{warnings:?}");
    }
}

#[tokio::test]
async fn mistakes_are_named_together_and_without_secrets() {
    let problems = async |config: &str, clouds: &str| {
        let Err(SetupError::Invalid(problems)) =
            build(&[("cloud.conf", config), ("clouds.yaml", clouds)], &[]).await.0
        else {
            panic!()
        };
        assert!(!problems.concat().contains("hunter2"), "{problems:?}");
        problems
    };
    let config = "[Global]\nauth-url=keystone\nusername=u\npassword=hunter2\nos-endpoint-type=x\nca-file=@/none\n\
                  cert-file=@/clouds.yaml\n[Metadata]\nrequest-timeout=5";
    let named = problems(config, "").await;
    let expected = [
        ":2: auth-url",
        ":3: username needs",
        ":5: os-endpoint-type",
        ":6: ca-file",
        ":7: cert-file",
        ":9: request-timeout",
    ];
    assert!(
        named.len() == expected.len() && named.iter().zip(expected).all(|(p, text)| p.contains(text)),
        "{named:#?}"
    );

    let with_yaml = "[Global]\nuse-clouds=true\nclouds-file=@/clouds.yaml";
    assert!(problems(with_yaml, "clouds:\n  a:\n    auth: hunter2\n").await[0].contains("clouds.yaml:3:"));
    assert!(problems(with_yaml, "").await[0].contains("no entry under"));
    assert!(problems(with_yaml, "clouds: {a: {}, b: {}}").await[0].ends_with("one of: a, b"));
}

#[tokio::test]
async fn a_private_ca_and_a_client_certificate_are_used() {
    let pki = mock_clouds::tls::generate();
    let mock = Mock::start_with_tls(Project::default(), Some(pki.acceptor)).await;
    let identity = "cert-file=@/client.crt\nkey-file=@/client.key";
    let inline = format!("CAFileContents=\"{}\"", pki.ca_pem.replace('\n', "\\n"));
    for (trust, identity, works) in [
        ("ca-file=@/ca.crt", identity, true),
        (&inline, identity, true),
        ("tls-insecure=true", identity, true),
        ("tls-insecure=yes", identity, false),
        ("ca-file=@/ca.crt", "", false),
    ] {
        let config = format!("[Global]\nauth-url={}\n{USER}\n{trust}\n{identity}", mock.url);
        let files = [
            ("cloud.conf", &*config),
            ("ca.crt", &pki.ca_pem),
            ("client.crt", &pki.client_certificate_pem),
            ("client.key", &pki.client_key_pem),
        ];
        let result = build(&files, &[]).await.0.unwrap().check().await;
        assert_eq!(result.is_ok(), works, "{trust} {identity}: {result:?}");
    }
}

#[tokio::test]
async fn a_certificate_from_openssl_req_x509_is_its_own_ca_and_a_version_1_client_loads() {
    let pki = mock_clouds::tls::self_signed();
    let mock = Mock::start_with_tls(Project::default(), Some(pki.acceptor)).await;
    let stranger = mock_clouds::tls::self_signed().ca_pem;
    for (host, ca, works) in
        [("127.0.0.1", &pki.ca_pem, true), ("localhost", &pki.ca_pem, false), ("127.0.0.1", &stranger, false)]
    {
        let url = mock.url.replace("127.0.0.1", host);
        let config = format!(
            "[Global]\nauth-url={url}\n{USER}\nca-file=@/ca.crt\ncert-file=@/a.crt\nkey-file=@/a.key"
        );
        let files = [
            ("cloud.conf", &*config),
            ("ca.crt", ca),
            ("a.crt", &pki.client_certificate_pem),
            ("a.key", &pki.client_key_pem),
        ];
        let result = build(&files, &[]).await.0.unwrap().check().await;
        assert_eq!(result.is_ok(), works, "{host}: {result:?}");
    }
}

#[tokio::test]
async fn tls_insecure_in_another_case_is_on_and_says_that_go_differs() {
    for (value, mentions_go) in [("true", false), ("True", true)] {
        let config = format!("[Global]\nauth-url=https://127.0.0.1:1\n{USER}\ntls-insecure={value}");
        let warning = build(&[("cloud.conf", &config)], &[]).await.1.concat();
        assert!(warning.contains("tls-insecure is on"), "{warning}");
        assert_eq!(warning.contains("Go controller does verify"), mentions_go, "{warning}");
    }
}

#[tokio::test]
async fn the_url_and_the_trust_in_cloud_conf_win_over_a_named_cloud() {
    let mock = start([]).await;
    let config = format!("[Global]\ncloud=a\nauth-url={}\ntrust-id=t\nuser-id=replaced", mock.url);
    let clouds =
        "clouds: {a: {auth: {auth_url: 'http://127.0.0.1:1', user_id: u, password: hunter2, project_id: p}}}";
    // No key says where clouds.yaml is: it lies beside cloud.conf, as in one Secret.
    build(&[("cloud.conf", &config), ("clouds.yaml", clouds)], &[]).await.0.unwrap().check().await.unwrap();
    let login = last_login(&mock);
    assert_eq!(login["identity"]["password"]["user"]["id"], "u");
    assert_eq!(login["scope"], json!({"OS-TRUST:trust": {"id": "t"}}));
}

#[tokio::test]
async fn clouds_yaml_is_read_alone_and_as_gophercloud_reads_it() {
    let mock = start([]).await;
    let endpoints =
        ["endpoint_type: public\n    interface: admin", "interface: admin\n    endpoint_type: publicURL"];
    let endings = ["", "/", "/v3/", "/v3/auth/tokens", "/v3.14?x=1#y"];
    for (ending, endpoint) in endings.into_iter().zip(endpoints.into_iter().cycle()) {
        let clouds = format!(
            "\u{feff}# A comment\nclouds:\n  a:\n    {endpoint}\n    auth:\n      auth_url: '{}{ending}'\n      \
             username: u\n      password: hunter2\n      project_name: p\n      user_domain_name: own\n      \
             default_domain: fallback\n",
            mock.url
        );
        let line_ending = if ending.is_empty() { "\r" } else { "\r\n" };
        let (provider, warnings) = build(&[("any-name", &clouds.replace('\n', line_ending))], &[]).await;
        provider.unwrap().check().await.unwrap();
        let login = last_login(&mock);
        assert_eq!(login["identity"]["password"]["user"]["domain"], json!({"name": "own"}));
        assert_eq!(login["scope"]["project"]["domain"], json!({"id": "fallback"}));
        assert_eq!(warnings, [""; 0]);
    }
}

#[tokio::test]
async fn a_mistake_in_clouds_yaml_names_that_file_and_its_key() {
    for (entry, expected) in [
        ("{auth: {auth_url: 'http://k', user_id: u}}", "clouds.yaml: clouds.a.auth.password is required"),
        ("{auth: {user_id: u, password: p}}", "clouds.yaml: clouds.a.auth.auth_url is required"),
        (
            "{auth: {auth_url: 'http://k', username: u, password: p}}",
            "clouds.yaml: clouds.a.auth.username needs user_domain_name, user_domain_id,",
        ),
        ("{interface: x, auth: {auth_url: 'http://k', token: t}}", "clouds.yaml: clouds.a.interface must be"),
        ("{cacert: /none, auth: {auth_url: 'http://k', token: t}}", "clouds.yaml: clouds.a.cacert cannot be"),
    ] {
        let clouds = format!("clouds: {{a: {entry}}}");
        let files = [("cloud.conf", "[Global]\nuse-clouds=true"), ("clouds.yaml", &clouds)];
        for files in [&files[..], &files[1..]] {
            let Err(SetupError::Invalid(problems)) = build(files, &[]).await.0 else { panic!("{entry}") };
            assert!(matches!(&problems[..], [only] if only.contains(expected)), "{problems:?}");
        }
    }
}

#[tokio::test]
async fn a_region_that_nobody_chose_is_named_with_the_others() {
    let mock = start([]).await;
    for (setting, is_chosen_for_us) in [("region=", true), ("region=RegionOne", false)] {
        let provider = provider_with(&mock, &format!("{USER}\n{setting}")).await;
        let absence = provider.lookup(&[Query::new("a")]).await.remove(0).to_string();
        assert!(absence.contains("in region RegionOne, project k8s (0123"), "{absence}");
        assert_eq!(absence.contains("not in RegionTwo"), is_chosen_for_us, "{absence}");
        let warning = provider.scope().await.unwrap().warning;
        assert_eq!(
            warning.is_some_and(|text| text.contains("RegionOne. It also has RegionTwo")),
            is_chosen_for_us
        );
    }
}
