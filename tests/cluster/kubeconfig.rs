//! Kubeconfigs that kubectl accepts.

use std::{fs, process::Command};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
};
use tokio_util::task::AbortOnDropHandle;

use crate::support::*;

impl Cluster {
    /// Writes the controller's kubeconfig. `cluster` is laid over the usual settings.
    fn set_kubeconfig(&self, cluster: Value, user: Value) {
        let mut settings =
            json!({"server": format!("https://127.0.0.1:{}", self.port), "certificate-authority": "ca.crt"});
        json_patch::merge(&mut settings, &cluster);
        let kubeconfig = json!({"current-context": "a", "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": settings}], "users": [{"name": "a", "user": user}]});
        replace_file(&self.file("controller.kubeconfig"), &kubeconfig.to_string());
    }

    /// Makes `client.crt` as MicroK8s does, of X.509 version 1, with a key that has a section of parameters.
    fn issue_certificate(&self, user: &str) {
        let openssl = |arguments: &str| {
            output_of(Command::new("openssl").args(arguments.split(' ')).current_dir(self.file("")))
        };
        openssl("ecparam -name prime256v1 -genkey -out client.key");
        openssl(&format!("req -new -key client.key -subj /CN={user} -out client.csr"));
        openssl("x509 -req -in client.csr -CA ca.crt -CAkey ca.key -set_serial 2 -out client.crt");
    }

    async fn initializes(&self, name: &str) {
        self.register([joining(name).node_ip("10.0.0.1")]).await;
        self.initialized(name).await;
    }
}

/// A proxy for HTTP and SOCKS5 that leads to one port on loopback, whatever it is asked for.
async fn start_proxy(target: u16) -> (u16, AbortOnDropHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let server = tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(relay(BufReader::new(stream), target));
        }
    });
    (port, AbortOnDropHandle::new(server))
}

async fn relay(mut client: BufReader<TcpStream>, target: u16) -> std::io::Result<()> {
    if client.read_u8().await? == 5 {
        let methods = client.read_u8().await?;
        client.read_exact(&mut vec![0; methods.into()]).await?;
        client.write_all(&[5, 0]).await?;
        // A request to connect to a name: four fixed bytes, the name's length, the name and the port.
        client.read_u32().await?;
        let length = client.read_u8().await?;
        client.read_exact(&mut vec![0; usize::from(length) + 2]).await?;
        client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    } else {
        while client.read_line(&mut String::new()).await? > "\r\n".len() {}
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    }
    copy_bidirectional(&mut client, &mut TcpStream::connect(("127.0.0.1", target)).await?).await.map(drop)
}

// The proxy must go on relaying while this test's thread waits for kubectl.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane"]
async fn proxies_work_as_they_do_for_kubectl() {
    let cluster = Cluster::reuse().await;
    let (port, _proxy) = start_proxy(cluster.port).await;
    let (proxy, dead) = (format!("127.0.0.1:{port}"), "http://user:hunter2@127.0.0.1:1");
    // Nothing resolves this name, so it can only be reached through the proxy.
    let hidden = |proxy_url: &str| json!({"server": "https://api.invalid", "tls-server-name": "kubernetes.default.svc", "proxy-url": proxy_url});
    // This file ends in a newline.
    let user = json!({"tokenFile": "controller.token"});
    let start = |settings: Value, variable: &str, no_proxy: &str| {
        cluster.set_kubeconfig(settings, user.clone());
        let mut command = cluster.command("fake");
        command.arg("--leader-elect=false").env("HTTPS_PROXY", variable).env("NO_PROXY", no_proxy);
        (Controller::spawn(&mut command), command)
    };
    for (name, settings, variable, no_proxy) in [
        ("trailing-comma", hidden(""), &*format!("http://{proxy}"), "a,"),
        ("no-scheme", hidden(""), &proxy, ""),
        ("loopback", json!({}), dead, ""),
        ("socks", hidden(&format!("socks5://{proxy}")), dead, "api.invalid,"),
    ] {
        let (_controller, command) = start(settings, variable, no_proxy);
        cluster.initializes(name).await;
        let mut kubectl = Command::new("kubectl");
        kubectl.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        output_of(
            kubectl.arg(cluster.flag("kubeconfig", "controller.kubeconfig")).args(["get", "--raw=/version"]),
        );
    }

    let (controller, _) = start(hidden(""), dead, "");
    controller.logs("through the proxy http://127.0.0.1:1/").await;
    assert!(!controller.log().contains("hunter2"));
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_replaced_token_or_certificate_is_used_without_a_restart() {
    let cluster = Cluster::reuse().await;
    cluster.set_kubeconfig(json!({}), json!({"token": "revoked"}));
    let mut controller = cluster.run(&[]);
    controller.logs("Unauthorized").await;
    let token = fs::read_to_string(cluster.file("controller.token")).unwrap();
    cluster.set_kubeconfig(json!({}), json!({"token": token.trim()}));
    cluster.initializes("by-token").await;

    replace_file(&cluster.file("controller.kubeconfig"), "users: [hunter2");
    controller.logs("the changed kubeconfig is not in use").await;
    cluster.initializes("still-by-token").await;

    cluster.issue_certificate("without-rights");
    cluster
        .set_kubeconfig(json!({}), json!({"client-certificate": "client.crt", "client-key": "client.key"}));
    controller.logs("without-rights").await;
    cluster.issue_certificate("controller");
    cluster.initializes("by-certificate").await;
    assert!(controller.is_running() && !controller.log().contains("hunter2"));
}

#[test]
fn doctor_names_the_fault_in_kubectls_kubeconfig() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (text, cause) in [
        (
            "current-context: gone\ncontexts: [{name: a}]",
            r#"the current context "gone" does not exist; choose one of [a]"#,
        ),
        ("contexts: []", "no current context is set"),
        (
            "current-context: a\ncontexts: [{name: a, context: {cluster: b}}]",
            r#"the cluster "b" of context "a""#,
        ),
    ] {
        fs::write(&file, text).unwrap();
        let output = binary().env("KUBECONFIG", file.path()).arg("doctor").output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(message.contains(cause) && !message.contains("not in a pod"), "{message}");
    }
}
