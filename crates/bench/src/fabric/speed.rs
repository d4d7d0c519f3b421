//! Bulk rate and request rate.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use selvedge_testkit::nginx::Nginx;
use selvedge_testkit::{Loopback, free_address};

use super::chain::{Aim, Chain};
use crate::Settings;
use crate::table::{Readings, Table};
use crate::tools::{iperf, iperf_client, iperf_server, wrk};

const CONNECTIONS: u32 = 32;

pub fn bulk(settings: &Settings) -> Result<Table> {
    let server = free_address(Loopback::random().ip(1))?;
    let chains = Chain::all(settings, Aim::Bulk, &[server])?;
    Table::interleave("Bulk", settings.rounds, &chains, |chain| {
        let send = |streams| {
            let _server = iperf_server(server)?;
            let mut client = iperf_client(chain.fronts[0], settings.seconds);
            iperf(client.args(["--parallel", streams]), settings.seconds)
        };
        let cpu_time = || chain.processes().iter().map(|hop| hop.cpu_time()).sum();
        let before: Result<Duration> = cpu_time();
        let one = send("1")?;
        let cpu = cpu_time()? - before?;
        Ok(vec![
            ("1 stream, Gbit/s", one.bits_per_second / 1e9),
            ("8 streams, Gbit/s", send("8")?.bits_per_second / 1e9),
            ("CPU seconds per GB, three hops together", cpu.as_secs_f64() / (one.bytes / 1e9)),
        ])
    })
}

pub fn requests(settings: &Settings) -> Result<Table> {
    let server = Nginx::backend(Loopback::random().ip(1))?;
    let chains = Chain::all(settings, Aim::General, &[server.address])?;
    let turn = |chain: &Chain| request_rates(chain.fronts[0], settings.seconds);
    Table::interleave("Requests", settings.rounds, &chains, turn)
}

pub fn request_rates(front: SocketAddr, seconds: u64) -> Result<Readings> {
    let rate = |headers| wrk(&format!("http://{front}/"), CONNECTIONS, headers, seconds);
    Ok(vec![
        ("Keep-alive requests/s", rate(&[])?),
        ("New connections/s", rate(&["Connection: close"])?),
    ])
}
