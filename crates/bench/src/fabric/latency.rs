//! Round trips, alone and beside a bulk stream.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use selvedge_testkit::net::connect_echo;
use selvedge_testkit::{Backend, Loopback, PATIENCE, Process, free_address};

use super::chain::{Aim, Chain};
use crate::Settings;
use crate::table::Table;
use crate::tools::{iperf_client, iperf_gigabits_so_far, iperf_server};

/// A proxy with threads is slower for the connections that share one with the bulk stream.
const CONNECTIONS: u32 = 8;

/// Round trips, from the shortest to the longest. Never empty.
pub struct Times(Vec<Duration>);

impl Times {
    pub fn new(mut times: Vec<Duration>) -> Result<Self> {
        ensure!(!times.is_empty(), "no round trip was timed");
        times.sort();
        Ok(Self(times))
    }

    /// In seconds.
    pub fn percentile(&self, rank: usize) -> f64 {
        self.0[self.0.len() * rank / 100].as_secs_f64()
    }
}

pub fn run(settings: &Settings) -> Result<Table> {
    let ip = Loopback::random().ip(1);
    let (echo, sink) = (Backend::echo(ip)?, free_address(ip)?);
    let chains = Chain::all(settings, Aim::Latency, &[echo.address(), sink])?;
    let length = Duration::from_secs(settings.seconds);
    Table::interleave("64-byte round trip", settings.rounds, &chains, |chain| {
        let idle = ping_pong(&connect_echo(chain.fronts[0])?, length)?;
        let sink = iperf_server(sink)?;
        let mut client = iperf_client(chain.fronts[1], settings.seconds * 2 + PATIENCE.as_secs());
        let bulk = Process::spawn("iperf3", &mut client)?;
        sink.wait_for_line(&["connected to"])?;
        // All are open at once, so that they are spread over the threads.
        let streams = (0..CONNECTIONS).map(|_| connect_echo(chain.fronts[0]));
        let streams = streams.collect::<Result<Vec<_>>>()?;
        let loaded = streams.iter().map(|stream| ping_pong(stream, length * 2 / CONNECTIONS));
        let [good, bad] = modes(&loaded.collect::<Result<Vec<_>>>()?)?;
        ensure!(bulk.is_running(), "the bulk stream ended early:\n{}", bulk.log());
        Ok(vec![
            ("Idle, p50, µs", idle.percentile(50) * 1e6),
            ("Idle, p99, µs", idle.percentile(99) * 1e6),
            ("Beside a bulk stream, good mode, p50, µs", good.percentile(50) * 1e6),
            ("Beside a bulk stream, good mode, p99, µs", good.percentile(99) * 1e6),
            ("Beside a bulk stream, bad mode, p50, µs", bad.percentile(50) * 1e6),
            ("Beside a bulk stream, bad mode, p99, µs", bad.percentile(99) * 1e6),
            ("That bulk stream, Gbit/s", iperf_gigabits_so_far(&sink)?),
        ])
    })
}

fn ping_pong(mut stream: &TcpStream, length: Duration) -> Result<Times> {
    let (start, mut times, mut message) = (Instant::now(), Vec::new(), [0; 64]);
    while start.elapsed() < length {
        let sent = Instant::now();
        stream.write_all(&message)?;
        stream.read_exact(&mut message)?;
        times.push(sent.elapsed());
    }
    Times::new(times)
}

/// Pools the connections whose median is within a factor of 2 of the best, and then of the worst.
fn modes(connections: &[Times]) -> Result<[Times; 2]> {
    let medians = || connections.iter().map(|times| times.percentile(50));
    let pool = |median: f64| {
        let is_near = |times: &&Times| (0.5..=2.0).contains(&(times.percentile(50) / median));
        Times::new(connections.iter().filter(is_near).flat_map(|times| &times.0).copied().collect())
    };
    Ok([pool(medians().fold(f64::MAX, f64::min))?, pool(medians().fold(0.0, f64::max))?])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn connections_are_pooled_by_their_medians() -> Result<()> {
        let pools = |medians: &[u64]| -> Result<_> {
            let times = medians.iter().map(|it| Times::new(vec![Duration::from_secs(*it)]));
            let pools = modes(&times.collect::<Result<Vec<_>>>()?)?;
            Ok(pools.map(|pool| pool.0.iter().map(Duration::as_secs).collect::<Vec<_>>()))
        };
        assert_eq!(pools(&[3, 40, 2, 10, 25])?, [[2, 3], [25, 40]]);
        assert_eq!(pools(&[4, 3, 5])?, [[3, 4, 5], [3, 4, 5]]);
        Ok(())
    }
}
