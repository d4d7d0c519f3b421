//! Bulk rate, request rate and round trips.

use std::time::Duration;

use anyhow::{Result, ensure};
use selvedge_testkit::{Loopback, PATIENCE, Process, free_address};

use super::chain::Chain;
use crate::Settings;
use crate::table::Table;
use crate::tools::{
    iperf, iperf_client, iperf_gigabits_so_far, iperf_server, sockperf, sockperf_server, wrk,
};
use selvedge_testkit::nginx::Nginx;

const CONNECTIONS: u32 = 32;

pub fn bulk(settings: &Settings) -> Result<Table> {
    let server = free_address(Loopback::random().ip(1))?;
    Table::interleave("Bulk", settings.rounds, &Chain::all(settings, &[server])?, |chain| {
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
    let chains = Chain::all(settings, &[server.address])?;
    Table::interleave("Requests", settings.rounds, &chains, |chain| {
        let url = format!("http://{}/", chain.fronts[0]);
        let rate = |headers| wrk(&url, CONNECTIONS, headers, settings.seconds);
        Ok(vec![
            ("Keep-alive requests/s", rate(&[])?),
            ("New connections/s", rate(&["Connection: close"])?),
        ])
    })
}

pub fn latency(settings: &Settings) -> Result<Table> {
    let ip = Loopback::random().ip(1);
    let (pong, sink) = (free_address(ip)?, free_address(ip)?);
    let _server = sockperf_server(pong)?;
    let chains = Chain::all(settings, &[pong, sink])?;
    Table::interleave("64-byte round trip", settings.rounds, &chains, |chain| {
        let idle = sockperf(chain.fronts[0], settings.seconds)?;
        let sink = iperf_server(sink)?;
        let mut client = iperf_client(chain.fronts[1], settings.seconds + PATIENCE.as_secs());
        let bulk = Process::spawn("iperf3", &mut client)?;
        sink.wait_for_line(&["connected to"])?;
        let loaded = sockperf(chain.fronts[0], settings.seconds)?;
        ensure!(bulk.is_running(), "the bulk stream ended early:\n{}", bulk.log());
        Ok(vec![
            ("Idle, p50, µs", idle.0),
            ("Idle, p99, µs", idle.1),
            ("Beside a bulk stream, p50, µs", loaded.0),
            ("Beside a bulk stream, p99, µs", loaded.1),
            ("That bulk stream, Gbit/s", iperf_gigabits_so_far(&sink)?),
        ])
    })
}
