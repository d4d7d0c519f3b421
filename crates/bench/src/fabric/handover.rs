//! How long connections stand still while a router with 5,000 of them hands over.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use anyhow::Result;
use selvedge_testkit::backend::ManualBackend;
use selvedge_testkit::mesh::wait_for_echo;
use selvedge_testkit::{Backend, Flow, Mesh, Process};

use super::chain::SELVEDGE;
use super::memory::open_idle;
use crate::Settings;
use crate::table::Table;

/// Each router, with the names of its two rows.
const ROUTERS: [(&str, &str, &str); 3] = [
    ("near", "Clients' edge: pause", "Clients' edge: until all have moved"),
    ("hub", "Hub: pause", "Hub: until all have moved"),
    ("far", "Backends' edge: pause", "Backends' edge: until all have moved"),
];

/// The pause is that of one busy stream, the last to be opened. The other row runs from the signal
/// until each of the 5,000 has carried a byte, so it includes the new program's start.
pub fn run(settings: &Settings) -> Result<Table> {
    let title = "A handover with 5,000 open connections, ms";
    Table::interleave(title, settings.rounds, &[(SELVEDGE, ())], |()| {
        let mut mesh = Mesh::with_policy(&settings.binary)?;
        mesh.interior("hub", &[])?;
        mesh.edge("near", &["hub"])?;
        mesh.edge("far", &["hub"])?;
        let (quiet, echo) =
            (ManualBackend::start(mesh.spare_ip())?, Backend::echo(mesh.spare_ip())?);
        let idle_front = mesh.bridge("idle", "near", "far", quiet.address())?;
        let busy_front = mesh.bridge("busy", "near", "far", echo.address())?;
        mesh.start()?;
        wait_for_echo(busy_front)?;
        let [clients, servers] = open_idle(idle_front, &quiet)?;
        let mut flow = Flow::start(busy_front)?;

        let mut rows = Vec::new();
        for (name, pause_row, all_row) in ROUTERS {
            let (pause, all) = measure(mesh[name].process(), &mut flow, &clients, &servers)?;
            rows.extend([(pause_row, pause), (all_row, all)]);
        }
        flow.finish()?;
        Ok(rows)
    })
}

fn measure(
    router: &Process,
    flow: &mut Flow,
    clients: &[TcpStream],
    servers: &[TcpStream],
) -> Result<(f64, f64)> {
    flow.wait_for_progress()?;
    flow.take_longest_pause();
    let start = Instant::now();
    router.hand_over()?;
    flow.wait_for_progress()?;
    let pause = flow.take_longest_pause();
    clients.iter().try_for_each(|mut client| client.write_all(b"?"))?;
    servers.iter().try_for_each(|mut server| server.read_exact(&mut [0]))?;
    Ok((pause.as_secs_f64() * 1000.0, start.elapsed().as_secs_f64() * 1000.0))
}
