use std::time::Duration;

use futures::future::join_all;
use serde_json::Value;

use super::{faults::skip, *};

fn last_login(mock: &Mock<Project>) -> Value {
    serde_json::from_str::<Value>(&mock.calls("/auth/tokens").pop().unwrap().body).unwrap()["auth"].take()
}

#[tokio::test]
async fn each_kind_of_credential_makes_its_login() {
    let mock = start([]).await;
    let password = |user: Value| {
        let mut identity = json!({"methods": ["password"], "password": {"user": user}});
        identity["password"]["user"]["password"] = "hunter2".into();
        identity
    };
    let application =
        |details: Value| json!({"methods": ["application_credential"], "application_credential": details});
    let named = |name: &str, domain: Value| json!({"name": name, "domain": domain});
    for (settings, expected) in [
        (
            "username=u password=hunter2 domain-name=d tenant-name=p",
            json!({"identity": password(named("u", json!({"name": "d"}))), "scope": {"project": named("p", json!({"name": "d"}))}}),
        ),
        (
            "username=u password=hunter2 domain-name=x user-domain-id=ud project-name=p tenant-domain-name=pd",
            json!({"identity": password(named("u", json!({"id": "ud"}))), "scope": {"project": named("p", json!({"name": "pd"}))}}),
        ),
        (
            "user-id=u password=hunter2 tenant-id=p tenant-name=ignored",
            json!({"identity": password(json!({"id": "u"})), "scope": {"project": {"id": "p"}}}),
        ),
        (
            "trust-id=t trustee-id=u trustee-password=hunter2 tenant-id=ignored",
            json!({"identity": password(json!({"id": "u"})), "scope": {"OS-TRUST:trust": {"id": "t"}}}),
        ),
        (
            "token=hunter2 password=ignored project-id=p",
            json!({"identity": {"methods": ["token"], "token": {"id": "hunter2"}}, "scope": {"project": {"id": "p"}}}),
        ),
        (
            "application-credential-id=a application-credential-secret=hunter2 tenant-id=ignored",
            json!({"identity": application(json!({"id": "a", "secret": "hunter2"}))}),
        ),
        (
            "application-credential-name=a application-credential-secret=hunter2 username=u domain-id=d",
            json!({"identity": application(json!({"name": "a", "secret": "hunter2", "user": named("u", json!({"id": "d"}))}))}),
        ),
    ] {
        provider_with(&mock, &settings.replace(' ', "\n")).await.check().await.unwrap();
        assert_eq!(last_login(&mock), expected, "{settings}");
    }
}

#[tokio::test]
async fn region_and_interface_choose_the_endpoint() {
    let mock = start([]).await;
    for (settings, error) in [
        ("region=RegionTwo\nos-endpoint-type=internalURL", None),
        ("region=", None),
        ("region=RegionTwo", Some("404")),
        (
            "os-endpoint-type=admin",
            Some("no admin compute endpoint in RegionOne, only [internal in RegionOne,"),
        ),
    ] {
        let result = provider_with(&mock, &format!("{USER}\n{settings}"))
            .await
            .check()
            .await
            .map_err(|e| e.to_string());
        assert!(
            result
                .as_ref()
                .err()
                .zip(error)
                .map_or(result.is_ok() == error.is_none(), |(e, text)| e.contains(text)),
            "{result:?}"
        );
    }
}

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
        assert!(matches!(&warnings[..], [only] if only.contains("verify")), "{warnings:?}");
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
async fn one_scoped_login_serves_all_callers_before_expiry_and_after_revocation() {
    let mock = start([Server::numbered(1)]).await;
    mock.with(|project| project.token_seconds = 600);
    let provider = provider(&mock).await;
    let logins_after_a_rush = async || {
        join_all((0..10).map(|_| found(&*provider, by_id(1)))).await;
        mock.calls("/auth/tokens").len()
    };
    assert_eq!(logins_after_a_rush().await, 1);
    skip(Duration::from_secs(300)).await;
    assert_eq!(logins_after_a_rush().await, 1);
    skip(Duration::from_secs(190)).await;
    assert_eq!(logins_after_a_rush().await, 2);

    mock.with(|project| project.token += 1);
    assert_eq!(logins_after_a_rush().await, 3);
    assert_eq!(last_login(&mock)["scope"]["project"]["name"], "k8s");

    mock.inject("/auth/tokens", usize::MAX, Reply::new(503, ""));
    skip(Duration::from_secs(490)).await;
    assert!(logins_after_a_rush().await > 3, "a renewal that fails leaves the old token in use");
}

#[tokio::test]
async fn keystone_being_down_at_start_is_waited_out() {
    let mock = start([Server::numbered(1)]).await;
    mock.inject("/auth/tokens", 1, Reply::new(503, "").with_header("retry-after", 60));
    let provider = provider(&mock).await;
    for _ in 0..3 {
        assert!(failure(&*provider, by_id(1)).await.contains("Keystone answered 503"));
    }
    assert_eq!(mock.take_count(), 1);
    skip(Duration::from_secs(60)).await;
    found(&*provider, by_id(1)).await;
}
