use std::time::Duration;

use futures::future::join_all;
use serde_json::Value;

use super::{faults::skip, *};

pub fn last_login(mock: &Mock<Project>) -> Value {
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
