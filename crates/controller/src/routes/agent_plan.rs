//! The two routes that Selvedge's own agent lives on: the plan poll and the live report.

use std::time::Duration;

use axum::extract::{DefaultBodyLimit, FromRequest, Request};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{AppendHeaders, IntoResponse, Response};
use selvedge_model::api::{
    DEFAULT_WAIT_SECONDS, MAX_WAIT_SECONDS, PlanQuery, SPREAD_HEADER, TRACE_HEADER,
};
use selvedge_model::node_plan::PlanVersion;
use selvedge_model::status::NodeStatus;
use tokio::time::{Instant, sleep_until};
use utoipa_axum::routes;

use super::{Answer, Refusal, Routes};
use crate::app::{App, Shared};
use crate::auth::agents::Node;
use crate::http::extract::{Body, FLEET_BODY_LIMIT, Query};

/// When a hub fails, every node has news at once. About this many a second get to tell it, since each
/// needs a TLS handshake for that. The rest tell it in their regular reports.
const NEWS_A_SECOND: usize = 100;
/// Below this, all news at once is only a moment's work.
const SPREAD_FROM_NODES: usize = 1000;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(report_live)).routes(routes!(poll_plan))
}

/// The caller's plan, as soon as its version differs from the one given.
#[utoipa::path(get, path = "/agent/plan", tag = "agent protocol", params(PlanQuery), responses(
    (status = 200, body = Object, description = "The plan, with the node's certificates and keys; or, if `delta` allows it, a delta"),
    (status = 204, description = "No change. With `selvedge-report: wanted`, the controller lacks the node's status. Each `selvedge-trace: ID ADDRESS` asks for a connection to be tried"),
))]
async fn poll_plan(app: Shared, node: Node, Query(query): Query<PlanQuery>) -> Answer<Response> {
    let poll = node.contact.begin_poll()?;
    let answer = await_news(&app, &node, query).await;
    poll.answered();
    answer
}

async fn await_news(app: &App, node: &Node, query: PlanQuery) -> Answer<Response> {
    let known = PlanVersion { epoch: query.epoch, revision: query.revision };
    let wait = query.wait.unwrap_or(DEFAULT_WAIT_SECONDS).min(MAX_WAIT_SECONDS);
    let (began, mut traces) = (Instant::now(), Vec::new());
    let deadline = began + Duration::from_secs(wait);
    let nodes = app.state().plans.count();
    let seconds = u8::try_from(nodes / NEWS_A_SECOND).unwrap_or(u8::MAX);
    let spread = (nodes >= SPREAD_FROM_NODES).then(|| [(SPREAD_HEADER, u16::from(seconds))]);
    loop {
        // Made before the state is read, so that no change can slip between the two.
        let woken = node.contact.wake.notified();
        {
            let state = app.state();
            node.confirm(&state)?;
            if state.plan_version(&node.id) != Some(known) {
                let plan = state.plan_to_send(&node.id, query.delta.then_some(known));
                let plan = plan.ok_or_else(|| Refusal::internal("an agent has no plan"))?;
                return Ok((spread, [(CONTENT_TYPE, "application/json")], plan).into_response());
            }
        }
        traces.extend(app.traces.deliver(&node.id, began).into_iter().map(|it| (TRACE_HEADER, it)));
        if !traces.is_empty() || node.contact.should_ask_for_report() {
            break;
        }
        tokio::select! {
            () = woken => {}
            () = sleep_until(deadline) => break,
            () = app.stopping.cancelled() => break,
        }
    }
    let wanted = (!node.contact.has_reported()).then_some([("selvedge-report", "wanted")]);
    Ok((StatusCode::NO_CONTENT, spread, wanted, AppendHeaders(traces), ()).into_response())
}

/// Replaces what the controller knows of the caller's links, listeners and backends.
#[utoipa::path(put, path = "/agent/live", tag = "agent protocol", request_body = NodeStatus,
    responses((status = 204)))]
async fn report_live(app: Shared, node: Node, mut request: Request) -> Answer<StatusCode> {
    // Reports are kept in memory, so a node may send only what its plan accounts for, one at a time.
    let _turn = node.contact.turn_to_write().await;
    let limit = app.state().plans.report_limit(&node.id).min(FLEET_BODY_LIMIT);
    DefaultBodyLimit::max(limit).apply(&mut request);
    match Body::<NodeStatus>::from_request(request, &()).await {
        Ok(Body(status)) => node.contact.report(status),
        Err(refusal) if refusal.status() == StatusCode::PAYLOAD_TOO_LARGE => {
            let message = format!(
                "the report is over {limit} bytes, more than this node's plan accounts for"
            );
            return Err(Refusal::invalid(message).with_status(refusal.status()));
        }
        Err(refusal) => return Err(refusal),
    }
    Ok(StatusCode::NO_CONTENT)
}
