//! `selvedge up` on the shipped examples, moved to addresses of the test's own.

use std::fs;
use std::net::{SocketAddr, TcpStream};

use selvedge_testkit::{Backend, Fleet, Process, Result, Signal};

use crate::BIN;
use crate::sites::{wait_for_echo, wait_until_closed};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples");

pub fn at_own_addresses(fleet: &Fleet, example: &str) -> String {
    let own = fleet.ip("controller").to_string();
    example.replace("127.0.0.", own.trim_end_matches('1'))
}

pub fn up(fleet: &Fleet, yaml: &str) -> Result<Process> {
    let file = fleet.dir("fleet.yaml");
    fs::write(&file, yaml)?;
    let mut command = fleet.command(&["up", "--listen", &fleet.controller_address().to_string()]);
    command.arg("-f").arg(file).arg("--data-dir").arg(fleet.dir("controller"));
    // A newcomer's shell may name a proxy, which is of no use for loopback.
    let no_proxy_here = selvedge_testkit::free_address(fleet.ip("controller"))?;
    command.env("HTTPS_PROXY", format!("http://{no_proxy_here}"));
    Process::spawn("up", &mut command)
}

fn edge_port(fleet: &Fleet) -> SocketAddr {
    (fleet.ip("controller"), 45671).into()
}

#[test]
fn every_example_shows_real_answers_twice_over_and_stops_cleanly() -> Result<()> {
    let examples: Vec<_> = fs::read_dir(EXAMPLES)?.collect::<Result<_, _>>()?;
    assert!(!examples.is_empty());
    for entry in examples {
        let fleet = Fleet::prepare(BIN)?;
        let yaml = at_own_addresses(&fleet, &fs::read_to_string(entry.path())?);
        for action in ["Agent/hub created", " unchanged"] {
            let up = up(&fleet, &yaml)?;
            up.wait_for_line(&["Ready."])?;
            let answers = up.lines_with(&["Hello from"]).len();
            assert_eq!(answers, yaml.matches("kind: Service").count());
            assert_eq!(up.lines_with(&[action]).len(), 1);
            up.signal(Signal::INT)?;
            let log = up.finish()?;
            assert!(!log.to_lowercase().contains("warn"), "{log}");
            assert!(TcpStream::connect(edge_port(&fleet)).is_err());
        }
    }
    Ok(())
}

#[test]
fn nodes_declared_later_are_started_and_none_outlives_a_killed_up() -> Result<()> {
    let fleet = Fleet::prepare(BIN)?;
    let backend = Backend::echo(fleet.ip("backend"))?;
    let hub = fleet.hub_yaml("hub");
    let up = up(&fleet, &(hub + &fleet.service_yaml("echo", "hub", backend.address())))?;
    up.wait_for_line(&["Ready."])?;
    // A real backend is sent nothing that its owner did not ask for.
    assert_eq!(backend.accepted(), 0);

    fleet.apply(&fleet.edge_yaml("later", &["echo"]))?;
    let fronts = [fleet.front("hub", "echo")?, fleet.front("later", "echo")?];
    fronts.into_iter().try_for_each(wait_for_echo)?;
    up.kill()?;
    fronts.into_iter().try_for_each(wait_until_closed)
}

#[test]
fn a_revoked_node_stays_stopped() -> Result<()> {
    let fleet = Fleet::prepare(BIN)?;
    let yaml = fleet.hub_yaml("hub") + &fleet.edge_yaml("stolen", &[]);
    let first = up(&fleet, &yaml)?;
    first.wait_for_line(&["Ready."])?;
    fleet.cli(&["revoke", "stolen"])?.ok()?;
    first.wait_for_line(&["stolen was revoked"])?;
    first.signal(Signal::INT)?;
    first.finish()?;

    let second = up(&fleet, &yaml)?;
    second.wait_for_line(&["Ready."])?;
    assert!(fleet.get("agent", "stolen")?["revokedAt"].is_i64());
    Ok(())
}

#[test]
fn a_bad_file_ends_it_with_the_reason() -> Result<()> {
    let fleet = Fleet::prepare(BIN)?;
    let up = up(&fleet, &fleet.hub_yaml("Not_A_Name"))?;
    assert!(!up.wait()?.success());
    up.wait_for_line(&["fleet.yaml:3", "name"]).map(drop)
}
