//! Each fault shows as a clear status, and harms no other workload and no bridge.

use std::os::unix::fs::symlink;

use selvedge_testkit::net::expect_reset_on_connect;
use selvedge_testkit::{Backend, Fleet, Flow, Result, connect, ensure, retry};
use serde_json::{Value, json};

use super::engine::{self, inspect};
use super::plant::{Plant, document, wait_for_page};
use crate::BIN;
use crate::sites::wait_for_echo;

/// A checked stream from the hub to a backend on `plant`.
fn bridged_flow(plant: &Plant) -> Result<(Backend, Flow)> {
    let backend = Backend::echo(plant.fleet.ip("backend"))?;
    plant.fleet.apply(&plant.fleet.service_yaml("echo", "plant", backend.address()))?;
    let front = plant.hub_front("echo")?;
    wait_for_echo(front)?;
    Ok((backend, Flow::start(front)?))
}

fn assert_says(status: &Value, words: &[&str]) {
    let message = status["error"].as_str().unwrap_or_default();
    assert!(words.iter().all(|word| message.contains(word)), "{status}");
}

#[test]
#[ignore = "needs root, Docker, nftables and busybox-static"]
fn a_dead_registry_and_a_crashing_container() -> Result<()> {
    let mut plant = Plant::start("edgelet")?;
    plant.add_node("plant", json!({}))?;
    let (_backend, mut flow) = bridged_flow(&plant)?;
    let absent = format!("{}/absent:1", plant.registry);
    let unpullable = |name| {
        let mut microservice = plant.web_server(name, "plant", "new");
        microservice["images"] = json!({"registry": "remote", "amd64": absent, "arm64": absent});
        microservice
    };
    let mut microservices = [
        plant.web_server("checkout", "plant", "paid"),
        plant.microservice("crashing", "plant", "exit 3", json!({})),
        unpullable("absent"),
    ];
    plant.deploy(&microservices, &["checkout", "absent"])?;
    let checkout = plant.container("checkout")?;

    let pull_failure = ["cannot pull", &absent, "connection refused"];
    assert_says(&plant.wait_for_state("absent", "FAILED")?, &pull_failure);
    expect_reset_on_connect(plant.fleet.front("plant", "absent")?)?;
    let backend = plant.fleet.get("service", "absent")?["live"]["backends"].to_string();
    assert!(backend.contains("orders/absent is not running"), "{backend}");

    plant.fleet.process("plant").wait_for_nth_line(3, &["container started", "orders/crashing"])?;
    assert_says(&plant.wait_for_state("crashing", "FAILED")?, &["exited with code 3"]);

    // An update that cannot be pulled leaves the old version serving.
    microservices[0] = unpullable("checkout");
    plant.deploy(&microservices, &["checkout", "absent"])?;
    assert_says(&plant.wait_for_state("checkout", "FAILED")?, &["previous container runs on"]);
    wait_for_page(&checkout, &plant.router_front("checkout")?, "paid")?;
    flow.wait_for_progress()?;
    flow.finish().map(drop)
}

#[test]
#[ignore = "needs root, Docker, nftables and busybox-static"]
fn an_engine_that_comes_late_and_goes_away() -> Result<()> {
    let mut plant = Plant::start("edgelet")?;
    // The machine's engine is shared, so it is this link to it that comes and goes.
    let (socket, real) = (plant.fleet.dir("engine.sock"), engine::url().replace("unix://", ""));
    let url = format!("unix://{}", socket.display());
    plant.add_node("plant", json!({"containerEngineUrl": url}))?;
    let (_backend, mut flow) = bridged_flow(&plant)?;
    let checkout = plant.web_server("checkout", "plant", "paid");
    plant.deploy(std::slice::from_ref(&checkout), &["checkout"])?;
    plant.fleet.process("plant").wait_for_line(&["cannot use the container engine", &url])?;

    symlink(&real, &socket)?;
    let container = plant.container("checkout")?;
    let started = inspect(&container, "{{.State.StartedAt}}")?;
    std::fs::remove_file(&socket)?;
    plant.deploy(&[checkout, plant.web_server("stock", "plant", "plenty")], &["checkout"])?;
    assert_says(&plant.wait_for_state("checkout", "UNKNOWN")?, &["container engine", &url]);
    assert_says(&plant.wait_for_state("stock", "QUEUED")?, &["container engine", &url]);
    wait_for_page(&container, &plant.router_front("checkout")?, "paid")?;

    symlink(&real, &socket)?;
    plant.container("stock")?;
    wait_for_page(&container, "orders.stock:8080", "plenty")?;
    assert_eq!(inspect(&container, "{{.State.StartedAt}}")?, started);
    flow.wait_for_progress()?;
    flow.finish().map(drop)
}

#[test]
fn a_node_that_has_no_engine_for_its_router_routes_all_the_same_and_says_why() -> Result<()> {
    let mut fleet = Fleet::start(BIN)?;
    let backend = Backend::echo(fleet.ip("backend"))?;
    let url = format!("unix://{}", fleet.dir("engine.sock").display());
    let spec =
        json!({"host": fleet.ip("plant"), "containerEngine": "docker", "containerEngineUrl": url});
    let yaml = [
        fleet.hub_yaml("hub"),
        document("Agent", "plant", &[], spec),
        fleet.service_yaml("echo", "plant", backend.address()),
    ];
    fleet.apply(&yaml.concat())?;
    fleet.join("hub")?;
    fleet.join("plant")?;
    wait_for_echo(fleet.front("hub", "echo")?)?;
    retry("the reason", || {
        let live = fleet.get("agent", "plant")?["live"].take();
        ensure!(live["engine"]["error"].as_str().is_some_and(|why| why.contains(&url)), "{live}");
        ensure!(live["workloads"][0]["state"] == "QUEUED", "{live}");
        Ok(())
    })?;
    assert!(fleet.get("agent", "hub")?["live"]["engine"].is_null());
    Ok(())
}

#[test]
#[ignore = "needs root, Docker, nftables and busybox-static"]
fn the_agent_routes_until_its_routers_container_can() -> Result<()> {
    let mut plant = Plant::start("docker")?;
    let socket = plant.fleet.dir("engine.sock");
    let url = format!("unix://{}", socket.display());
    plant.add_node("plant", json!({"containerEngine": "docker", "containerEngineUrl": url}))?;
    let backend = Backend::echo(plant.hub)?;
    plant.fleet.apply(&plant.fleet.service_yaml("echo", "hub", backend.address()))?;
    let on_node = plant.fleet.front("plant", "echo")?;
    wait_for_echo(on_node)?;
    let live = plant.fleet.get("agent", "plant")?["live"].take();
    assert!(live["engine"]["error"].to_string().contains(&url), "{live}");

    symlink(engine::url().replace("unix://", ""), &socket)?;
    retry("the container to take over", || {
        ensure!(connect(on_node).is_err(), "the agent still listens");
        let live = plant.fleet.get("agent", "plant")?["live"].take();
        ensure!(live["workloads"][0]["state"] == "RUNNING", "{live}");
        ensure!(live["listeners"].to_string().contains("0.0.0.0"), "{live}");
        ensure!(live["links"][0]["state"] == "up", "{live}");
        Ok(())
    })
}
