//! HTTP/2 and TLS.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use http::Request;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2::{SendRequest, handshake};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use selvedge_gateway::{Options, Stream};
use selvedge_model::node_plan::Credentials;
use selvedge_model::tenancy::{GatewayPlan, HostCertificate, PlainHttp};
use serde_json::json;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::harness::{Message, Peer, Rig, certificate, pattern, plan, soon};
use crate::websockets::{ROBOT, upgrade};

pub type Body = BoxBody<Bytes, std::convert::Infallible>;

pub fn tls_plan(credentials: &Credentials) -> GatewayPlan {
    let plan = plan(json!({"tls": {"secretName": "front", "port": 0}, "plainHttp": "serve"}));
    GatewayPlan { credentials: Some(credentials.clone()), ..plan }
}

pub async fn secure(
    rig: &Rig,
    trusted: &Credentials,
    alpn: &str,
) -> io::Result<TlsStream<TcpStream>> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(trusted.certificate.as_bytes()).unwrap()).unwrap();
    let mut config = rustls::ClientConfig::builder_with_provider(
        rustls::crypto::aws_lc_rs::default_provider().into(),
    )
    .with_safe_default_protocol_versions()
    .unwrap()
    .with_root_certificates(roots)
    .with_no_client_auth();
    config.alpn_protocols = vec![alpn.into()];
    let name = "gateway.test".try_into().unwrap();
    TlsConnector::from(Arc::new(config)).connect(name, rig.socket(1).await).await
}

pub async fn http2(stream: impl Stream + 'static) -> SendRequest<Body> {
    let (sender, connection) = handshake(TokioExecutor::new(), TokioIo::new(stream)).await.unwrap();
    tokio::spawn(connection);
    sender
}

#[tokio::test]
async fn http2_works_by_prior_knowledge_and_over_tls() {
    let credentials = certificate();
    let rig = Rig::with(Options::default(), &tls_plan(&credentials));
    rig.mirror("tfrobot-http.a").await;
    let tls = secure(&rig, &credentials, "h2").await.unwrap();
    assert_eq!(tls.get_ref().1.alpn_protocol(), Some(&b"h2"[..]));
    let body = Bytes::from(pattern(3 << 20));
    for (scheme, mut sender) in
        [("http", http2(rig.socket(0).await).await), ("https", http2(tls).await)]
    {
        // Mapping the frames hides the length, as with an upload that is still being made.
        let request = Request::get(format!("{scheme}://gateway.test:81/x?y"))
            .header("cookie", "a=1")
            .header("cookie", "tfNamespace=a")
            .body(Full::new(body.clone()).map_frame(|frame| frame).boxed());
        let answer = soon(sender.send_request(request.unwrap())).await.unwrap();
        let seen = Message::parse(&soon(answer.collect()).await.unwrap().to_bytes());
        assert!(seen.head.starts_with("GET /x?y HTTP/1.1\r\n") && seen.body == body);
        assert_eq!(seen.values("cookie"), ["a=1; tfNamespace=a"]);
        assert_eq!(seen.values("host"), ["gateway.test:81"]);
        assert_eq!(seen.values("x-forwarded-proto"), [scheme]);
    }
}

#[tokio::test]
async fn on_http2_a_backends_reset_fails_its_own_stream_only() {
    let rig = Rig::new(json!({}));
    let backend = rig.backend("tfrobot-http.a").await;
    let mut sender = http2(rig.socket(0).await).await;
    let get = |url: &str| Request::get(url).body(Body::default()).unwrap();
    let asked = sender.send_request(get("http://gateway.test/?namespace=a"));
    let mut server = backend.accept().await;
    server.head().await;
    server.send("HTTP/1.1 200 OK\r\n\r\npart").await;
    let answer = soon(asked).await.unwrap();
    server.reset();
    assert!(soon(answer.collect()).await.is_err());
    assert_eq!(soon(sender.send_request(get("http://gateway.test/"))).await.unwrap().status(), 401);
}

#[tokio::test]
async fn a_new_certificate_is_served_at_once_and_a_bad_one_never() {
    let (first, second) = (certificate(), certificate());
    let rig = Rig::with(Options::default(), &tls_plan(&first));
    let mut client = Peer::new(secure(&rig, &first, "http/1.1").await.unwrap());
    let mut server = upgrade(&mut client, &rig.backend(ROBOT).await).await;

    rig.gateway.apply(&tls_plan(&second));
    assert!(secure(&rig, &first, "http/1.1").await.is_err());
    secure(&rig, &second, "http/1.1").await.unwrap();

    for (key, cause) in
        [(second.key.as_str(), "does not match"), ("secret", "no unencrypted private key")]
    {
        rig.gateway.apply(&tls_plan(&Credentials { key: key.into(), ..first.clone() }));
        let error = rig.gateway.status().listeners[1].error.clone().unwrap();
        assert!(error.contains("\"front\"") && error.contains(cause), "{error}");
        secure(&rig, &second, "http/1.1").await.unwrap();
    }

    let bytes = pattern(4 << 20);
    tokio::join!(server.send(&bytes), client.expect(&bytes));
    tokio::join!(client.send(&bytes), server.expect(&bytes));
}

#[tokio::test]
async fn an_expired_acme_certificate_gives_way_to_a_secret_that_can_serve_its_name() {
    let ending = |name: &str, year| {
        let mut params = rcgen::CertificateParams::new([name.into()]).unwrap();
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        let key = rcgen::KeyPair::generate().unwrap();
        let certificate = params.self_signed(&key).unwrap().pem();
        Credentials { ca: String::new(), certificate, key: key.serialize_pem() }
    };
    let rig_with = |secret: &Credentials, issued: &Credentials| {
        let own = HostCertificate { issued: Some(issued.clone()), challenge: None };
        let plan =
            GatewayPlan { certificates: [("gateway.test".into(), own)].into(), ..tls_plan(secret) };
        Rig::with(Options::default(), &plan)
    };
    let (secret, current, expired) = (certificate(), certificate(), ending("gateway.test", 2001));
    secure(&rig_with(&secret, &current), &current, "http/1.1").await.unwrap();
    secure(&rig_with(&secret, &expired), &secret, "http/1.1").await.unwrap();
    // Otherwise the client is told the real fault.
    for useless in [ending("other.test", 4000), ending("gateway.test", 2002)] {
        let error = secure(&rig_with(&useless, &expired), &useless, "http/1.1").await.unwrap_err();
        assert!(error.to_string().contains("not valid after 978307200"), "{error}");
    }
}

#[tokio::test]
async fn with_tls_the_plain_port_redirects_or_is_closed() {
    let credentials = certificate();
    let mut plan = tls_plan(&credentials);
    plan.ingress.plain_http = None;
    let rig = Rig::with(Options::default(), &plan);
    rig.mirror("tfrobot-http.a").await;
    let (target, told) = ("/x?namespace=a", ["X-Forwarded-Proto: https"]);
    let mut plain = rig.client().await;
    let answer = plain.get(target, &told).await;
    answer.assert_refused(308, "https_required");
    assert_eq!(answer.values("location"), ["https://gateway.test/x?namespace=a"]);
    assert_eq!(rig.dials(), 0);
    let mut secured = Peer::new(secure(&rig, &credentials, "http/1.1").await.unwrap());
    assert_eq!(secured.get(target, &[]).await.status(), 200);

    // A balancer that has ended TLS is not sent round in circles.
    plan.ingress.trusted_proxies = 1;
    rig.gateway.apply(&plan);
    assert_eq!(plain.get(target, &told).await.status(), 200);

    plan.ingress.plain_http = Some(PlainHttp::Off);
    rig.gateway.apply(&plan);
    let listeners = rig.gateway.status().listeners;
    assert!(listeners.iter().map(|listener| &listener.name).eq(["gateway-https"]));
    assert_eq!(plain.get(target, &[]).await.status(), 308);
}
