//! Declare nodes and a Service, join each with one command, and bytes cross.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use selvedge_testkit::net::connect_echo;
use selvedge_testkit::{Backend, Fleet, Flow, Result, free_address};

use crate::BIN;
use crate::sites::{NODES, ThreeSites, wait_for_description, wait_for_echo, who_answers};

#[test]
fn a_client_on_one_edge_reaches_a_backend_on_another_through_the_hub() -> Result<()> {
    let ThreeSites { fleet, backend: _backend, front } = ThreeSites::start()?;
    let flow = Flow::start(front)?;
    connect_echo(fleet.front("hub", "echo")?)?;
    // The backend's own node has no tag, and so no listener.
    assert!(connect_echo(fleet.front("plant", "echo")?).is_err());

    wait_for_description(&fleet, "agent", "office", &["hub", "out", "up"])?;
    wait_for_description(&fleet, "service", "echo", &["office", &front.to_string(), "ready"])?;
    let table = fleet.cli(&["get", "agents"])?.ok()?.stdout;
    let hub = table.lines().find(|line| line.starts_with("hub")).unwrap();
    assert!(hub.contains("ready") && hub.contains("2/2"), "{table}");

    selvedge_testkit::wait_until("the agent's version", || {
        fleet.get("agent", "hub").is_ok_and(|hub| hub["version"] == env!("CARGO_PKG_VERSION"))
    })?;

    assert!(flow.finish()? > 0);
    NODES.iter().chain(&["controller"]).try_for_each(|name| fleet.stop(name))
}

#[test]
fn a_service_works_the_moment_that_apply_has_waited_for_it() -> Result<()> {
    let ThreeSites { fleet, backend: _backend, front } = ThreeSites::start()?;
    let flow = Flow::start(front)?;
    fleet.apply(&fleet.edge_yaml("office", &["all"]))?;
    for name in ["one", "two", "three"] {
        // With no targetHost, an edge dials its own 127.0.0.1.
        let backend = Backend::named(Ipv4Addr::LOCALHOST.into(), name)?;
        let applied = fleet.apply(&format!(
            "apiVersion: iofog.org/v3\nkind: Service\nmetadata: {{name: {name}}}\n\
             spec: {{type: agent, resource: plant, targetPort: {}}}\n",
            backend.address().port()
        ))?;
        assert_eq!(who_answers(fleet.front("office", name)?)?, name);
        let hub_port = format!("127.0.0.1:{}", fleet.bridge_port(name)?);
        assert!(applied.stdout.contains(&hub_port), "{}", applied.stdout);
    }
    flow.finish().map(drop)
}

#[test]
#[ignore = "needs IPv6 on loopback"]
fn the_controller_a_hub_and_a_backend_can_all_be_on_ipv6() -> Result<()> {
    // There is one IPv6 loopback address, so every port on it has to be chosen.
    let free = || free_address(Ipv6Addr::LOCALHOST.into());
    let mut fleet = Fleet::start_with(BIN, &["--listen", &free()?.to_string()])?;
    let backend = Backend::echo(Ipv6Addr::LOCALHOST.into())?;
    let (edge_port, inter_router_port, front) = (free()?.port(), free()?.port(), free()?);
    let hub = format!(
        "apiVersion: iofog.org/v3\nkind: AgentConfig\nmetadata: {{name: hub}}\nspec:\n  \
         host: \"::1\"\n  routerConfig: {{routerMode: interior, edgeRouterPort: {edge_port}, \
         interRouterPort: {inter_router_port}}}\n---\n"
    );
    let expose = format!("expose: [{{agent: hub, address: \"::1\", port: {}}}], ", front.port());
    let service = fleet.service_yaml("echo", "plant", backend.address());
    let service = service.replace("type: agent", &format!("{expose}type: agent"));
    fleet.apply(&[hub, fleet.edge_yaml("plant", &["echo"]), service].concat())?;
    fleet.join_with("hub", &["--bind", "::1"], &[])?;
    fleet.join("plant")?;
    wait_for_echo(front)?;
    wait_for_echo(SocketAddr::new(fleet.ip("plant"), fleet.bridge_port("echo")?))
}

#[test]
fn a_stopping_agent_refuses_new_connections_and_lets_open_ones_finish() -> Result<()> {
    let ThreeSites { mut fleet, backend: _backend, front } = ThreeSites::start()?;
    fleet.stop("office")?;
    fleet.join_with("office", &["--drain-seconds", "600"], &[])?;
    wait_for_echo(front)?;
    let flow = Flow::start(front)?;
    fleet.process("office").signal(selvedge_testkit::Signal::TERM)?;
    crate::sites::wait_until_closed(front)?;
    flow.finish()?;
    fleet.process("office").finish().map(drop)
}
