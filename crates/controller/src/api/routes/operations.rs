//! Logs, commands and restarts: the admin's request, and the node's two calls that answer it.

use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::{Extension, Json};
use selvedge_model::api::{
    LogQuery, MAX_COMMAND_BYTES, MAX_LOG_BYTES, Operation, OperationOrder, OperationReply,
    OperationRequest, OperationResponse, UserRole, plain_log,
};
use selvedge_model::kinds::Kind;
use selvedge_model::values;
use utoipa_axum::routes;

use super::{Answer, Refusal, Routes};
use crate::api::app::Shared;
use crate::api::auth::agents::Node;
use crate::api::auth::users::Caller;
use crate::api::http::extract::{Body, Name};
use crate::core::accounts::subject::Subject;
use crate::health::message::Message;

/// JSON may double a log.
const REPLY_BODY_LIMIT: usize = 3 * MAX_LOG_BYTES;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(operate))
}

pub fn agent_routes() -> Routes {
    Routes::new()
        .routes(routes!(get_operation, answer_operation))
        .layer(DefaultBodyLimit::max(REPLY_BODY_LIMIT))
}

/// Has a node give a log, run a command in a microservice or restart one. It is recorded as a change.
#[utoipa::path(post, path = "/operations", tag = "operations", request_body = OperationRequest,
    responses((status = 200, body = OperationResponse)))]
async fn operate(
    app: Shared,
    Extension(caller): Extension<Caller>,
    Body(request): Body<OperationRequest>,
) -> Answer<Json<OperationResponse>> {
    let OperationRequest { agent, microservice, tenant, operation, streamed } = request;
    let (state, rights) = (app.state(), &caller.rights);
    let tenant = values::tenant(&tenant.or(rights.implied_tenant()))?;
    let subject = match (&agent, &microservice) {
        (Some(name), None) => Subject::agent(&state.fleet, rights, name)?,
        (None, Some(name)) => Subject::microservice(&state.fleet, rights, name, tenant.as_ref())?,
        _ => return Err(Refusal::invalid("name either an agent or a microservice")),
    };
    // An agent's log quotes its containers' errors and health checks.
    let hosts_others = |node| {
        let mut hosted = state.fleet.microservices_on(node);
        hosted.any(|it| rights.over(&state.fleet, it) < UserRole::Admin)
    };
    if subject.workload.is_none() && state.fleet.agent(&subject.node).is_some_and(hosts_others) {
        return Err(Refusal::forbidden(
            "this node also runs microservices that are not yours, so its log is for the fleet's admins",
        ));
    }
    drop(state);
    check(&operation, &subject, streamed).map_err(Refusal::invalid)?;
    let order = OperationOrder {
        user: caller.user,
        workload: subject.workload.clone(),
        operation,
        streamed,
    };
    let (ticket, text) = match app.operations.run(&app.ledger, &subject, order).await? {
        OperationReply::Ticket(ticket) => (Some(ticket), String::new()),
        OperationReply::Text(text) => (None, plain_log(text.as_bytes())),
        OperationReply::Refused(cause) => {
            return Err(Refusal::conflict(format!("on {}, {cause}", subject.node_name)));
        }
    };
    Ok(Json(OperationResponse {
        subject: subject.reference(),
        agent: subject.node_name,
        ticket,
        text,
    }))
}

/// The operation that a poll's `selvedge-operation` header named.
#[utoipa::path(get, path = "/agent/operations/{id}", tag = "agent protocol",
    params(("id" = String, Path)), responses((status = 200, body = OperationOrder)))]
async fn get_operation(app: Shared, node: Node, Name(id): Name) -> Answer<Json<OperationOrder>> {
    let order = app.operations.orders.find(&node.id, &id);
    order.map(Json).ok_or_else(|| Refusal::no_such("operation", &id))
}

/// The caller's answer to that operation.
#[utoipa::path(put, path = "/agent/operations/{id}", tag = "agent protocol", request_body = OperationReply,
    params(("id" = String, Path)), responses((status = 204)))]
async fn answer_operation(
    app: Shared,
    node: Node,
    Name(id): Name,
    Body(reply): Body<OperationReply>,
) -> StatusCode {
    if app.operations.orders.settle(&node.id, &id, &reply) {
        app.peers.tell(Message::Operated { node: node.id, id, reply });
    }
    StatusCode::NO_CONTENT
}

fn check(operation: &Operation, subject: &Subject, streamed: bool) -> Result<(), String> {
    let size = |command: &[String]| command.iter().map(|word| word.len() + 1).sum::<usize>();
    Err(match operation {
        Operation::Exec(_)
        | Operation::Restart
        | Operation::Logs(LogQuery { previous: true, .. })
            if subject.object.kind != Kind::Microservice =>
        {
            "of an agent and its router, only the present log can be had".into()
        }
        _ if operation.needs_stream() && !streamed => {
            "exec, and following a log, must be `streamed`".into()
        }
        Operation::Exec(exec) if !(2..=MAX_COMMAND_BYTES).contains(&size(&exec.command)) => {
            format!("give a command, of {} KiB at most", MAX_COMMAND_BYTES >> 10)
        }
        _ => return Ok(()),
    })
}
