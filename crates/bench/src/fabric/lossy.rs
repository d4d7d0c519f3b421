//! Chatty streams beside downloads, on an uplink that loses packets.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{ScopedJoinHandle, scope, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use selvedge_testkit::backend::echo;
use selvedge_testkit::mesh::Sites;
use selvedge_testkit::net::connect_echo;
use selvedge_testkit::network::Uplink;
use selvedge_testkit::{Backend, free_address};

use super::chain::SELVEDGE;
use super::latency::Times;
use crate::Settings;
use crate::table::{Readings, Table};

pub const CASES: &str = "cubic:0,cubic:2,cubic:5,bbr:0,bbr:2,bbr:5,unlocked-cubic:2";

const ROUND_TRIP: Duration = Duration::from_millis(50);
const WARM_UP: Duration = Duration::from_secs(3);
const CHATTY: u32 = 20;
const DOWNLOADS: u32 = 8;
const PACE: Duration = Duration::from_millis(100);
/// After one echo, a client's next byte says what it wants.
const CHAT: u8 = b'c';
const DOWNLOAD: u8 = b'd';

/// A congestion control and a loss, written `[unlocked-]ALGORITHM:PERCENT`.
#[derive(Clone)]
pub struct Case {
    algorithm: String,
    is_locked: bool,
    percent: u8,
}

impl std::str::FromStr for Case {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let unlocked = text.strip_prefix("unlocked-");
        let Some((algorithm, Ok(percent @ ..=20))) =
            unlocked.unwrap_or(text).split_once(':').map(|(name, loss)| (name, loss.parse()))
        else {
            bail!("write an algorithm and a loss of 0 to 20 percent, such as cubic:2");
        };
        Ok(Self { algorithm: algorithm.into(), is_locked: unlocked.is_none(), percent })
    }
}

pub fn run(settings: &Settings) -> Result<Table> {
    let measure = |case: &Case| {
        let lock = if case.is_locked { "" } else { " unlocked" };
        let title = format!("{}{lock}, {}%", case.algorithm.to_uppercase(), case.percent);
        eprintln!("{title}");
        let contenders = [(SELVEDGE, true), ("plain TCP", false)];
        Table::interleave(&title, settings.rounds, &contenders, |&ours| turn(settings, case, ours))
    };
    let title = format!("A lossy link of {} Mbit/s, at 50 ms round trip", settings.loss_megabits);
    Ok(Table::stack(title, settings.loss.iter().map(measure).collect::<Result<_>>()?))
}

fn turn(settings: &Settings, case: &Case, ours: bool) -> Result<Readings> {
    let near = Uplink { delay: ROUND_TRIP / 2, ..Uplink::NAT };
    let mut sites = Sites::new(&settings.binary, near, Uplink::DIRECT)?;
    sites.near.limit_rate(settings.loss_megabits, ROUND_TRIP)?;
    for host in [&sites.near, &sites.hub, &sites.far] {
        host.use_congestion_control(&case.algorithm, case.is_locked)?;
        host.send_single_packets()?;
    }
    let server = free_address(sites.far.ip)?;
    let _server = sites.far.namespace.enter(|| Backend::serve(server, serve))?;
    let target = if ours { sites.start(server)? } else { server };
    let open = |count| sites.near.namespace.enter(|| open_together(target, count));
    let (chatty, downloads) = (open(CHATTY)?, open(DOWNLOADS)?);
    sites.near.lose(case.percent)?;
    measure(&chatty, &downloads, Duration::from_secs(settings.seconds * 2))
}

fn serve(mut stream: &TcpStream) -> Result<()> {
    let (mut greeting, mut wish) = ([0; 16], [0]);
    stream.read_exact(&mut greeting)?;
    stream.write_all(&greeting)?;
    stream.peek(&mut wish)?;
    if wish == [CHAT] {
        return echo(stream);
    }
    let block = vec![0; 64 * 1024];
    loop {
        stream.write_all(&block)?;
    }
}

fn open_together(target: SocketAddr, count: u32) -> Result<Vec<TcpStream>> {
    scope(|scope| join((0..count).map(|_| scope.spawn(|| connect_echo(target))).collect()))
}

fn measure(chatty: &[TcpStream], downloads: &[TcpStream], length: Duration) -> Result<Readings> {
    let (start, received) = (Instant::now(), AtomicU64::new(0));
    let (from, until) = (start + WARM_UP, start + WARM_UP + length);
    let received_by = |time| {
        sleep_until(time);
        received.load(Ordering::Relaxed)
    };
    scope(|scope| {
        let readers = downloads.iter().map(|stream| scope.spawn(|| download(stream, &received)));
        let readers: Vec<_> = readers.collect();
        let talkers = chatty.iter().zip(0..).map(|(stream, index)| {
            scope.spawn(move || chat(stream, start + PACE * index / CHATTY, from, until))
        });
        let talkers = talkers.collect();
        let (before, after) = (received_by(from), received_by(until));
        // The downloads go on until the last answer is in.
        let times = join(talkers);
        let ended_early = readers.iter().any(ScopedJoinHandle::is_finished);
        downloads.iter().for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
        let ends = join(readers);
        ensure!(!ended_early, "a download ended early: {ends:?}");

        let times = Times::new(times?.concat())?;
        Ok(vec![
            ("chatty median, ms", times.percentile(50) * 1e3),
            ("chatty p99, ms", times.percentile(99) * 1e3),
            ("downloads, Mbit/s", (after - before) as f64 * 8.0 / length.as_secs_f64() / 1e6),
        ])
    })
}

fn download(mut stream: &TcpStream, received: &AtomicU64) -> Result<()> {
    let mut buffer = vec![0; 256 * 1024];
    stream.write_all(&[DOWNLOAD])?;
    while let count @ 1.. = stream.read(&mut buffer)? {
        received.fetch_add(count as u64, Ordering::Relaxed);
    }
    Ok(())
}

/// The round trips that began before `until` and ended after `from`, so that no stall is missed.
fn chat(
    mut stream: &TcpStream,
    mut next: Instant,
    from: Instant,
    until: Instant,
) -> Result<Vec<Duration>> {
    let (mut times, mut message) = (Vec::new(), [CHAT; 64]);
    while next < until {
        sleep_until(next);
        let sent = Instant::now();
        stream.write_all(&message)?;
        stream.read_exact(&mut message).context("a chatty stream got no answer")?;
        let answered = Instant::now();
        times.extend((answered > from).then(|| answered - sent));
        next = answered.max(next + PACE);
    }
    Ok(times)
}

fn sleep_until(time: Instant) {
    sleep(time.saturating_duration_since(Instant::now()));
}

fn join<T>(threads: Vec<ScopedJoinHandle<Result<T>>>) -> Result<Vec<T>> {
    let resume = |panic| std::panic::resume_unwind(panic);
    let results: Vec<_> = threads.into_iter().map(|it| it.join().unwrap_or_else(resume)).collect();
    results.into_iter().collect()
}
