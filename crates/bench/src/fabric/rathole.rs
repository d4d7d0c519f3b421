//! Client, hub, edge, server: the one shape that rathole supports.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Context, Result};
use selvedge_testkit::mesh::wait_for_echo;
use selvedge_testkit::nginx::Nginx;
use selvedge_testkit::{Backend, Loopback, Mesh, Process, free_address, process};

use super::chain::SELVEDGE;
use super::speed::request_rates;
use crate::Settings;
use crate::table::Table;
use crate::tools::{iperf, iperf_client, iperf_server};

/// Its default, but with AES-GCM, which is faster than ChaCha20 where the processor has it.
const PATTERN: &str = "Noise_NK_25519_AESGCM_BLAKE2s";

pub fn run(settings: &Settings) -> Result<Table> {
    let ip = Loopback::random().ip(1);
    let (sink, web, echo) = (free_address(ip)?, Nginx::backend(ip)?, Backend::echo(ip)?);
    let start = |ours| -> Result<_> {
        let mut mesh = Mesh::with_policy(&settings.binary)?;
        mesh.interior("hub", &[])?;
        mesh.edge("far", &["hub"])?;
        let mut route = |name, to| mesh.bridge(name, "hub", "far", to).map(|front| (front, to));
        let routes =
            [route("sink", sink)?, route("web", web.address)?, route("probe", echo.address())?];
        let peer = if ours { mesh.start().map(|()| None)? } else { Some(start(&mesh, &routes)?) };
        let [sink, web, probe] = routes.map(|(front, _)| front);
        wait_for_echo(probe)?;
        Ok((sink, web, peer, mesh))
    };
    let contenders = [(SELVEDGE, start(true)?), ("rathole", start(false)?)];
    Table::interleave("Hub to edge", settings.rounds, &contenders, |(to_sink, to_web, ..)| {
        let _server = iperf_server(sink)?;
        let received = iperf(&mut iperf_client(*to_sink, settings.seconds), settings.seconds)?;
        let bulk = vec![("Bulk, 1 stream, Gbit/s", received.bits_per_second / 1e9)];
        Ok([bulk, request_rates(*to_web, settings.seconds)?].concat())
    })
}

/// Each route is the address that clients dial, and the backend's.
fn start(mesh: &Mesh, routes: &[(SocketAddr, SocketAddr)]) -> Result<[Process; 2]> {
    let keys = process::run(Command::new("rathole").arg("--genkey"))?;
    let key = |label| {
        let word = keys.split_once(label).and_then(|(_, rest)| rest.split_whitespace().next());
        word.with_context(|| format!("rathole printed no {label:?}"))
    };
    let (hub, token) = (free_address(mesh["hub"].ip)?, fastrand::u128(..));
    let spawn = |side: &str, own: String, services: Vec<String>| {
        let mut config = format!(
            "[{side}]\ndefault_token = '{token}'\n{own}\ntransport.type = 'noise'
             transport.noise.pattern = '{PATTERN}'\ntransport.tcp.nodelay = true\n"
        );
        for (index, address) in services.iter().enumerate() {
            config += &format!("services.route{index} = {{ {address}, nodelay = true }}\n");
        }
        let path = mesh.dir().join(side).with_extension("toml");
        std::fs::write(&path, config)?;
        Process::spawn("rathole", Command::new("rathole").env("RUST_LOG", "info").arg(path))
    };
    let (private, public) = (key("Private Key:")?, key("Public Key:")?);
    let server = spawn(
        "server",
        format!("bind_addr = '{hub}'\ntransport.noise.local_private_key = '{private}'"),
        routes.iter().map(|(front, _)| format!("bind_addr = '{front}'")).collect(),
    )?;
    server.wait_for_line(&["Listening at"])?;
    let client = spawn(
        "client",
        format!("remote_addr = '{hub}'\ntransport.noise.remote_public_key = '{public}'"),
        routes.iter().map(|(_, backend)| format!("local_addr = '{backend}'")).collect(),
    )?;
    server.wait_for_nth_line(1 + routes.len(), &["Listening at"])?;
    Ok([server, client])
}
