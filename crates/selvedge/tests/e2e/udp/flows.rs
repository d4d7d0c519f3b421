//! Flows between routers that run alone.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::time::Duration;

use selvedge_model::kinds::Protocol;
use selvedge_router::{Access, Options, Router, Setup};
use selvedge_testkit::mesh::{self, PROFILE};
use selvedge_testkit::net::expect_reset_on_connect;
use selvedge_testkit::udp::{
    LONGEST, UdpEcho, client, client_at, echoes, seen_as, wait_until_seen,
};
use selvedge_testkit::{Backend, Flow, Mesh, Repeater, Result, ensure, retry, wait_until};

use super::Chain;
use crate::BIN;

#[test]
fn datagrams_of_every_size_keep_their_boundaries_their_order_and_their_client() -> Result<()> {
    let chain = Chain::declare()?.start()?;
    let clients = [client(chain.front)?, client(chain.front)?];
    for length in [LONGEST, 0, 1, 2, 1400, 16_382, 16_383, 16_384, LONGEST] {
        clients.iter().try_for_each(|client| echoes(client, length))?;
    }
    assert_ne!(seen_as(&clients[0])?, seen_as(&clients[1])?);

    let (burst, mut buffer) = (client(chain.front)?, [0; 200]);
    (0..150).try_for_each(|n| burst.send(&vec![n; usize::from(n)]).map(drop))?;
    for n in 0..150 {
        let length = burst.recv(&mut buffer)?;
        assert_eq!(buffer[..length], vec![n; usize::from(n)]);
    }
    assert_eq!(chain.dropped("slowPath")?, 0.0);
    Ok(())
}

#[test]
fn a_flow_outlives_its_hub() -> Result<()> {
    let mut chain = Chain::declare()?;
    chain.mesh.interior("spare", &["hub"])?;
    ["near", "far"].iter().for_each(|edge| chain.mesh.link(edge, "spare"));
    let mut chain = chain.start()?;
    let client = client(chain.front)?;
    let flow = seen_as(&client)?;
    for hub in ["hub", "spare"] {
        chain.mesh[hub].process().kill()?;
        echoes(&client, LONGEST)?;
        assert_eq!(seen_as(&client)?, flow);
        chain.mesh.launch(hub)?;
        ["near", "far"].iter().try_for_each(|edge| chain.mesh[hub].wait_for_link(edge, 1))?;
    }
    Ok(())
}

#[test]
fn a_handover_keeps_the_port_and_the_flows_and_loses_no_datagram() -> Result<()> {
    let chain = Chain::declare()?.start()?;
    let (front, steady) = (chain.front, client(chain.front)?);
    let flow = seen_as(&steady)?;
    // The longest take several windows, so a pause finds some half delivered.
    let steady = Repeater::start(move || {
        echoes(&steady, LONGEST)?;
        ensure!(seen_as(&steady)? == flow, "it is another flow");
        Ok(())
    });
    let new_clients = Repeater::start(move || echoes(&client(front)?, 100));
    for name in ["near", "hub", "far"].repeat(4) {
        chain.mesh[name].process().hand_over()?;
        echoes(&client(front)?, 100)?;
    }
    steady.finish()?;
    new_clients.finish()
}

#[test]
fn a_flood_into_a_slow_link_is_dropped_in_bounded_memory_beside_a_stream() -> Result<()> {
    const FLOODED_MEGABYTES: f64 = 200.0;
    let mut chain = Chain::declare()?;
    let relay = chain.mesh.relay("near", "hub")?;
    let backend = Backend::echo(chain.mesh.spare_ip())?;
    let tcp = chain.mesh.bridge("tcp", "near", "far", backend.address())?;
    let chain = chain.start()?;
    mesh::wait_for_echo(tcp)?;
    relay.throttle(Some(1_000_000));
    let (near, mut stream) = (chain.mesh["near"].process(), Flow::start(tcp)?);
    let before = near.peak_rss()?;

    let flooders: Vec<_> = (0..4).map(|_| client(chain.front)).collect::<Result<_>>()?;
    let flood = Repeater::start(move || {
        let send = |client: &UdpSocket| client.send(&[7; 50_000]).map(drop);
        Ok(flooders.iter().cycle().take(40).try_for_each(send)?)
    });
    retry("the flood to be dropped", || {
        let dropped = chain.dropped("slowPath")? * 0.05;
        ensure!(dropped > FLOODED_MEGABYTES, "only {dropped} MB were");
        Ok(())
    })?;
    (0..3).try_for_each(|_| stream.wait_for_progress())?;
    flood.finish()?;
    let growth = near.peak_rss()?.saturating_sub(before);
    assert!(growth < 32 << 20, "it grew by {growth} bytes");
    relay.throttle(None);
    stream.finish().map(drop)
}

#[test]
fn a_crowd_of_clients_is_bounded_and_makes_room_by_its_own_idle_flows() -> Result<()> {
    const MOST_FOR_A_SERVICE: f64 = 8192.0;
    let chain = Chain::declare()?.start()?;
    let (front, steady) = (chain.front, client(chain.front)?);
    let flow = seen_as(&steady)?;
    let steady = Repeater::start(move || {
        ensure!(seen_as(&steady)? == flow, "it is another flow");
        Ok(())
    });
    let taken = || chain.metric("router_datagrams_total{direction=\"taken\"}");
    for group in 0..100 {
        for host in 1..=100 {
            client_at(Ipv4Addr::new(127, 255, group, host).into(), front)?.send(b"hello")?;
        }
        // An answer shows that there is room again. Until then, a new client's datagram is dropped.
        let late = client(front)?;
        late.set_read_timeout(Some(Duration::from_millis(250)))?;
        retry("room for a new client", || seen_as(&late))?;
        ensure!(chain.metric("router_flows")? <= MOST_FOR_A_SERVICE);
    }
    ensure!(taken()? > MOST_FOR_A_SERVICE / 2.0);
    retry("idle flows to make room", || {
        let flows = chain.metric("router_flows")?;
        ensure!(flows <= MOST_FOR_A_SERVICE / 2.0, "there are {flows}");
        Ok(())
    })?;
    steady.finish()
}

#[test]
fn a_client_that_never_pauses_follows_its_backend_and_ends_with_its_listener() -> Result<()> {
    let Chain { mut mesh, front, echo, .. } = Chain::declare()?.start()?;
    let (client, first) = (client(front)?, echo.address());
    echoes(&client, 1)?;
    drop(echo);
    client.send(b"is anyone there?")?;
    mesh["far"].process().wait_for_line(&["nothing listens on this port"])?;
    let _again = UdpEcho::at(first)?;
    wait_until_seen(&client, |echo| echo == first)?;

    let other = UdpEcho::start(mesh.spare_ip())?;
    mesh["far"].serve_udp("echo", other.address());
    mesh.write()?;
    wait_until_seen(&client, |echo| echo == other.address())?;

    mesh["near"].config.bridges.listeners.clear();
    mesh.write()?;
    wait_until("the port to close", || UdpSocket::bind(front).is_ok())
}

#[test]
fn neither_protocol_reaches_a_backend_of_the_other() -> Result<()> {
    let mut chain = Chain::declare()?;
    let backend = Backend::echo(chain.mesh.spare_ip())?;
    let to_tcp = chain.mesh.bridge("tcp", "near", "far", backend.address())?;
    chain.mesh["near"].listener("tcp").protocol = Protocol::Udp;
    let to_udp = chain.mesh.bridge("udp", "near", "far", chain.echo.address())?;
    chain.mesh["far"].serve_udp("udp", chain.echo.address());
    let chain = chain.start()?;
    let is_named = |address| {
        let lines = chain.mesh["near"].process().lines_with(&["disagree on TCP or UDP", address]);
        ensure!(!lines.is_empty(), "it is not in the log");
        Ok(())
    };
    retry("UDP to be refused", || client(to_tcp)?.send(b"x").map(|_| is_named("address=tcp"))?)?;
    retry("TCP to be refused", || expect_reset_on_connect(to_udp).and(is_named("address=udp")))?;
    assert_eq!(backend.accepted(), 0);
    Ok(())
}

#[test]
fn an_idle_flow_ends_at_both_ends_over_ipv6_and_the_next_datagram_begins_another() -> Result<()> {
    let (ip, mut mesh) = (IpAddr::from(Ipv6Addr::LOCALHOST), Mesh::open(BIN)?);
    let echo = UdpEcho::at((ip, 0).into())?;
    let node = mesh.add("alone", selvedge_model::policy::Role::Edge, ip, &[])?;
    node.serve_udp("echo", echo.address());
    node.listen_udp("echo")?;
    node.listener("echo").port = 0;
    let credentials = [(PROFILE.to_owned(), node.credentials().clone())].into();
    let setup = Setup { config: node.config.clone(), credentials, access: Access::Open };
    let options = Options { flow_idle: Duration::from_millis(500), ..Options::default() };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let router = runtime.block_on(Router::start(options, setup.clone()))?;
    let status = || runtime.block_on(router.status());

    let client = client((ip, status().listeners[0].port).into())?;
    let mut flows = BTreeSet::new();
    for _ in 0..3 {
        echoes(&client, LONGEST)?;
        flows.insert(seen_as(&client)?);
        wait_until("the flow to end", || status().streams == 0)?;
    }
    assert!(flows.len() > 1);

    // A backend that never stops does not keep the flow of a client that has.
    let (streamer, mut setup) = (UdpSocket::bind((ip, 0))?, setup);
    let connectors = setup.config.bridges.connectors.values_mut();
    connectors.for_each(|it| it.port = streamer.local_addr().unwrap().port());
    runtime.block_on(router.apply(setup))?;
    client.send(b"subscribe")?;
    streamer.set_read_timeout(Some(selvedge_testkit::PATIENCE))?;
    let (_, flow) = streamer.recv_from(&mut [0; 16])?;
    wait_until("the flow to end", || {
        streamer.send_to(b"news", flow).is_ok() && status().streams == 0
    })
}
