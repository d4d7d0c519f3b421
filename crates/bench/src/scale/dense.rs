//! A fleet in which every node listens for every Service.

use std::time::Instant;

use anyhow::Result;
use selvedge_testkit::Fleet;

use super::{CONTROLLER, HUB, service_yaml};
use crate::Settings;
use crate::table::{MIB, Table};

const SIZE: usize = 1000;

pub fn run(settings: &Settings) -> Result<Table> {
    let title = format!("{SIZE} nodes tagged `all`, and {SIZE} Services");
    Table::interleave(&title, settings.rounds, &[("Selvedge", ())], |()| {
        let fleet = Fleet::start(&settings.binary)?;
        let node = |number| {
            format!(
                "kind: Agent\nmetadata: {{name: n{number}, tags: ['service.iofog.org/tag: all']}}\n\
                 spec: {{host: n.example}}\n---\n"
            )
        };
        let service =
            |number| service_yaml(&format!("s{number}"), 0, "resource: n0, targetPort: 502");
        let timed = |args: &[&str], input: &str| -> Result<(f64, String)> {
            let start = Instant::now();
            let said = fleet.cli_with_input(args, input)?.ok()?.stdout;
            Ok((start.elapsed().as_secs_f64(), said))
        };
        let all: String = (0..SIZE).map(node).chain((0..SIZE).map(service)).collect();
        let (first, _) = timed(&["apply", "-f", "-"], &(fleet.hub_yaml(HUB) + &all))?;
        let (one_more, said) = timed(&["apply", "-f", "-"], &service(SIZE))?;
        Ok(vec![
            ("One `apply` of them all, s", first),
            ("One more Service, s", one_more),
            ("Lines that it prints", said.lines().count() as f64),
            ("`revoke`, s", timed(&["revoke", "n1"], "")?.0),
            ("Controller's peak memory, MiB", fleet.process(CONTROLLER).peak_rss()? as f64 / MIB),
        ])
    })
}
