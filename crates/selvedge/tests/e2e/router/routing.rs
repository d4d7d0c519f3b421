//! Paths among several interiors.

use std::net::{IpAddr, Ipv6Addr};

use selvedge_model::policy::Role;
use selvedge_model::router_config::PortRole;
use selvedge_testkit::mesh::wait_for_echo;
use selvedge_testkit::net::{connect_echo, expect_reset_on_connect, read_line};
use selvedge_testkit::{Backend, Flow, Mesh, Pattern, Relay, Result, connect, ensure, retry};

use crate::BIN;

/// Whether a new connection to the echo at `front` passes through `relay`.
fn crosses(relay: &Relay, front: std::net::SocketAddr) -> Result<bool> {
    const LENGTH: u64 = 50_000;
    let (before, client) = (relay.bytes(), connect(front)?);
    Pattern::new(0).send(&client, LENGTH)?;
    Pattern::new(0).expect(&client, LENGTH)?;
    Ok(relay.bytes() - before >= LENGTH)
}

#[test]
fn a_ring_takes_the_short_way_and_then_the_long_way_round() -> Result<()> {
    let mut mesh = Mesh::with_policy(BIN)?;
    mesh.interior("a", &[])?;
    for [name, previous] in [["b", "a"], ["c", "b"], ["d", "c"], ["e", "d"]] {
        mesh.interior(name, &[previous])?;
    }
    let long_way = mesh.relay("e", "a")?;
    mesh.edge("near", &["a"])?;
    mesh.edge("far", &["c"])?;
    let echo = Backend::echo(mesh.spare_ip())?;
    let front = mesh.bridge("echo", "near", "far", echo.address())?;
    mesh.start()?;
    retry("the short way", || {
        ensure!(!crosses(&long_way, front)?, "it went the long way");
        Ok(())
    })?;

    let mut flow = Flow::start(front)?;
    mesh["b"].process().kill()?;
    flow.wait_for_progress()?;
    assert!(crosses(&long_way, front)?);

    mesh.launch("b")?;
    ["a", "c"].iter().try_for_each(|peer| mesh["b"].wait_for_link(peer, 1))?;
    mesh["d"].process().kill()?;
    flow.finish().map(drop)
}

#[test]
fn a_costly_link_is_kept_for_when_nothing_cheaper_is_left() -> Result<()> {
    let mut mesh = Mesh::with_policy(BIN)?;
    mesh.interior("target", &[])?;
    mesh.interior("detour", &["target"])?;
    mesh.interior("source", &["detour"])?;
    let direct = mesh.relay("source", "target")?;
    let echo = Backend::echo(mesh.spare_ip())?;
    let front = mesh.bridge("echo", "source", "target", echo.address())?;
    mesh["source"].dial("target", direct.address()).cost = Some(10);
    mesh.start()?;
    retry("the detour", || {
        ensure!(!crosses(&direct, front)?, "it took the costly link");
        Ok(())
    })?;
    for _ in 0..10 {
        assert!(!crosses(&direct, front)?);
    }

    let flow = Flow::start(front)?;
    mesh["detour"].process().kill()?;
    flow.finish()?;
    assert!(crosses(&direct, front)?);
    Ok(())
}

#[test]
fn two_interiors_that_dial_each_other_keep_both_links_and_need_only_one() -> Result<()> {
    let mut mesh = Mesh::with_policy(BIN)?;
    mesh.interior("east", &[])?;
    mesh.interior("west", &[])?;
    let relays = [mesh.relay("east", "west")?, mesh.relay("west", "east")?];
    let echo = Backend::echo(mesh.spare_ip())?;
    let eastward = mesh.bridge("eastward", "west", "east", echo.address())?;
    let westward = mesh.bridge("westward", "east", "west", echo.address())?;
    mesh.start()?;
    mesh["east"].wait_for_link("west", 2)?;
    [eastward, westward].into_iter().try_for_each(wait_for_echo)?;
    let mut flows = [Flow::start(eastward)?, Flow::start(westward)?];
    assert_eq!(mesh["east"].links_lost() + mesh["west"].links_lost(), 0);

    for (lost, relay) in relays.iter().enumerate() {
        relay.refuse(true);
        relay.cut();
        flows.iter_mut().try_for_each(Flow::wait_for_progress)?;
        relay.refuse(false);
        mesh["east"].wait_for_link("west", 3 + lost)?;
    }
    flows.into_iter().try_for_each(|flow| flow.finish().map(drop))
}

#[test]
fn an_edge_reaches_what_each_upstream_has_and_carries_no_transit() -> Result<()> {
    let mut mesh = Mesh::with_policy(BIN)?;
    mesh.interior("left", &[])?;
    mesh.interior("right", &[])?;
    mesh.edge("between", &["left", "right"])?;
    let echo = Backend::echo(mesh.spare_ip())?;
    let mut fronts = Vec::new();
    for hub in ["left", "right"] {
        fronts.push(mesh.bridge(&format!("on-{hub}"), "between", hub, echo.address())?);
        fronts.push(mesh.bridge("on-edge", hub, "between", echo.address())?);
    }
    let transit = mesh["left"].listen("on-right")?;
    mesh.start()?;
    fronts.iter().copied().try_for_each(wait_for_echo)?;
    for front in fronts.iter().cycle().take(20) {
        connect_echo(*front)?;
    }
    expect_reset_on_connect(transit)
}

#[test]
fn the_nearest_connector_serves_and_a_farther_one_stands_in() -> Result<()> {
    let mut mesh = Mesh::open(BIN)?;
    let ip = mesh.spare_ip();
    let (close, distant) = (Backend::named(ip, "close")?, Backend::named(ip, "distant")?);
    let echo = Backend::echo(ip)?;
    mesh.interior("home", &[])?.serve("pair", close.address());
    mesh.interior("away", &["home"])?.serve("pair", distant.address());
    let front = mesh.edge("client", &["home"])?.listen("pair")?;
    let probe = mesh.bridge("probe", "client", "away", echo.address())?;
    mesh.start()?;
    wait_for_echo(probe)?;
    for _ in 0..10 {
        assert_eq!(read_line(&connect(front)?)?, "close");
    }
    drop(close);
    assert_eq!(read_line(&connect(front)?)?, "distant");
    Ok(())
}

#[test]
fn links_listeners_and_backends_work_over_ipv6() -> Result<()> {
    let ip = IpAddr::from(Ipv6Addr::LOCALHOST);
    let mut mesh = Mesh::with_policy(BIN)?;
    let port = mesh.add("hub", Role::Interior, ip, &[])?.port(PortRole::Edge);
    mesh.add("near", Role::Edge, ip, &["hub"])?;
    // People write IPv6 hosts with brackets too.
    mesh.add("far", Role::Edge, ip, &[])?.dial("hub", port).host = "[::1]".into();
    let echo = Backend::echo(ip)?;
    let front = mesh.bridge("echo", "near", "far", echo.address())?;
    mesh.start()?;
    wait_for_echo(front)?;
    Flow::start(front)?.finish().map(drop)
}
