//! The load tool's processes, as the benchmark runs them.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, getrlimit};
use selvedge_testkit::wait::retry_within;
use selvedge_testkit::{Fleet, Process};

use crate::crowd::Tally;

/// A poll and a link, and now and then a report.
const FILES_FOR_A_NODE: usize = 3;
const OTHER_FILES: usize = 256;
const LONGEST_WAIT: Duration = Duration::from_secs(600);

pub struct Crowds(Vec<Process>);

impl Crowds {
    /// One process, unless the limit on open files calls for more.
    pub fn start(fleet: &Fleet, nodes: usize) -> Result<Self> {
        let files = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
        ensure!(
            files > nodes + nodes / 2 + OTHER_FILES,
            "{files} open files are too few for a controller with {nodes} nodes; see `ulimit -Hn`"
        );
        let each = nodes.div_ceil(nodes.div_ceil((files - OTHER_FILES) / FILES_FOR_A_NODE));
        let start = |first: usize| {
            let mut command = Command::new(std::env::current_exe()?);
            command.args(["crowd", "--config"]).arg(fleet.dir("controller").join("admin.yaml"));
            command.arg(format!("--first={first}"));
            command.arg(format!("--count={}", each.min(nodes - first)));
            Process::spawn("the load tool", &mut command)
        };
        (0..nodes).step_by(each).map(start).collect::<Result<_>>().map(Self)
    }

    pub fn tally(&self) -> Result<Tally> {
        let mut sum = Tally::default();
        for process in &self.0 {
            let log = process.log();
            let tally = log.lines().rev().find_map(|line| serde_json::from_str(line).ok());
            let Tally { linked, ready, plans } = tally.unwrap_or_default();
            if !process.is_running() {
                process.finish()?;
            }
            sum.linked += linked;
            sum.ready += ready;
            sum.plans += plans;
        }
        Ok(sum)
    }

    pub fn wait_until(&self, what: &str, holds: impl Fn(&Tally) -> bool) -> Result<()> {
        let outcome = retry_within(LONGEST_WAIT, what, || match self.tally() {
            Ok(tally) => holds(&tally).then_some(Ok(())).with_context(|| format!("{tally:?}")),
            Err(failure) => Ok(Err(failure)),
        });
        outcome?
    }
}
