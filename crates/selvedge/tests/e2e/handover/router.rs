//! `selvedge router`, which reads its files afresh at a handover.

use selvedge_testkit::mesh::{replace_file, wait_for_echo};
use selvedge_testkit::net::connect_echo;
use selvedge_testkit::{
    Backend, Flow, Mesh, Repeater, Result, Signal, ensure, free_address, retry,
};

use crate::BIN;
use crate::gateway::http::get;

#[test]
fn routers_in_a_chain_of_hubs_hand_over_with_their_ports() -> Result<()> {
    let mut mesh = Mesh::with_policy(BIN)?;
    mesh.interior("west", &[])?;
    mesh.interior("east", &["west"])?;
    mesh.edge("far", &["east"])?;
    let near = mesh.edge("near", &["west"])?;
    let metrics = free_address(near.ip)?;
    near.args = vec![format!("--metrics-listen={metrics}")];
    let backend = Backend::echo(mesh.spare_ip())?;
    let front = mesh.bridge("echo", "near", "far", backend.address())?;
    let own = mesh.bridge("own", "west", "west", backend.address())?;
    mesh.start()?;
    wait_for_echo(front)?;

    let mut flows = [Flow::start(front)?, Flow::start(own)?];
    let new_clients = Repeater::start(move || connect_echo(front).map(drop));
    for name in ["near", "west", "east", "far"].repeat(5) {
        mesh[name].process().hand_over()?;
        flows.iter_mut().try_for_each(Flow::wait_for_progress)?;
    }
    new_clients.finish()?;
    assert_eq!(get(metrics, "/healthz", &[])?.status(), "200");
    flows.into_iter().try_for_each(|flow| flow.finish().map(drop))
}

#[test]
fn a_config_that_the_new_program_cannot_read_is_named_in_the_status() -> Result<()> {
    let mut mesh = Mesh::open(BIN)?;
    let (backend, status) = (Backend::echo(mesh.spare_ip())?, mesh.dir().join("status.json"));
    mesh.interior("hub", &[])?.args = vec![format!("--status={}", status.display())];
    let front = mesh.bridge("echo", "hub", "hub", backend.address())?;
    mesh.start()?;
    let (hub, mut flow) = (&mesh["hub"], Flow::start(front)?);
    let wait_for_error = |fits: fn(Option<&str>) -> bool| {
        retry("the status to follow", || {
            let status: serde_json::Value = serde_json::from_slice(&std::fs::read(&status)?)?;
            ensure!(fits(status["handoverError"].as_str()), "it is {status}");
            Ok(())
        })
    };

    replace_file(&hub.config_path(), "{")?;
    hub.process().signal(Signal::HUP)?;
    wait_for_error(|error| error.is_some_and(|text| text.contains("skrouterd.json")))?;
    flow.wait_for_progress()?;

    hub.write_config()?;
    hub.process().hand_over()?;
    wait_for_error(|error| error.is_none())?;

    // A router that has handed over has an empty status, which must never reach the file.
    let file = status.clone();
    let reader = Repeater::start(move || {
        let status = std::fs::read_to_string(&file)?;
        ensure!(status.contains(r#""bound":true"#), "it is {status}");
        Ok(())
    });
    (0..20).try_for_each(|_| hub.process().hand_over())?;
    reader.finish()?;
    flow.finish().map(drop)
}
