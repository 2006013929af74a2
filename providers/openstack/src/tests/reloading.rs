//! Which changes of the config lose a key, and so wait for a restart.

use super::*;

const ACCOUNT: &str = "[Global]\nauth-url=http://127.0.0.1:1/v3\nregion=RegionOne\n";
const PASSWORD_LOGIN: &str = "user-id=u\npassword=old\ntenant-id=p\n";
const APPLICATION_LOGIN: &str = "application-credential-id=a\napplication-credential-secret=s\n";
const BALANCERS: &str = "[LoadBalancer]\nlb-provider=amphora\ndefault-tls-container-ref=containers/c\n\
    create-monitor=true\ninternal-lb=true\n[LoadBalancerClass \"a\"]\nsubnet-id=s\n\
    [Networking]\ninternal-network-name=a\ninternal-network-name=b\n";

/// `None` if the text is no valid config.
async fn setup_of(text: &str) -> Option<Setup> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let mut setup = Setup::new(Some(file.path().into())).with_load_balancers(Some("kubernetes".into()));
    crate::config::read(&mut setup).ok()?;
    Some(setup)
}

async fn lost(old: &str, new: &str) -> String {
    setup_of(new).await.unwrap().lost_since(&setup_of(old).await.unwrap()).join(", ")
}

#[tokio::test]
async fn a_file_that_is_cut_short_before_its_last_value_is_invalid_or_has_lost_a_key() {
    let whole = format!("{ACCOUNT}tls-insecure=true\n{PASSWORD_LOGIN}{BALANCERS}");
    let in_use = setup_of(&whole).await.unwrap();
    let mut valid_cuts = 0;
    for length in 0..whole.len() - "b".len() {
        if let Some(cut) = setup_of(&whole[..length]).await {
            assert_ne!(cut.lost_since(&in_use), [""; 0], "{}", &whole[..length]);
            valid_cuts += 1;
        }
    }
    assert!(valid_cuts > 20, "{valid_cuts}");
}

#[tokio::test]
async fn keys_may_be_added_or_changed_and_credentials_swapped() {
    let old = format!("{ACCOUNT}{PASSWORD_LOGIN}{BALANCERS}[BlockStorage]\nbs-version=v3\n");
    for (text, replacement) in [
        ("password=old", "password=new"),
        (PASSWORD_LOGIN, APPLICATION_LOGIN),
        ("create-monitor=true", "CREATE-MONITOR=false\nmax-shared-lb=3"),
        ("[LoadBalancer]", "[LoadBalancer]\nenabled=false"),
        ("bs-version=v3", ""),
    ] {
        assert_eq!(lost(&old, &old.replace(text, replacement)).await, "", "{replacement}");
    }
    let both = format!("{ACCOUNT}{APPLICATION_LOGIN}{PASSWORD_LOGIN}");
    assert_eq!(lost(&both, &both.replace(PASSWORD_LOGIN, "")).await, "");
}

#[tokio::test]
async fn a_swap_of_credentials_excuses_no_other_loss() {
    let old = format!("{ACCOUNT}{PASSWORD_LOGIN}[LoadBalancer]\ninternal-lb=true");
    assert_eq!(lost(&old, &format!("{ACCOUNT}{APPLICATION_LOGIN}")).await, "[LoadBalancer] internal-lb");
    assert_eq!(lost(&old, &old.replace("tenant-id=p", "")).await, "tenant-id");
}

#[tokio::test]
async fn a_clouds_yaml_follows_the_same_rule() {
    let old = "clouds:\n  a:\n    auth: {auth_url: 'http://127.0.0.1:1', user_id: u, password: p}\n    region_name: r\n";
    assert_eq!(lost(old, &old.replace("region_name: r", "")).await, "region");
    assert_eq!(lost(old, &format!("{ACCOUNT}{APPLICATION_LOGIN}")).await, "");
}
