//! Has a node open one real connection to a Service, and says where it got to.

mod path;
mod verdict;

use std::time::Duration;

use selvedge_model::api::{Trace, TraceOutcome, TraceRequest};
use selvedge_model::ids::{Address, NodeId};
use selvedge_model::status::Probe;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use verdict::Case;

use crate::core::Error;
use crate::core::accounts::rights::Rights;
use crate::core::ledger::Ledger;
use crate::health::message::Message;
use crate::health::orders::{Order, Orders, Task};
use crate::health::presence::Presence;

/// How long the backend's node has to report why its dial failed.
const DETAIL_WAIT: Duration = Duration::from_secs(2);
const DETAIL_POLL: Duration = Duration::from_millis(50);

pub type Traces = Orders<Dial>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Dial {
    pub address: Address,
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub id: String,
    pub node: NodeId,
    pub probe: Probe,
}

impl Task for Dial {
    type Answer = Probe;
    const PLURAL: &str = "traces";

    fn message(order: Order<Self>) -> Message {
        Message::Trace(order)
    }
}

pub async fn run(
    ledger: &Ledger,
    traces: &Traces,
    rights: Rights,
    request: TraceRequest,
) -> Result<Trace, Error> {
    let (asked, presence, own) = (request.clone(), traces.presence.clone(), rights.clone());
    let opened = ledger.read::<_, Error>(move |state| {
        let state = own.view(state);
        let case = Case::open(&state, &presence, &asked)?;
        if !own.sees(&state.fleet, case.from) {
            return Err(Error::no_such("agent", &asked.from));
        }
        Ok((case.from.uuid.clone(), case.foregone()))
    });
    let ((node, foregone), presence) = (opened.await?, traces.presence.clone());
    if let Some(trace) = foregone {
        return Ok(trace);
    }
    let address = Address::from(request.service.as_str());
    let probe = traces.ask(node, Dial { address: address.clone() }).await?;
    if let Some(probe) = &probe {
        let _ = timeout(DETAIL_WAIT, backend_agrees(&presence, &address, probe)).await;
    }
    ledger
        .read(move |state| Ok(Case::open(&rights.view(state), &presence, &request)?.judge(probe)))
        .await
}

/// Waits until the status of the backend's node shows what the probe met there.
async fn backend_agrees(presence: &Presence, address: &Address, probe: &Probe) {
    use TraceOutcome::{BackendRefused, NameNotResolved, Ok, TimedOut};
    let was_dialled = matches!(probe.outcome, Ok | BackendRefused | NameNotResolved | TimedOut);
    let Some(server) = probe.server.as_ref().filter(|_| was_dialled && !probe.unanswered) else {
        return;
    };
    let differs = || {
        let seen = presence.seen(server);
        let backend = verdict::reported_backend(&seen, address);
        backend.is_some_and(|backend| backend.error.is_none() != (probe.outcome == Ok))
    };
    while differs() {
        sleep(DETAIL_POLL).await;
    }
}
