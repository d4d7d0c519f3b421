//! The gateway: its request rate beside other proxies, with many tenants, and its memory.

mod load;
mod peers;
mod site;

use std::io::Write;
use std::net::TcpStream;

use anyhow::{Result, ensure};
use selvedge_testkit::backend::ManualBackend;
use selvedge_testkit::net::read_line;
use selvedge_testkit::{Loopback, connect};

use self::load::Load;
use self::site::{Place, Site};
use crate::Settings;
use crate::table::{MIB, Table};
use selvedge_testkit::nginx::Nginx;

const MANY_TENANTS: usize = 10_000;
const WEBSOCKETS: usize = 5_000;

pub fn beside_peers(settings: &Settings) -> Result<Table> {
    // The other half is for wrk and the backend.
    let threads = std::thread::available_parallelism()?.get().div_ceil(2);
    let subnet = Loopback::random();
    let backend = Nginx::backend(subnet.ip(1))?;
    let local = Site::start(settings, threads, 2, Place::SameNode, backend.address)?;
    let linked = Site::start(settings, threads, 2, Place::AcrossLink, backend.address)?;
    let nginx = peers::nginx(subnet.ip(2), threads, backend.address)?;
    let haproxy = peers::Haproxy::start(subnet.ip(3), threads, backend.address)?;
    let contenders = [
        ("Selvedge", local.gateway),
        ("nginx", nginx.address),
        ("HAProxy", haproxy.address),
        ("Selvedge across a link", linked.gateway),
    ];
    let load = Load::over(2)?;
    let title = format!("Gateway: routing by cookie (threads: {threads})");
    Table::interleave(&title, settings.rounds, &contenders, |address| {
        let served = load.run(*address, settings.seconds)?;
        Ok(vec![("Requests/s", served.per_second), ("p99, ms", served.p99_millis)])
    })
}

pub fn many_tenants(settings: &Settings) -> Result<Table> {
    let backend = Nginx::backend(Loopback::random().ip(1))?;
    let start = |tenants| -> Result<_> {
        Ok((
            Site::start(settings, 1, tenants, Place::SameNode, backend.address)?,
            Load::over(tenants)?,
        ))
    };
    let contenders = [("10,000 tenants", start(MANY_TENANTS)?), ("2 tenants", start(2)?)];
    let two = Load::over(2)?;
    Table::interleave("Gateway: many tenants", settings.rounds, &contenders, |(site, all)| {
        let to_two = two.run(site.gateway, settings.seconds)?;
        // Opens a backend connection for each tenant.
        all.run(site.gateway, 1)?;
        let to_all = all.run(site.gateway, settings.seconds)?;
        Ok(vec![
            ("Requests/s, to two of the tenants", to_two.per_second),
            ("Requests/s, to every tenant in turn", to_all.per_second),
        ])
    })
}

pub fn websockets(settings: &Settings) -> Result<Table> {
    let contenders = [("Same node", Place::SameNode), ("Across a link", Place::AcrossLink)];
    Table::interleave("Gateway: memory of the whole agent", 1, &contenders, |place| {
        let backend = ManualBackend::start(Loopback::random().ip(1))?;
        let site = Site::start(settings, 1, 2, *place, backend.address())?;
        let fresh = site.rss()?;
        let held = (0..WEBSOCKETS).map(|_| upgrade(&site, &backend)).collect::<Result<Vec<_>>>()?;
        let loaded = site.rss()?;
        // Each must still be alive, or the figure is for fewer.
        held.iter().try_for_each(exchange)?;
        Ok(vec![
            ("Fresh, MiB", fresh as f64 / MIB),
            ("5,000 idle WebSockets, MiB", loaded as f64 / MIB),
        ])
    })
}

/// Both ends of an upgraded connection that has carried a few bytes each way.
fn upgrade(site: &Site, backend: &ManualBackend) -> Result<[TcpStream; 2]> {
    const SWITCH: &str = "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
    let skip_head = |stream: &TcpStream| -> Result<String> {
        let first = read_line(stream)?;
        while !read_line(stream)?.is_empty() {}
        Ok(first)
    };
    let mut client = connect(site.gateway)?;
    client.write_all(
        format!("GET /?namespace=tenant-0 HTTP/1.1\r\nHost: bench\r\n{SWITCH}").as_bytes(),
    )?;
    let mut server = backend.accept()?;
    skip_head(&server)?;
    server.write_all(format!("HTTP/1.1 101 Switching Protocols\r\n{SWITCH}").as_bytes())?;
    let status = skip_head(&client)?;
    ensure!(status.contains(" 101 "), "the gateway answered {status}");
    let ends = [client, server];
    exchange(&ends)?;
    Ok(ends)
}

fn exchange([client, server]: &[TcpStream; 2]) -> Result<()> {
    for (mut from, to) in [(client, server), (server, client)] {
        from.write_all(b"hi\n")?;
        ensure!(read_line(to)? == "hi", "a WebSocket garbled its bytes");
    }
    Ok(())
}
