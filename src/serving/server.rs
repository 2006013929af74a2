//! Accepts connections, and bounds what each may cost.

use std::{
    convert::Infallible,
    io,
    net::{Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use kube::Client;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    task::{AbortHandle, JoinSet},
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use super::{
    ServingOptions,
    access::Access,
    handler::{Handler, Status},
    tls,
};

const MOST_CONNECTIONS: usize = 128;
const LARGEST_HEAD: usize = 32 * 1024;
/// The deadline for the handshake, and then for the request's head.
const READ_DEADLINE: Duration = Duration::from_secs(5);
const CONNECTION_DEADLINE: Duration = Duration::from_secs(30);

pub struct Server {
    listener: TcpListener,
    acceptor: TlsAcceptor,
    certificate: Arc<tls::Certificate>,
    access: Access,
}

impl Server {
    pub fn bind(options: &ServingOptions) -> Result<Self, Vec<String>> {
        match (listen(options), tls::config(options), Access::from_options(options)) {
            (Ok(listener), Ok((tls, certificate)), Ok(access)) => {
                Ok(Self { listener, acceptor: Arc::new(tls).into(), certificate, access })
            }
            (listener, tls, access) => {
                Err([listener.err(), tls.err(), access.err()].into_iter().flatten().collect())
            }
        }
    }

    pub async fn serve(self, status: Arc<dyn Status>, client: Client) -> Infallible {
        if let Ok(address) = self.listener.local_addr() {
            tracing::info!("serving HTTPS on {address}");
        }
        let handler = Arc::new(Handler { status, client, access: self.access });
        let mut connections = JoinSet::new();
        let mut by_age = std::collections::VecDeque::<AbortHandle>::new();
        loop {
            let Ok((stream, _)) = self.listener.accept().await else {
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            by_age.retain(|connection| !connection.is_finished());
            // The oldest makes room, or idle connections could lock the kubelet's probes out.
            if by_age.len() >= MOST_CONNECTIONS
                && let Some(oldest) = by_age.pop_front()
            {
                oldest.abort();
            }
            let connection =
                serve_connection(self.acceptor.clone(), self.certificate.clone(), stream, handler.clone());
            by_age.push_back(connections.spawn(timeout(CONNECTION_DEADLINE, connection)));
        }
    }
}

async fn serve_connection(
    acceptor: TlsAcceptor,
    certificate: Arc<tls::Certificate>,
    stream: TcpStream,
    handler: Arc<Handler>,
) {
    certificate.reread().await;
    let Ok(Ok(stream)) = timeout(READ_DEADLINE, acceptor.accept(stream)).await else { return };
    let respond = service_fn(|request: http::Request<_>| {
        let handler = handler.clone();
        async move { Ok::<_, Infallible>(handler.respond(&request.into_parts().0).await) }
    });
    let _ = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(READ_DEADLINE)
        .max_buf_size(LARGEST_HEAD)
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), respond)
        .await;
}

fn listen(options: &ServingOptions) -> Result<TcpListener, String> {
    let open = |address: SocketAddr| {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.set_reuseport(options.share_port)?;
        socket.bind(address)?;
        socket.listen(128)
    };
    let address = options.address;
    // As in Go, 0.0.0.0 means both families where the machine has both.
    let listener = if address.ip().is_unspecified() {
        match open((Ipv6Addr::UNSPECIFIED, address.port()).into()) {
            Err(error) if error.kind() != io::ErrorKind::AddrInUse => open(address),
            dual_stack => dual_stack,
        }
    } else {
        open(address)
    };
    listener.map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => format!(
            "{address} is in use, probably by another cloud controller manager such as the one built into k3s and \
             RKE2 (switch that off with disable-cloud-controller). Or choose another --secure-port, or 0 for none"
        ),
        _ => format!("cannot listen on {address} (--bind-address, --secure-port): {error}"),
    })
}
