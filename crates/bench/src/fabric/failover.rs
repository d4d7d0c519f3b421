//! How long an open stream stands still when the hub that it uses fails.

use anyhow::Result;
use selvedge_testkit::mesh::TwoHubs;
use selvedge_testkit::{Backend, Flow, Loopback, Process, Signal};

use super::chain::SELVEDGE;
use crate::Settings;
use crate::table::Table;

pub fn run(settings: &Settings) -> Result<Table> {
    let title = "Pause in an open stream when its hub fails, ms";
    Table::interleave(title, settings.rounds, &[(SELVEDGE, ())], |()| {
        Ok(vec![
            ("kill -9", pause(settings, Process::kill)?),
            ("SIGSTOP", pause(settings, |hub| hub.signal(Signal::STOP))?),
        ])
    })
}

fn pause(settings: &Settings, fault: impl Fn(&Process) -> Result<()>) -> Result<f64> {
    let echo = Backend::echo(Loopback::random().ip(1))?;
    let fabric = TwoHubs::start(&settings.binary, echo.address())?;
    let mut flow = Flow::start(fabric.front)?;
    let hub = fabric.hub_in_use()?;
    flow.take_longest_pause();
    fault(fabric.mesh[hub].process())?;
    flow.wait_for_progress()?;
    let pause = flow.take_longest_pause();
    flow.finish()?;
    Ok(pause.as_secs_f64() * 1000.0)
}
