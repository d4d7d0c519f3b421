//! Being one of several controllers on one PostgreSQL database. None of them leads.

mod exchange;

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::HeaderValue;
use axum::middleware::{self, Next};
use axum::response::Response;
use selvedge_model::api::{CONTROLLERS_HEADER, PREFIX};

use crate::api::app::{App, Shared};
use crate::api::http::refusal::Refusal;

/// Makes each request see every write that any replica has acknowledged.
pub fn guard(routes: Router, app: &Arc<App>) -> Router {
    routes.layer(middleware::from_fn_with_state(app.clone(), serve_fresh))
}

/// A replica that cannot tell whether it is behind answers nothing: it might honour a revoked
/// token, or dismiss a node that has just joined.
async fn serve_fresh(app: Shared, request: Request, next: Next) -> Result<Response, Refusal> {
    let route = request.uri().path().strip_prefix(PREFIX);
    let is_poll = route == Some("/agent/plan");
    if route.is_some_and(|route| route != "/live") {
        app.ledger.catch_up().await?;
    }
    if !is_poll {
        return Ok(next.run(request).await);
    }
    // A node that waits here would miss what is written on a replica that can still write.
    let mut response = tokio::select! {
        response = next.run(request) => response,
        refusal = app.ledger.loses_database() => return Err(refusal.into()),
    };
    if response.status().is_success()
        && let Ok(urls) = HeaderValue::try_from(app.urls.with_replicas(&app.state()).join(" "))
    {
        response.headers_mut().insert(CONTROLLERS_HEADER, urls);
    }
    Ok(response)
}

/// Keeps in step with the other replicas until `serving` ends.
pub async fn accompany<T>(app: &Arc<App>, serving: impl Future<Output = T>) -> T {
    let (Some(freshness), Some(channel)) = (&app.ledger.freshness, app.ledger.store.channel())
    else {
        return serving.await;
    };
    let served = tokio::select! {
        served = serving => served,
        never = freshness.keep(&app.ledger) => match never {},
        never = exchange::send(app, &channel) => match never {},
        never = exchange::listen(app, &channel) => match never {},
        never = app.urls.keep_announced(&app.ledger) => match never {},
    };
    exchange::take_leave(app, &channel).await;
    served
}
