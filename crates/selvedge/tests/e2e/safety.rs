//! What a careless command must not open, and what must not be reported as closed too early.

use std::fs;
use std::net::{SocketAddr, TcpStream};

use selvedge_testkit::{Backend, Fleet, Result, retry};

use crate::BIN;
use crate::sites::{ThreeSites, wait_for_echo, wait_until_closed};

#[test]
fn a_hubs_port_is_on_loopback_until_it_is_exposed_and_closes_again() -> Result<()> {
    let mut fleet = Fleet::start(BIN)?;
    let backend = Backend::echo(fleet.ip("backend"))?;
    let service = fleet.service_yaml("db", "hub", backend.address());
    fleet.apply(&(fleet.hub_yaml("hub") + &service))?;
    fleet.join("hub")?;
    wait_for_echo(fleet.front("hub", "db")?)?;
    let outside = SocketAddr::new(fleet.ip("outside"), fleet.bridge_port("db")?);
    assert!(TcpStream::connect(outside).is_err());

    let expose = format!("{{expose: [{{agent: default-router, address: {}}}], type", outside.ip());
    let said = fleet.apply(&service.replace("{type", &expose))?.stdout;
    assert!(said.contains("become open") && said.contains(&outside.to_string()), "{said}");
    wait_for_echo(outside)?;
    let said = fleet.apply(&service)?.stdout;
    let closed = said.split_once("Ports that close").map(|(_, ports)| ports);
    assert!(closed.is_some_and(|ports| ports.contains(&outside.to_string())), "{said}");
    wait_until_closed(outside)
}

#[test]
fn a_tag_that_leaves_a_nodes_file_takes_its_access_along() -> Result<()> {
    let ThreeSites { fleet, backend: _backend, front } = ThreeSites::start()?;
    let untagged =
        format!("kind: Agent\nmetadata: {{name: office}}\nspec: {{host: {}}}", front.ip());
    let deployed = fleet.cli_with_input(&["deploy", "-f", "-"], &untagged)?.ok()?;
    assert_eq!(deployed.stdout, "1 unchanged\n");
    assert!(fleet.apply(&untagged)?.stdout.contains("Agent/office updated"));
    wait_until_closed(front)
}

#[test]
fn a_revocation_is_not_done_while_a_hub_cannot_store_it_or_is_away() -> Result<()> {
    let ThreeSites { fleet, backend: _backend, .. } = ThreeSites::start()?;
    let revoke =
        |node, seconds| fleet.cli(&["revoke", node, "--wait", "--timeout-seconds", seconds]);
    let plan = fleet.dir("hub").join("plan");
    fs::remove_file(&plan)?;
    fs::create_dir_all(plan.join("in-the-way"))?;
    revoke("office", "2")?.refused(&["hub"])?;
    fs::remove_dir_all(&plan)?;
    revoke("office", "60")?.ok()?;

    fleet.kill("hub")?;
    retry("the hub to be missed", || revoke("plant", "0")?.refused(&["hub", "is offline"]))
        .map(drop)
}

#[test]
fn the_schema_accepts_the_examples_and_refuses_a_slip() -> Result<()> {
    let fleet = Fleet::prepare(BIN)?;
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    let schema = serde_json::from_str(&fleet.cli(&["schema"])?.ok()?.stdout)?;
    compiler.add_resource("urn:selvedge", schema).unwrap();
    let schema = compiler.compile("urn:selvedge", &mut schemas).unwrap();
    let check = |yaml: &str| -> Result<Vec<String>> {
        let documents = serde_saphyr::from_multiple::<serde_json::Value>(yaml)?;
        let faults = documents.iter().filter_map(|it| schemas.validate(it, schema).err());
        Ok(faults.map(|fault| format!("{fault:#}")).collect())
    };
    for example in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples"))? {
        assert_eq!(check(&fs::read_to_string(example?.path())?)?, [""; 0]);
    }
    assert!(check("kind: Service\nspec: {privat: true}")?[0].contains("privat"));
    Ok(())
}
