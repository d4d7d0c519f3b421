//! Waiting for a change to be in force.

use std::time::Duration;

use anyhow::bail;
use selvedge_model::api::{
    Concerned, LogQuery, Operation, OperationRequest, OperationResponse, Rollout, Unready,
};
use selvedge_model::ids::DEFAULT_NAMESPACE;
use selvedge_model::workload::ReleaseState;
use tokio::time::Instant;

use super::api::Api;
use crate::output::indented;
use crate::progress::Progress;

const POLL: Duration = Duration::from_millis(100);
/// A failure shows so many lines, of so many microservices.
const LINES: u32 = 20;
const LOGS: usize = 3;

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
        let (mut logs, mut worst_first) = (String::new(), Vec::from_iter(&microservices));
        worst_first.sort_by_key(|it| it.release == ReleaseState::Pending);
        for Unready { name, release, .. } in worst_first.into_iter().take(LOGS) {
            logs += &last_lines(api, name, *release == ReleaseState::RolledBack).await;
        }
        bail!("the change is stored, but {outcome}:{reasons}{logs}");
    }
}

/// A paragraph to end an error with. It is empty if there is no log, as after a failed pull.
pub async fn last_lines(api: &Api, microservice: &str, is_rolled_back: bool) -> String {
    let query = LogQuery { tail: Some(LINES), previous: is_rolled_back, ..LogQuery::default() };
    let request = OperationRequest {
        agent: None,
        microservice: Some(microservice.into()),
        // A name without a tenant is the operator's.
        tenant: Some(DEFAULT_NAMESPACE.into()),
        operation: Operation::Logs(query),
        streamed: false,
    };
    match api.post(&["operations"], &request).await {
        Ok(OperationResponse { text, .. }) if !text.trim().is_empty() => {
            format!(
                "\n\nThe last lines from {microservice}:\n{}",
                indented(&text.replace('\t', "    "))
            )
        }
        _ => String::new(),
    }
}

fn describe(Unready { name, agent, reason, .. }: &Unready) -> String {
    format!("{name} on {agent}: {reason}")
}
