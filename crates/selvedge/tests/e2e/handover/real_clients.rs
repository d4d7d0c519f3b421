//! OpenSSH and PostgreSQL through twenty handovers of each node on their way.

use std::fs::File;
use std::process::Command;

use selvedge_testkit::postgres::{psql, sql};
use selvedge_testkit::ssh::{SSHD, Sshd};
use selvedge_testkit::{Loopback, Pattern, Postgres, Process, Result, free_address};

use super::{NODES, Site};

const HANDOVERS: usize = 20 * NODES.len();

#[test]
#[ignore = "needs root, openssh-server and openssh-client"]
fn an_ssh_transfer_carries_on() -> Result<()> {
    const PART: u64 = 512 * 1024;
    let address = free_address(Loopback::random().ip(1))?;
    let sshd = Sshd::start(address, Command::new(SSHD))?;
    let site = Site::start(address)?;
    let copy = site.fleet.dir("copy");

    let mut command = sshd.client(Command::new("ssh"), site.front);
    let ssh = Process::spawn_with_input("ssh", command.arg(format!("cat > '{}'", copy.display())))?;
    let (mut input, mut pattern) = (ssh.take_input()?, Pattern::new(9));
    for node in NODES.iter().cycle().take(HANDOVERS) {
        pattern.send(&mut input, PART)?;
        site.fleet.process(node).hand_over()?;
    }
    drop(input);
    ssh.finish()?;
    assert_eq!(Pattern::new(9).check_to_end(File::open(copy)?, |_| {})?, HANDOVERS as u64 * PART);
    Ok(())
}

#[test]
#[ignore = "needs root and postgresql"]
fn a_psql_transaction_carries_on() -> Result<()> {
    let server = Postgres::start()?;
    let site = Site::start(server.address())?;

    let url = server.url_through(site.front);
    let psql = Process::spawn_with_input("psql", &mut psql(&url))?;
    psql.type_line("CREATE TABLE entries (step int); BEGIN;")?;
    psql.wait_for_line(&["BEGIN"])?;
    for (step, node) in (1..=HANDOVERS).zip(NODES.iter().cycle()) {
        psql.type_line(&format!("INSERT INTO entries VALUES ({step});"))?;
        site.fleet.process(node).hand_over()?;
        psql.wait_for_nth_line(step, &["INSERT 0 1"])?;
    }

    let committed = || sql(&url, "SELECT count(*) FROM entries");
    assert_eq!(committed()?, "0", "the transaction must still be open");
    psql.type_line("COMMIT;\n\\q")?;
    psql.finish()?;
    assert_eq!(committed()?, HANDOVERS.to_string());
    Ok(())
}
