//! Two controllers on one PostgreSQL database, with each of the three killed in turn.

use std::collections::BTreeSet;
use std::fs;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use selvedge_testkit::{Fleet, Flow, Postgres, Result, retry, wait_until};
use serde_json::Value;

use super::{records, text, wait_until_kept};
use crate::BIN;
use crate::sites::{ThreeSites, wait_for_echo, wait_until_closed};

const REPLICAS: [&str; 2] = ["controller", "second"];
const WRITERS: usize = 4;
const MOST_WRITES_EACH: usize = 200;

fn begin(fleet: &mut Fleet, name: &str, server: &Postgres) -> Result<()> {
    let key = text(&fleet.dir("key"));
    fleet.begin_replica(name, &["--database", &server.url(), "--key-file", &key]).map(drop)
}

/// Both start at once, on the empty database.
fn pair(server: &Postgres) -> Result<Fleet> {
    let mut fleet = Fleet::prepare(BIN)?;
    REPLICAS.iter().try_for_each(|name| begin(&mut fleet, name, server))?;
    REPLICAS.iter().try_for_each(|name| fleet.wait_for_controller(name))?;
    Ok(fleet)
}

/// Creates Services on both replicas before, during and after `fault`. Returns those that were
/// acknowledged, none of which is sent again.
fn write_through(
    fleet: &Fleet,
    round: &str,
    fault: impl FnOnce() -> Result<()>,
) -> Result<Vec<String>> {
    let (acknowledged, is_over) = (Mutex::new(Vec::new()), AtomicBool::new(false));
    let write = |writer: usize| {
        let mut turns = REPLICAS.iter().cycle().skip(writer);
        for number in (0..MOST_WRITES_EACH).take_while(|_| !is_over.load(Ordering::Relaxed)) {
            let name = format!("{round}-{writer}-{number}");
            let yaml = fleet.service_yaml(&name, "hub", (fleet.ip("hub"), 9).into());
            retry("a replica to take the write", || {
                fleet.cli_at(turns.next().unwrap(), &["apply", "-f", "-"], &yaml)?.ok()
            })?;
            acknowledged.lock().unwrap().push(name);
        }
        Result::<()>::Ok(())
    };
    let more_writes = || {
        let wanted = acknowledged.lock().unwrap().len() + 2 * WRITERS;
        wait_until("more writes", || acknowledged.lock().unwrap().len() >= wanted)
    };
    std::thread::scope(|scope| {
        let writers: Vec<_> = (0..WRITERS).map(|n| scope.spawn(move || write(n))).collect();
        let outcome = more_writes().and_then(|()| fault()).and_then(|()| more_writes());
        is_over.store(true, Ordering::Relaxed);
        writers.into_iter().try_for_each(|writer| writer.join().unwrap()).and(outcome)
    })?;
    Ok(acknowledged.into_inner()?)
}

#[test]
#[ignore = "needs root and postgresql"]
fn no_crash_loses_a_write_makes_a_second_ca_or_gives_a_port_twice() -> Result<()> {
    let mut server = Postgres::start()?;
    let mut fleet = pair(&server)?;
    // The first agent calls for the fabric's authorities. Each replica notes which it made.
    let declare_hub = |name| {
        fleet.cli_at(name, &["apply", "-f", "-"], &fleet.hub_yaml("hub"))?.ok()?;
        records(&fleet, name, "authority")
    };
    let [first, second] = std::thread::scope(|scope| {
        REPLICAS.map(|name| scope.spawn(move || declare_hub(name))).map(|t| t.join().unwrap())
    });
    let authorities = first?;
    assert_eq!(authorities.len(), 4, "those of the API, people, sites and AMQP clients");
    assert!(authorities == second?);

    let mut acknowledged = BTreeSet::new();
    for victim in REPLICAS {
        acknowledged.extend(write_through(&fleet, victim, || fleet.kill(victim))?);
        begin(&mut fleet, victim, &server)?;
        fleet.wait_for_controller(victim)?;
    }
    acknowledged.extend(write_through(&fleet, "database", || {
        server.crash()?;
        server.start_again()
    })?);

    let mut views = Vec::new();
    for name in REPLICAS {
        fleet.wait_for_controller(name)?;
        let list = fleet.cli_at(name, &["get", "services", "-o", "json"], "")?.ok()?.stdout;
        let services: Vec<Value> = serde_json::from_str(&list)?;
        let names = services.iter().filter_map(|service| service["name"].as_str());
        assert_eq!(names.map(String::from).collect::<BTreeSet<_>>(), acknowledged);
        let ports = services.iter().filter_map(|service| service["bridgePort"].as_u64());
        assert_eq!(ports.collect::<BTreeSet<_>>().len(), acknowledged.len());
        assert!(records(&fleet, name, "authority")? == authorities);
        views.push((services, fs::read(fleet.dir(name).join("ca.crt"))?));
    }
    assert!(views[0] == views[1]);
    println!("{} writes were acknowledged", acknowledged.len());
    Ok(())
}

#[test]
#[ignore = "needs root and postgresql"]
fn nodes_move_to_whichever_replica_is_left() -> Result<()> {
    let server = Postgres::start()?;
    // Every node joins through the first replica.
    let ThreeSites { mut fleet, backend, front } = ThreeSites::on(pair(&server)?)?;
    let flow = Flow::start(fleet.front("hub", "echo")?)?;
    let apply_at = |fleet: &Fleet, name, yaml: String| {
        fleet.cli_at(name, &["apply", "-f", "-", "--wait"], &yaml)?.ok().map(drop)
    };
    apply_at(&fleet, "second", fleet.edge_yaml("office", &[]))?;
    wait_until_closed(front)?;

    // A node that restarts now knows of the second only from its directory.
    wait_until_kept(&fleet, "office", "second")?;
    fleet.kill_controller()?;
    fleet.kill("office")?;
    fleet.start_agent("office")?;
    apply_at(&fleet, "second", fleet.edge_yaml("office", &["echo"]))?;
    wait_for_echo(front)?;

    // An invite names both replicas, so it outlives the one that gave it.
    apply_at(&fleet, "second", fleet.edge_yaml("late", &["new"]))?;
    let invite = fleet.cli_at("second", &["invite", "late"], "")?.ok()?.stdout;
    fleet.kill("second")?;
    begin(&mut fleet, "controller", &server)?;
    fleet.wait_for_controller("controller")?;
    fleet.begin_join_by("late", invite.trim())?;
    apply_at(&fleet, "controller", fleet.service_yaml("new", "plant", backend.address()))?;
    wait_for_echo(fleet.front("late", "new")?)?;
    fleet.settle()?;
    flow.finish().map(drop)
}

#[test]
#[ignore = "needs root and postgresql"]
fn either_replica_traces_from_a_node_that_polls_only_one() -> Result<()> {
    let server = Postgres::start()?;
    let mut fleet = pair(&server)?;
    let echo = selvedge_testkit::Backend::echo(fleet.ip("backend"))?;
    fleet.apply(&(fleet.hub_yaml("hub") + &fleet.service_yaml("echo", "hub", echo.address())))?;
    fleet.join("hub")?;
    for (earlier, name) in REPLICAS.into_iter().enumerate() {
        wait_until("the replica to see the node", || {
            let agents = fleet.cli_at(name, &["get", "agents"], "");
            agents.is_ok_and(|agents| agents.stdout.contains("ready"))
        })?;
        fleet.cli_at(name, &["trace", "echo", "--from", "hub"], "")?.ok()?;
        wait_until("one more connection", || echo.accepted() == earlier + 1)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs root and postgresql"]
fn a_root_certificate_takes_the_place_of_the_systems() -> Result<()> {
    let (server, mut fleet) = (Postgres::start()?, Fleet::prepare(BIN)?);
    let (ca, stranger) = (text(&server.file("ca.crt")), text(&fleet.dir("stranger.crt")));
    fs::write(&stranger, rcgen::generate_simple_self_signed([])?.cert.pem())?;
    fleet.set_variable("SSL_CERT_FILE", &ca);
    let url = |roots| server.url().replace(&ca, roots);
    let refused = fleet.begin_replica("second", &["--database", &url(&stranger)])?;
    refused.wait_for_line(&["invalid peer certificate"])?;
    fleet.begin_replica("controller", &["--database", &url("system")])?;
    fleet.wait_for_controller("controller")
}
