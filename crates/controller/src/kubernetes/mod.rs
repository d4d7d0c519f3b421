//! The Kubernetes control plane. The replica that holds a Lease keeps the hub's objects in the
//! cluster, and stores what came of each Service, so that every replica answers alike.

pub mod delivery;
mod hub;
pub mod provision;
mod setup;

use std::sync::Arc;
use std::time::Duration;

use delivery::Delivery;
use jiff::Timestamp;
use selvedge_kube::Cluster;
use selvedge_kube::hub::{Hub, Labels, NAME};
use selvedge_model::fleet::DEFAULT_ROUTER;
pub use setup::{Registration, prepare};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::app::App;
use crate::http::refusal::Refusal;

/// The longest time between passes, and so between looks at the database and at deadlines.
const LONGEST_REST: Duration = Duration::from_secs(5);
const DATABASE_PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Kubernetes {
    pub cluster: Cluster,
    /// Where nodes reach the hub, if not at the address of the Service `router`.
    pub router_host: Option<String>,
    pub labels: Labels,
    /// A LoadBalancer Service that has no address after this long has failed.
    pub balancer_timeout: Duration,
}

impl Kubernetes {
    /// Returns at `stop`, once the Lease is handed on.
    pub(crate) async fn run(&self, app: &Arc<App>, stop: &CancellationToken) {
        while !stop.is_cancelled() {
            let term = stop.child_token();
            // A leader that has lost the database would keep an old policy in force.
            let work = || async {
                let error = self.keep_hub(app).await;
                tracing::error!(%error, "leaving the hub's objects to another replica");
                term.cancel();
            };
            self.cluster.lead(NAME, &term, work).await;
            stop.run_until_cancelled(async {
                while app.catch_up().await.is_err() {
                    sleep(DATABASE_PAUSE).await;
                }
            })
            .await;
        }
    }

    async fn keep_hub(&self, app: &Arc<App>) -> Refusal {
        let hub = Hub::watch(&self.cluster, self.labels.clone());
        let mut changes = app.ledger.changes();
        let passes = async {
            let mut derived = None;
            loop {
                if let Err(refusal) = app.catch_up().await {
                    return refusal;
                }
                if let Err(error) = self.pass(app, &hub, &mut derived).await {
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
        app: &Arc<App>,
        hub: &Hub,
        derived: &mut Option<hub::Derived>,
    ) -> Result<(), Refusal> {
        // A refused address must not hold up a new policy.
        let registered = self.follow_router_service(app, hub).await;
        let earlier = derived.take();
        let current = app.read(|_, state| hub::Derived::of(state, earlier)).await?;
        let current = derived.insert(current);
        if let Some(report) = hub.pass(&current.wanted).await {
            let (now, timeout) = (Timestamp::now(), self.balancer_timeout);
            let (state, delivery) = (app.state(), Delivery::of(&current.plan, &report.router));
            let news = provision::news(&state, current, report, now, timeout);
            if !news.is_empty() || state.deliveries.get(DEFAULT_ROUTER) != Some(&delivery) {
                app.write(|state| {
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
