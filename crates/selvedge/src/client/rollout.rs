//! Waiting for a change to be in force.

use std::time::Duration;

use anyhow::bail;
use selvedge_model::api::{Concerned, Rollout, Unready};
use selvedge_model::workload::ReleaseState;
use tokio::time::Instant;

use super::api::Api;
use crate::progress::Progress;

const POLL: Duration = Duration::from_millis(100);

/// Waits until the online nodes have the change, and returns the names of the others. It fails early
/// once nothing is left to wait for but microservices that have failed.
pub async fn roll_out(
    api: &Api,
    concerned: &Concerned,
    limit: Duration,
) -> anyhow::Result<Vec<String>> {
    let start = Instant::now();
    let progress = Progress::start("Waiting for the nodes");
    loop {
        let Rollout { waiting, microservices, offline } = api.post(&["rollout"], concerned).await?;
        let nodes = waiting.iter().map(|it| format!("{}: {}", it.agent, it.reason));
        let starting = microservices.iter().filter(|it| it.release == ReleaseState::Pending);
        let left: Vec<_> = nodes.clone().chain(starting.map(describe)).collect();
        let outcome = match left.first() {
            None if microservices.is_empty() => return Ok(offline),
            None => "it has failed".into(),
            Some(_) if start.elapsed() >= limit => {
                format!("after {} s it is not in force everywhere", limit.as_secs())
            }
            Some(first) => {
                progress.show(&format!("To go: {}. {first}", left.len()));
                tokio::time::sleep(POLL).await;
                continue;
            }
        };
        let reasons = nodes.chain(microservices.iter().map(describe));
        let reasons: String = reasons.map(|reason| format!("\n  {reason}")).collect();
        bail!("the change is stored, but {outcome}:{reasons}");
    }
}

fn describe(Unready { name, agent, reason, .. }: &Unready) -> String {
    format!("{name} on {agent}: {reason}")
}
