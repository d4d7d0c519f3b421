//! Tries the connections that the controller asks for, and tells it what came of each.

use std::convert::Infallible;

use futures_util::StreamExt;
use reqwest::header::HeaderMap;
use selvedge_model::api::{MAX_ORDERS_PER_NODE, OPERATION_HEADER, TRACE_HEADER};
use selvedge_model::ids::Address;
use tokio::sync::mpsc;

use crate::client::Client;
use crate::vitals::Vitals;

/// How a client's polls are made known to the rest of the agent.
pub struct PollObserver {
    vitals: Vitals,
    traces: mpsc::Sender<(String, Address)>,
    operations: mpsc::Sender<String>,
}

/// The traces that wait to be run.
pub struct Traces(mpsc::Receiver<(String, Address)>);

impl PollObserver {
    /// The ids of the operations that polls name go to `operations`.
    pub fn new(vitals: Vitals, operations: mpsc::Sender<String>) -> (Self, Traces) {
        let (traces, received) = mpsc::channel(MAX_ORDERS_PER_NODE);
        (Self { vitals, traces, operations }, Traces(received))
    }

    /// Takes the headers of a poll's answer, if it had one.
    pub fn observe(&self, headers: Option<&HeaderMap>) {
        self.vitals.note_poll(headers.is_some());
        let values = |name| {
            let values = headers.into_iter().flat_map(move |headers| headers.get_all(name));
            values.filter_map(|value| value.to_str().ok())
        };
        // An id becomes a part of a path. The controller sends no more than there is room for.
        let is_id = |id: &str| id.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let traces = values(TRACE_HEADER).filter_map(|value| value.split_once(' '));
        for (id, address) in traces.filter(|(id, _)| is_id(id)) {
            let _ = self.traces.try_send((id.into(), address.into()));
        }
        for id in values(OPERATION_HEADER).filter(|id| is_id(id)) {
            let _ = self.operations.try_send(id.into());
        }
    }
}

impl Traces {
    pub async fn run(mut self, client: &Client, vitals: &Vitals) -> Infallible {
        let traces = futures_util::stream::poll_fn(|context| self.0.poll_recv(context));
        let trace = async |(id, address): (String, Address)| {
            let probe = vitals.probe(&address).await;
            tracing::info!(%address, outcome = ?probe.outcome, "traced");
            if let Err(fault) = client.answer_trace(&id, &probe).await {
                tracing::warn!("cannot answer a trace: {fault}");
            }
        };
        traces.for_each_concurrent(MAX_ORDERS_PER_NODE, trace).await;
        std::future::pending().await
    }
}
