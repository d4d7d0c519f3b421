//! UDP Services as an operator declares, watches and connects to them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use selvedge_testkit::net::{connect, read_line};
use selvedge_testkit::udp::{LONGEST, UdpEcho, client, echoes, seen_as, wait_for_echo};
use selvedge_testkit::{
    Backend, Context, Fleet, Process, Repeater, Result, Signal, ensure, free_address, retry,
};

use crate::BIN;
use crate::health::Operator;

/// `office` listens for the Services with these names.
fn three_nodes(names: &[&str], services: impl Fn(&Fleet) -> String) -> Result<Fleet> {
    let mut fleet = Fleet::start(BIN)?;
    let edges = fleet.edge_yaml("plant", &[]) + &fleet.edge_yaml("office", names);
    fleet.apply(&(fleet.hub_yaml("hub") + &edges + &services(&fleet)))?;
    ["hub", "plant", "office"].into_iter().try_for_each(|name| fleet.join(name))?;
    fleet.settle().map(|()| fleet)
}

fn service(name: &str, node: &str, port: u16, more: &str) -> String {
    format!(
        "kind: Service\nmetadata: {{name: {name}, tags: [{name}]}}\n\
         spec: {{type: agent, resource: {node}, targetPort: {port}, {more}}}\n---\n"
    )
}

#[test]
fn a_udp_service_has_listeners_a_trace_problems_and_connect() -> Result<()> {
    let echo = UdpEcho::start(selvedge_testkit::Loopback::random().ip(1))?;
    let backend = echo.address();
    let more = format!("protocol: udp, targetHost: {}", backend.ip());
    let fleet = three_nodes(&["echo"], |_| service("echo", "plant", backend.port(), &more))?;
    for node in ["office", "hub"] {
        let front = fleet.front(node, "echo")?;
        wait_for_echo(front)?;
        assert!(connect(front).is_err(), "{node} listens for TCP");
    }
    fleet.wait_for_only(&[])?;
    let table = fleet.cli(&["get", "services"])?.ok()?.stdout;
    assert!(table.contains(" udp ") && table.contains("ready"), "{table}");
    let trace = fleet.trace("echo", "office", "ok", &[])?;
    assert!(trace["message"].to_string().contains("no handshake"), "{trace}");

    fleet.cli(&["connect", "echo", "--stdio"])?.refused(&["UDP", "--listen"])?;
    let tunnel = Process::spawn("connect", &mut fleet.command(&["connect", "echo"]))?;
    tunnel.wait_for_line(&["leads to echo over UDP"])?;
    echoes(&client(tunnel.log().lines().next().context("no address")?.parse()?)?, LONGEST)?;

    // The kernel's table shows a backend of this machine to be gone, with nothing sent to it.
    drop(echo);
    fleet.wait_for_problem("backendFailed", &["echo", "nothing listens"])?;
    fleet.trace("echo", "office", "backendRefused", &["nothing listens"])?;
    let _echo = UdpEcho::at(backend)?;
    fleet.wait_for_only(&[])?;

    let flooder = client(fleet.front("office", "echo")?)?;
    echoes(&flooder, 1)?;
    fleet.process("plant").signal(Signal::STOP)?;
    let flood = Repeater::start(move || Ok(flooder.send(&[0; LONGEST]).map(drop)?));
    fleet.wait_for_problem("datagramsDropped", &["office", "echo", "faster than the path"])?;
    fleet.process("plant").signal(Signal::CONT)?;
    flood.finish()
}

#[test]
fn a_backend_on_its_node_is_found_on_either_loopback_address() -> Result<()> {
    let (v4, v6) = (IpAddr::from(Ipv4Addr::LOCALHOST), IpAddr::from(Ipv6Addr::LOCALHOST));
    let mut backends = Vec::new();
    for (node, ip) in [("hub", v6), ("plant", v6), ("plant", v4)] {
        let tcp = Backend::named(ip, "found")?;
        let udp = UdpEcho::at(tcp.address())?;
        backends.push((format!("{node}-{}", ip.is_ipv6()), node, tcp, udp));
    }
    let fleet = three_nodes(&[], |_| {
        let both = backends.iter().flat_map(|(name, node, tcp, _)| {
            let one = |protocol| {
                let (name, more) = (format!("{name}-{protocol}"), format!("protocol: {protocol}"));
                service(&name, node, tcp.address().port(), &more)
            };
            ["tcp", "udp"].map(one)
        });
        let exact =
            service("exact", "hub", backends[0].2.address().port(), "targetHost: 127.0.0.1");
        both.chain([exact]).collect()
    })?;
    for (name, _, _, udp) in &backends {
        let front = fleet.front("hub", &format!("{name}-tcp"))?;
        assert_eq!(retry("a greeting", || read_line(&connect(front)?))?, "found");
        // Sent once: the datagram that the first address refuses is not lost.
        let front = fleet.front("hub", &format!("{name}-udp"))?;
        assert_eq!(seen_as(&client(front)?)?.1, udp.address());
    }
    fleet.trace("exact", "hub", "backendRefused", &["127.0.0.1"])?;
    retry("only that one to be at fault", || {
        let problems = fleet.problems()?;
        let failed = problems.iter().filter(|it| it["kind"] == "backendFailed");
        ensure!(failed.map(|it| &it["service"]).eq(["exact"]), "there are {problems:#?}");
        Ok(())
    })
}

#[test]
fn a_udp_port_that_another_program_holds_is_named_and_bound_once_it_is_free() -> Result<()> {
    let fleet = three_nodes(&[], |_| String::new())?;
    let echo = UdpEcho::start(fleet.ip("backend"))?;
    let front: SocketAddr = free_address(fleet.ip("office"))?;
    let holder = UdpSocket::bind(front)?;
    let more = format!(
        "protocol: udp, targetHost: {}, expose: [{{agent: office, address: {}, port: {}}}]",
        echo.address().ip(),
        front.ip(),
        front.port()
    );
    fleet.cli_with_input(
        &["apply", "-f", "-"],
        &service("echo", "plant", echo.address().port(), &more),
    )?;
    fleet.wait_for_problem("portNotBound", &["office", "echo", "in use"])?;
    drop(holder);
    wait_for_echo(front)
}
