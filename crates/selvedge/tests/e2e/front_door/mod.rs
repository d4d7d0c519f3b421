//! The gateway as the internet meets it: certificates by ACME, and sign-in.

mod acme;
mod login;
mod pebble;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use selvedge_model::node_plan::Credentials;
use selvedge_pki::{Authority, CertificateInfo, Request, Validity};
use selvedge_testkit::net::read_line;
use selvedge_testkit::{Backend, Context, Result, connect, ensure, free_address};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{self, Message, WebSocket};

type Tls = StreamOwned<ClientConnection, TcpStream>;

/// A server, and the root that a client trusts it by.
struct Https<'a> {
    address: SocketAddr,
    host: &'a str,
    root: &'a str,
}

impl Https<'_> {
    fn connect(&self) -> Result<Tls> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(self.root.as_bytes())?)?;
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let config = config.with_root_certificates(roots).with_no_client_auth();
        let tls = ClientConnection::new(config.into(), self.host.to_owned().try_into()?)?;
        let mut stream = StreamOwned::new(tls, connect(self.address)?);
        stream.conn.complete_io(&mut stream.sock)?;
        Ok(stream)
    }

    fn serial(&self) -> Result<String> {
        let stream = self.connect()?;
        let chain = stream.conn.peer_certificates().context("no certificate")?;
        Ok(CertificateInfo::from_der(&chain[0])?.serial)
    }

    /// Returns the body, if the status is the one expected.
    fn get(&self, path: &str, token: Option<&str>, status: u16) -> Result<String> {
        let mut stream = BufReader::new(self.connect()?);
        let credential =
            token.map(|it| format!("Authorization: Bearer {it}\r\n")).unwrap_or_default();
        write!(stream.get_mut(), "GET {path} HTTP/1.0\r\nHost: {}\r\n{credential}\r\n", self.host)?;
        let head = stream.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty());
        let (head, mut body) = (head.collect::<Vec<_>>().join("\n"), String::new());
        stream.read_to_string(&mut body)?;
        ensure!(head.split(' ').nth(1) == Some(&status.to_string()), "{head}\n\n{body}");
        Ok(body)
    }

    fn websocket(&self, token: Option<&str>) -> Result<WebSocket<Tls>> {
        let mut request = format!("wss://{}/ws", self.host).into_client_request()?;
        if let Some(token) = token {
            request.headers_mut().insert("authorization", format!("Bearer {token}").parse()?);
        }
        let (mut socket, _) = tungstenite::client(request, self.connect()?)?;
        echoes(&mut socket).map(|()| socket)
    }
}

fn echoes(socket: &mut WebSocket<Tls>) -> Result<()> {
    socket.send("hello".into())?;
    ensure!(socket.read()? == Message::from("hello"));
    Ok(())
}

/// `/ws` echoes messages. Any other path gives a page with `name` and the request's head.
fn application(ip: IpAddr, name: &'static str) -> Result<Backend> {
    Backend::serve(free_address(ip)?, move |mut stream| {
        let mut start = [0; 7];
        stream.peek(&mut start)?;
        if start == *b"GET /ws" {
            let mut socket = tungstenite::accept(stream.try_clone()?)?;
            loop {
                let message = socket.read()?;
                socket.send(message)?;
            }
        }
        let head = std::iter::from_fn(|| read_line(stream).ok().filter(|it| !it.is_empty()));
        let page = format!("<h1>{name}</h1><pre>{}</pre>", head.collect::<Vec<_>>().join("\n"));
        let head = format!("Content-Type: text/html\r\nContent-Length: {}", page.len());
        Ok(write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\n{head}\r\n\r\n{page}")?)
    })
}

/// The tenant, and its Service `web`, which the hub itself serves.
fn tenant(name: &str, backend: &Backend) -> String {
    let (resource, port) = (backend.address().ip(), backend.address().port());
    let spec =
        json!({"tenant": name, "type": "external", "resource": resource, "targetPort": port});
    document("TFRTenant", name, json!({})) + &document("Service", "web", spec)
}

fn document(kind: &str, name: &str, spec: Value) -> String {
    format!("kind: {kind}\nmetadata: {{name: {name}}}\nspec: {spec}\n---\n")
}

/// From a root of its own.
fn certificate_for(host: &str) -> Result<Credentials> {
    let validity = Validity::starting(SystemTime::now(), Duration::from_secs(90 * 24 * 3600));
    let request = Request { common_name: "test", node: None, hosts: &[host.into()], validity };
    Ok(Authority::generate("test-ca", validity)?.issue(request)?)
}
