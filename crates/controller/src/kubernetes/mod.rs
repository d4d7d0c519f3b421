//! The Kubernetes control plane. The replica that holds a Lease keeps the hub's objects in the
//! cluster, and stores what came of each Service, so that every replica answers alike.

mod hub;
mod provision;
mod setup;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use selvedge_kube::hub::{Hub, NAME};
use selvedge_model::kinds::DEFAULT_ROUTER;
pub use setup::prepare;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::core::Error;
use crate::core::cluster::Delivery;
use crate::core::ledger::Ledger;
use crate::core::state::State;
use crate::options::Kubernetes;

/// The longest time between passes, and so between looks at the database and at deadlines.
const LONGEST_REST: Duration = Duration::from_secs(5);
const DATABASE_PAUSE: Duration = Duration::from_secs(2);

impl Kubernetes {
    /// Returns at `stop`, once the Lease is handed on.
    pub(crate) async fn run(&self, ledger: &Arc<Ledger>, stop: &CancellationToken) {
        while !stop.is_cancelled() {
            let term = stop.child_token();
            // A leader that has lost the database would keep an old policy in force.
            let work = || async {
                let error = self.keep_hub(ledger).await;
                tracing::error!(%error, "leaving the hub's objects to another replica");
                term.cancel();
            };
            self.cluster.lead(NAME, &term, work).await;
            stop.run_until_cancelled(async {
                while ledger.catch_up().await.is_err() {
                    sleep(DATABASE_PAUSE).await;
                }
            })
            .await;
        }
    }

    async fn keep_hub(&self, ledger: &Arc<Ledger>) -> Error {
        let hub = Hub::watch(&self.cluster, self.labels.clone());
        let mut changes = ledger.changes();
        let passes = async {
            let mut derived = None;
            loop {
                if let Err(refusal) = ledger.catch_up().await {
                    return refusal;
                }
                if let Err(error) = self.pass(ledger, &hub, &mut derived).await {
                    tracing::error!(%error, "cannot bring the hub's objects up to date");
                }
                hub.rest(LONGEST_REST).await;
            }
        };
        let mut passes = std::pin::pin!(passes);
        loop {
            tokio::select! {
                refusal = &mut passes => return refusal,
                Ok(()) = changes.changed() => hub.wake(),
            }
        }
    }

    async fn pass(
        &self,
        ledger: &Arc<Ledger>,
        hub: &Hub,
        derived: &mut Option<hub::Derived>,
    ) -> Result<(), Error> {
        // A refused address must not hold up a new policy.
        let registered = self.follow_router_service(ledger, hub).await;
        let earlier = derived.take();
        let current = ledger.read(|state| hub::Derived::of(state, earlier)).await?;
        let current = derived.insert(current);
        if let Some(report) = hub.pass(&current.wanted).await {
            let (now, timeout) = (Timestamp::now(), self.balancer_timeout);
            let error = report.router.as_ref().err().map(|failure| failure.message.clone());
            let (state, delivery) = (ledger.state(), Delivery { version: current.version, error });
            let news = provision::news(&state, current, report, now, timeout);
            if !news.is_empty() || state.deliveries.get(DEFAULT_ROUTER) != Some(&delivery) {
                ledger
                    .commit(|state: &mut State| {
                        state.deliveries.put(DEFAULT_ROUTER, delivery);
                        provision::record(state, news);
                        Ok(())
                    })
                    .await?;
            }
        }
        registered
    }
}
