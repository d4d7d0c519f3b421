//! A gateway, its backends, and clients that write HTTP by hand.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use selvedge_gateway::{Dial, Gateway, Options, Stream};
use selvedge_model::ids::Address;
use selvedge_model::node_plan::Credentials;
use selvedge_model::tenancy::GatewayPlan;
use selvedge_router::ClientAddresses;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

pub const DEADLINE: Duration = Duration::from_secs(60);

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(DEADLINE, future).await.expect("deadline passed")
}

pub async fn until(mut condition: impl AsyncFnMut() -> bool) {
    soon(async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

/// Tenants `a` and `b`, each with an API and a robot `r1`.
pub fn plan(ingress: Value) -> GatewayPlan {
    let tenant = json!({"targets": ["tfrobot-http", "tf-robot-r1"]});
    let mut plan = json!({"ingress": ingress, "tenants": {"a": tenant, "b": tenant}});
    plan["ingress"]["port"] = 0.into();
    serde_json::from_value(plan).unwrap()
}

pub fn certificate() -> Credentials {
    let made = rcgen::generate_simple_self_signed(["gateway.test".into()]).unwrap();
    Credentials {
        ca: String::new(),
        certificate: made.cert.pem(),
        key: made.signing_key.serialize_pem(),
    }
}

#[derive(Clone, Default)]
pub struct Loopback {
    backends: Arc<Mutex<HashMap<Address, SocketAddr>>>,
    dials: Arc<AtomicUsize>,
}

impl Dial for Loopback {
    fn dial<'a>(
        &'a self,
        address: &'a Address,
        client: Option<ClientAddresses>,
    ) -> LocalBoxFuture<'a, io::Result<Box<dyn Stream>>> {
        self.dials.fetch_add(1, Ordering::SeqCst);
        let backend = self.backends.lock().unwrap().get(address).copied();
        Box::pin(async move {
            let mut stream =
                TcpStream::connect(backend.ok_or(io::ErrorKind::ConnectionRefused)?).await?;
            // In place of the router's PROXY header.
            if let Some(ClientAddresses { source, destination }) = client {
                stream.write_all(format!("{source} {destination}\n").as_bytes()).await?;
            }
            Ok(Box::new(stream) as Box<dyn Stream>)
        })
    }
}

pub struct Rig {
    pub gateway: Gateway,
    dialer: Loopback,
}

impl Rig {
    pub fn new(ingress: Value) -> Self {
        let options = Options { backend_idle_timeout: DEADLINE, ..Options::default() };
        Self::with(options, &plan(ingress))
    }

    pub fn with(options: Options, plan: &GatewayPlan) -> Self {
        let (bind, threads) = (Some(Ipv4Addr::LOCALHOST.into()), NonZeroUsize::new(2));
        let dialer = Loopback::default();
        let gateway = Gateway::start(Options { bind, threads, ..options }, dialer.clone(), plan);
        Self { gateway: gateway.unwrap(), dialer }
    }

    pub fn dials(&self) -> usize {
        self.dialer.dials.load(Ordering::SeqCst)
    }

    /// A backend whose connections the test accepts and answers itself.
    pub async fn backend(&self, address: &str) -> Backend {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        self.route(address, listener.local_addr().unwrap());
        Backend(listener)
    }

    pub fn route(&self, address: &str, backend: SocketAddr) {
        self.dialer.backends.lock().unwrap().insert(address.into(), backend);
    }

    /// A backend that answers each request with the request itself, and its address in `Backend`.
    pub async fn mirror(&self, address: &'static str) {
        let backend = self.backend(address).await;
        tokio::spawn(async move {
            loop {
                let mut peer = Peer::new(backend.0.accept().await.unwrap().0);
                tokio::spawn(async move {
                    while let Ok(Message { head, body }) = peer.try_message().await {
                        let length = head.len() + body.len();
                        let lines = format!("Backend: {address}\r\nContent-Length: {length}");
                        peer.send(format!("HTTP/1.1 200 OK\r\n{lines}\r\n\r\n{head}")).await;
                        peer.send(body).await;
                    }
                });
            }
        });
    }

    /// To the plain port (0) or the TLS port (1).
    pub async fn socket(&self, listener: usize) -> TcpStream {
        let port = self.gateway.status().listeners[listener].port;
        TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.unwrap()
    }

    pub async fn client(&self) -> Peer {
        Peer::new(self.socket(0).await)
    }

    pub async fn get(&self, target: &str, headers: &[&str]) -> Message {
        self.client().await.get(target, headers).await
    }
}

pub struct Backend(pub TcpListener);

impl Backend {
    pub async fn accept(&self) -> Peer {
        Peer::new(soon(self.0.accept()).await.unwrap().0)
    }
}

/// Either end of an HTTP/1 connection.
pub struct Peer<S = TcpStream>(pub BufReader<S>);

impl<S: AsyncRead + AsyncWrite + Unpin> Peer<S> {
    pub fn new(stream: S) -> Self {
        Self(BufReader::new(stream))
    }

    pub async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.write_all(bytes.as_ref()).await.unwrap();
        self.0.flush().await.unwrap();
    }

    pub async fn ask(&mut self, method: &str, target: &str, headers: &[&str]) {
        let lines: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
        self.send(format!("{method} {target} HTTP/1.1\r\nHost: gateway.test\r\n{lines}\r\n")).await;
    }

    pub async fn get(&mut self, target: &str, headers: &[&str]) -> Message {
        self.ask("GET", target, headers).await;
        self.message().await
    }

    pub async fn head(&mut self) -> Message {
        soon(self.try_head()).await.unwrap()
    }

    pub async fn message(&mut self) -> Message {
        soon(self.try_message()).await.unwrap()
    }

    pub async fn expect(&mut self, bytes: impl AsRef<[u8]>) {
        let mut received = vec![0; bytes.as_ref().len()];
        soon(self.0.read_exact(&mut received)).await.unwrap();
        assert!(received == bytes.as_ref(), "got {:.200}", String::from_utf8_lossy(&received));
    }

    /// What is left before a clean end, or the error that came in its place.
    pub async fn rest(&mut self) -> Result<Vec<u8>, io::ErrorKind> {
        let mut rest = Vec::new();
        soon(self.0.read_to_end(&mut rest)).await.map(|_| rest).map_err(|error| error.kind())
    }

    async fn line(&mut self) -> io::Result<String> {
        let mut line = Vec::new();
        match self.0.read_until(b'\n', &mut line).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(String::from_utf8_lossy(&line).into()),
        }
    }

    pub async fn try_head(&mut self) -> io::Result<Message> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            head += &self.line().await?;
        }
        Ok(Message { head, body: Vec::new() })
    }

    pub async fn try_message(&mut self) -> io::Result<Message> {
        let mut message = self.try_head().await?;
        if matches!(message.values("transfer-encoding")[..], [it] if it.eq_ignore_ascii_case("chunked"))
        {
            while let size @ 1.. = usize::from_str_radix(self.line().await?.trim(), 16).unwrap() {
                self.read_into(&mut message.body, size).await?;
                self.line().await?;
            }
            self.line().await?;
        } else if let [length] = message.values("content-length")[..] {
            let length = length.parse().unwrap();
            self.read_into(&mut message.body, length).await?;
        }
        Ok(message)
    }

    async fn read_into(&mut self, body: &mut Vec<u8>, count: usize) -> io::Result<()> {
        let mut more = vec![0; count];
        self.0.read_exact(&mut more).await?;
        body.append(&mut more);
        Ok(())
    }
}

impl Peer {
    pub fn reset(self) {
        self.0.get_ref().set_zero_linger().unwrap();
    }
}

#[derive(Debug)]
pub struct Message {
    pub head: String,
    pub body: Vec<u8>,
}

impl Message {
    pub fn parse(bytes: &[u8]) -> Self {
        let end = bytes.windows(4).position(|four| four == b"\r\n\r\n").unwrap() + 4;
        Self { head: String::from_utf8_lossy(&bytes[..end]).into(), body: bytes[end..].into() }
    }

    pub fn status(&self) -> u16 {
        self.head[9..12].parse().unwrap()
    }

    pub fn values(&self, name: &str) -> Vec<&str> {
        let fields = self.head.lines().filter_map(|line| line.split_once(": "));
        fields.filter(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value).collect()
    }

    /// The request that a mirror saw.
    pub fn mirrored(&self) -> Self {
        assert_eq!(self.status(), 200, "{}", String::from_utf8_lossy(&self.body));
        Self::parse(&self.body)
    }

    #[track_caller]
    pub fn assert_refused(&self, status: u16, error: &str) {
        assert_eq!(self.values("content-type"), ["application/json"], "{}", self.head);
        let body: Value = serde_json::from_slice(&self.body).unwrap();
        assert_eq!(
            (self.status(), &body["code"], &body["error"]),
            (status, &json!(status), &json!(error))
        );
        assert!(body["message"].is_string());
    }
}

/// Bytes in which a lost, repeated or moved piece shows.
pub fn pattern(length: usize) -> Vec<u8> {
    let mut bytes = (0..65_521_u32)
        .map(|i| (i ^ (i >> 8)) as u8)
        .collect::<Vec<_>>()
        .repeat(length / 65_521 + 1);
    bytes.truncate(length);
    bytes
}
