//! Changes and failures of the control plane, with traffic running.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::{SocketAddr, TcpListener, TcpStream};

use selvedge_testkit::net::{connect_echo, expect_reset};
use selvedge_testkit::{Backend, Fleet, Flow, Relay, Result, retry, wait_until};

use crate::BIN;
use crate::sites::{
    INTERIOR, NODES, ThreeSites, list, wait_for_description, wait_for_echo, wait_until_closed,
    who_answers,
};

fn bridge_ports(fleet: &Fleet) -> Result<BTreeMap<String, u64>> {
    let services = list(fleet, "services")?;
    let port =
        |s: &serde_json::Value| Some((s["name"].as_str()?.into(), s["bridgePort"].as_u64()?));
    Ok(services.as_array().into_iter().flatten().filter_map(port).collect())
}

#[test]
fn fifty_services_made_at_once_keep_unique_ports_through_a_controller_crash() -> Result<()> {
    let ThreeSites { mut fleet, backend, front } = ThreeSites::start()?;
    let flow = Flow::start(front)?;
    let create = |n: u32| {
        let yaml = fleet.service_yaml(&format!("s{n}"), "plant", backend.address());
        fleet.cli_with_input(&["apply", "-f", "-"], &yaml)?.ok().map(drop)
    };
    std::thread::scope(|scope| {
        let writer = |first| scope.spawn(move || (first..50).step_by(10).try_for_each(create));
        let writers: Vec<_> = (0..10).map(writer).collect();
        writers.into_iter().try_for_each(|writer| writer.join().unwrap())
    })?;
    let ports = bridge_ports(&fleet)?;
    assert_eq!(ports.values().collect::<BTreeSet<_>>().len(), 51);
    let at_hub = |&port: &u64| SocketAddr::new(fleet.ip("hub"), port as u16);
    let fronts: Vec<_> = ports.values().map(at_hub).collect();
    fronts.iter().copied().try_for_each(wait_for_echo)?;

    let all_work = || fronts.iter().try_for_each(|&front| connect_echo(front).map(drop));
    fleet.kill_controller()?;
    all_work()?;
    fleet.start_controller()?;
    all_work()?;
    fleet.settle()?;
    all_work()?;
    assert_eq!(bridge_ports(&fleet)?, ports);
    flow.finish().map(drop)
}

#[test]
fn an_acknowledged_write_survives_kill_9() -> Result<()> {
    let mut fleet = Fleet::start(BIN)?;
    fleet.apply(&fleet.hub_yaml("hub"))?;
    for round in 1..=3 {
        let yaml = fleet.service_yaml(&format!("s{round}"), "hub", (fleet.ip("hub"), 9).into());
        fleet.cli_with_input(&["apply", "-f", "-"], &yaml)?.ok()?;
        fleet.kill_controller()?;
        fleet.start_controller()?;
        assert_eq!(bridge_ports(&fleet)?.len(), round);
    }
    Ok(())
}

#[test]
fn a_port_that_something_else_holds_is_reported_and_bound_once_free() -> Result<()> {
    let ThreeSites { fleet, backend, front } = ThreeSites::start()?;
    fleet.apply(&fleet.service_yaml("late", "plant", backend.address()))?;
    let contested = fleet.front("office", "late")?;
    let squatter = TcpListener::bind(contested)?;

    let tagged = fleet.edge_yaml("office", &["echo", "late"]);
    fleet.cli_with_input(&["apply", "-f", "-"], &tagged)?.ok()?;
    wait_for_description(&fleet, "agent", "office", &[&contested.to_string(), "failed", "in use"])?;
    wait_for_description(&fleet, "service", "late", &["office", "failed", "in use"])?;
    connect_echo(front)?;
    connect_echo(fleet.front("hub", "late")?)?;

    drop(squatter);
    wait_for_echo(contested)?;
    wait_for_description(&fleet, "service", "late", &["office", "ready"])
}

#[test]
fn moving_a_backend_removing_a_tag_and_deleting_a_service_disturb_nothing_else() -> Result<()> {
    let ThreeSites { fleet, backend: _backend, front } = ThreeSites::start()?;
    let bystander = Flow::start(front)?;
    let old = Backend::named(fleet.ip("backend"), "old")?;
    let new = Backend::named(fleet.ip("backend"), "new")?;
    fleet.apply(&fleet.edge_yaml("office", &["echo", "db"]))?;
    fleet.apply(&fleet.service_yaml("db", "plant", old.address()))?;
    let (at_office, at_hub) = (fleet.front("office", "db")?, fleet.front("hub", "db")?);
    assert_eq!(who_answers(at_office)?, "old");

    fleet.apply(&fleet.service_yaml("db", "hub", new.address()))?;
    for _ in 0..20 {
        assert_eq!(who_answers(at_office)?, "new");
    }
    assert_eq!(old.accepted(), 1);

    let held = selvedge_testkit::connect(at_office)?;
    selvedge_testkit::net::read_line(&held)?;
    fleet.apply(&fleet.edge_yaml("office", &["echo"]))?;
    assert!(TcpStream::connect(at_office).is_err());
    expect_reset(&held)?;
    assert_eq!(who_answers(at_hub)?, "new");

    fleet.cli(&["delete", "service", "db"])?.ok()?;
    wait_until_closed(at_hub)?;
    bystander.finish().map(drop)
}

#[test]
fn demoting_an_interior_that_others_depend_on_is_refused_and_names_them() -> Result<()> {
    let fleet = Fleet::start(BIN)?;
    let config = |name: &str, spec: &str| {
        format!(
            "apiVersion: iofog.org/v3\nkind: AgentConfig\nmetadata: {{name: {name}}}\n\
             spec: {{host: {}, {spec}}}\n---\n",
            fleet.ip(name)
        )
    };
    let relay = config("relay", INTERIOR);
    let mill = config("mill", "upstreamRouters: [relay]");
    fleet.apply(&[fleet.hub_yaml("hub"), relay, mill].concat())?;

    let demoted = config("relay", "routerConfig: {routerMode: edge}");
    fleet.cli_with_input(&["apply", "-f", "-"], &demoted)?.refused(&["relay", "mill"])?;
    assert_eq!(fleet.get("agent", "relay")?["routerMode"], "interior");
    Ok(())
}

#[test]
fn nodes_return_from_disk_without_the_controller_and_a_damaged_plan_allows_nothing() -> Result<()> {
    let ThreeSites { mut fleet, backend, front } = ThreeSites::start()?;
    let at_hub = fleet.front("hub", "echo")?;
    fleet.kill_controller()?;
    NODES.iter().try_for_each(|node| fleet.kill(node))?;
    NODES.iter().try_for_each(|node| fleet.start_agent(node))?;
    wait_for_echo(front)?;

    fleet.kill("hub")?;
    let path = fleet.dir("hub").join("plan");
    let plan = fs::read(&path)?;
    fs::write(&path, &plan[..plan.len() - 1])?;
    fleet.start_agent("hub")?;
    fleet.process("hub").wait_for_line(&["plan", "damaged", "nothing is allowed"])?;
    let accepted = backend.accepted();
    assert!(TcpStream::connect((fleet.ip("hub"), 45671)).is_err());
    assert!(TcpStream::connect(at_hub).is_err());
    assert!(connect_echo(front).is_err());
    assert_eq!(backend.accepted(), accepted);

    fleet.start_controller()?;
    wait_for_echo(front)?;
    wait_until("the plan to be stored", || fs::read(&path).is_ok_and(|now| now == plan))
}

#[test]
fn a_node_refuses_a_plan_older_than_its_own() -> Result<()> {
    let ThreeSites { mut fleet, backend: _backend, front } = ThreeSites::start()?;
    fleet.stop("controller")?;
    let (live, copy) = (fleet.dir("controller"), fleet.dir("copy"));
    fs::create_dir(&copy)?;
    for entry in fs::read_dir(&live)? {
        let entry = entry?;
        fs::copy(entry.path(), copy.join(entry.file_name()))?;
    }
    fleet.start_controller()?;
    fleet.settle()?;
    fleet.apply(&fleet.edge_yaml("office", &[]))?;
    wait_until_closed(front)?;

    // The copy still grants the access that has since been withdrawn.
    fleet.kill_controller()?;
    fs::remove_dir_all(&live)?;
    fs::rename(&copy, &live)?;
    fleet.start_controller()?;
    wait_for_description(&fleet, "agent", "office", &["Error", "older than the one in force"])?;
    assert!(TcpStream::connect(front).is_err());
    Ok(())
}

#[test]
fn a_hub_that_changes_its_host_is_reissued_and_served_without_a_restart() -> Result<()> {
    let ThreeSites { fleet, backend: _backend, front } = ThreeSites::start()?;
    let flow = Flow::start(front)?;
    // The new host stands for a balancer or a floating address in front of the same machine.
    let (old, new) = (fleet.ip("hub"), fleet.ip("new-host"));
    let relay = Backend::serve((new, 45671).into(), move |mut client| {
        let hub = TcpStream::connect((old, 45671))?;
        let (mut from_hub, mut to_client) = (hub.try_clone()?, client.try_clone()?);
        std::thread::spawn(move || std::io::copy(&mut from_hub, &mut to_client));
        Ok(std::io::copy(&mut client, &mut &hub).map(drop)?)
    })?;
    fleet.apply(&fleet.hub_yaml("hub").replace(&old.to_string(), &new.to_string()))?;
    retry("both edges to dial the new host", || {
        selvedge_testkit::ensure!(relay.open() >= 2, "{} have", relay.open());
        Ok(())
    })?;
    fleet.settle()?;
    connect_echo(front)?;
    flow.finish().map(drop)
}

#[test]
fn a_new_service_costs_the_hub_a_small_part_of_its_plan() -> Result<()> {
    let mut fleet = Fleet::start(BIN)?;
    let edge =
        |n| format!("kind: Agent\nmetadata: {{name: e{n}}}\nspec: {{host: e.example}}\n---\n");
    fleet.apply(&(fleet.hub_yaml("hub") + &(0..200).map(edge).collect::<String>()))?;
    let relay = Relay::start(fleet.ip("controller"), fleet.controller_address())?;
    fleet.join_with("hub", &[&format!("--controller=https://{}", relay.address())], &[])?;
    let (whole, backend) = (relay.bytes(), Backend::echo(fleet.ip("backend"))?);
    fleet.apply(&fleet.service_yaml("echo", "hub", backend.address()))?;
    let change = relay.bytes() - whole;
    assert!(change < whole / 2, "{change} bytes for the change, {whole} for the first plan");

    // What the delta made is on disk, whole.
    let front = fleet.front("hub", "echo")?;
    fleet.kill_controller()?;
    fleet.kill("hub")?;
    fleet.start_agent("hub")?;
    wait_for_echo(front)
}
