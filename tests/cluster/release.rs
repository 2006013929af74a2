//! What earlier releases gave users still works, and a new release can be made.

use std::{os::unix::fs::PermissionsExt, process::Command};

use ccm_rs::provider::{Answer, Factory, Query, Setup, State};
use serde_json::Value;

use crate::support::*;

/// Every value of the released chart that has an effect on the pods or their Secret, away from its default.
const RELEASED_VALUES: [&str; 6] = [
    "--set=provider=openstack,image.repository=r,image.tag=t,image.pullPolicy=Never,imagePullSecrets[0].name=p",
    "--set=kind=Deployment,replicas=3,apiServer.url=https://a,apiServer.fallbacks={https://b},secret.name=s",
    "--set=cloudConfig.global.region=r,enabledControllers={cloud-node},adoptNodes=true,outOfServiceTaint=true",
    "--set=leaseName=l,securePort=2000,logVerbosityLevel=4,extraArgs={-v=5},extraEnv[0].name=A,hostAliases[0].ip=i",
    "--set=extraVolumes[0].name=v,extraVolumeMounts[0].name=v,nameOverride=n,serviceAccountName=a,clusterRoleName=c",
    "--set=serviceAccount.annotations.a=b,nodeSelector.a=b,affinity.a=b,tolerations[0].key=k,priorityClassName=p,\
     dnsPolicy=ClusterFirst,podAnnotations.a=b,podLabels.a=b,podSecurityContext.runAsUser=1,\
     securityContext.privileged=false,resources.limits.cpu=1,podMonitor.enabled=true,podMonitor.interval=1s",
];

/// Fails unless `new` has everything that `old` has.
fn assert_kept(old: &Value, new: &Value, path: &str) {
    match old {
        Value::Object(fields) => {
            for (key, value) in fields {
                assert_kept(value, &new[key], &format!("{path}.{key}"));
            }
        }
        _ => assert_eq!(old, new, "{path}"),
    }
}

#[test]
#[ignore = "needs helm"]
fn helm_gives_the_released_values_their_released_meaning() {
    let released = in_repository("tests/released/chart");
    let defaults = format!("--values={}", released.join("values.yaml").display());
    for values in [&["--set=provider=aws"][..], &["--set=provider=fake"], &RELEASED_VALUES] {
        let mut template = Command::new("helm");
        template
            .args(["template", "ccm-rs", "--namespace=kube-system", "--kube-version=1.34.0"])
            .arg(&released);
        let before: Vec<Value> = serde_saphyr::from_multiple(&output_of(template.args(values))).unwrap();
        let after = render(&[&[&*defaults], values].concat());
        // Rights are compared by their effect, when the kind tests upgrade.
        for old in before.iter().filter(|old| !old["kind"].as_str().unwrap().contains("Role")) {
            let identity = |object: &Value| format!("{} {}", object["kind"], object["metadata"]["name"]);
            let new = after.iter().find(|new| identity(new) == identity(old));
            assert_kept(old, new.unwrap_or(&Value::Null), &identity(old));
        }
    }
}

#[tokio::test]
async fn the_released_inventory_and_cloud_config_are_read_as_they_were() {
    let setup = |file: &str| Setup::new(Some(in_repository("tests/released").join(file)));
    let fake = ccm_fake::Fake::default().build(&mut setup("inventory.yaml")).await.unwrap();
    let answers = fake.lookup(&["ccm-rs-worker", "ccm-rs-worker2"].map(Query::new)).await;
    let [Answer::Found(first), Answer::Found(second)] = &*answers else { panic!("{answers:?}") };
    assert_eq!((&*first.provider_id, &first.state), ("fake:///ccm-rs-worker", &State::Stopped));
    assert_eq!(
        [&second.instance_type, &second.zone].map(Option::as_deref),
        [Some("fake.large"), Some("fake-1c")]
    );

    // Building a provider makes no call.
    #[cfg(feature = "openstack")]
    {
        let mut setup = setup("cloud.conf");
        ccm_openstack::OpenStack::default().build(&mut setup).await.unwrap();
        assert_eq!(setup.warnings(), [""; 0]);
    }
}

/// No registry can be reached, so `docker` and `helm push` are scripts that note how they were called.
#[test]
#[ignore = "needs helm"]
fn helm_and_buildx_get_a_release_whose_checksums_hold() {
    const DOCKER: &str = r#"echo "docker $*" >>calls
        for word; do case $word in type=local,dest=*) for cpu in amd64 arm64; do
          mkdir -p "${word##*=}/linux_$cpu/bin" && echo $cpu >"${word##*=}/linux_$cpu/bin/cloud-controller-manager"
        done ;; esac; done"#;
    const HELM: &str =
        r#"if [ "$1" = push ]; then echo "helm $*" >>calls; else PATH=${PATH#*:} exec helm "$@"; fi"#;
    let folder = tempfile::tempdir().unwrap();
    for (name, script) in [("docker", DOCKER), ("helm", HELM)] {
        std::fs::write(folder.path().join(name), format!("#!/bin/sh\n{script}\n")).unwrap();
        std::fs::set_permissions(folder.path().join(name), PermissionsExt::from_mode(0o755)).unwrap();
    }
    let shell = |script: &str| {
        let mut command = Command::new("sh");
        command.current_dir(folder.path()).args(["-ec", &format!("PATH=$PWD:$PATH; {script}")]);
        command
    };
    let (release, version) =
        (in_repository("hack/release.sh").display().to_string(), env!("CARGO_PKG_VERSION"));
    assert!(!shell(&format!("{release} 99.0.0 registry.example out")).output().unwrap().status.success());
    assert!(!folder.path().join("calls").exists());

    output_of(&mut shell(&format!("{release} {version} registry.example out")));
    let checked = output_of(&mut shell("cd out; sha256sum --check SHA256SUMS"));
    for file in ["linux-amd64", "linux-arm64", ".tgz", "aws.yaml", "openstack.yaml", "fake.yaml"] {
        assert!(checked.contains(&format!("{file}: OK")), "{checked}");
    }
    let image = format!("registry.example/ccm-rs:{version}");
    for manifests in ["cat out/aws.yaml", "helm template out/*.tgz --set provider=aws"] {
        assert!(output_of(&mut shell(manifests)).contains(&image));
    }
    let calls = std::fs::read_to_string(folder.path().join("calls")).unwrap();
    let [_, image_push, chart_push] = Vec::from_iter(calls.lines())[..] else { panic!("{calls}") };
    let expected = format!("docker buildx build --tag {image} --platform linux/amd64,linux/arm64 --push");
    assert!(
        image_push.starts_with(&expected) && chart_push.ends_with("oci://registry.example/charts"),
        "{calls}"
    );
}
