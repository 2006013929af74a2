//! A client for one address of the API server: kube's own layers, over a connection that treats
//! certificates and proxies as kubectl does.

use std::{sync::Arc, time::Duration};

use ccm_http::{Identity, Proxies, Proxy, Trust};
use ccm_provider::error_chain;
use http::{HeaderValue, Uri, header};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::legacy::{
        self,
        connect::{
            HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use kube::{
    Client,
    client::{Body, ConfigExt},
};
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tower::{BoxError, ServiceBuilder, ServiceExt, util::BoxCloneSyncService};

use super::{
    failover::Endpoint,
    kubeconfig::{Access, ProxyChoice},
};

/// The time to connect: short enough for a fallback to be tried within a Lease request's deadline.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// How long an idle connection is kept. Connections can all die in silence at once. This is shorter than a Lease
/// request's deadline, so by the time that one request has timed out, no dead connection is left to be tried.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
/// The limit on a connection's buffer, since a burst opens dozens of connections. A reply's head must fit into it.
const LARGEST_BUFFER: usize = 32 << 10;

/// Opens the stream on which TLS to the API server then runs.
type Dialer = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

/// The client for one address. It makes no request, but runs the kubeconfig's credential plugin if there is one.
pub fn endpoint(access: &Access) -> Result<Endpoint, String> {
    let mut config = access.config.clone();
    let agent = concat!("cloud-controller-manager/", env!("CARGO_PKG_VERSION"), " (ccm-rs)");
    config.headers.push((header::USER_AGENT, HeaderValue::from_static(agent)));

    let proxy = match &access.proxy {
        ProxyChoice::Direct => None,
        ProxyChoice::FromEnvironment => Proxies::from_env().choose(&config.cluster_url),
        ProxyChoice::Url(url) => {
            Some(Proxies::parse(url).ok_or("proxy-url is not an http, https or socks5 URL")?)
        }
    };
    let tls = tls(access)?;
    let dialer = dialer(proxy.as_ref(), &tls);
    let mut https = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        let name = name.try_into().map_err(|_| "tls-server-name is not a host name")?;
        https = https.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let mut connector = TimeoutConnector::new(https.enable_http1().wrap_connector(dialer));
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let http = legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_TIMEOUT)
        .http1_max_buf_size(LARGEST_BUFFER)
        .build::<_, Body>(connector);

    // kube's retry layer is left out. It has no deadline, and would outlast a lost Lease.
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer().map_err(explain)?)
        .layer(config.extra_headers_layer().map_err(explain)?)
        .map_err(BoxError::from)
        .service(http);
    let name = match proxy {
        Some(proxy) => format!("{} through the proxy {}", config.cluster_url, proxy.uri()),
        None => config.cluster_url.to_string(),
    };
    Ok(Endpoint { name, client: Client::new(service, config.default_namespace) })
}

fn tls(access: &Access) -> Result<ClientConfig, String> {
    let mut config = access.config.clone();
    if access.authority.is_some() {
        // This keeps kube from loading the system's CAs, which an image need not have.
        config.root_cert = Some(Vec::new());
    }
    let mut tls = config.rustls_client_config().map_err(explain)?;
    if !config.accept_invalid_certs
        && let Some(pem) = &access.authority
    {
        match Trust::from_pem(pem) {
            Some(trust) => tls.dangerous().set_certificate_verifier(Arc::new(trust)),
            None => tracing::warn!("the kubeconfig's certificate-authority holds no PEM certificate"),
        }
    }
    if let Some((certificate, key)) = &access.certificate_and_key {
        let identity = Identity::from_pem(certificate, key);
        identity.map_err(|cause| format!("client-certificate and client-key: {cause}"))?.present_in(&mut tls);
    }
    Ok(tls)
}

fn dialer(proxy: Option<&Proxy>, tls: &ClientConfig) -> Dialer {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    let Some(proxy) = proxy else {
        return Dialer::new(tcp.map_response(MaybeHttpsStream::Http).map_err(BoxError::from));
    };
    if proxy.uri().scheme_str().is_some_and(|scheme| scheme.starts_with("socks")) {
        let mut socks = SocksV5::new(proxy.uri().clone(), tcp);
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.into(), password.into());
        }
        return Dialer::new(socks.map_response(MaybeHttpsStream::Http).map_err(BoxError::from));
    }
    // As in client-go, an https proxy is verified with the cluster's CA.
    let to_proxy = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http().enable_http1();
    let mut tunnel = Tunnel::new(proxy.uri().clone(), to_proxy.wrap_connector(tcp));
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    Dialer::new(tunnel.map_err(BoxError::from))
}

fn explain(error: kube::Error) -> String {
    error_chain(&error)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use futures::future::join_all;
    use k8s_openapi::api::core::v1::Node;
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
        sync::Barrier,
    };

    use super::*;
    use crate::kubernetes::client::{ApiError, Collection};

    const POOLED: usize = 8;

    /// Its first connections answer once, together, and then swallow what they are sent.
    async fn serve(listener: TcpListener) {
        let together = Arc::new(Barrier::new(POOLED));
        let has_died = Arc::new(AtomicBool::new(false));
        while let Ok((mut stream, _)) = listener.accept().await {
            let together = together.clone();
            let has_died = has_died.clone();
            tokio::spawn(async move {
                let _ = stream.read(&mut [0; 1000]).await;
                if !has_died.load(Ordering::Relaxed) {
                    together.wait().await;
                    has_died.store(true, Ordering::Relaxed);
                }
                stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 1\r\n\r\n1").await.unwrap();
                let _ = stream.read_to_end(&mut Vec::new()).await;
            });
        }
    }

    #[tokio::test]
    async fn connections_that_died_in_silence_cost_one_request() {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut config =
            kube::Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
        config.accept_invalid_certs = true;
        tokio::spawn(serve(listener));
        let client = endpoint(&Access::direct(config)).unwrap().client;
        let call = Collection::of::<Node>(None).get("a");
        let get = |seconds| call.send::<u8>(&client, Duration::from_secs(seconds));

        assert!(join_all([60; POOLED].map(get)).await.iter().all(Result::is_ok));
        assert!(matches!(get(5).await, Err(ApiError::Timeout(_))));
        assert_eq!(get(60).await.unwrap(), 1);
    }
}
