//! Has a node open one real connection to a Service, and says where it got to.

mod orders;
mod path;
mod verdict;

use std::sync::Arc;
use std::time::Duration;

pub use orders::{Answer, Order, Traces};
use selvedge_model::api::{Trace, TraceOutcome, TraceRequest};
use selvedge_model::ids::Address;
use selvedge_model::status::Probe;
use tokio::time::{sleep, timeout};
use verdict::Case;

use crate::app::App;
use crate::http::refusal::Refusal;

/// How long the backend's node has to report why its dial failed.
const DETAIL_WAIT: Duration = Duration::from_secs(2);
const DETAIL_POLL: Duration = Duration::from_millis(50);

pub async fn run(app: &Arc<App>, request: TraceRequest) -> Result<Trace, Refusal> {
    let asked = request.clone();
    let (node, foregone) = app
        .read(move |app, state| {
            let case = Case::open(state, &app.presence, &asked)?;
            Ok((case.from.uuid.clone(), case.foregone()))
        })
        .await?;
    if let Some(trace) = foregone {
        return Ok(trace);
    }
    let address = Address::from(request.service.as_str());
    let probe = orders::ask(app, node, address.clone()).await?;
    if let Some(probe) = &probe {
        let _ = timeout(DETAIL_WAIT, backend_agrees(app, &address, probe)).await;
    }
    app.read(move |app, state| Ok(Case::open(state, &app.presence, &request)?.judge(probe))).await
}

/// Waits until the status of the backend's node shows what the probe met there.
async fn backend_agrees(app: &App, address: &Address, probe: &Probe) {
    use TraceOutcome::{BackendRefused, NameNotResolved, Ok, TimedOut};
    let was_dialled = matches!(probe.outcome, Ok | BackendRefused | NameNotResolved | TimedOut);
    let Some(server) = probe.server.as_ref().filter(|_| was_dialled && !probe.unanswered) else {
        return;
    };
    let differs = || {
        let seen = app.presence.seen(server);
        let backend = verdict::reported_backend(&seen, address);
        backend.is_some_and(|backend| backend.error.is_none() != (probe.outcome == Ok))
    };
    while differs() {
        sleep(DETAIL_POLL).await;
    }
}
