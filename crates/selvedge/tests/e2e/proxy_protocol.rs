//! What a backend with `proxyProtocol` is told of its clients.

use std::io::{Read, Write};
use std::net::SocketAddr;

use proxy_header::{ProxiedAddress, ProxyHeader};
use selvedge_testkit::backend::ManualBackend;
use selvedge_testkit::mesh::replace_file;
use selvedge_testkit::nginx::Nginx;
use selvedge_testkit::udp::{self, UdpEcho};
use selvedge_testkit::{
    Backend, Context, Fleet, Mesh, Process, Result, connect, ensure, free_address, retry,
};

use crate::BIN;
use crate::gateway::http::ask;

/// The header's addresses, and the bytes after it.
fn parsed(bytes: &[u8]) -> Result<(ProxiedAddress, &[u8])> {
    let (header, length) = ProxyHeader::parse(bytes, Default::default())?;
    Ok((header.proxied_address().context("it names no client")?.clone(), &bytes[length..]))
}

/// Through `front` to an echo: the client's own address, and what the header said.
fn echoed_header(front: SocketAddr) -> Result<(SocketAddr, ProxiedAddress)> {
    retry("an echo", || {
        let (mut client, mut bytes) = (connect(front)?, Vec::new());
        client.write_all(b"hello")?;
        client.shutdown(std::net::Shutdown::Write)?;
        client.read_to_end(&mut bytes)?;
        let (addresses, rest) = parsed(&bytes)?;
        ensure!(rest == b"hello", "the client's bytes came as {rest:?}");
        Ok((client.local_addr()?, addresses))
    })
}

fn two_edges() -> Result<Mesh> {
    let mut mesh = Mesh::with_policy(BIN)?;
    mesh.interior("hub", &[])?;
    mesh.edge("near", &["hub"])?;
    mesh.edge("far", &["hub"])?;
    Ok(mesh)
}

#[test]
fn a_connection_and_each_datagram_begin_with_the_clients_addresses() -> Result<()> {
    let mut mesh = two_edges()?;
    let (tcp, udp) = (Backend::echo(mesh.spare_ip())?, UdpEcho::start(mesh.spare_ip())?);
    mesh["far"].serve("tcp", tcp.address()).proxy_protocol = true;
    mesh["far"].serve_udp("udp", udp.address()).proxy_protocol = true;
    let fronts = [mesh["near"].listen("tcp")?, mesh["hub"].listen("tcp")?];
    let udp_front = mesh["near"].listen_udp("udp")?;
    mesh.start()?;
    for front in fronts {
        let (client, said) = echoed_header(front)?;
        assert_eq!(said, ProxiedAddress::stream(client, front));
    }
    let client = udp::client(udp_front)?;
    let expected = ProxiedAddress::datagram(client.local_addr()?, udp_front);
    for datagram in [&b"one"[..], b"", b"three"] {
        assert_eq!(parsed(&udp::ask(&client, datagram)?)?, (expected.clone(), datagram));
        mesh["far"].process().hand_over()?;
    }
    Ok(())
}

#[test]
fn a_backend_that_speaks_first_has_its_header_before_the_client_says_anything() -> Result<()> {
    let mut mesh = Mesh::with_policy(BIN)?;
    let backend = ManualBackend::start(mesh.spare_ip())?;
    mesh.interior("hub", &[])?.serve("smtp", backend.address()).proxy_protocol = true;
    let front = mesh["hub"].listen("smtp")?;
    mesh.start()?;
    let (client, mut header) = (connect(front)?, [0; 28]);
    backend.accept()?.read_exact(&mut header)?;
    assert_eq!(parsed(&header)?.0.source, client.local_addr()?);
    Ok(())
}

#[test]
fn a_hub_keeps_clients_addresses_from_a_backend_whose_service_does_not_ask_for_them() -> Result<()>
{
    let mut mesh = two_edges()?;
    let echo = Backend::echo(mesh.spare_ip())?;
    mesh["far"].serve("echo", echo.address()).proxy_protocol = true;
    let front = mesh["near"].listen("echo")?;
    mesh.start()?;
    let mut policy = mesh.policy()?;
    policy.services.values_mut().for_each(|service| service.proxy_protocol = false);
    replace_file(&mesh["hub"].policy_path(), serde_json::to_vec(&policy)?)?;
    retry("the address to be withheld", || {
        let source = echoed_header(front)?.1.source;
        ensure!(source == "0.0.0.0:0".parse()?, "it is {source}");
        Ok(())
    })
}

#[test]
fn a_person_is_named_by_the_address_that_the_hub_sees() -> Result<()> {
    let mut fleet = Fleet::start(BIN)?;
    let echo = Backend::echo(fleet.ip("backend"))?;
    let service = fleet.service_yaml("echo", "plant", echo.address());
    let service = service.replace("spec: {", "spec: {proxyProtocol: true, ");
    fleet.apply(&(fleet.hub_yaml("hub") + &fleet.edge_yaml("plant", &["echo"]) + &service))?;
    ["hub", "plant"].into_iter().try_for_each(|name| fleet.join(name))?;
    fleet.settle()?;
    let (client, said) = echoed_header(fleet.front("plant", "echo")?)?;
    assert_eq!(said.source, client);

    let tunnel = Process::spawn("connect", &mut fleet.command(&["connect", "echo"]))?;
    tunnel.wait_for_line(&["leads to echo"])?;
    let (_, said) = echoed_header(tunnel.log().lines().next().context("no address")?.parse()?)?;
    assert_eq!(said, ProxiedAddress::stream("127.0.0.1:0".parse()?, "0.0.0.0:0".parse()?));
    Ok(())
}

#[test]
#[ignore = "needs nginx"]
fn nginx_reads_the_header_from_a_listener_and_from_the_gateway() -> Result<()> {
    let mut fleet = Fleet::start(BIN)?;
    let (backend, gateway) = (free_address(fleet.ip("backend"))?, free_address(fleet.ip("hub"))?);
    let server = format!(
        "server {{ listen {backend} proxy_protocol; return 200 '$proxy_protocol_addr:$proxy_protocol_port \
         $proxy_protocol_server_addr:$proxy_protocol_server_port $http_x_forwarded_for'; }}"
    );
    let _nginx = Nginx::start(backend, 1, &server)?;
    let of_acme =
        |yaml: String, more| yaml.replace("spec: {", &format!("spec: {{tenant: acme, {more}"));
    let yaml = [
        fleet.hub_yaml("hub"),
        "kind: TFRTenant\nmetadata: {name: acme}\nspec: {}\n---\n".into(),
        of_acme(fleet.edge_yaml("plant", &[]), ""),
        of_acme(fleet.edge_yaml("office", &["tfrobot-http"]), ""),
        of_acme(fleet.service_yaml("tfrobot-http", "plant", backend), "proxyProtocol: true, "),
        format!(
            "kind: TFRCluster\nmetadata: {{name: main}}\nspec: {{ingress: {{port: {}}}}}\n",
            gateway.port()
        ),
    ];
    fleet.apply(&yaml.concat())?;
    ["hub", "plant", "office"].into_iter().try_for_each(|name| fleet.join(name))?;
    fleet.settle()?;
    let page = |front, headers: &[&str]| {
        retry("a page", || {
            let client = connect(front)?;
            let answer = ask(&client, "GET", "/", headers)?;
            ensure!(answer.status() == "200", "{answer:?}");
            Ok((client.local_addr()?, answer.body))
        })
    };
    let front = fleet.front("office", "tfrobot-http.acme")?;
    let (client, said) = page(front, &[])?;
    assert_eq!(said, format!("{client} {front} "));
    // More clients than the gateway has pools, so that some would meet another's connection.
    for _ in 0..=std::thread::available_parallelism()?.get() {
        let (client, said) = page(gateway, &["Cookie: tfNamespace=acme"])?;
        assert_eq!(said, format!("{client} {gateway} {}", client.ip()));
    }
    Ok(())
}
