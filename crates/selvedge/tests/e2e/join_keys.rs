//! Many machines from one image, and joins whose answer is lost.

use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use selvedge_testkit::fleet::Output;
use selvedge_testkit::wait::retry_within;
use selvedge_testkit::{Backend, Fleet, Process, Result, ensure, retry};
use serde_json::Value;

use crate::BIN;
use crate::sites::{list, wait_for_echo};

/// Hundreds of processes share the machine with the other tests.
const CROWD_PATIENCE: Duration = Duration::from_secs(600);

fn with_hub(args: &[&str]) -> Result<Fleet> {
    let fleet = Fleet::start_with(BIN, args)?;
    fleet.apply(&fleet.hub_yaml("hub"))?;
    Ok(fleet)
}

fn create(fleet: &Fleet, args: &[&str], input: &str) -> Result<String> {
    let made = fleet.cli_with_input(&[&["join-key", "create"], args].concat(), input)?;
    Ok(made.ok()?.stdout.trim().into())
}

/// A machine differs from the others of its image only in `machine`: its disk and its address.
fn boot(fleet: &Fleet, machine: &str, token: &str, name: &str) -> Command {
    let mut command = fleet.command(&["agent", "--bind", &fleet.ip(machine).to_string()]);
    command.env("SELVEDGE_JOIN", token).env("SELVEDGE_NAME", name);
    command.arg("--data-dir").arg(fleet.dir(machine));
    command
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[test]
fn two_hundred_machines_start_at_once_from_one_key_and_no_more_get_in() -> Result<()> {
    const USES: usize = 200;
    let mut fleet = with_hub(&[])?;
    let sshd = Backend::echo(fleet.ip("sshd"))?;
    let file = fleet.service_yaml("ssh-{node}", "{node}", sshd.address());
    let token = create(&fleet, &["robots", "--uses", &USES.to_string(), "-f", "-"], &file)?;
    let names: Vec<_> = (0..USES + 10).map(|at| format!("robot-{at}")).collect();
    let start = |name: &String| Process::spawn(name, &mut boot(&fleet, name, &token, name));
    let machines = names.iter().map(start).collect::<Result<Vec<_>>>()?;

    // They share this machine's cores with the controller, so each is stopped once it has its plan.
    let has_plan = |name: &String| fleet.dir(name).join("plan").exists();
    retry_within(CROWD_PATIENCE, "every machine to be served or refused", || {
        let running = || names.iter().zip(&machines).filter(|(_, it)| it.is_running());
        running().filter(|(name, _)| has_plan(name)).try_for_each(|(_, it)| it.kill())?;
        ensure!(running().count() == 0, "{} are waiting", running().count());
        Ok(())
    })?;
    let (joined, refused): (Vec<_>, Vec<_>) =
        names.iter().zip(&machines).partition(|(name, _)| has_plan(name));
    assert_eq!((joined.len(), refused.len()), (USES, 10));
    for (_, machine) in refused {
        assert_eq!(machine.wait()?.code(), Some(78));
        machine.wait_for_line(&["used up"])?;
    }
    let (nodes, services) = (list(&fleet, "agents")?, list(&fleet, "services")?);
    assert_eq!((items(&nodes["fogs"]).count(), items(&services).count()), (USES + 1, USES));
    for (name, _) in &joined {
        let node = items(&nodes["fogs"]).find(|it| it["name"] == **name).unwrap();
        let service = items(&services).find(|it| it["name"] == format!("ssh-{name}")).unwrap();
        assert_eq!(service["resource"], node["uuid"]);
        let identity = std::fs::read_to_string(fleet.dir(name).join("identity"))?;
        assert!(identity.contains(node["uuid"].as_str().unwrap()));
    }
    fleet.join("hub")?;
    for (name, _) in joined.iter().step_by(50) {
        let _machine = Process::spawn(name, &mut boot(&fleet, name, &token, name))?;
        wait_for_echo(fleet.front("hub", &format!("ssh-{name}"))?)?;
    }
    assert!(fleet.cli(&["join-key", "list"])?.ok()?.stdout.contains("used-up   200/200"));
    Ok(())
}

#[test]
fn a_revoked_key_admits_nobody_and_its_nodes_run_on_even_with_the_next_key() -> Result<()> {
    let fleet = with_hub(&[])?;
    let token = create(&fleet, &["robots"], "")?;
    let first = Process::spawn("first", &mut boot(&fleet, "first", &token, "r1"))?;
    first.wait_for_line(&["plan applied"])?;
    Output::of(&mut boot(&fleet, "twin", &token, "r1"), "")?.refused(&["r1 exists", "--name"])?;
    let doctor = fleet.cli(&["doctor", "--data-dir", &fleet.dir("twin").to_string_lossy()])?;
    assert!(doctor.stdout.contains("r1 exists"), "{doctor:?}");

    let refused = fleet.cli(&["join-key", "revoke", &token])?.refused(&["name"])?;
    assert!(!refused.stderr.contains(&token) && !first.log().contains(&token));
    fleet.cli(&["join-key", "revoke", "robot"])?.refused(&["did you mean `robots`"])?;
    fleet.cli(&["join-key", "revoke", "robots"])?.ok()?;
    Output::of(&mut boot(&fleet, "twin", &token, "r2"), "")?.refused(&["revoked"])?;
    selvedge_testkit::wait_until("a stored plan", || fleet.dir("first").join("plan").exists())?;
    drop(first);

    let next = create(&fleet, &["robots"], "")?;
    for (token, tag) in [(&token, "one"), (&next, "two")] {
        let first = Process::spawn("first", &mut boot(&fleet, "first", token, "r1"))?;
        fleet.apply(&fleet.edge_yaml("r1", &[tag]))?;
        retry("the node to follow its plan", || {
            let live = fleet.get("agent", "r1")?["live"].take();
            ensure!(live["online"] == true && live["appliedRevision"] == live["desiredRevision"]);
            Ok(())
        })?;
        assert!(first.is_running());
    }
    assert!(fleet.cli(&["join-key", "list"])?.ok()?.stdout.contains("0/100"));
    Ok(())
}

#[test]
fn a_machine_that_never_got_its_answer_joins_at_its_next_start_and_no_other_does() -> Result<()> {
    let fleet = with_hub(&["--plain-http"])?;
    let controller = fleet.controller_address();
    let one_way = Backend::serve((fleet.ip("proxy"), 0).into(), move |mut client| {
        Ok(std::io::copy(&mut client, &mut TcpStream::connect(controller)?).map(drop)?)
    })?;
    let tokens = [("hub", fleet.invite("hub")?), ("r1", create(&fleet, &["one", "--uses=1"], "")?)];
    for (name, token) in tokens {
        let mut command = boot(&fleet, name, &token, name);
        command.args(["--controller", &format!("http://{}", one_way.address())]);
        let unanswered = Process::spawn(name, &mut command)?;
        fleet.process("controller").wait_for_line(&["agent joined", name])?;
        unanswered.kill()?;
        assert!(!fleet.dir(name).join("identity").exists());

        Output::of(&mut boot(&fleet, "other", &token, name), "")?.refused(&["refused"])?;
        let again = Process::spawn(name, &mut boot(&fleet, name, &token, name))?;
        again.wait_for_line(&["plan applied"])?;
        assert!(!fleet.dir(name).join("joining").exists());
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_node_is_named_after_its_machine() -> Result<()> {
    let fleet = with_hub(&[])?;
    let script = r#"hostname Robot-07.plant.example && exec "$0" agent "$@""#;
    let mut command = Command::new("unshare");
    command.args(["--uts", "sh", "-c", script, BIN, "--bind", &fleet.ip("robot").to_string()]);
    command.arg("--data-dir").arg(fleet.dir("robot"));
    command.env("SELVEDGE_JOIN", create(&fleet, &["robots"], "")?);
    Process::spawn("robot", &mut command)?.wait_for_line(&["plan applied"])?;
    assert_eq!(fleet.get("agent", "robot-07")?["host"], "robot-07");
    Ok(())
}
