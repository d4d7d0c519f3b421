//! What a hub's new pod waits for, before the other may be taken down.

use std::collections::HashSet;
use std::time::Duration;

use axum::Json;
use selvedge_model::api::AwaitedLinks;
use selvedge_model::ids::NodeId;
use selvedge_model::kinds::Agent;
use selvedge_model::status::RouterStatus;
use utoipa_axum::routes;

use super::{Answer, Refusal, Routes};
use crate::api::app::Shared;
use crate::api::auth::agents::Node;

/// For this long after the start, a hub that has not reported may well be serving.
const ROLL_CALL: Duration = Duration::from_secs(60);

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_awaited_links))
}

/// How many of the nodes that dial the calling hub of a Kubernetes control plane are linked to the
/// other hub. 0 unless that is online, since only then is there something to take over.
#[utoipa::path(get, path = "/agent/awaited-links", tag = "agent protocol",
    responses((status = 200, body = AwaitedLinks)))]
async fn get_awaited_links(app: Shared, node: Node) -> Answer<Json<AwaitedLinks>> {
    let fleet = &app.state().fleet;
    let is_hub = fleet.agent(&node.id).and_then(Agent::hub_pod).is_some();
    let mut hubs = fleet.hub_pods().map(|(_, hub)| &hub.uuid);
    let Some(partner) = hubs.find(|hub| is_hub && **hub != node.id).cloned() else {
        return Ok(Json(AwaitedLinks::default()));
    };
    let seen = app.presence.seen(&partner);
    if seen.status.is_none() && app.started.elapsed() < ROLL_CALL {
        return Err(Refusal::busy("it has just started, and has not heard from the other hub"));
    }
    app.read(move |_, state| {
        let router = seen.status.as_ref().filter(|_| seen.online).and_then(|it| it.router.as_ref());
        let diallers = state.fleet.downstreams(&node.id).map(|agent| &agent.uuid);
        let nodes = router.map_or(0, |router| awaited(diallers, &partner, router));
        Ok(Json(AwaitedLinks { nodes }))
    })
    .await
}

/// A node that reaches neither hub loses nothing, and must not keep both from being ready.
fn awaited<'a>(
    diallers: impl Iterator<Item = &'a NodeId>,
    partner: &NodeId,
    its_router: &RouterStatus,
) -> u64 {
    let accepted = its_router.links.iter().filter(|link| link.connector.is_none());
    let known: HashSet<_> = accepted.flat_map(|link| &link.peer).chain([partner]).collect();
    let (listed, others): (Vec<_>, Vec<_>) = diallers.partition(|node| known.contains(node));
    listed.len() as u64 + its_router.unlisted_links.min(others.len() as u64)
}

#[cfg(test)]
mod tests {
    use selvedge_model::status::LinkStatus;

    use super::*;

    #[test]
    fn only_the_other_hub_and_the_diallers_that_it_serves_are_awaited() {
        let count = |diallers: &[&str], peers: &[&str], unlisted_links| {
            let link =
                |peer: &&str| LinkStatus { peer: Some((*peer).into()), ..Default::default() };
            let links = peers.iter().map(link).collect();
            let router = RouterStatus { links, unlisted_links, ..Default::default() };
            let diallers: Vec<_> = diallers.iter().copied().map(NodeId::from).collect();
            awaited(diallers.iter(), &"partner".into(), &router)
        };
        assert_eq!(count(&["a", "b", "walled-off"], &["a", "b", "caller"], 0), 2);
        assert_eq!(count(&["a", "partner"], &["a", "dials-only-the-partner"], 0), 2);
        assert_eq!(count(&["a", "b"], &[], 0), 0);
        assert_eq!([1, 9].map(|unlisted| count(&["a", "b", "c"], &["a"], unlisted)), [2, 3]);
    }
}
