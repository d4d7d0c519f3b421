//! The Kubernetes control plane. The replica that holds a Lease declares the hubs, keeps their
//! objects in the cluster, and stores what came of each Service, so that every replica answers alike.

mod derived;
mod hubs;
mod provision;
mod setup;

use std::sync::Arc;
use std::time::Duration;

use derived::Derived;
use jiff::Timestamp;
use selvedge_kube::hub::{Hub, NAME};
use selvedge_model::fleet::HubPod;
use selvedge_model::kinds::DEFAULT_ROUTER;
pub use setup::prepare;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::api::app::App;
use crate::core::Error;
use crate::core::cluster::Delivery;
use crate::core::state::State;
use crate::options::Kubernetes;

/// The longest time between passes, and so between looks at the database and at deadlines.
const LONGEST_REST: Duration = Duration::from_secs(5);
const DATABASE_PAUSE: Duration = Duration::from_secs(2);

impl Kubernetes {
    /// Returns at `stop`, once the Lease is handed on.
    pub(crate) async fn run(&self, app: &Arc<App>, stop: &CancellationToken) {
        while !stop.is_cancelled() {
            let term = stop.child_token();
            // A leader that has lost the database would keep deleted Services open.
            let work = || async {
                let error = self.keep_hubs(app).await;
                tracing::error!(%error, "leaving the hubs' objects to another replica");
                term.cancel();
            };
            self.cluster.lead(NAME, &term, work).await;
            stop.run_until_cancelled(async {
                while app.ledger.catch_up().await.is_err() {
                    sleep(DATABASE_PAUSE).await;
                }
            })
            .await;
        }
    }

    async fn keep_hubs(&self, app: &App) -> Error {
        let objects = Hub::watch(&self.cluster, self.labels.clone());
        let mut changes = app.ledger.changes();
        let passes = async {
            let mut derived = None;
            loop {
                if let Err(refusal) = app.ledger.catch_up().await {
                    return refusal;
                }
                if let Err(error) = self.pass(app, &objects, &mut derived).await {
                    tracing::error!(%error, "cannot bring the hubs' objects up to date");
                }
                objects.rest(LONGEST_REST).await;
            }
        };
        let mut passes = std::pin::pin!(passes);
        loop {
            tokio::select! {
                refusal = &mut passes => return refusal,
                Ok(()) = changes.changed() => objects.wake(),
            }
        }
    }

    async fn pass(
        &self,
        app: &App,
        objects: &Hub,
        derived: &mut Option<Derived>,
    ) -> Result<(), Error> {
        if !objects.is_watching() {
            return Ok(());
        }
        let ledger = &app.ledger;
        // A hub that cannot be placed must hold up nothing else.
        let mut misplaced = None;
        for hub in HubPod::ALL {
            let failure = self.place(ledger, objects, hub).await.err();
            misplaced =
                misplaced.or(failure.map(|it| format!("cannot follow {}: {it}", hub.pod())));
        }
        hubs::enrol(ledger).await?;
        let earlier = derived.take();
        let current = derived.insert(ledger.read(|state| Derived::of(state, earlier)).await?);
        let identities = hubs::identities(app, objects);
        let Some(report) = objects.pass(&identities, &current.wanted).await else { return Ok(()) };
        let delivery = Delivery { error: report.hubs.err().map(|it| it.message).or(misplaced) };
        let (state, now) = (ledger.state(), Timestamp::now());
        let news = provision::news(&state, current, report.fronts, now, self.balancer_timeout);
        if news.is_empty() && state.deliveries.get(DEFAULT_ROUTER) == Some(&delivery) {
            return Ok(());
        }
        let record = |state: &mut State| {
            state.deliveries.put(DEFAULT_ROUTER, delivery);
            provision::record(state, news);
            Ok(())
        };
        ledger.commit(record).await
    }
}
