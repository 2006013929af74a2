//! A server that tells each client who answered, and what it saw.

use std::{
    io,
    net::{IpAddr, Ipv6Addr, SocketAddr},
};

use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, UdpSocket},
};

#[derive(Debug, Deserialize, Serialize)]
pub struct Answer {
    pub host: String,
    /// Where the request arrived. For UDP only the port is known.
    pub local: SocketAddr,
    pub peer: IpAddr,
    /// With whatever a proxy put before it.
    pub request: String,
}

fn answer(host: &str, mut local: SocketAddr, peer: SocketAddr, request: &[u8]) -> String {
    local.set_ip(local.ip().to_canonical());
    let request = String::from_utf8_lossy(request).into_owned();
    serde_json::to_string(&Answer { host: host.into(), local, peer: peer.ip().to_canonical(), request })
        .unwrap()
}

pub fn bind(port: u16) -> (std::net::TcpListener, std::net::UdpSocket) {
    let everywhere = (Ipv6Addr::UNSPECIFIED, port);
    let tcp = std::net::TcpListener::bind(everywhere).unwrap();
    let udp = std::net::UdpSocket::bind(everywhere).unwrap();
    tcp.set_nonblocking(true).unwrap();
    udp.set_nonblocking(true).unwrap();
    (tcp, udp)
}

pub async fn serve_tcp(host: &'static str, listener: std::net::TcpListener) {
    let listener = TcpListener::from_std(listener).unwrap();
    loop {
        if let Ok((connection, _)) = listener.accept().await {
            tokio::spawn(serve_http(host, connection));
        }
    }
}

async fn serve_http(host: &str, mut connection: TcpStream) -> io::Result<()> {
    let mut request = Vec::new();
    while !request.ends_with(b"\r\n\r\n") {
        if connection.read_buf(&mut request).await? == 0 {
            return Ok(());
        }
    }
    let body = answer(host, connection.local_addr()?, connection.peer_addr()?, &request);
    let reply =
        format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    connection.write_all(reply.as_bytes()).await
}

pub async fn serve_udp(host: &'static str, socket: std::net::UdpSocket) {
    let socket = UdpSocket::from_std(socket).unwrap();
    let mut request = [0; 1500];
    loop {
        if let Ok((length, peer)) = socket.recv_from(&mut request).await {
            let reply = answer(host, socket.local_addr().unwrap(), peer, &request[..length]);
            let _ = socket.send_to(reply.as_bytes(), peer).await;
        }
    }
}
