//! UDP through the three hops to an echo, beside the same echo without them.

use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::Result;
use selvedge_testkit::Mesh;
use selvedge_testkit::udp::{self, UdpEcho};

use super::chain::SELVEDGE;
use crate::Settings;
use crate::table::Table;

/// As many as the kernel's default buffer holds, so that what is measured is not its losses.
const IN_FLIGHT: usize = 64;
/// After this, those in flight count as lost and are replaced.
const SILENCE: Duration = Duration::from_millis(100);
/// Fewer than a Service may have, also on a machine with few open files to spare.
const NEW_FLOWS: u32 = 100;

pub fn run(settings: &Settings) -> Result<Table> {
    let mut mesh = Mesh::with_policy(&settings.binary)?;
    let echo = UdpEcho::start(mesh.spare_ip())?;
    mesh.interior("hub", &[])?;
    mesh.edge("far", &["hub"])?.serve_udp("echo", echo.address());
    let front = mesh.edge("near", &["hub"])?.listen_udp("echo")?;
    mesh.start()?;
    udp::wait_for_echo(front)?;
    let length = Duration::from_secs(settings.seconds);
    let contenders = [(SELVEDGE, front), ("direct", echo.address())];
    Table::interleave("Datagrams", settings.rounds, &contenders, |front| {
        let rate = |size, in_flight| echoes_per_second(*front, size, in_flight, length);
        Ok(vec![
            ("64-byte datagrams/s, each way", rate(64, IN_FLIGHT)?),
            ("1,200-byte datagrams/s, each way", rate(1200, IN_FLIGHT)?),
            ("Mean round trip, µs", 1e6 / rate(64, 1)?),
            ("Mean first round trip of a new client, µs", first_round_trip(*front)?),
        ])
    })
}

fn echoes_per_second(
    front: SocketAddr,
    size: usize,
    in_flight: usize,
    length: Duration,
) -> Result<f64> {
    let (client, mut buffer) = (udp::client(front)?, vec![0; size]);
    client.set_read_timeout(Some(SILENCE))?;
    let (start, mut echoes, mut to_send) = (Instant::now(), 0, in_flight);
    while start.elapsed() < length {
        (0..to_send).try_for_each(|_| client.send(&buffer).map(drop))?;
        let is_echoed = client.recv(&mut buffer).is_ok();
        echoes += u32::from(is_echoed);
        to_send = if is_echoed { 1 } else { in_flight };
    }
    Ok(f64::from(echoes) / start.elapsed().as_secs_f64())
}

fn first_round_trip(front: SocketAddr) -> Result<f64> {
    let clients: Vec<UdpSocket> =
        (0..NEW_FLOWS).map(|_| udp::client(front)).collect::<Result<_>>()?;
    let start = Instant::now();
    clients.iter().try_for_each(|client| udp::echoes(client, 64))?;
    Ok(start.elapsed().as_secs_f64() * 1e6 / f64::from(NEW_FLOWS))
}
