//! TLS, addresses, limits, and clients that misbehave.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustls::pki_types::{CertificateDer, ServerName};
use selvedge_controller::{Controller, Options, Tls};
use selvedge_model::invite::Invite;
use selvedge_pki::{Authority, Request, Validity, first_certificate};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::{Api, FLEET, PATIENCE, credentials, eventually, send};

async fn exchange(api: &Api, request: &str) -> String {
    let mut stream = TcpStream::connect(api.address).await.unwrap();
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.unwrap();
    answer
}

/// From a new connection that trusts only the root which the controller started with.
pub async fn shown_chain(api: &Api, host: &'static str) -> Vec<CertificateDer<'static>> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(selvedge_pki::first_certificate(api.config.ca.as_ref().unwrap()).unwrap()).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder =
        rustls::ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = builder.unwrap().with_root_certificates(roots).with_no_client_auth();
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
    let tcp = TcpStream::connect(api.address).await.unwrap();
    let tls = connector.connect(ServerName::try_from(host).unwrap(), tcp).await.unwrap();
    tls.get_ref().1.peer_certificates().unwrap().to_vec()
}

#[tokio::test]
async fn the_public_url_is_in_invites_and_on_a_chain_that_ends_in_the_ca() {
    let api =
        Api::start_with(|options| options.public_url = Some("https://fleet.example/".into())).await;
    api.apply(FLEET).await.is(200);
    let invite: Invite = api.invite("a").await["invite"].as_str().unwrap().parse().unwrap();
    assert_eq!(invite.url, "https://fleet.example");

    let root = &shown_chain(&api, "fleet.example").await.pop().unwrap();
    assert_eq!(Some(selvedge_pki::fingerprint(root)), invite.ca_fingerprint);
}

#[tokio::test]
async fn a_given_certificate_is_served_and_a_mismatched_one_refuses_start_up() {
    let (directory, own) = (tempfile::tempdir().unwrap(), credentials());
    let write = |name: &str, text: &str| {
        std::fs::write(directory.path().join(name), text).unwrap();
        directory.path().join(name)
    };
    let (certificate, intermediate) = (write("crt", &own.certificate), Some(write("ca", &own.ca)));
    let tls = Tls::Files { certificate, key: write("key", &own.key), intermediate };
    let api = Api::start_with(|options| options.tls = tls.clone()).await;
    api.get("/status").await;
    let [pinned, root] = [api.config.ca.as_ref().unwrap(), &own.ca]
        .map(|pem| selvedge_pki::first_certificate(pem).unwrap());
    assert_eq!(pinned, root);

    write("key", &credentials().key);
    let options =
        Options { tls, listen: api.options.listen, ..Options::new(directory.path().join("data")) };
    assert!(
        Controller::start(options).await.err().unwrap().to_string().contains("does not belong")
    );
}

#[tokio::test]
async fn a_given_certificate_follows_its_files_but_not_to_a_mismatched_pair() {
    let directory = tempfile::tempdir().unwrap();
    let (certificate, key) = (directory.path().join("crt"), directory.path().join("key"));
    let validity = Validity::starting(SystemTime::now(), Duration::from_secs(3600));
    let (authority, hosts) = (Authority::generate("own", validity).unwrap(), ["127.0.0.1".into()]);
    let request = Request { common_name: "api", node: None, hosts: &hosts, validity };
    let [first, second] = [(); 2].map(|()| authority.issue(request).unwrap());
    std::fs::write(&certificate, format!("{}{}", first.certificate, first.ca)).unwrap();
    std::fs::write(&key, &first.key).unwrap();
    let api = Api::start_with(|options| {
        options.tls =
            Tls::Files { certificate: certificate.clone(), key: key.clone(), intermediate: None };
        options.certificate_lifetime = Duration::from_secs(2);
    })
    .await;
    let shows =
        async |pem| shown_chain(&api, "127.0.0.1").await[0] == first_certificate(pem).unwrap();

    // As an editor on Windows would save it.
    let saved = format!("\u{feff}{}{}", second.certificate, second.ca).replace('\n', "\r\n");
    std::fs::write(&certificate, saved).unwrap();
    // Over several looks at the files.
    for _ in 0..10 {
        assert!(shows(&first.certificate).await);
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    std::fs::write(&key, &second.key).unwrap();
    eventually(async || shows(&second.certificate).await).await;
}

#[tokio::test]
#[ignore = "needs IPv6 on the loopback interface"]
async fn ipv6_is_served() {
    let api = Api::start_with(|options| options.listen = "[::1]:0".parse().unwrap()).await;
    assert!(api.config.url.starts_with("https://[::1]:"));
    api.get("/status").await;
}

#[tokio::test]
async fn plain_http_on_the_https_port_is_told_so() {
    let answer =
        exchange(&Api::start().await, "GET /api/v3/status HTTP/1.1\r\nhost: x\r\n\r\n").await;
    assert!(answer.starts_with("HTTP/1.1 400") && answer.contains("https://"), "{answer}");
}

#[tokio::test]
async fn malformed_and_oversized_requests_get_json_refusals() {
    let api = Api::start_with(|options| options.tls = Tls::Off).await;
    assert_eq!((api.config.ca.as_ref(), &api.config.url[..7]), (None, "http://"));
    for body in ["{", "[1]", "{} {}", &"[".repeat(10_000)] {
        send(api.admin("POST", "/iofog").body(body.to_owned())).await.refuses(400, &["JSON"]);
    }
    api.ask("GET", "/nowhere").await.refuses(404, &["openapi.json"]);
    api.ask("DELETE", "/status").await.refuses(405, &["DELETE"]);
    api.ask("GET", "/services/%ff").await.refuses(400, &["UTF-8"]);
    let login = json!({"email": "admin", "password": "x".repeat(17 * 1024)});
    send(api.anonymous("POST", "/user/login").json(&login)).await.refuses(413, &["16 KiB"]);
    api.apply(&format!("{FLEET}{}", format!("#{}\n", " ".repeat(1023)).repeat(2100))).await.is(200);
}

#[tokio::test]
#[ignore = "needs 30 s, the real time limit"]
async fn stalled_clients_block_nobody_and_are_cut_off() {
    let stall = async |tls, opening: &[u8]| {
        let api = Api::start_with(|options| options.tls = tls).await;
        let mut stalled = TcpStream::connect(api.address).await.unwrap();
        stalled.write_all(opening).await.unwrap();
        api.get("/status").await;
        let cut = tokio::time::timeout(2 * PATIENCE, stalled.read_to_end(&mut Vec::new())).await;
        assert!(cut.is_ok(), "{opening:?}");
    };
    tokio::join!(
        stall(Tls::Off, b"GET /api/v3/status HTTP/1.1\r\nho"),
        stall(Tls::Off, b""),
        stall(Tls::Generated, b"\x16\x03"),
        stall(Tls::Generated, b""),
    );
}
