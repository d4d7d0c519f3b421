//! Containers are adopted, replaced and removed, and nobody else's are touched.

use std::io::{Read, Write};
use std::process::Command;

use selvedge_testkit::{Process, Result, connect, ensure, free_address, retry, wait_until};
use serde_json::json;

use super::engine::{CONTAINERS, NETWORKS, docker, inspect, labelled};
use super::plant::{Plant, ROUTER, document, wait_for_page};

#[test]
#[ignore = "needs root, Docker, nftables and busybox-static"]
fn a_connection_between_containers_outlives_handovers_of_both_agents() -> Result<()> {
    let mut plant = Plant::start("edgelet")?;
    plant.add_node("north", json!({}))?;
    plant.add_node("south", json!({}))?;
    let server = plant.microservice("echo", "north", "nc -ll -p 8080 -e cat", json!({}));
    plant.deploy(&[server, plant.microservice("client", "south", "true", json!({}))], &["echo"])?;
    let containers = [plant.container("echo")?, plant.container("client")?];
    let started = || containers.iter().map(|it| inspect(it, "{{.State.StartedAt}}")).collect();
    let before: Result<Vec<_>> = started();

    let say = |session: &Process, word: &str| {
        session.type_line(word)?;
        session.wait_for_line(&[word]).map(drop)
    };
    let port = plant.fleet.bridge_port("echo")?.to_string();
    let session = retry("a connection", || {
        // A name that is not there yet would be asked of a resolver outside the test.
        ensure!(docker(&["exec", &containers[1], "cat", "/etc/hosts"])?.contains(ROUTER));
        let mut nc = Command::new("docker");
        nc.args(["exec", "-i", &containers[1], "nc", ROUTER, &port]);
        let session = Process::spawn_with_input("nc", &mut nc)?;
        say(&session, "hello").map(|()| session)
    })?;
    for (round, node) in ["north", "south", "north", "south"].into_iter().enumerate() {
        plant.fleet.process(node).hand_over()?;
        plant
            .fleet
            .process(node)
            .wait_for_nth_line(2 + round / 2, &["using the container engine"])?;
        say(&session, &format!("round {round}"))?;
    }
    assert_eq!(started()?, before?);
    Ok(())
}

#[test]
#[ignore = "needs root, Docker, nftables and busybox-static"]
fn two_agents_on_one_engine_each_adopt_replace_and_remove_their_own() -> Result<()> {
    let mut plant = Plant::start("edgelet")?;
    let (north, south) = (plant.add_node("north", json!({}))?, plant.add_node("south", json!({}))?);
    let client = plant.microservice("client", "south", "true", json!({}));
    plant.deploy(&[plant.web_server("checkout", "north", "one"), client.clone()], &["checkout"])?;
    let (first, client_id) = (plant.container("checkout")?, plant.container("client")?);
    let front = plant.router_front("checkout")?;
    wait_for_page(&client_id, &front, "one")?;
    let started = |container: &str| inspect(container, "{{.State.Running}} {{.State.StartedAt}}");
    let life = |plant: &Plant| Ok([started(&client_id)?, started(&plant.engine.lan)?]);
    let (first_started, bystanders): (_, Result<_>) = (started(&first)?, life(&plant));

    plant.fleet.kill_controller()?;
    plant.fleet.kill("north")?;
    plant.fleet.stop("south")?;
    plant.fleet.start_agent("north")?;
    plant.fleet.start_agent("south")?;
    wait_for_page(&client_id, &front, "one")?;
    assert_eq!(started(&first)?, first_started);
    plant.fleet.start_controller()?;
    plant.fleet.settle()?;

    plant.deploy(&[plant.web_server("checkout", "north", "two"), client.clone()], &["checkout"])?;
    wait_for_page(&client_id, &front, "two")?;
    let second = labelled(&["ps", "--quiet", "--no-trunc"], &north)?;
    assert!(second.len() == 1 && second[0] != first, "{second:?}");

    docker(&["rm", "--force", &second[0]])?;
    wait_for_page(&client_id, &front, "two")?;

    plant.deploy(&[plant.web_server("checkout", "south", "moved"), client], &["checkout"])?;
    wait_for_page(&client_id, &front, "moved")?;
    wait_until("north to tidy up", || !plant.fleet.dir("north").join("workloads").exists())?;
    assert!(labelled(CONTAINERS, &north)?.is_empty() && labelled(NETWORKS, &north)?.is_empty());
    assert_eq!(life(&plant)?, bystanders?);
    assert!(plant.fleet.process("hub").lines_with(&["container engine"]).is_empty());

    let application = document("Application", "orders", &[], json!({}));
    plant.fleet.cli_with_input(&["delete", "--cascade", "-f", "-"], &application)?.ok()?;
    wait_until("south to tidy up", || labelled(NETWORKS, &south).is_ok_and(|all| all.is_empty()))?;
    assert!(started(&plant.engine.lan)?.starts_with("true"));
    Ok(())
}

#[test]
#[ignore = "needs root, Docker, nftables and busybox-static"]
fn ports_volumes_extra_hosts_and_the_host_network_reach_the_container() -> Result<()> {
    let mut plant = Plant::start("edgelet")?;
    plant.add_node("plant", json!({}))?;
    let pages = plant.fleet.dir("pages");
    std::fs::create_dir(&pages)?;
    std::fs::write(pages.join("index.html"), "from the node")?;
    let (published, own) = (free_address(plant.fleet.ip("plant"))?, free_address(plant.hub)?);
    let volumes = json!([{
        "hostDestination": pages, "containerDestination": "/www", "accessMode": "ro", "type": "bind",
    }]);
    let bridged = json!({
        "volumes": volumes,
        "ports": [{"internal": 80, "external": published.port()}],
        "extraHosts": [{"name": "mill", "address": plant.hub}],
    });
    let on_host = json!({"volumes": volumes, "hostNetworkMode": true});
    let microservices = [
        plant.microservice("bridged", "plant", "httpd -p 80 -h /www", bridged),
        plant.microservice("on-host", "plant", &format!("httpd -p {own} -h /www"), on_host),
    ];
    plant.deploy(&microservices, &[])?;
    let container = plant.container("bridged")?;

    wait_for_page(&container, &format!("mill:{}", own.port()), "from the node")?;
    assert!(docker(&["exec", &container, "sh", "-c", "echo > /www/new"]).is_err());
    retry("the published port", || {
        let (mut stream, mut answer) = (connect(published)?, String::new());
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
        stream.read_to_string(&mut answer)?;
        ensure!(answer.ends_with("from the node"), "{answer}");
        Ok(())
    })
}
