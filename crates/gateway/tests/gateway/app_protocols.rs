//! Backends that speak HTTP/2 or TLS, and those that speak something else than was declared.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use http::{HeaderMap, Request, Response};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use selvedge_gateway::{Options, Stream};
use selvedge_model::tenancy::{AppProtocol, GatewayBackend, GatewayPlan};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;

use crate::harness::{Backend, Peer, Rig, plan, soon};

const API: &str = "tfrobot-http.a";
const TARGET: &str = "/?namespace=a";
const NAME: &str = "press.plant.test";
const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

fn speaking(protocol: AppProtocol, roots: &str) -> GatewayPlan {
    let mut plan = plan(json!({}));
    let tenant = plan.tenants.get_mut("a").unwrap();
    let backend = GatewayBackend {
        protocol: Some(protocol).filter(|it| *it != AppProtocol::Http),
        server_name: NAME.into(),
        authority: Some("ca".into()),
        ..GatewayBackend::default()
    };
    tenant.describe("tfrobot-http", backend);
    tenant.authorities.insert("ca".into(), roots.into());
    plan
}

async fn start(protocol: AppProtocol, roots: &str) -> (Rig, Backend) {
    let options = Options { stall_timeout: Duration::from_secs(2), ..Options::default() };
    let rig = Rig::with(options, &speaking(protocol, roots));
    let backend = rig.backend(API).await;
    (rig, backend)
}

fn faults(rig: &Rig) -> String {
    let faults = rig.gateway.status().faults.into_iter();
    faults.map(|fault| format!("{}: {}", fault.address, fault.error)).collect()
}

/// The backend's end of one HTTP/2 connection.
struct Server {
    requests: mpsc::UnboundedReceiver<(Request<RecvStream>, SendResponse<Bytes>)>,
    task: JoinHandle<()>,
}

impl Server {
    async fn on(stream: impl Stream + 'static, streams: u32) -> Self {
        let handshake =
            h2::server::Builder::new().max_concurrent_streams(streams).handshake(stream);
        let (mut connection, (sender, requests)) =
            (soon(handshake).await.unwrap(), mpsc::unbounded_channel());
        let task = tokio::spawn(async move {
            while let Some(Ok(request)) = connection.accept().await {
                let _ = sender.send(request);
            }
        });
        Self { requests, task }
    }

    async fn next(&mut self) -> (Request<RecvStream>, SendResponse<Bytes>) {
        soon(self.requests.recv()).await.unwrap()
    }

    async fn answer(&mut self) -> Request<RecvStream> {
        let (request, mut reply) = self.next().await;
        reply.send_response(Response::new(()), true).unwrap();
        request
    }
}

struct Caller(h2::client::SendRequest<Bytes>);

impl Caller {
    async fn new(rig: &Rig) -> Self {
        let (sender, connection) = h2::client::handshake(rig.socket(0).await).await.unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    async fn call(&mut self, tenant: &str) -> (h2::client::ResponseFuture, SendStream<Bytes>) {
        let request = Request::post("http://gateway.test:81/press.Press/Jog")
            .header("content-type", "application/grpc+proto")
            .header("te", "trailers")
            .header("grpc-timeout", "5S")
            .header("x-tf-namespace", tenant);
        let mut sender = soon(self.0.clone().ready()).await.unwrap();
        sender.send_request(request.body(()).unwrap(), false).unwrap()
    }
}

fn fields(name: &'static str, value: &str) -> HeaderMap {
    [(name.parse().unwrap(), value.parse().unwrap())].into_iter().collect()
}

/// The PEM to trust, and a server with a certificate for `name`. Without an authority, it is what
/// `openssl req -x509` makes.
fn identity(name: &str, has_authority: bool, protocols: &[&str]) -> (String, TlsAcceptor) {
    let mut params = CertificateParams::new([]).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let root = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let (leaf, key) = if has_authority {
        let key = KeyPair::generate().unwrap();
        let leaf = CertificateParams::new([name.into()]).unwrap().signed_by(&key, &root).unwrap();
        (leaf.der().clone(), key.serialize_der())
    } else {
        (root.der().clone(), root.key().serialize_der())
    };
    let provider = rustls::crypto::aws_lc_rs::default_provider().into();
    let builder = rustls::ServerConfig::builder_with_provider(provider);
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let mut config = builder.with_single_cert(vec![leaf], key.try_into().unwrap()).unwrap();
    config.alpn_protocols = protocols.iter().map(|it| it.as_bytes().into()).collect();
    (root.pem(), Arc::new(config).into())
}

#[tokio::test]
async fn a_call_streams_both_ways_outlasts_silence_and_ends_in_trailers() {
    let (roots, acceptor) = identity(NAME, true, &["h2", "http/1.1"]);
    for (protocol, scheme) in [(AppProtocol::H2c, "http"), (AppProtocol::Https, "https")] {
        let (rig, backend) = start(protocol, &roots).await;
        let (answer, mut up) = Caller::new(&rig).await.call("a").await;
        let socket = backend.accept().await.0;
        let mut server = match protocol {
            AppProtocol::Https => Server::on(acceptor.accept(socket).await.unwrap(), 9).await,
            _ => Server::on(socket, 9).await,
        };
        let (mut request, mut reply) = server.next().await;
        assert_eq!(*request.uri(), *format!("{scheme}://gateway.test:81/press.Press/Jog"));
        for (name, value) in
            [("te", "trailers"), ("grpc-timeout", "5S"), ("x-real-ip", "127.0.0.1")]
        {
            assert_eq!(request.headers()[name], value);
        }
        let mut down = reply.send_response(Response::new(()), false).unwrap();
        let mut answer = soon(answer).await.unwrap().into_body();

        // A plain upload that began later has stalled by now.
        let _robot = rig.backend("tfrobot-http.b").await;
        let stalled = rig.get("/?namespace=b", &["Content-Length: 1"]).await;
        stalled.assert_refused(408, "body_stalled");

        for word in ["one", "two"] {
            up.send_data(word.into(), false).unwrap();
            assert_eq!(soon(request.body_mut().data()).await.unwrap().unwrap(), word);
            down.send_data(word.into(), false).unwrap();
            assert_eq!(soon(answer.data()).await.unwrap().unwrap(), word);
        }
        // The backend ends the call while the client's stream is still open.
        down.send_trailers(fields("grpc-status", "9")).unwrap();
        drop((request, reply, down));
        assert!(soon(answer.data()).await.is_none());
        assert_eq!(soon(answer.trailers()).await.unwrap().unwrap()["grpc-status"], "9");
    }
}

#[tokio::test]
async fn a_cancelled_call_is_cancelled_at_the_backend_and_its_trailers_forge_nothing() {
    let (rig, backend) = start(AppProtocol::H2c, "").await;
    let mut caller = Caller::new(&rig).await;
    let (_answer, mut up) = caller.call("a").await;
    let mut server = Server::on(backend.accept().await.0, 9).await;
    let (mut request, mut reply) = server.next().await;
    up.send_trailers(fields("x-real-ip", "forged")).unwrap();
    while soon(request.body_mut().data()).await.is_some() {}
    assert_eq!(soon(request.body_mut().trailers()).await.unwrap(), None);
    up.send_reset(Reason::CANCEL);
    let reason = soon(std::future::poll_fn(|cx| reply.poll_reset(cx))).await;
    assert_eq!(reason.unwrap(), Reason::CANCEL);

    let _next = caller.call("a").await;
    server.answer().await;
    assert_eq!(rig.dials(), 1);
}

#[tokio::test]
async fn calls_share_a_connection_up_to_the_backends_limit_and_never_wait_behind_it() {
    let (rig, backend) = start(AppProtocol::H2c, "").await;
    let (mut caller, mut calls, mut held) = (Caller::new(&rig).await, Vec::new(), Vec::new());
    for _ in 0..6 {
        calls.push(caller.call("a").await);
    }
    for _ in 0..2 {
        let mut server = Server::on(backend.accept().await.0, 3).await;
        held.push(([server.next().await, server.next().await, server.next().await], server));
    }
    assert_eq!(rig.dials(), 2);
}

#[tokio::test]
async fn on_http2_too_only_a_get_on_a_connection_that_died_is_sent_again() {
    let (rig, backend) = start(AppProtocol::H2c, "").await;
    let mut client = rig.client().await;
    client.ask("GET", TARGET, &[]).await;
    let mut server = Server::on(backend.accept().await.0, 9).await;
    assert!(!server.answer().await.headers().contains_key("host"));
    assert_eq!(client.message().await.status(), 200);

    client.ask("GET", TARGET, &[]).await;
    server.next().await.1.send_reset(Reason::INTERNAL_ERROR);
    client.message().await.assert_refused(502, "backend_failed");

    client.ask("GET", TARGET, &[]).await;
    let _lost = server.next().await;
    server.task.abort();
    let mut server = Server::on(backend.accept().await.0, 9).await;
    server.answer().await;
    assert_eq!(client.message().await.status(), 200);

    // The other thread has no connection yet.
    let mut client = rig.client().await;
    client.ask("POST", TARGET, &[]).await;
    let mut server = Server::on(backend.accept().await.0, 9).await;
    server.next().await.1.send_reset(Reason::REFUSED_STREAM);
    client.message().await.assert_refused(503, "backend_unavailable");
    assert_eq!(rig.dials(), 3);
}

#[tokio::test]
async fn a_login_gets_an_http2_connection_of_its_own_and_an_upgrade_gets_http1() {
    let (rig, backend) = start(AppProtocol::H2c, "").await;
    let (mut client, mut servers) = (rig.client().await, Vec::new());
    for header in ["Authorization: Negotiate eA==", "No: login", "Authorization: NTLM eA=="] {
        client.ask("GET", TARGET, &[header]).await;
        let mut server = Server::on(backend.accept().await.0, 9).await;
        server.answer().await;
        assert_eq!(client.message().await.status(), 200);
        servers.push(server);
    }
    client.ask("GET", TARGET, &["Connection: Upgrade", "Upgrade: websocket"]).await;
    assert_eq!(backend.accept().await.head().await.values("upgrade"), ["websocket"]);
    client.message().await.assert_refused(502, "backend_protocol");
    assert_eq!(faults(&rig), "");
}

#[tokio::test]
async fn a_refused_call_gets_a_status_that_grpc_clients_show() {
    let (rig, _) = start(AppProtocol::H2c, "").await;
    let mut caller = Caller::new(&rig).await;
    for (tenant, status, name) in [("c", "12", "unknown_tenant: "), ("b", "14", "backend_unav")] {
        let (answer, _up) = caller.call(tenant).await;
        let answer = soon(answer).await.unwrap();
        assert!(answer.status() == 200 && answer.body().is_end_stream());
        assert_eq!(answer.headers()["grpc-status"], status);
        assert!(answer.headers()["grpc-message"].to_str().unwrap().starts_with(name));
    }
}

#[tokio::test]
async fn a_certificate_passes_by_its_authority_and_name_or_by_being_the_trusted_one() {
    let stranger = identity(NAME, true, &[]).0;
    for (name, has_authority, is_trusted, fault) in [
        (NAME, true, true, None),
        ("", false, true, None),
        ("other.plant.test", true, true, Some("not valid for name")),
        (NAME, true, false, Some("invalid peer certificate")),
        ("", false, false, Some("invalid peer certificate")),
    ] {
        let (roots, acceptor) = identity(name, has_authority, &[]);
        let (rig, backend) =
            start(AppProtocol::Https, if is_trusted { &roots } else { &stranger }).await;
        let mut client = rig.client().await;
        client.ask("GET", TARGET, &[]).await;
        let accepted = soon(acceptor.accept(backend.accept().await.0)).await;
        if let Some(fault) = fault {
            assert!(accepted.is_err());
            client.message().await.assert_refused(502, "backend_tls");
            assert!(faults(&rig).contains(fault), "{}", faults(&rig));
            continue;
        }
        let mut server = Peer::new(accepted.unwrap());
        assert_eq!(server.0.get_ref().get_ref().1.server_name(), Some(NAME));
        server.head().await;
        // Like many an old server, it ends without TLS's own farewell.
        server.send("HTTP/1.0 200 OK\r\n\r\nok").await;
        drop(server);
        assert_eq!(client.message().await.body, b"ok");
    }
}

#[tokio::test]
async fn roots_that_cannot_be_read_trust_nobody() {
    let (rig, _backend) = start(AppProtocol::Https, "not PEM").await;
    assert!(faults(&rig).contains("has no certificate"), "{}", faults(&rig));
    rig.get(TARGET, &[]).await.assert_refused(502, "backend_tls");
}

#[tokio::test]
async fn another_protocol_than_the_declared_one_is_named_until_the_backend_answers() {
    use AppProtocol::*;
    let roots = identity(NAME, true, &[]).0;
    let (http1, ssh) = ("HTTP/1.1 400 Bad Request\r\n\r\n", "SSH-2.0-OpenSSH_9.2\r\n");
    let (settings, alert) = ("\0\0\0\x04\0\0\0\0\0", "\x15\x03\x03\0\x02\x02\x46\0\0");
    for (declared, reply, error, named) in [
        (Http, settings, "backend_protocol", "set appProtocol: h2c"),
        (Http, alert, "backend_protocol", "it speaks TLS"),
        (Http, ssh, "backend_protocol", "neither HTTP nor TLS"),
        (Http, "", "backend_failed", "if it speaks TLS"),
        (H2c, http1, "backend_protocol", "it speaks HTTP/1"),
        (H2c, alert, "backend_protocol", "it speaks TLS"),
        (H2c, "", "backend_protocol", "the HTTP/2 handshake"),
        (Https, http1, "backend_protocol", "it speaks HTTP/1"),
        (Https, settings, "backend_protocol", "set appProtocol: h2c"),
        (Https, "", "backend_protocol", "the TLS handshake"),
    ] {
        let (rig, backend) = start(declared, &roots).await;
        let mut client = rig.client().await;
        client.ask("GET", TARGET, &[]).await;
        let mut server = backend.accept().await;
        soon(server.0.get_ref().readable()).await.unwrap();
        server.send(reply).await;
        tokio::io::AsyncWriteExt::shutdown(&mut server.0).await.unwrap();
        client.message().await.assert_refused(502, error);
        let fault = faults(&rig);
        assert!(fault.starts_with(API) && fault.contains(named), "{declared:?} {reply:?} {fault}");

        rig.gateway.apply(&speaking(Http, &roots));
        assert_eq!(faults(&rig).is_empty(), declared != Http);
        client.ask("GET", TARGET, &[]).await;
        let mut server = backend.accept().await;
        server.head().await;
        server.send(OK).await;
        assert_eq!((client.message().await.status(), faults(&rig)), (200, String::new()));
    }
}
