//! The worked pair: `orders/checkout` on one edge, reached from a container on another.

use selvedge_testkit::net::connect_echo;
use selvedge_testkit::{Backend, Context, Result, connect, ensure, free_address, retry};
use serde_json::{Value, json};

use super::engine::{CONTAINERS, Engine, NETWORKS, docker, inspect, labelled};
use super::plant::{Plant, assert_refused, document, wait_for_page};
use crate::sites::wait_for_echo;

/// Returns the client's container too.
fn worked_pair(container_engine: &str) -> Result<(Plant, String)> {
    let mut plant = Plant::start(container_engine)?;
    for node in ["plant", "office"] {
        plant.add_node(node, json!({"containerEngine": container_engine}))?;
    }
    let microservices = [
        plant.web_server("checkout", "plant", "paid"),
        plant.web_server("stock", "plant", "plenty"),
        plant.microservice("client", "office", "true", json!({})),
    ];
    plant.deploy(&microservices, &["checkout", "stock"])?;
    let client = plant.container("client")?;
    let checkout = plant.container("checkout")?;
    plant.container("stock")?;
    wait_for_page(&client, &plant.router_front("checkout")?, "paid")?;

    wait_for_page(&client, "checkout.default.svc.cluster.local:8080", "paid")?;
    wait_for_page(&client, "stock.default.svc.cluster.local:8080", "plenty")?;
    assert_refused(&client, "stock.default.svc.cluster.local:8081");
    wait_for_page(&checkout, "orders.stock:8080", "plenty")?;
    Ok((plant, client))
}

#[test]
#[ignore = "needs root, Docker, nftables and busybox-static"]
fn with_the_router_inside_the_agent() -> Result<()> {
    let (plant, client) = worked_pair("edgelet")?;
    let office = plant.uuid("office")?;
    assert_eq!(labelled(CONTAINERS, &office)?, [client.as_str()]);

    // A bridge port is for its node and that node's bridge, even to those who route to it.
    let port = plant.fleet.bridge_port("checkout")?;
    let gateway = Engine::gateway(&labelled(NETWORKS, &office)?.concat())?;
    let (neighbour, stranger) = (&plant.engine.lan, plant.container("stock")?);
    connect(plant.hub_front("checkout")?)?;
    assert_refused(neighbour, &format!("{}:{port}", plant.hub));
    wait_for_page(&client, &format!("{gateway}:{port}"), "paid")?;
    assert_refused(neighbour, &format!("{gateway}:{port}"));
    assert_refused(&stranger, &format!("{gateway}:{port}"));
    connect(plant.fleet.front("office", "checkout")?)?;

    // A new Service gets its name under the running container, and leaves its port to the node.
    let on_node = Backend::named(gateway, "HTTP/1.0 200 OK\r\nContent-Length: 4\r\n\r\nnode")?;
    let port = on_node.address().port();
    plant.fleet.apply(&plant.fleet.service_yaml("late", "office", on_node.address()))?;
    wait_for_page(&client, &format!("late.default.svc.cluster.local:{port}"), "node")?;
    wait_for_page(&client, &format!("edgelet.default.svc.bridge.local:{port}"), "node")?;
    assert_eq!(plant.container("client")?, client);
    Ok(())
}

#[test]
#[ignore = "needs root, Docker, nftables and busybox-static"]
fn with_the_router_in_a_container() -> Result<()> {
    let (plant, client) = worked_pair("docker")?;
    let (hub, edge) = (router_of(&plant, "hub")?, router_of(&plant, "office")?);
    assert_eq!(inspect(&hub, "{{.HostConfig.NetworkMode}}")?, "host");
    assert_ne!(inspect(&edge, "{{.HostConfig.NetworkMode}}")?, "host");
    for node in ["hub", "plant", "office"] {
        let inside = plant.fleet.process(node).lines_with(&["link up peer="]);
        assert!(inside.is_empty(), "{node} routed by itself: {inside:?}");
    }

    let details: Value = serde_json::from_str(&inspect(&edge, "{{json .}}")?)?;
    let env = details["Config"]["Env"].to_string();
    for variable in [
        "QDROUTERD_CONF=/tmp/skrouterd.json",
        "SSL_PROFILE_PATH=/etc/skupper-router-certs",
        &format!("SKUPPER_SITE_ID={}", plant.uuid("office")?),
    ] {
        assert!(env.contains(variable), "{env}");
    }
    // Podman leaves out of `CapAdd` what its defaults have, so the kernel is asked.
    let process = std::fs::read_to_string(format!("/proc/{}/status", details["State"]["Pid"]))?;
    let effective = process.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let net_raw = 1 << 13;
    assert_ne!(u64::from_str_radix(effective.context("no CapEff")?.trim(), 16)? & net_raw, 0);
    let mounts = details["Mounts"].as_array().context("it has no mounts")?;
    for target in [
        "/etc/skupper-router-certs/router-site-server-office",
        "/etc/skupper-router-certs/router-local-server-office",
        "/var/run/secrets/edgelet.iofog.org/serviceaccount",
    ] {
        assert!(mounts.iter().any(|m| m["Destination"] == target && m["RW"] == false), "{target}");
    }
    let published = |router: &str| docker(&["port", router]);
    assert_eq!(published(&edge)?, format!("5671/tcp -> {}:5671", plant.fleet.ip("office")));

    // A new Service needs no new container; a new listener port does.
    let backend = Backend::echo(plant.fleet.ip("backend"))?;
    plant.fleet.apply(&plant.fleet.service_yaml("echo", "hub", backend.address()))?;
    connect_echo(plant.hub_front("echo")?)?;
    assert_eq!(router_of(&plant, "office")?, edge);
    let moved = document("Agent", "office", &[], json!({"messagingPort": 5771}));
    plant.fleet.cli_with_input(&["deploy", "-f", "-"], &moved)?.ok()?;
    retry("the router to be rebuilt", || {
        ensure!(published(&router_of(&plant, "office")?)?.starts_with("5771/tcp"));
        Ok(())
    })?;
    wait_for_page(&client, &plant.router_front("checkout")?, "paid")?;

    // The engine publishes an exposed port, at the address that was asked for and no other.
    let exposed = free_address(plant.fleet.ip("exposed"))?;
    let expose = format!(
        "expose: [{{agent: office, address: {}, port: {}}}], type:",
        exposed.ip(),
        exposed.port()
    );
    plant.fleet.apply(
        &plant.fleet.service_yaml("echo", "hub", backend.address()).replace("type:", &expose),
    )?;
    wait_for_echo(exposed)?;
    assert!(published(&router_of(&plant, "office")?)?.contains(&format!("-> {exposed}")));
    assert!(connect((plant.fleet.ip("office"), exposed.port()).into()).is_err());

    // A router outlives its agent, so only the policy in the hub's container can end this link.
    plant.fleet.kill("office")?;
    wait_for_page(&client, &plant.router_front("checkout")?, "paid")?;
    let office = plant.uuid("office")?;
    plant.fleet.cli(&["delete", "--cascade", "agent", "office"])?.ok()?;
    retry("the hub to drop the deleted node", || {
        let links = plant.fleet.get("agent", "hub")?["live"]["links"].take();
        ensure!(links.as_array().is_some_and(|links| links.len() == 1), "{links}");
        ensure!(!links.to_string().contains(&office), "{links}");
        Ok(())
    })
}

fn router_of(plant: &Plant, node: &str) -> Result<String> {
    let name = format!("label=dev.selvedge.microservice=system-{node}/router");
    let routers = labelled(&["ps", "--quiet", "--filter", &name], &plant.uuid(node)?)?;
    ensure!(routers.len() == 1, "{node} has the routers {routers:?}");
    Ok(routers.concat())
}
