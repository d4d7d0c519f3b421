//! The controller's health and metrics. No label holds a node or a Service: `/problems` names them.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::Request;
use axum::middleware::{self, Next};
use axum::response::Response;
use selvedge_model::api::{MapLinkState, NodeState, PREFIX, ProblemKind, Severity};
use selvedge_monitor::{Page, Requests, Subject};
use serde_json::json;

use crate::api::app::{App, Shared};
use crate::health::survey::Survey;

pub struct Watched(pub Arc<App>);

impl Subject for Watched {
    async fn ready(&self) -> Result<(), String> {
        if self.0.stopping.is_cancelled() {
            return Err("the controller is stopping".into());
        }
        self.0.ledger.catch_up().await.map_err(|refusal| refusal.to_string())
    }

    async fn measure(&self, page: &mut Page) {
        let (app, state) = (&self.0, self.0.state());
        Requests::measure([&app.requests].into_iter(), "controller", page);
        page.gauge("controller_revision", "The number of the last write")
            .is(state.version.revision as f64);
        page.gauge("controller_services", "Declared Services")
            .is(state.fleet.services.count() as f64);
        if let Ok(survey) = app.surveyor.survey().await {
            measure_fleet(&survey, page);
        }
    }
}

pub fn count_requests(routes: Router, app: &Arc<App>) -> Router {
    routes.layer(middleware::from_fn_with_state(app.clone(), count_request))
}

/// Polls and traces wait by design, and would drown the times of all other requests.
async fn count_request(app: Shared, request: Request, next: Next) -> Response {
    let waits = matches!(request.uri().path().strip_prefix(PREFIX), Some("/agent/plan" | "/trace"));
    let began = Instant::now();
    let response = next.run(request).await;
    if !waits {
        app.requests.count(response.status().as_u16(), began.elapsed());
    }
    response
}

fn measure_fleet(Survey { map, problems, first_expiry, .. }: &Survey, page: &mut Page) {
    use MapLinkState::{Down, Suspect, Unknown, Up};
    use NodeState::{NotJoined, Offline, Online, Revoked};

    let family = page.gauge("controller_nodes", "Declared nodes");
    for state in [Online, Offline, NotJoined, Revoked] {
        let count = map.nodes.iter().filter(|node| node.state == state).count();
        family.with([("state", &word(state))], count as f64);
    }
    let family = page.gauge("controller_links", "Declared links");
    for state in [Up, Suspect, Down, Unknown] {
        let count = map.links.iter().filter(|link| link.state == state).count();
        family.with([("state", &word(state))], count as f64);
    }
    let family = page.gauge("controller_problems", "What `selvedge problems` lists");
    for kind in ProblemKind::ALL {
        for severity in [Severity::Error, Severity::Warning] {
            let count = problems.iter().filter(|it| (it.kind, it.severity) == (kind, severity));
            let (count, kind, severity) = (count.count(), word(kind), word(severity));
            family.with([("kind", &kind), ("severity", &severity)], count as f64);
        }
    }
    if let Some(expiry) = first_expiry {
        let help = "When the first certificate in use ends";
        page.gauge("controller_first_expiry_timestamp_seconds", help).is(expiry.as_second() as f64);
    }
}

/// The word by which the REST API knows a variant.
fn word(variant: impl serde::Serialize) -> String {
    json!(variant).as_str().unwrap_or_default().to_owned()
}
