//! How the fleet is doing: its problems, its map, traces and metrics.

use axum::Json;
use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use selvedge_model::api::{
    MAX_LISTED_PROBLEMS, Map, Problem, ProblemKind, Problems, Severity, Trace, TraceRequest,
    UserRole,
};
use selvedge_model::ids::NodeId;
use selvedge_model::kinds::Kind;
use selvedge_model::status::Probe;
use selvedge_model::values;
use selvedge_monitor::{Page, Subject};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::{Answer, Refusal, Routes, find_agent};
use crate::api::app::Shared;
use crate::api::auth::agents::Node;
use crate::api::auth::users::Caller;
use crate::api::http::extract::{Body, Name, Query};
use crate::api::metrics::Watched;
use crate::health::message::Message;
use crate::health::{live, trace};

const PROBE_BODY_LIMIT: usize = 256 * 1024;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_problems))
        .routes(routes!(get_map))
        .routes(routes!(run_trace))
        .routes(routes!(get_metrics))
}

pub fn agent_routes() -> Routes {
    Routes::new().routes(routes!(answer_trace)).layer(DefaultBodyLimit::max(PROBE_BODY_LIMIT))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct About {
    /// Only those of this agent, and of links to it, and of the hubs that leave it without a link.
    agent: Option<String>,
    /// Only those of this Service, and those that cut off its backend's node or its gateways.
    service: Option<String>,
}

/// What is wrong, with its cause and what to do.
#[utoipa::path(get, path = "/problems", tag = "health", params(About),
    responses((status = 200, body = Problems)))]
async fn list_problems(
    app: Shared,
    caller: axum::Extension<Caller>,
    Query(about): Query<About>,
) -> Answer<Json<Problems>> {
    let state = app.read_as(&caller, |_, state| Ok(state.clone())).await?;
    let agent = about.agent.map(|agent| find_agent(&state, &agent)).transpose()?;
    let find =
        |name| state.fleet.services.get(name).ok_or_else(|| Refusal::no_such("Service", name));
    let service = about.service.as_deref().map(find).transpose()?;
    // The hubs of a node that has no link: their absence is listed in place of its links' faults.
    let hubs_of = |node: &NodeId| {
        let is_cut_off = live::router(&app.presence.seen(node)).is_some_and(live::is_cut_off);
        state.fleet.upstream_agents(node).into_iter().map(|it| &it.uuid).filter(move |_| is_cut_off)
    };
    let name = |node| state.fleet.name_of(node);
    let own_hubs: Vec<_> = agent.iter().flat_map(|it| hubs_of(&it.uuid)).map(name).collect();
    let backends = service.map(|it| state.planner().backends_of(it)).unwrap_or_default();
    let servers = backends.iter().map(|(node, _)| node);
    let gateways = service.into_iter().flat_map(|it| state.fleet.gateways_of(it));
    let gateways = gateways.map(|(agent, _)| &agent.uuid).collect::<Vec<_>>();
    let on_the_way = servers.chain(gateways.iter().copied());
    let on_the_way: Vec<_> =
        on_the_way.flat_map(|node| hubs_of(node).chain([node])).map(name).collect();
    let is_gateways_port = |problem: &Problem| {
        (problem.kind, &problem.service) == (ProblemKind::PortNotBound, &None)
            && gateways.iter().any(|node| problem.agent.as_deref() == Some(name(node)))
    };
    let is_wanted = |problem: &&Problem| {
        let names = [problem.agent.as_ref(), problem.peer.as_ref()];
        let cuts_off_any = |nodes: &[&str]| nodes.iter().any(|node| cuts_off(problem, node));
        agent.is_none_or(|agent| names.contains(&Some(&agent.name)) || cuts_off_any(&own_hubs))
            && (service.is_none()
                || about.service == problem.service
                || cuts_off_any(&on_the_way)
                || is_gateways_port(problem))
    };
    let survey = app.surveyor.survey_for(&caller.rights).await?;
    let wanted = survey.problems.iter().filter(is_wanted);
    let total = wanted.clone().count();
    let errors = wanted.clone().filter(|problem| problem.severity == Severity::Error).count();
    let shown = |problem: &Problem| {
        let (workload, hidden) = problem.for_viewers.as_ref().map(|it| (&it.0, &it.1)).unzip();
        let found = workload.and_then(|id| state.fleet.microservices.find(id));
        let role = found.map_or(caller.rights.fleet, |it| caller.rights.over(&state.fleet, it));
        let message = hidden.filter(|_| role < UserRole::Admin);
        Problem { message: message.unwrap_or(&problem.message).clone(), ..problem.clone() }
    };
    let problems = wanted.take(MAX_LISTED_PROBLEMS).map(shown).collect();
    Ok(Json(Problems { total, errors, warnings: total - errors, problems }))
}

fn cuts_off(problem: &Problem, agent: &str) -> bool {
    use ProblemKind::*;
    problem.agent.as_deref() == Some(agent)
        && match problem.kind {
            AgentRevoked | AgentOffline | AgentSilent | AgentNotJoined => true,
            LinkDown | LinkSuspect => problem.severity == Severity::Error,
            _ => false,
        }
}

/// Every node and declared link, with its state and traffic.
#[utoipa::path(get, path = "/map", tag = "health", responses((status = 200, body = Map)))]
async fn get_map(app: Shared, caller: axum::Extension<Caller>) -> Answer<impl IntoResponse> {
    let survey = app.surveyor.survey_for(&caller.rights).await?;
    Ok(([(CONTENT_TYPE, "application/json")], survey.map_json().to_vec()))
}

/// Has a node open one connection to a Service. A connection that fails is an answer, not a refusal.
#[utoipa::path(post, path = "/trace", tag = "health", request_body = TraceRequest,
    responses((status = 200, body = Trace)))]
async fn run_trace(
    app: Shared,
    caller: axum::Extension<Caller>,
    Body(request): Body<TraceRequest>,
) -> Answer<Json<Trace>> {
    let tenant = values::tenant(&caller.rights.implied_tenant())?;
    let request = TraceRequest {
        service: Kind::Service.name_in(&request.service, tenant.as_ref()),
        ..request
    };
    Ok(Json(trace::run(&app.ledger, &app.traces, caller.0.rights, request).await?))
}

/// The controller's metrics, for Prometheus.
#[utoipa::path(get, path = "/metrics", tag = "health",
    responses((status = 200, body = String, content_type = "application/openmetrics-text")))]
async fn get_metrics(app: Shared) -> impl IntoResponse {
    let mut page = Page::default();
    Watched(app.0).measure(&mut page).await;
    ([(CONTENT_TYPE, selvedge_monitor::CONTENT_TYPE)], page.into_text())
}

/// What the caller saw of the connection that a poll's `selvedge-trace` header asked for.
#[utoipa::path(put, path = "/agent/traces/{id}", tag = "agent protocol", request_body = Probe,
    params(("id" = String, Path)), responses((status = 204)))]
async fn answer_trace(
    app: Shared,
    node: Node,
    Name(id): Name,
    Body(probe): Body<Probe>,
) -> StatusCode {
    let answer = trace::Answer { id, node: node.id, probe };
    if app.traces.settle(&answer.node, &answer.id, &answer.probe) {
        app.peers.tell(Message::Traced(answer.into()));
    }
    StatusCode::NO_CONTENT
}
