//! Measures Selvedge beside its peers, and prints Markdown tables.
//!
//! This crate is a part of the `selvedge` program and offers no Rust API to outsiders.

mod amqp;
mod crowd;
mod fabric;
mod gateway;
mod scale;
mod table;
mod tools;

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum, value_parser};
use selvedge_testkit::{net, process};

use crate::fabric::chain::Peer;
use crate::fabric::lossy;
use crate::table::Table;

/// Measures Selvedge beside its peers. Tables go to stdout, progress to stderr.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    tool: Option<Tool>,
    /// What to measure [default: everything]
    scenarios: Vec<Scenario>,
    /// The selvedge program [default: a release build of this workspace]
    #[arg(long)]
    binary: Option<PathBuf>,
    /// How often each contender takes its turn
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..=100))]
    rounds: u32,
    /// The length of one turn
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u64).range(1..=600))]
    seconds: u64,
    /// How long the idle link is watched
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u64).range(1..=86_400))]
    idle_seconds: u64,
    /// Which chains to measure beside Selvedge's [default: all that are installed]
    #[arg(long, value_delimiter = ',', num_args = 0..=1)]
    peers: Option<Vec<Peer>>,
    /// The cases of `lossy`, each [unlocked-]ALGORITHM:PERCENT
    #[arg(long, value_delimiter = ',', default_value = lossy::CASES)]
    loss: Vec<lossy::Case>,
    /// The rate of the link in `lossy`
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u32).range(1..=1000))]
    loss_megabits: u32,
    /// The sizes of fleet for `scale`
    #[arg(long, value_delimiter = ',', default_value = "10000,1000")]
    #[arg(value_parser = value_parser!(u32).range(1..=50_000))]
    nodes: Vec<u32>,
    /// How many Services `scale` adds, one at a time
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u32).range(1..=5000))]
    changes: u32,
    /// How long `scale` watches the fleet at rest
    #[arg(long, default_value_t = scale::REST_SECONDS, value_parser = value_parser!(u64).range(1..=86_400))]
    rest_seconds: u64,
}

#[derive(clap::Subcommand)]
enum Tool {
    /// Run many edge nodes against a controller on this machine
    Crowd(crowd::Arguments),
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Scenario {
    /// iperf3 with 1 and 8 streams
    Bulk,
    /// wrk with kept-alive and with new connections
    Requests,
    /// Round trips, alone and beside a bulk stream
    Latency,
    /// Bulk and requests from a hub to an edge, beside rathole
    Rathole,
    /// UDP echoes a second, a round trip, and new flows a second
    Datagrams,
    /// A hub on all cores and on one
    Cores,
    /// Acknowledged AMQP messages a second
    Amqp,
    /// Resident memory when idle, with idle connections and with stalled readers
    Memory,
    /// The pause in a stream when its hub is killed or frozen
    Failover,
    /// The pause when a router with 5,000 connections hands over to a new process
    Handover,
    /// How long new clients go unserved when an agent is stopped and started
    Restart,
    /// `selvedge connect` beside a node's listener
    Connect,
    /// A hub's shared port beside its edge port, and a WebSocket through nginx
    Ways,
    /// wrk through the gateway, nginx and HAProxy, routing by cookie
    Gateway,
    /// The gateway with 10,000 tenants and with 2
    Tenants,
    /// The gateway's resident memory with 5,000 idle WebSockets
    Websockets,
    /// One controller and one hub with thousands of nodes
    Scale,
    /// A controller whose 1,000 nodes each listen for 1,000 Services
    Dense,
    /// One bulk stream over a 200 ms round trip (needs root)
    LongLink,
    /// Chatty streams beside downloads, on a link that loses packets (needs root)
    Lossy,
    /// What an idle link sends in a day (needs root)
    IdleLink,
}

/// What every scenario is told.
pub struct Settings {
    pub binary: PathBuf,
    pub rounds: u32,
    pub seconds: u64,
    pub idle_seconds: u64,
    pub peers: Vec<Peer>,
    pub loss: Vec<lossy::Case>,
    pub loss_megabits: u32,
    pub nodes: Vec<u32>,
    pub changes: u32,
    pub rest_seconds: u64,
}

impl Scenario {
    fn needs_root(self) -> bool {
        matches!(self, Self::LongLink | Self::Lossy | Self::IdleLink)
    }

    fn run(self, settings: &Settings) -> Result<Table> {
        let table = match self {
            Self::Bulk => fabric::speed::bulk(settings),
            Self::Requests => fabric::speed::requests(settings),
            Self::Latency => fabric::latency::run(settings),
            Self::Rathole => fabric::rathole::run(settings),
            Self::Datagrams => fabric::datagrams::run(settings),
            Self::Cores => fabric::cores::run(settings),
            Self::Amqp => amqp::run(settings),
            Self::Memory => fabric::memory::run(settings),
            Self::Failover => fabric::failover::run(settings),
            Self::Handover => fabric::handover::run(settings),
            Self::Restart => fabric::restart::run(settings),
            Self::Connect => fabric::connect::run(settings),
            Self::Ways => fabric::ways::run(settings),
            Self::Gateway => gateway::beside_peers(settings),
            Self::Tenants => gateway::many_tenants(settings),
            Self::Websockets => gateway::websockets(settings),
            Self::Scale => scale::run(settings),
            Self::Dense => scale::dense::run(settings),
            Self::LongLink => fabric::wide_area::long_link(settings),
            Self::Lossy => lossy::run(settings),
            Self::IdleLink => fabric::wide_area::idle_link(settings),
        };
        table.with_context(|| format!("the scenario {self:?} failed"))
    }
}

fn main() -> Result<()> {
    let Arguments {
        tool,
        mut scenarios,
        binary,
        rounds,
        seconds,
        idle_seconds,
        peers,
        loss,
        loss_megabits,
        nodes,
        changes,
        rest_seconds,
    } = Arguments::parse();
    process::keep_logs_quiet();
    net::raise_file_limit()?;
    if let Some(Tool::Crowd(crowd)) = tool {
        return crowd.run();
    }
    let binary = binary.map_or_else(build_release, |path| Ok(std::path::absolute(path)?))?;
    let peers = peers.unwrap_or_else(Peer::installed);
    let settings = Settings {
        binary,
        rounds,
        seconds,
        idle_seconds,
        peers,
        loss,
        loss_megabits,
        nodes,
        changes,
        rest_seconds,
    };

    if scenarios.is_empty() {
        scenarios = Scenario::value_variants().to_vec();
        if !rustix::process::geteuid().is_root() {
            println!("Not measured, for want of root: long-link, lossy, idle-link.\n");
            scenarios.retain(|scenario| !scenario.needs_root());
        }
        if !tools::is_installed("rathole") {
            println!("Not measured, since it is not on PATH: rathole.\n");
            scenarios.retain(|scenario| *scenario != Scenario::Rathole);
        }
    }
    println!("{}\n", describe_run(&settings)?);
    std::thread::scope(|scope| {
        // An idle link uses no processor, so it is watched while the rest runs.
        let idle = scenarios.contains(&Scenario::IdleLink);
        let idle = idle.then(|| scope.spawn(|| Scenario::IdleLink.run(&settings)));
        for scenario in scenarios.iter().filter(|scenario| **scenario != Scenario::IdleLink) {
            println!("{}", scenario.run(&settings)?);
        }
        if let Some(idle) = idle {
            println!("{}", idle.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(())
    })
}

fn build_release() -> Result<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR")).stderr(Stdio::inherit());
    cargo.args([
        "build",
        "--release",
        "-p",
        "selvedge",
        "--message-format=json-render-diagnostics",
    ]);
    let output = cargo.output().context("cannot run cargo; name the program with --binary")?;
    anyhow::ensure!(output.status.success(), "the release build failed");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    let executable = |message: serde_json::Value| message["executable"].as_str().map(PathBuf::from);
    messages.flatten().filter_map(executable).last().context("cargo built no program")
}

fn describe_run(settings: &Settings) -> Result<String> {
    let processors = std::fs::read_to_string("/proc/cpuinfo")?;
    let model =
        processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    Ok(format!(
        "{} cores ({}); congestion control {}, unless a row names another; {} rounds of {} s. \
         A cell is the median, then the least and the greatest.",
        std::thread::available_parallelism()?,
        model.map_or(std::env::consts::ARCH, |(_, name)| name.trim()),
        std::fs::read_to_string("/proc/sys/net/ipv4/tcp_congestion_control")?.trim(),
        settings.rounds,
        settings.seconds,
    ))
}
