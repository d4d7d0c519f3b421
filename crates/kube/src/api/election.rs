//! Letting one of several replicas write.

use std::time::Duration;

use kube_lease_manager::{LeaseManager, LeaseManagerBuilder, LeaseManagerError};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{Cluster, Failure};

const LEASE_SECONDS: u64 = 15;
/// The lease is renewed when this much of it is left.
const GRACE_SECONDS: u64 = 5;
const PAUSE: Duration = Duration::from_secs(2);
const RELEASE_LIMIT: Duration = Duration::from_secs(3);

impl Cluster {
    /// Runs `work` whenever this process holds the Lease, until `stop`. If `work` returns, the
    /// Lease is handed on. A Lease does not fence, so the work must be safe to do twice.
    pub async fn lead<Work: Future<Output = ()>>(
        &self,
        lease: &str,
        stop: &CancellationToken,
        work: impl Fn() -> Work,
    ) {
        let pod = std::env::var("HOSTNAME").unwrap_or_else(|_| "selvedge".into());
        let identity = format!("{pod}_{}", uuid::Uuid::new_v4());
        let mut last_fault = None;
        while !stop.is_cancelled() {
            let builder = LeaseManagerBuilder::new(self.client(), lease)
                .with_namespace(self.namespace())
                .with_identity(&identity)
                .with_duration(LEASE_SECONDS)
                .with_grace(GRACE_SECONDS);
            let fault = match stop.run_until_cancelled(builder.build()).await {
                Some(Ok(manager)) => hold(&manager, lease, stop, &work).await.err(),
                Some(Err(error)) => Some(error),
                None => return,
            };
            let fault = fault.map(|error| match error {
                LeaseManagerError::KubeError(error) => Failure::from(error).message,
                other => other.to_string(),
            });
            if let Some(error) = fault.as_ref().filter(|_| fault != last_fault) {
                tracing::warn!(lease, error, "cannot take part in the election; trying again");
            }
            last_fault = fault;
            stop.run_until_cancelled(sleep(PAUSE)).await;
        }
    }
}

/// Waits for the Lease, and works until it is lost or cannot be renewed.
async fn hold<Work: Future<Output = ()>>(
    manager: &LeaseManager,
    lease: &str,
    stop: &CancellationToken,
    work: &impl Fn() -> Work,
) -> Result<(), LeaseManagerError> {
    let term = async {
        while !manager.changed().await? {}
        tracing::info!(lease, "leading");
        let ended = tokio::select! {
            lost = manager.changed() => lost.map(drop),
            () = work() => Ok(()),
        };
        tracing::info!(lease, "no longer leading");
        ended
    };
    stop.run_until_cancelled(term).await.transpose()?;
    // If this fails, the Lease runs out by itself.
    let _ = timeout(RELEASE_LIMIT, manager.release()).await;
    Ok(())
}
