//! A container's volumes, restrictions and subnet.

use std::fs;

use selvedge_testkit::{Result, ensure, retry};
use serde_json::{Value, json};

use super::engine::{NETWORKS, docker, inspect, labelled};
use super::plant::{Plant, wait_for_page};

/// Waits for the container of `name` that has this value of `ROUND`.
fn container_of_round(plant: &Plant, name: &str, round: &str) -> Result<String> {
    retry("the new container", || {
        let container = plant.container(name)?;
        ensure!(docker(&["exec", &container, "sh", "-c", "echo $ROUND"])? == round);
        Ok(container)
    })
}

#[test]
#[ignore = "needs root, Docker, nftables and busybox-static"]
fn an_images_volume_lasts_until_the_microservice_is_deleted() -> Result<()> {
    let mut plant = Plant::start("edgelet")?;
    plant.add_node("plant", json!({}))?;
    let (image, archive) = (format!("{}/db:1", plant.registry), plant.fleet.dir("busybox"));
    plant.engine.own_image(&image);
    let label = format!("LABEL test={}", plant.engine.lan);
    let archive = archive.join("image.tar").display().to_string();
    docker(&["import", "--change", "VOLUME /data", "--change", &label, &archive, &image])?;
    let deploy = |plant: &Plant, round: &str| {
        let env = json!({"env": [{"key": "ROUND", "value": round}]});
        let mut db = plant.microservice("db", "plant", "true", env);
        db["images"] = json!({"registry": "local", "auto": image});
        plant.deploy(&[db], &[])?;
        container_of_round(plant, "db", round)
    };
    let read = |container: &str| docker(&["exec", container, "cat", "/data/rows"]);
    docker(&["exec", &deploy(&plant, "1")?, "sh", "-c", "echo kept > /data/rows"])?;
    assert_eq!(read(&deploy(&plant, "2")?)?, "kept");

    plant.fleet.cli(&["revoke", "plant"])?.ok()?;
    plant.fleet.process("plant").wait()?;
    plant.fleet.join("plant")?;
    let container = deploy(&plant, "3")?;
    assert_eq!(read(&container)?, "kept");

    let volume = inspect(&container, r#"{{range .Mounts}}{{.Name}}{{end}}"#)?;
    docker(&["volume", "inspect", &volume])?;
    plant.deploy(&[], &[])?;
    selvedge_testkit::wait_until("the volume to go", || {
        docker(&["volume", "inspect", &volume]).is_err()
    })
}

#[test]
#[ignore = "needs root, Docker, nftables and busybox-static"]
fn two_nodes_of_one_engine_share_no_named_volume_and_an_existing_one_stays_attached() -> Result<()>
{
    let mut plant = Plant::start("edgelet")?;
    plant.add_node("plant", json!({}))?;
    let [fresh, old] = ["fresh", "old"].map(|name| format!("{}-{name}", plant.engine.lan));
    let mount = format!("{old}:/old");
    docker(&[
        "run",
        "--rm",
        "--pull=never",
        "-v",
        &mount,
        &plant.busybox,
        "sh",
        "-c",
        "echo kept > /old/rows",
    ])?;
    let volume = |name: &str, at| json!({"hostDestination": name, "containerDestination": at});
    let with = |name, node, volumes: Value| {
        plant.microservice(name, node, "true", json!({"volumes": volumes}))
    };
    let one = with("one", "plant", json!([volume(&fresh, "/fresh"), volume(&old, "/old")]));
    plant.deploy(&[one, with("two", "hub", json!([volume(&fresh, "/fresh")]))], &[])?;
    let (one, two) = (plant.container("one")?, plant.container("two")?);
    docker(&["exec", &one, "sh", "-c", "echo secret > /fresh/rows"])?;
    assert!(docker(&["exec", &two, "cat", "/fresh/rows"]).is_err());
    assert_eq!(docker(&["exec", &one, "cat", "/old/rows"])?, "kept");
    Ok(())
}

#[test]
#[ignore = "needs root, Docker, nftables and busybox-static"]
fn a_container_has_its_restrictions_and_a_hubs_backend_publishes_no_port() -> Result<()> {
    let plant = Plant::start("edgelet")?;
    let container = json!({
        "runAsUser": "1234", "runAsGroup": "5678", "readOnlyRootFilesystem": true, "cpus": 0.5,
        "tmpfs": [{"containerPath": "/www", "size": 4, "mode": "1777"}],
    });
    let script = "echo hardened > /www/index.html; httpd -p 8080 -h /www";
    plant.deploy(&[plant.microservice("web", "hub", script, container)], &["web"])?;
    let web = plant.container("web")?;
    let template = "{{.Config.User}} {{with .HostConfig}}{{.ReadonlyRootfs}} {{.NanoCpus}} {{len .PortBindings}}{{end}}";
    assert_eq!(inspect(&web, template)?, "1234:5678 true 500000000 0");
    wait_for_page(&web, "web.default.svc.cluster.local:8080", "hardened")?;
    // Though the agent was told to bind this address.
    assert!(std::net::TcpStream::connect((plant.hub, plant.fleet.bridge_port("web")?)).is_err());
    Ok(())
}

#[test]
#[ignore = "needs root, Docker, nftables and busybox-static"]
fn a_bridge_takes_the_declared_subnet() -> Result<()> {
    let mut plant = Plant::start("edgelet")?;
    // From the range that is set aside for tests of networks, and not in use here.
    let routes = fs::read_to_string("/proc/net/route")?;
    let third = (0..=255u8).find(|third| !routes.contains(&format!("00{third:02X}13C6")));
    let subnet = format!("198.19.{}.0/24", third.unwrap_or_default());
    let node = plant.add_node("plant", json!({"bridgeSubnet": subnet}))?;
    plant.deploy(&[plant.web_server("web", "plant", "here")], &[])?;
    plant.container("web")?;
    let network = &labelled(NETWORKS, &node)?[0];
    assert_eq!(inspect(network, "{{(index .IPAM.Config 0).Subnet}}")?, subnet);
    Ok(())
}
