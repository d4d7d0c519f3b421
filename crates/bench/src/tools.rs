//! Running wrk and iperf3, and reading what they print.

use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use selvedge_testkit::{PATIENCE, Process};
use serde_json::Value;

/// Requests a second, from one thread. Any answer but a success fails the run.
pub fn wrk(url: &str, connections: u32, headers: &[&str], seconds: u64) -> Result<f64> {
    let options: Vec<_> = headers.iter().flat_map(|header| ["-H", header]).collect();
    number_after("Requests/sec:", &wrk_report(url, connections, &options, seconds)?)
}

/// All that such a run prints.
pub fn wrk_report(url: &str, connections: u32, options: &[&str], seconds: u64) -> Result<String> {
    let mut command = Command::new("wrk");
    command.args(["-t1", &format!("-c{connections}"), &format!("-d{seconds}s")]);
    command.args(options).arg(url);
    let output = run_for(seconds, "wrk", &mut command)?;
    ensure!(!output.contains("Non-2xx"), "some requests were refused:\n{output}");
    if let Some(errors) = output.lines().find(|line| line.contains("Socket errors")) {
        eprintln!("wrk, at {url}: {}", errors.trim());
    }
    Ok(output)
}

/// Serves one test. A fresh server for each test is never still busy with the last one.
pub fn iperf_server(address: SocketAddr) -> Result<Process> {
    let mut command = Command::new("iperf3");
    command.args(["--server", "--one-off", "--forceflush", "--format", "m", "--bind"]);
    command.args(iperf_target(address));
    let server = Process::spawn("the iperf3 server", &mut command)?;
    server.wait_for_line(&["Server listening"])?;
    Ok(server)
}

/// The mean of the rates that a running server has printed, one each second.
pub fn iperf_gigabits_so_far(server: &Process) -> Result<f64> {
    let lines = server.lines_with(&["Mbits/sec"]);
    let megabits = lines.iter().map(|line| number_after("Bytes", line)).sum::<Result<f64>>()?;
    Ok(megabits / lines.len() as f64 / 1000.0)
}

pub fn iperf_client(address: SocketAddr, seconds: u64) -> Command {
    let mut command = Command::new("iperf3");
    command.args(["--time", &seconds.to_string(), "--client"]).args(iperf_target(address));
    command
}

/// What the receiver counted.
pub struct Received {
    pub bits_per_second: f64,
    pub bytes: f64,
}

/// `client` is from [`iperf_client`], and runs for `seconds` in all.
pub fn iperf(client: &mut Command, seconds: u64) -> Result<Received> {
    let report: Value = serde_json::from_str(&run_for(seconds, "iperf3", client.arg("--json"))?)?;
    let field = |name| {
        let value = report["end"]["sum_received"][name].as_f64();
        value.with_context(|| format!("iperf3 gave no result: {}", report["error"]))
    };
    Ok(Received { bits_per_second: field("bits_per_second")?, bytes: field("bytes")? })
}

pub fn is_installed(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|dir| dir.join(program).is_file())
}

fn iperf_target(address: SocketAddr) -> [String; 3] {
    [address.ip().to_string(), "--port".into(), address.port().to_string()]
}

fn run_for(seconds: u64, name: &str, command: &mut Command) -> Result<String> {
    let process = Process::spawn(name, command)?;
    process.wait_within(Duration::from_secs(seconds) + PATIENCE)?;
    process.finish()
}

pub fn number_after(label: &str, output: &str) -> Result<f64> {
    let word = output.split_once(label).and_then(|(_, rest)| rest.split_whitespace().next());
    Ok(word.with_context(|| format!("no {label:?} in:\n{output}"))?.parse()?)
}
