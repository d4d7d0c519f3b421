//! Orders the gateways' certificates as they fall due. Every replica runs this; `core::pki::acme`
//! decides what is due, and which replica has it.

mod order;
mod transport;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use selvedge_model::kinds::{Agent, Cluster};
use selvedge_model::status::{Feature, NodeStatus};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::core::Error;
use crate::core::audit::Author;
use crate::core::ledger::Ledger;
use crate::core::state::State;
use crate::health::presence::Presence;

/// On each replica.
const ORDERS_AT_ONCE: usize = 4;
/// A look goes over every tenant, so a run of writes gets few.
const SHORTEST_REST: Duration = Duration::from_millis(250);
const LONGEST_REST: Duration = Duration::from_secs(60);
/// No write tells of a gateway that comes online.
const WHILE_NO_GATEWAY: Duration = Duration::from_secs(1);

pub async fn keep_issuing(ledger: &Arc<Ledger>, presence: &Arc<Presence>) -> Infallible {
    let (mut changes, mut orders) = (ledger.changes(), JoinSet::new());
    loop {
        changes.mark_unchanged();
        let look = Author::controller("ACME").behind(look(ledger, presence, &mut orders));
        let rest = look.await.unwrap_or_else(|error| {
            tracing::error!(%error, "cannot order certificates");
            LONGEST_REST / 10
        });
        sleep(SHORTEST_REST).await;
        tokio::select! {
            _ = changes.changed() => {}
            Some(_) = orders.join_next() => {}
            () = sleep(rest) => {}
        }
    }
}

/// Starts what is due, and returns how long nothing else will be.
async fn look(
    ledger: &Arc<Ledger>,
    presence: &Arc<Presence>,
    orders: &mut JoinSet<()>,
) -> Result<Duration, Error> {
    while orders.try_join_next().is_some() {}
    let (state, room) = (ledger.state(), ORDERS_AT_ONCE - orders.len());
    let clusters = state.fleet.clusters.values().filter(|it| it.spec.ingress.acme().is_some());
    let (ready, unready): (Vec<_>, Vec<_>) =
        clusters.partition(|it| can_answer(&state, presence, it));
    let ready: Vec<_> = ready.into_iter().map(|it| it.name.clone()).collect();
    let longest = if unready.is_empty() { LONGEST_REST } else { WHILE_NO_GATEWAY };
    if room == 0 || (ready.is_empty() && state.acme_hosts.count() == 0) {
        return Ok(longest);
    }
    let (now, clusters) = (Timestamp::now(), ready.clone());
    let read = ledger.read::<_, Error>(move |state| {
        let first = state.acme_schedule(&clusters).into_iter().map(|(due, ..)| due).min();
        Ok((first, !state.acme_leftovers(now).is_empty()))
    });
    let (first, has_leftovers) = read.await?;
    if has_leftovers || first.is_some_and(|due| due <= now) {
        let claims = ledger.commit(move |state: &mut State| {
            let now = Timestamp::now();
            state.acme_leftovers(now).iter().try_for_each(|host| state.acme_forget(host))?;
            Ok(state.acme_claim(&ready, room, now))
        });
        for claim in claims.await? {
            let order = order::run(ledger.clone(), presence.clone(), claim);
            orders.spawn(Author::controller("ACME").behind(order));
        }
    }
    let wait = first.map(|due| due.duration_since(now).try_into().unwrap_or_default());
    Ok(wait.unwrap_or(longest).min(longest))
}

/// An order that no gateway could answer would only use up the CA's patience.
fn can_answer(state: &State, presence: &Presence, cluster: &Cluster) -> bool {
    answering(state, presence, cluster).any(|(_, status)| {
        let mut listeners = status.gateway.iter().flat_map(|it| &it.listeners);
        listeners.any(|it| it.name == "gateway-https" && it.bound)
    })
}

/// The cluster's nodes that are online and know ACME, with their last reports.
fn answering<'a>(
    state: &'a State,
    presence: &'a Presence,
    cluster: &Cluster,
) -> impl Iterator<Item = (&'a Agent, Arc<NodeStatus>)> + use<'a> {
    cluster.nodes(&state.fleet).into_iter().filter_map(|agent| {
        let seen = presence.seen(&agent.uuid);
        let status = seen.status.filter(|it| seen.online && it.features.contains(&Feature::Acme));
        Some((agent, status?))
    })
}
