//! How long new clients go unserved when an agent is stopped and started.

use std::sync::mpsc;
use std::time::Instant;

use anyhow::{Context, Result};
use selvedge_testkit::mesh::wait_for_echo;
use selvedge_testkit::net::connect_echo;
use selvedge_testkit::{Backend, Fleet, PATIENCE, Repeater};

use super::chain::SELVEDGE;
use crate::Settings;
use crate::table::Table;

/// Each node, with the name of its row.
const NODES: [(&str, &str); 3] =
    [("hub", "Hub"), ("near", "Clients' edge"), ("far", "Backends' edge")];

pub fn run(settings: &Settings) -> Result<Table> {
    let title = "Longest time without a new client served, across SIGTERM and a start, ms";
    Table::interleave(title, settings.rounds, &[(SELVEDGE, ())], |()| {
        let mut fleet = Fleet::start(&settings.binary)?;
        let echo = Backend::echo(fleet.ip("backend"))?;
        let yaml = [
            fleet.hub_yaml("hub"),
            fleet.edge_yaml("near", &["echo"]),
            fleet.edge_yaml("far", &[]),
            fleet.service_yaml("echo", "far", echo.address()),
        ];
        fleet.apply(&yaml.concat())?;
        NODES.iter().try_for_each(|(name, _)| fleet.join(name))?;
        NODES.iter().map(|(name, row)| Ok((*row, measure(&mut fleet, name)?))).collect()
    })
}

fn measure(fleet: &mut Fleet, node: &str) -> Result<f64> {
    fleet.settle()?;
    let front = fleet.front("near", "echo")?;
    wait_for_echo(front)?;
    // It makes an edge use the whole of its drain.
    let _idle = connect_echo(front)?;
    let (report, served) = mpsc::channel();
    let _clients = Repeater::start(move || match connect_echo(front) {
        Ok(_) => Ok(report.send(Instant::now())?),
        Err(_) => Ok(()),
    });
    let next = || served.recv_timeout(PATIENCE).context("no client was served");
    let (mut last, mut longest) = (next()?, 0.0_f64);
    fleet.stop(node)?;
    fleet.start_agent(node)?;
    let started = Instant::now();
    while last < started {
        let earlier = std::mem::replace(&mut last, next()?);
        longest = longest.max((last - earlier).as_secs_f64());
    }
    Ok(longest * 1000.0)
}
