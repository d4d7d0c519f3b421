//! `selvedge connect` beside a node's listener, through the same hub to the same backend.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use selvedge_testkit::mesh::wait_for_echo;
use selvedge_testkit::net::connect_echo;
use selvedge_testkit::{Backend, Fleet, Process, free_address};

use crate::Settings;
use crate::table::Table;
use crate::tools::{iperf, iperf_client, iperf_server};

const GRANT: &str =
    "kind: Grant\nmetadata: {name: all}\nspec: {users: [admin], connect: {services: ['*']}}\n";

pub fn run(settings: &Settings) -> Result<Table> {
    let mut fleet = Fleet::start(&settings.binary)?;
    let (echo, sink) = (Backend::echo(fleet.ip("backend"))?, free_address(fleet.ip("backend"))?);
    let yaml = [
        fleet.hub_yaml("hub"),
        fleet.edge_yaml("near", &["echo", "sink"]),
        fleet.edge_yaml("far", &[]),
        fleet.service_yaml("echo", "far", echo.address()),
        fleet.service_yaml("sink", "far", sink),
        GRANT.into(),
    ];
    fleet.apply(&yaml.concat())?;
    ["hub", "near", "far"].iter().try_for_each(|node| fleet.join(node))?;
    let listener = fleet.front("near", "echo")?;
    wait_for_echo(listener)?;
    let tunnel = Process::spawn("connect", &mut fleet.command(&["connect", "sink"]))?;
    let line = tunnel.wait_for_line(&["leads to"])?;
    let own: SocketAddr = line.split(' ').next().context("no address")?.parse()?;

    let fronts = [("connect", own), ("A node's listener", fleet.front("near", "sink")?)];
    Table::interleave("People", settings.rounds, &fronts, |&front| {
        let _server = iperf_server(sink)?;
        let received = iperf(&mut iperf_client(front, settings.seconds), settings.seconds)?;
        let began = Instant::now();
        let first_byte = match front == own {
            true => first_byte(&fleet)?,
            false => connect_echo(listener).map(|_| Instant::now())?,
        };
        Ok(vec![
            ("Bulk, 1 stream, Gbit/s", received.bits_per_second / 1e9),
            ("First echoed byte, ms", (first_byte - began).as_secs_f64() * 1000.0),
        ])
    })
}

/// Starts `connect --stdio`, and returns when a byte came back.
fn first_byte(fleet: &Fleet) -> Result<Instant> {
    let mut command = fleet.command(&["connect", "echo", "--stdio"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    child.stdin.take().context("no stdin")?.write_all(b"?")?;
    child.stdout.as_mut().context("no stdout")?.read_exact(&mut [0])?;
    let came = Instant::now();
    ensure!(child.wait()?.success(), "connect failed");
    Ok(came)
}
