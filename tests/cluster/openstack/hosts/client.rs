//! Requests from one host to one address, each on a new connection.

use std::{
    collections::BTreeSet,
    io,
    net::{IpAddr, SocketAddr},
    panic::Location,
    path::PathBuf,
    time::Duration,
};

use futures::future::join_all;
use jiff::Timestamp;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream, UdpSocket},
    task::JoinSet,
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{BACKGROUND, Host, responder::Answer, within};
use crate::support::DEADLINE;

const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nHost: lab\r\nConnection: close\r\n\r\n";
/// After this a request has failed. The switch shares two cores with all the tests.
const PATIENCE: Duration = Duration::from_secs(5);
/// So many requests miss one of four nodes once in 25 million tries.
const SURVEY_SIZE: usize = 64;
/// Stands for the host in a survey, where a request failed.
const NOBODY: &str = "nobody";

#[derive(Clone, Debug)]
pub struct Client {
    namespace: PathBuf,
    pub source: IpAddr,
    pub target: SocketAddr,
    is_udp: bool,
}

impl Client {
    pub fn new(host: &Host, source: &str, target: &str, port: u16) -> Self {
        let target = SocketAddr::new(target.parse().unwrap(), port);
        Self { namespace: host.namespace.clone(), source: source.parse().unwrap(), target, is_udp: false }
    }

    pub fn udp(self) -> Self {
        Self { is_udp: true, ..self }
    }

    pub async fn ask(&self) -> Option<Answer> {
        self.ask_within(PATIENCE).await.ok()
    }

    async fn ask_within(&self, patience: Duration) -> io::Result<Answer> {
        let client = self.clone();
        let exchange = async move {
            if client.is_udp {
                timeout(patience, client.over_udp()).await?
            } else {
                client.over_tcp(patience).await
            }
        };
        let reply = BACKGROUND.spawn(exchange).await.unwrap()?;
        parse(&reply).ok_or_else(|| io::Error::other(format!("the reply is {reply:?}")))
    }

    async fn connect(&self) -> io::Result<TcpStream> {
        let make_socket = if self.source.is_ipv4() { TcpSocket::new_v4 } else { TcpSocket::new_v6 };
        let socket = within(&self.namespace, make_socket).unwrap();
        socket.bind((self.source, 0).into()).unwrap();
        socket.connect(self.target).await
    }

    /// A failure tells a connection that was never made from one that was cut.
    async fn over_tcp(&self, patience: Duration) -> io::Result<String> {
        let deadline = Instant::now() + patience;
        let connecting = timeout_at(deadline, self.connect()).await;
        let mut connection = connecting.map_err(|_| io::Error::other("no connection in time"))??;
        connection.write_all(REQUEST).await?;
        let mut reply = String::new();
        let reading = timeout_at(deadline, connection.read_to_string(&mut reply)).await;
        reading.map_err(|_| io::Error::other("connected, but no whole reply in time"))??;
        Ok(reply)
    }

    /// Asks again each second from the same port, as a resolver does, and as TCP does by itself.
    async fn over_udp(&self) -> io::Result<String> {
        let socket = within(&self.namespace, || std::net::UdpSocket::bind((self.source, 0))).unwrap();
        socket.set_nonblocking(true)?;
        let socket = UdpSocket::from_std(socket)?;
        let mut reply = [0; 1500];
        loop {
            socket.send_to(REQUEST, self.target).await?;
            if let Ok(length) = timeout(Duration::from_secs(1), socket.recv(&mut reply)).await {
                return Ok(String::from_utf8_lossy(&reply[..length?]).into_owned());
            }
        }
    }

    /// The hosts that answer a batch of requests.
    pub async fn survey(&self) -> BTreeSet<String> {
        self.survey_within(PATIENCE).await
    }

    pub async fn survey_within(&self, patience: Duration) -> BTreeSet<String> {
        let answers = join_all((0..SURVEY_SIZE).map(|_| self.ask_within(patience))).await;
        answers.into_iter().map(|answer| answer.map_or(NOBODY.into(), |answer| answer.host)).collect()
    }

    /// Waits until each of these hosts answers, no other does, and no request fails.
    pub async fn reaches(&self, hosts: &[&str]) {
        let deadline = Instant::now() + DEADLINE;
        loop {
            let answered = self.survey().await;
            if answered.iter().eq(hosts) {
                return;
            }
            assert!(Instant::now() < deadline, "{self:?} reaches {answered:?}, and not {hosts:?}");
            sleep(Duration::from_secs(1)).await;
        }
    }

    /// Waits until every request fails.
    pub async fn reaches_nobody(&self) {
        self.reaches(&[NOBODY]).await;
    }
}

fn parse(reply: &str) -> Option<Answer> {
    serde_json::from_str(reply.rsplit("\r\n").next()?).ok()
}

/// Connections whose requests go on, a byte a second, until they are finished.
#[cfg(feature = "load-balancers")]
pub struct LongConnections {
    stop: CancellationToken,
    replies: JoinSet<io::Result<String>>,
}

#[cfg(feature = "load-balancers")]
impl LongConnections {
    pub async fn open(client: &Client) -> Self {
        let stop = CancellationToken::new();
        let mut replies = JoinSet::new();
        for _ in 0..SURVEY_SIZE {
            let client = client.clone();
            let connection = BACKGROUND.spawn(async move { client.connect().await }).await.unwrap().unwrap();
            replies.spawn_on(Self::keep_open(connection, stop.clone()), BACKGROUND.handle());
        }
        Self { stop, replies }
    }

    async fn keep_open(mut connection: TcpStream, stop: CancellationToken) -> io::Result<String> {
        while !stop.is_cancelled() {
            connection.write_all(b" ").await?;
            sleep(Duration::from_secs(1)).await;
        }
        connection.write_all(REQUEST).await?;
        let mut reply = String::new();
        timeout(PATIENCE, connection.read_to_string(&mut reply)).await??;
        Ok(reply)
    }

    /// The hosts that answer.
    pub async fn finish(self) -> BTreeSet<String> {
        self.stop.cancel();
        let host = |reply: io::Result<String>| Some(parse(&reply.ok()?)?.host);
        self.replies.join_all().await.into_iter().map(|reply| host(reply).unwrap_or(NOBODY.into())).collect()
    }
}

/// Ten requests a second, in the background.
pub struct Stream {
    client: Client,
    started_at: &'static Location<'static>,
    stop: CancellationToken,
    answers: AbortOnDropHandle<Vec<Result<Answer, String>>>,
}

impl Stream {
    #[track_caller]
    pub fn start(client: Client) -> Self {
        let stop = CancellationToken::new();
        let answers = AbortOnDropHandle::new(BACKGROUND.spawn(Self::run(client.clone(), stop.clone())));
        Self { client, started_at: Location::caller(), stop, answers }
    }

    /// A failure says when its request was sent, to be read beside the controller's log.
    async fn run(client: Client, stop: CancellationToken) -> Vec<Result<Answer, String>> {
        let mut requests = JoinSet::new();
        while !stop.is_cancelled() {
            let client = client.clone();
            let sent = Timestamp::now();
            requests.spawn(async move {
                client.ask_within(PATIENCE).await.map_err(|error| format!("{sent}: {error}"))
            });
            sleep(Duration::from_millis(100)).await;
        }
        requests.join_all().await
    }

    pub async fn assert_none_failed(self) {
        self.assert_failed_at_most(0).await;
    }

    pub async fn assert_failed_at_most(self, allowed: usize) {
        self.stop.cancel();
        let answers = self.answers.await.unwrap();
        let sent = answers.len();
        let mut failures: Vec<String> = answers.into_iter().filter_map(Result::err).collect();
        failures.sort();
        assert!(sent > allowed, "only {sent} requests were sent");
        assert!(
            failures.len() <= allowed,
            "{} of {sent} requests by {:?} from {} failed. The first: {:?}. The last: {:?}",
            failures.len(),
            self.client,
            self.started_at,
            failures.first(),
            failures.last()
        );
    }
}
