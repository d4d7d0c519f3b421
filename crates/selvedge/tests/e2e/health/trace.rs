//! `selvedge trace`. Names that do not resolve and backends that time out need a network of their
//! own, and are in `networks::factories`.

use std::net::TcpListener;

use selvedge_testkit::{Backend, Fleet, Mesh, Result, retry, wait_until};
use serde_json::{Value, json};

use super::{Operator, hops, three_nodes};
use crate::BIN;

#[test]
fn each_fault_has_its_own_outcome_and_hop() -> Result<()> {
    let (mut fleet, backend) = three_nodes()?;
    let trace = fleet.trace("echo", "office", "ok", &[])?;
    assert_eq!(hops(&trace), ["office ok", "office>hub ok", "hub>plant ok", "plant ok"]);
    assert!(trace["hops"][1]["roundTripMicros"].as_u64() > Some(0), "{trace:#}");
    wait_until("the one connection to close", || (backend.accepted(), backend.open()) == (1, 0))?;
    let shown = fleet.cli(&["trace", "echo"])?.ok()?.stdout;
    assert!(shown.contains("hub -> plant") && shown.contains("accepted"), "{shown}");

    fleet.cli(&["trace", "ech0", "--from", "office"])?.refused(&["ech0"])?;
    fleet.cli(&["trace", "echo", "--from", "nobody"])?.refused(&["nobody"])?;
    fleet.trace("echo", "plant", "noListener", &["no listener", "expose"])?;

    let tenant =
        "apiVersion: selvedge.dev/v1\nkind: TFRTenant\nmetadata: {name: acme}\nspec: {}\n---\n";
    let theirs = fleet.service_yaml("echo", "plant", backend.address());
    fleet.apply(&(tenant.to_owned() + &theirs.replace("spec: {", "spec: {tenant: acme, ")))?;
    let denied =
        fleet.trace("echo.acme", "office", "denied", &["rule 3", "extraAllowedNamespaces"])?;
    assert_eq!(denied["rule"], 3);

    let front = fleet.front("office", "echo")?;
    fleet.stop("office")?;
    let squatter = TcpListener::bind(front)?;
    fleet.start_agent("office")?;
    fleet.wait_for_problem("portNotBound", &[&front.to_string(), "in use"])?;
    let trace = fleet.trace("echo", "office", "noListener", &[&front.to_string(), "in use"])?;
    assert_eq!(hops(&trace)[0], "office failed");
    drop(squatter);
    retry("the port to be bound", || fleet.trace("echo", "office", "ok", &[]))?;

    let target = backend.address().to_string();
    drop(backend);
    let trace = fleet.trace("echo", "office", "backendRefused", &["backend refused", &target])?;
    assert_eq!(hops(&trace)[2..], ["hub>plant ok", "plant failed"]);

    fleet.kill("plant")?;
    fleet.wait_for_problem("noRoute", &["echo has no route", "plant, is offline"])?;
    let trace = fleet.trace("echo", "office", "noConnector", &["no connector", "plant closed"])?;
    assert_eq!(hops(&trace), ["office ok", "office>hub ok", "plant failed"]);
    Ok(())
}

#[test]
fn the_links_between_hubs_are_shown_too() -> Result<()> {
    let mut fleet = Fleet::start(BIN)?;
    let backend = Backend::echo(fleet.ip("backend"))?;
    let node = |name: &str, mode: &str, upstream: &str| {
        let mut router = json!({"routerMode": mode});
        if mode == "interior" {
            (router["edgeRouterPort"], router["interRouterPort"]) = (45671.into(), 55671.into());
        }
        let config = json!({"routerConfig": router, "upstreamRouters": [upstream]});
        let spec = json!({"host": fleet.ip(name), "config": config});
        format!(
            "apiVersion: iofog.org/v3\nkind: Agent\nmetadata: {{name: {name}}}\nspec: {spec}\n---\n"
        )
    };
    let yaml = fleet.hub_yaml("hub")
        + &node("region", "interior", "default-router")
        + &node("plant", "edge", "region")
        + &fleet.edge_yaml("office", &["echo"])
        + &fleet.service_yaml("echo", "plant", backend.address());
    fleet.apply(&yaml)?;
    ["hub", "region", "plant", "office"].into_iter().try_for_each(|name| fleet.join(name))?;
    fleet.wait_for_only(&[])?;
    let way = ["office ok", "office>hub ok", "hub>region ok", "region>plant ok", "plant ok"];
    assert_eq!(hops(&fleet.trace("echo", "office", "ok", &[])?), way);
    Ok(())
}

/// The way in which an agent asks the router in its container.
#[test]
fn a_router_alone_is_probed_through_the_socket_beside_its_status() -> Result<()> {
    let mut mesh = Mesh::open(BIN)?;
    let (backend, file) = (Backend::echo(mesh.spare_ip())?, mesh.dir().join("status.json"));
    let hub = mesh.interior("hub", &[])?;
    hub.args = vec!["--status".into(), file.display().to_string()];
    hub.serve("echo", backend.address());
    mesh.start()?;
    selvedge_testkit::wait_until("the status", || file.exists())?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let probe = |address: &str| -> Value {
        json!(runtime.block_on(selvedge_router::probe_through_socket(&file, &address.into())))
    };
    assert_eq!(probe("echo")["outcome"], "ok");
    assert_eq!(probe("other")["outcome"], "noConnector");
    assert_eq!(backend.accepted(), 1);
    Ok(())
}
