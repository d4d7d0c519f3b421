//! Qpid Proton against a fleet, over AMQPS. The cases are in `proton_cases.py`.

use std::process::Command;

use selvedge_testkit::{Fleet, Process, Result};

use super::access::{export_near, tenants};

fn start(fleet: &Fleet, case: &str) -> Result<Process> {
    // Debian's package is for the system's interpreter, whichever one is first on the path.
    let mut command = Command::new("/usr/bin/python3");
    command.arg("-u").arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/amqp/proton_cases.py"));
    command.arg(case).arg(fleet.dir(""));
    command.args(
        ["hub", "near", "far", "rival", "shared"].map(|name| format!("{name}={}", fleet.ip(name))),
    );
    Process::spawn_with_input(case, &mut command)
}

fn passes(fleet: &Fleet, case: &str) -> Result<()> {
    start(fleet, case)?.finish().map(drop)
}

#[test]
#[ignore = "needs Debian's python3-qpid-proton"]
fn proton_exchanges_messages() -> Result<()> {
    let fleet = tenants()?;
    let cases = [
        "ordering",
        "outcomes",
        "multicast",
        "request_and_reply",
        "slow_receiver",
        "abort",
        "drain",
        "heartbeats",
    ];
    cases.iter().try_for_each(|case| passes(&fleet, case))
}

#[test]
#[ignore = "needs Debian's python3-qpid-proton"]
fn proton_streams_a_hundred_megabytes_through_routers_that_stay_small() -> Result<()> {
    let fleet = tenants()?;
    let peaks = || ["near", "hub", "far"].map(|name| fleet.process(name).peak_rss());
    let before = peaks();
    passes(&fleet, "large_message")?;
    for (before, after) in before.into_iter().zip(peaks()) {
        let growth = after? - before?;
        assert!(growth < 50_000_000, "a router grew by {growth} bytes");
    }
    Ok(())
}

#[test]
#[ignore = "needs Debian's python3-qpid-proton"]
fn proton_loses_nothing_when_the_hub_is_killed() -> Result<()> {
    let mut fleet = tenants()?;
    let client = start(&fleet, "killed_hub")?;
    client.wait_for_line(&["in mid-flow"])?;
    fleet.kill("hub")?;
    client.type_line("killed")?;
    fleet.start_agent("hub")?;
    client.finish().map(drop)
}

#[test]
#[ignore = "needs Debian's python3-qpid-proton"]
fn proton_is_kept_out_of_what_is_not_its_own() -> Result<()> {
    let fleet = tenants()?;
    export_near(&fleet)?;
    ["refusals", "other_tenant"].iter().try_for_each(|case| passes(&fleet, case))
}
