//! Status, problems, traces, the doctor and metrics: each fault is named, and nothing else is.

mod doctor;
pub mod metrics;
mod status;
mod trace;

use selvedge_testkit::fleet::Output;
use selvedge_testkit::{Backend, Context, Fleet, Result, ensure, retry};
use serde_json::Value;

use crate::BIN;

/// Runs a client command against some fleet's controller.
pub trait Operator {
    fn run(&self, args: &[&str]) -> Result<Output>;

    fn problems(&self) -> Result<Vec<Value>> {
        let mut all: Value =
            serde_json::from_str(&self.run(&["problems", "-o", "json"])?.ok()?.stdout)?;
        Ok(serde_json::from_value(all["problems"].take())?)
    }

    /// Waits for a problem of this kind, with every one of `words` in its message or hint.
    fn wait_for_problem(&self, kind: &str, words: &[&str]) -> Result<Value> {
        retry(&format!("a problem {kind} with {words:?}"), || {
            let problems = self.problems()?;
            let says = |problem: &Value, word| problem.to_string().contains(word);
            let fits = |it: &&Value| it["kind"] == kind && words.iter().all(|word| says(it, word));
            problems.iter().find(fits).cloned().with_context(|| format!("there are {problems:#?}"))
        })
    }

    /// Waits until the problems are of just these kinds, in this order.
    fn wait_for_only(&self, kinds: &[&str]) -> Result<()> {
        retry(&format!("the problems to be {kinds:?}"), || {
            let problems = self.problems()?;
            ensure!(problems.iter().map(|it| &it["kind"]).eq(kinds), "there are {problems:#?}");
            Ok(())
        })
    }

    /// Checks the outcome, the exit code, and that the command's last words hold `words`.
    fn trace(&self, service: &str, from: &str, outcome: &str, words: &[&str]) -> Result<Value> {
        let output = self.run(&["trace", service, "--from", from, "-o", "json"])?;
        let trace: Value = serde_json::from_str(&output.stdout).context(output.stderr.clone())?;
        ensure!(trace["outcome"] == outcome, "not {outcome}: {trace:#}");
        if outcome == "ok" { output.ok() } else { output.refused(words) }?;
        Ok(trace)
    }
}

impl Operator for Fleet {
    fn run(&self, args: &[&str]) -> Result<Output> {
        self.cli(args)
    }
}

/// Each hop as `AGENT STATE`, or `AGENT>PEER STATE`.
pub fn hops(trace: &Value) -> Vec<String> {
    let describe = |hop: &Value| {
        let text = |key: &str| hop[key].as_str().unwrap_or_default();
        let arrow = if hop["kind"] == "link" { ">" } else { "" };
        format!("{}{arrow}{} {}", text("agent"), text("peer"), text("state"))
    };
    trace["hops"].as_array().into_iter().flatten().map(describe).collect()
}

/// `office` reaches the Service `echo` on `plant`, through `hub`.
fn three_nodes() -> Result<(Fleet, Backend)> {
    let mut fleet = Fleet::start(BIN)?;
    let backend = Backend::named(fleet.ip("backend"), "greeting")?;
    let nodes = fleet.hub_yaml("hub") + &fleet.edge_yaml("plant", &[]);
    let echo = fleet.service_yaml("echo", "plant", backend.address());
    fleet.apply(&(nodes + &fleet.edge_yaml("office", &["echo"]) + &echo))?;
    ["hub", "plant", "office"].into_iter().try_for_each(|name| fleet.join(name))?;
    fleet.wait_for_only(&[])?;
    Ok((fleet, backend))
}
