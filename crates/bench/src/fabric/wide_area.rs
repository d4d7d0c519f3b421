//! Links across a network of namespaces: a long one, and an idle one.

use std::net::{Ipv4Addr, SocketAddr};
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use selvedge_testkit::free_address;
use selvedge_testkit::mesh::Sites;
use selvedge_testkit::network::Uplink;

use super::chain::SELVEDGE;
use crate::Settings;
use crate::table::Table;
use crate::tools::{iperf, iperf_client, iperf_server};

const ONE_WAY: Duration = Duration::from_millis(100);
const SECONDS_PER_DAY: f64 = 86_400.0;

pub fn long_link(settings: &Settings) -> Result<Table> {
    // Slow start is left out for both, and each turn has a new TCP connection to grow.
    let (omitted, counted) = (settings.seconds * 2, settings.seconds * 2);
    let contenders = [(SELVEDGE, true), ("plain TCP", false)];
    Table::interleave("One stream at 200 ms round trip", settings.rounds, &contenders, |&ours| {
        let near = Uplink { delay: ONE_WAY, ..Uplink::NAT };
        let mut sites = Sites::new(&settings.binary, near, Uplink::DIRECT)?;
        let server = free_address(sites.far.ip)?;
        let target = if ours { sites.start(server)? } else { server };
        let _server = sites.far.namespace.enter(|| iperf_server(server))?;
        let mut client = iperf_client(target, counted);
        client.args(["--omit", &omitted.to_string()]);
        let received = sites.near.namespace.enter(|| iperf(&mut client, omitted + counted))?;
        Ok(vec![("Mbit/s", received.bits_per_second / 1e6)])
    })
}

pub fn idle_link(settings: &Settings) -> Result<Table> {
    Table::interleave("An idle link", 1, &[(SELVEDGE, ())], |()| {
        let mut sites = Sites::new(&settings.binary, Uplink::NAT, Uplink::NAT)?;
        sites.start(SocketAddr::from((Ipv4Addr::LOCALHOST, 9)))?;
        // Past the opening exchange.
        sleep(Duration::from_secs(settings.idle_seconds.min(10)));
        let before = sites.near.uplink_bytes()?;
        sleep(Duration::from_secs(settings.idle_seconds));
        let rate = (sites.near.uplink_bytes()? - before) as f64 / settings.idle_seconds as f64;
        Ok(vec![("MB a day, both ways, with all headers", rate * SECONDS_PER_DAY / 1e6)])
    })
}
