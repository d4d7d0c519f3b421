//! The two routes that Selvedge's own agent lives on: the plan poll and the live report.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, FromRequest, Request};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{AppendHeaders, IntoResponse, Response};
use selvedge_model::api::{
    DEFAULT_WAIT_SECONDS, MAX_WAIT_SECONDS, OPERATION_HEADER, PlanQuery, REPORT_HEADER,
    ReportQuery, SPREAD_HEADER, StatusChanges, TRACE_HEADER,
};
use selvedge_model::node_plan::PlanVersion;
use selvedge_model::status::NodeStatus;
use selvedge_plan::Part;
use serde::de::DeserializeOwned;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};
use utoipa_axum::routes;

use super::{Answer, Refusal, Routes};
use crate::api::app::{App, Shared};
use crate::api::auth::agents::Node;
use crate::api::http::extract::{Body, FLEET_BODY_LIMIT, Query};

/// When a hub fails, every node has news at once. About this many a second get to tell it, since each
/// needs a TLS handshake for that. The rest tell it in their regular reports.
const NEWS_A_SECOND: usize = 100;
/// What a node's report may weigh: a base, and more for each link, listener, backend and container.
const REPORT_BYTES: usize = 64 * 1024;
const REPORT_BYTES_PER_ITEM: usize = 2 * 1024;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(report_live, report_changes)).routes(routes!(poll_plan))
}

/// The caller's plan, as soon as its version differs from the one given.
#[utoipa::path(get, path = "/agent/plan", tag = "agent protocol", params(PlanQuery), responses(
    (status = 200, body = Object, description = "The plan, with the node's certificates and keys; or, if `changes` allows it, a delta"),
    (status = 204, description = "No change. With `selvedge-report: wanted`, the controller asks for the node's status. Each `selvedge-trace: ID ADDRESS` asks for a connection to be tried, and each `selvedge-operation: ID` for an operation to be fetched"),
))]
async fn poll_plan(app: Shared, node: Node, Query(query): Query<PlanQuery>) -> Answer<Response> {
    let poll = node.contact.begin_poll()?;
    let answer = await_news(&app, &node, query).await;
    poll.answered();
    answer
}

async fn await_news(app: &Arc<App>, node: &Node, query: PlanQuery) -> Answer<Response> {
    let known = PlanVersion { epoch: query.epoch, revision: query.revision };
    let wait = query.wait.unwrap_or(DEFAULT_WAIT_SECONDS).min(MAX_WAIT_SECONDS);
    let (began, mut orders) = (Instant::now(), Vec::new());
    let deadline = began + Duration::from_secs(wait);
    let seconds = app
        .presence
        .large_fleet()
        .map(|nodes| u8::try_from(nodes / NEWS_A_SECOND).unwrap_or(u8::MAX));
    let spread = seconds.map(|seconds| [(SPREAD_HEADER, u16::from(seconds))]);
    let is_hub = app.state().fleet.agent(&node.id).is_some_and(|it| it.interior_ports().is_some());
    let mut wants_report = is_hub;
    loop {
        // Made before the state is read, so that no change can slip between the two.
        let woken = node.contact.wake.notified();
        let state = app.state();
        node.confirm(&state)?;
        if state.plan_version(&node.id) != Some(known) {
            let (ledger, id) = (app.ledger.clone(), node.id.clone());
            let write = move || {
                let delta =
                    query.changes.then(|| ledger.history.delta(&state, &id, known)).flatten();
                serde_json::to_vec(&delta.or_else(|| state.plan(&id, &Part::whole()))?).ok()
            };
            // A hub's plan grows with the fleet. Threads for a thousand edges at once would cost more.
            let plan = if is_hub {
                spawn_blocking(write).await.map_err(Refusal::internal)?
            } else {
                write()
            };
            let plan = plan.ok_or_else(|| Refusal::internal("an agent has no plan"))?;
            return Ok((spread, [(CONTENT_TYPE, "application/json")], plan).into_response());
        }
        drop(state);
        let (traces, operations) =
            (app.traces.deliver(&node.id, began), app.operations.orders.deliver(&node.id, began));
        orders.extend(
            traces.iter().map(|it| (TRACE_HEADER, format!("{} {}", it.id, it.task.address))),
        );
        orders.extend(operations.into_iter().map(|it| (OPERATION_HEADER, it.id)));
        let is_due =
            orders.is_empty() && node.contact.should_ask_for_report(app.presence.patience());
        wants_report |= is_due;
        if is_due || !orders.is_empty() {
            break;
        }
        tokio::select! {
            () = woken => {}
            () = sleep_until(deadline) => break,
            () = app.stopping.cancelled() => break,
        }
    }
    let wanted =
        (wants_report || !node.contact.has_reported()).then_some([(REPORT_HEADER, "wanted")]);
    Ok((StatusCode::NO_CONTENT, spread, wanted, AppendHeaders(orders), ()).into_response())
}

/// Replaces what the controller knows of the caller's links, listeners and backends.
#[utoipa::path(put, path = "/agent/live", tag = "agent protocol", params(ReportQuery), request_body = NodeStatus,
    responses((status = 204)))]
async fn report_live(
    app: Shared,
    node: Node,
    Query(query): Query<ReportQuery>,
    request: Request,
) -> Answer<StatusCode> {
    let _turn = node.contact.turn_to_write().await;
    node.contact.report(read_report(&app, &node, request).await?, query.number);
    Ok(StatusCode::NO_CONTENT)
}

/// The same, from what differs from an interior's last report. 409 if the controller lacks that one.
#[utoipa::path(patch, path = "/agent/live", tag = "agent protocol", params(ReportQuery), request_body = StatusChanges,
    responses((status = 204)))]
async fn report_changes(
    app: Shared,
    node: Node,
    Query(query): Query<ReportQuery>,
    request: Request,
) -> Answer<StatusCode> {
    let _turn = node.contact.turn_to_write().await;
    let changes = read_report(&app, &node, request).await?;
    // Changes add up, so they are taken only from the nodes that are trusted with the whole fleet.
    let is_interior =
        app.state().fleet.agent(&node.id).is_some_and(|it| it.interior_ports().is_some());
    match query
        .number
        .is_some_and(|number| is_interior && node.contact.report_changes(changes, number))
    {
        true => Ok(StatusCode::NO_CONTENT),
        false => Err(Refusal::conflict("the changes do not fit the last report; send it whole")),
    }
}

/// Reports are kept in memory, so a node may send only what its plan accounts for, one at a time.
async fn read_report<T: DeserializeOwned>(
    app: &App,
    node: &Node,
    mut request: Request,
) -> Answer<T> {
    let limit = (REPORT_BYTES + REPORT_BYTES_PER_ITEM * items(app, node)).min(FLEET_BODY_LIMIT);
    DefaultBodyLimit::max(limit).apply(&mut request);
    Body::from_request(request, &()).await.map(|Body(report)| report).map_err(|refusal| {
        let message =
            format!("the report is over {limit} bytes, more than this node's plan accounts for");
        match refusal.status() {
            status @ StatusCode::PAYLOAD_TOO_LARGE => Refusal::invalid(message).with_status(status),
            _ => refusal,
        }
    })
}

/// About how many links, listeners, backends and containers the node's plan has.
fn items(app: &App, node: &Node) -> usize {
    let fleet = &app.state().fleet;
    let Some(agent) = fleet.agent(&node.id) else { return 0 };
    let of_router = match agent.interior_ports() {
        Some(_) => fleet.agents.count() + 4 * fleet.services.count(),
        None => fleet.services_near(agent).values().map(|it| 2 + it.expose.len()).sum(),
    };
    of_router + fleet.upstreams(agent).len() + fleet.microservices_on(agent).count()
}
