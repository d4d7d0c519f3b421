//! What a hub's new pod waits for, before the other may be taken down.

use std::time::Duration;

use axum::Json;
use selvedge_model::api::AwaitedLinks;
use selvedge_model::kinds::Agent;
use utoipa_axum::routes;

use super::{Answer, Refusal, Routes};
use crate::api::app::Shared;
use crate::api::auth::agents::Node;

/// Longer than a node's pause between two tries to reach the controller.
const ROLL_CALL: Duration = Duration::from_secs(6);

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_awaited_links))
}

/// How many online nodes dial the calling hub of a Kubernetes control plane. 0 unless the other
/// hub is online, since only then is there something to take over.
#[utoipa::path(get, path = "/agent/awaited-links", tag = "agent protocol",
    responses((status = 200, body = AwaitedLinks)))]
async fn get_awaited_links(app: Shared, node: Node) -> Answer<Json<AwaitedLinks>> {
    let fleet = &app.state().fleet;
    if fleet.agent(&node.id).and_then(Agent::hub_pod).is_none() || fleet.hub_pods().count() == 1 {
        return Ok(Json(AwaitedLinks::default()));
    } else if app.started.elapsed() < ROLL_CALL {
        return Err(Refusal::busy("it has just started, and has not heard from every node"));
    }
    app.read(move |app, state| {
        let is_online = |agent: &&Agent| app.presence.seen(&agent.uuid).online;
        let mut hubs = state.fleet.hub_pods().map(|(_, hub)| hub).filter(is_online);
        let has_partner = hubs.any(|hub| hub.uuid != node.id);
        let diallers = state.fleet.downstreams(&node.id).take_while(|_| has_partner);
        Ok(Json(AwaitedLinks { nodes: diallers.filter(is_online).count() as u64 }))
    })
    .await
}
