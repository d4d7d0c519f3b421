//! OpenSSH and PostgreSQL carry on when their hub is lost.

use std::fs::File;
use std::process::Command;

use selvedge_testkit::mesh::TwoHubs;
use selvedge_testkit::postgres::{psql, sql};
use selvedge_testkit::ssh::{SSHD, Sshd};
use selvedge_testkit::{
    Loopback, Pattern, Postgres, Process, Result, Signal, free_address, wait_until,
};
use tempfile::TempDir;

use crate::BIN;

/// Runs `step` with each hub killed, and then with each frozen. Whichever hub a connection starts
/// on, it is on the failing one from the second step on.
fn with_each_hub_failing(
    fabric: &mut TwoHubs,
    mut step: impl FnMut(usize) -> Result<()>,
) -> Result<()> {
    for (index, hub) in TwoHubs::HUBS.into_iter().enumerate() {
        fabric.mesh[hub].process().kill()?;
        step(index + 1)?;
        fabric.revive(hub)?;
    }
    for (index, hub) in TwoHubs::HUBS.into_iter().enumerate() {
        fabric.mesh[hub].process().signal(Signal::STOP)?;
        step(index + 3)?;
        fabric.mesh[hub].process().signal(Signal::CONT)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs root, openssh-server and openssh-client"]
fn an_ssh_transfer_survives() -> Result<()> {
    const PART: u64 = 8 * 1024 * 1024;
    let (dir, address) = (TempDir::new()?, free_address(Loopback::random().ip(1))?);
    let file = |name: &str| dir.path().join(name).display().to_string();
    let sshd = Sshd::start(address, Command::new(SSHD))?;
    let mut fabric = TwoHubs::start(BIN, address)?;

    let mut command = sshd.client(Command::new("ssh"), fabric.front);
    command.arg(format!("cat > '{}'", file("copy")));
    let ssh = Process::spawn_with_input("ssh", &mut command)?;
    let (mut input, mut pattern) = (ssh.take_input()?, Pattern::new(9));
    let mut send_part = |step: usize| {
        pattern.send(&mut input, PART)?;
        // Half of it, so that the rest is on its way when the next hub fails.
        let goal = PART * step as u64 + PART / 2;
        wait_until("the copy to grow", || {
            std::fs::metadata(file("copy")).is_ok_and(|copy| copy.len() >= goal)
        })
    };
    send_part(0)?;
    with_each_hub_failing(&mut fabric, send_part)?;
    drop(input);
    ssh.finish()?;
    assert_eq!(Pattern::new(9).check_to_end(File::open(file("copy"))?, |_| {})?, 5 * PART);
    Ok(())
}

#[test]
#[ignore = "needs root and postgresql"]
fn a_psql_transaction_survives() -> Result<()> {
    let server = Postgres::start()?;
    let mut fabric = TwoHubs::start(BIN, server.address())?;

    let url = server.url_through(fabric.front);
    let psql = Process::spawn_with_input("psql", &mut psql(&url))?;
    psql.type_line("CREATE TABLE entries (step int); BEGIN;")?;
    psql.wait_for_line(&["BEGIN"])?;
    with_each_hub_failing(&mut fabric, |step| {
        psql.type_line(&format!("INSERT INTO entries VALUES ({step});"))?;
        psql.wait_for_nth_line(step, &["INSERT 0 1"]).map(drop)
    })?;

    let committed = || sql(&url, "SELECT array_agg(step ORDER BY step) FROM entries");
    assert_eq!(committed()?, "", "the transaction must still be open");
    psql.type_line("COMMIT;\n\\q")?;
    psql.finish()?;
    assert_eq!(committed()?, "{1,2,3,4}");
    Ok(())
}
