//! What changes of the declared state do to a running gateway.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use selvedge_testkit::{Backend, Fleet, Result, connect, ensure, free_address, retry, wait_until};
use serde_json::json;
use tokio_tungstenite::tungstenite::{self, Message, WebSocket};

use super::http::{get, mirror};
use super::{Site, service, tenant};
use crate::BIN;

type Tls = StreamOwned<ClientConnection, TcpStream>;

#[test]
fn websockets_outlive_other_tenants_changes_and_new_certificates() -> Result<()> {
    let fleet = Fleet::start_with(BIN, &["--certificate-seconds=20"])?;
    let mut site = Site::on(fleet, &["a"])?;
    let (ip, https) = (site.fleet.ip("backends"), free_address(site.gateway.ip())?);
    let robot = Backend::serve(free_address(ip)?, |stream| {
        let mut socket = tungstenite::accept(stream).map_err(|e| anyhow::anyhow!("{e}"))?;
        loop {
            let message = socket.read()?;
            socket.send(message)?;
        }
    })?;
    let first = store_certificate(&site.fleet)?;
    let tls = json!({"secretName": "front", "port": https.port()});
    let declared = site.cluster(json!({"tls": tls, "plainHttp": "serve"}))
        + &service("tf-robot-r1", "a", robot.address());
    site.fleet.apply(&declared)?;

    let (mut plain, mut secured) = (Vec::new(), Vec::new());
    for _ in 0..50 {
        plain.push(websocket(connect(site.gateway)?)?);
        secured.push(websocket(secure(https, &first)?)?);
    }
    let mut all_echo = || {
        plain.iter_mut().try_for_each(echo)?;
        secured.iter_mut().try_for_each(echo)
    };
    let site_certificate = exported_certificate(&site.fleet)?;

    let api = mirror(ip, "b")?;
    let tenant_b = tenant("tenant-b", json!({}))
        + &site.node("plant-b", "tenant-b")
        + &service("tfrobot-http", "b", api.address());
    site.fleet.apply(&tenant_b)?;
    site.fleet.join("plant-b")?;
    retry("tenant-b's API", || get(site.gateway, "/?namespace=tenant-b", &[])?.came_from("b"))?;
    all_echo()?;

    let edited = tenant("tenant-b", json!({"extraAllowedNamespaces": ["default"]}));
    let logged = json!({"tls": tls, "plainHttp": "serve", "accessLog": true});
    site.fleet.apply(&(edited + &site.cluster(logged)))?;
    all_echo()?;

    site.fleet.cli(&["delete", "tfrtenant", "tenant-b"])?.refused(&["plant-b", "tfrobot-http"])?;
    site.fleet.cli_with_input(&["delete", "-f", "-"], &tenant_b)?.ok()?;
    retry("tenant-b to go", || {
        get(site.gateway, "/?namespace=tenant-b", &[])?.refused(404, "unknown_tenant")
    })?;
    all_echo()?;

    let second = store_certificate(&site.fleet)?;
    retry("the gateway's new certificate", || secure(https, &second))?;
    retry("the node's certificate to be renewed", || {
        ensure!(exported_certificate(&site.fleet)? != site_certificate, "it is the same");
        Ok(())
    })?;
    site.fleet.settle()?;
    all_echo()?;
    assert_eq!(robot.accepted(), 100);
    Ok(())
}

#[test]
fn the_gateway_runs_where_the_cluster_says_and_without_the_controller() -> Result<()> {
    let mut site = Site::start(&["a"])?;
    let api = mirror(site.fleet.ip("backends"), "a")?;
    site.fleet.apply(
        &(site.fleet.edge_yaml("door", &[]) + &service("tfrobot-http", "a", api.address())),
    )?;
    site.fleet.join("door")?;
    let door = SocketAddr::new(site.fleet.ip("door"), site.gateway.port());
    let reaches_api = |gateway| get(gateway, "/?namespace=tenant-a", &[])?.came_from("a");
    reaches_api(site.gateway)?;
    assert!(connect(door).is_err());

    let on_a_tenants_node = site.cluster(json!({"agents": ["plant-a"]}));
    site.fleet
        .cli_with_input(&["apply", "-f", "-"], &on_a_tenants_node)?
        .refused(&["ingress.agents[0]", "tenant"])?;
    site.fleet.apply(&site.cluster(json!({"agents": ["door"]})))?;
    reaches_api(door)?;
    wait_until("the hub's gateway to close", || connect(site.gateway).is_err())?;

    site.fleet.kill_controller()?;
    site.fleet.stop("door")?;
    site.fleet.start_agent("door")?;
    retry("the gateway to return from disk", || reaches_api(door)).map(drop)
}

/// Makes the secret `front` hold a new certificate, and returns that.
fn store_certificate(fleet: &Fleet) -> Result<CertificateDer<'static>> {
    let made = rcgen::generate_simple_self_signed(["gateway.test".into()])?;
    let [cert, key] = ["tls.crt", "tls.key"].map(|name| fleet.dir(name).display().to_string());
    std::fs::write(&cert, made.cert.pem())?;
    std::fs::write(&key, made.signing_key.serialize_pem())?;
    fleet.cli(&["secret", "front", "--cert", &cert, "--key", &key])?.ok()?;
    Ok(made.cert.der().clone())
}

fn exported_certificate(fleet: &Fleet) -> Result<Vec<u8>> {
    let dir = fleet.dir("export");
    fleet.cli(&["export-router", "plant-a", "--dir", &dir.to_string_lossy()])?.ok()?;
    Ok(std::fs::read(dir.join("router-site-server-plant-a/tls.crt"))?)
}

fn secure(address: SocketAddr, trusted: &CertificateDer<'static>) -> Result<Tls> {
    let mut roots = RootCertStore::empty();
    roots.add(trusted.clone())?;
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let config = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let mut session = ClientConnection::new(Arc::new(config), "gateway.test".try_into()?)?;
    let mut stream = connect(address)?;
    session.complete_io(&mut stream)?;
    Ok(StreamOwned::new(session, stream))
}

fn websocket<S: Read + Write>(stream: S) -> Result<WebSocket<S>> {
    let url = "ws://gateway.test/socket.io/?namespace=tenant-a&rid=r1";
    Ok(tungstenite::client(url, stream).map_err(|error| anyhow::anyhow!("{error}"))?.0)
}

fn echo(socket: &mut WebSocket<impl Read + Write>) -> Result<()> {
    socket.send(Message::text("still here"))?;
    ensure!(socket.read()? == Message::text("still here"), "the echo differs");
    Ok(())
}
