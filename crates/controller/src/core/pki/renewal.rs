//! Renews certificates and rolls authorities as they fall due, a batch at a time.
//!
//! Every replica runs this. What is due is decided again inside the write, so none repeats another.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use selvedge_model::error::Error;
use tokio::sync::Notify;

use crate::core::audit::Author;
use crate::core::ledger::Ledger;
use crate::core::state::State;
use crate::core::state::records::Leaf;

/// The longest time between looks at what is due.
const CHECK: Duration = Duration::from_secs(60);
/// Nodes, and also users' certificates, in one write.
const BATCH: usize = 250;
const BETWEEN_BATCHES: Duration = Duration::from_secs(1);

/// `wanted` cuts short the wait for the next look.
pub async fn keep_renewing(ledger: &Arc<Ledger>, wanted: &Notify) -> Infallible {
    let pause = look_interval(ledger.certificate_lifetime, CHECK);
    loop {
        let is_due = ledger.read::<_, crate::core::Error>(|state| {
            Ok(!Due::at(state, Timestamp::now()).is_empty())
        });
        if is_due.await.unwrap_or(false) {
            let written = ledger
                .commit(|state: &mut State| Ok(Due::at(state, Timestamp::now()).settle(state)?));
            match Author::controller("renewal").behind(written).await {
                Ok(_) => {
                    tokio::time::sleep(BETWEEN_BATCHES.min(pause)).await;
                    continue;
                }
                Err(error) => tracing::error!(%error, "cannot renew certificates"),
            }
        }
        let _ = tokio::time::timeout(pause, wanted.notified()).await;
    }
}

/// Short enough for certificates of this lifetime.
pub fn look_interval(lifetime: Duration, longest: Duration) -> Duration {
    (lifetime / 16).clamp(Duration::from_millis(100), longest)
}

/// One batch, by name.
struct Due {
    now: Timestamp,
    retirements: Vec<String>,
    rollovers: Vec<String>,
    leaves: Vec<String>,
    orders: Vec<String>,
}

impl Due {
    fn at(state: &State, now: Timestamp) -> Self {
        let has_come = |time: Option<Timestamp>| time.is_some_and(|time| time <= now);
        let (mut retirements, mut rollovers) = (Vec::new(), Vec::new());
        for (name, authority) in state.authorities.iter() {
            match authority.previous() {
                Some(old) if has_come(old.retires_at) => retirements.push(name.into()),
                None if has_come(authority.rolls_at(name)) => rollovers.push(name.into()),
                _ => {}
            }
        }
        let orders = state.orders.iter().filter(|(name, _)| state.is_order_due(name, now));
        let orders = orders.take(BATCH).map(|(name, _)| name.into()).collect();
        Self { now, retirements, rollovers, leaves: most_urgent_leaves(state, now), orders }
    }

    fn is_empty(&self) -> bool {
        [&self.retirements, &self.rollovers, &self.leaves, &self.orders]
            .iter()
            .all(|due| due.is_empty())
    }

    fn settle(self, state: &mut State) -> Result<(), Error> {
        self.retirements.iter().try_for_each(|name| state.retire_previous_root(name))?;
        self.rollovers.iter().try_for_each(|name| state.roll_authority(name, None, self.now))?;
        self.leaves.iter().for_each(|name| state.reissue_leaf(name));
        self.orders.iter().try_for_each(|name| state.reissue_order(name))
    }
}

/// A node's certificates go together, so that its plan changes once.
fn most_urgent_leaves(state: &State, now: Timestamp) -> Vec<String> {
    let is_due =
        |leaf: &Leaf| leaf.renews_at() <= now || leaf.is_spent(now) || !state.has_moved(leaf);
    let mut due: Vec<_> = state.leaves.iter().filter(|(_, leaf)| is_due(leaf)).collect();
    due.sort_by_key(|(_, leaf)| leaf.expires_at);
    let mut nodes = HashSet::new();
    due.retain(|(_, leaf)| {
        nodes.contains(&leaf.node) || (nodes.len() < BATCH && nodes.insert(&leaf.node))
    });
    due.into_iter().map(|(name, _)| name.into()).collect()
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;
    use selvedge_model::documents::Documents;

    use super::*;
    use crate::core::reconcile::certificates::{API_AUTHORITY, authority};
    use crate::core::state::records::AuthorityRecord;

    fn day(number: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000).unwrap() + SignedDuration::from_hours(24 * number)
    }

    #[test]
    fn own_roots_roll_and_retire_in_good_time_and_an_imported_one_is_left_alone() {
        let mut state = State::default();
        for name in [API_AUTHORITY, "router-site-ca"] {
            authority(&mut state, name, day(0)).unwrap();
        }
        let imported = state.authorities.get("router-site-ca").unwrap().clone();
        state.authorities.put("router-site-ca", AuthorityRecord { imported: true, ..imported });

        let mut events = Vec::new();
        for month in 0..130 {
            let now = day(month * 365 / 12 + 5);
            let due = Due::at(&state, now);
            events.extend(due.rollovers.iter().map(|_| (month, "roll")));
            events.extend(due.retirements.iter().map(|_| (month, "retire")));
            due.settle(&mut state).unwrap();
            let left =
                state.authorities.get(API_AUTHORITY).unwrap().expires_at().duration_since(now);
            assert!(left.as_hours() > 24 * 365, "month {month}");
        }
        let kinds: Vec<_> = events.iter().map(|(_, kind)| *kind).collect();
        assert_eq!(kinds, ["roll", "retire", "roll", "retire", "roll"]);
        assert_eq!(events[..2], [(40, "roll"), (60, "retire")]);
        assert_eq!(state.authorities.get("router-site-ca").unwrap().generation, 0);
    }

    #[test]
    fn a_users_certificate_is_renewed_at_half_life_with_its_key_if_it_has_an_authority() {
        let yaml = "kind: CertificateAuthority\nmetadata: {name: own}\nspec: {type: self-signed}\n---\n\
            kind: Certificate\nmetadata: {name: signed}\nspec: {ca: {secretName: own}}\n---\n\
            kind: Certificate\nmetadata: {name: lone}\nspec: {}\n";
        let mut state = State::default();
        for issuance in Documents::parse([("file", yaml)], Default::default()).unwrap().issuances()
        {
            state.apply_issuance(issuance).unwrap();
        }
        let after = |days: i64| Timestamp::now() + SignedDuration::from_hours(24 * days);
        assert!(Due::at(&state, after(180)).is_empty());
        let (due, old) =
            (Due::at(&state, after(185)), state.fleet.secrets.get("signed").unwrap().data.clone());
        assert_eq!(due.orders, ["signed"]);
        due.settle(&mut state).unwrap();
        let new = &state.fleet.secrets.get("signed").unwrap().data;
        assert!(new["tls.key"] == old["tls.key"] && new["tls.crt"] != old["tls.crt"]);
        assert!(Due::at(&state, after(6 * 365)).is_empty(), "its authority has expired");
    }

    #[test]
    fn a_fleet_declared_at_once_is_renewed_over_weeks_and_a_backlog_in_batches() {
        let mut state = State::default();
        authority(&mut state, "router-site-ca", day(0)).unwrap();
        for number in 0..2000u32 {
            let node = uuid::Uuid::new_v5(&uuid::Uuid::NAMESPACE_OID, &number.to_be_bytes());
            let leaf: Leaf = serde_json::from_value(serde_json::json!({
                "node": node.to_string(), "authority": "router-site-ca", "hosts": [], "certificate": "",
                "key": "", "keyId": "", "serial": "", "version": 1,
                "createdAt": day(0), "issuedAt": day(0), "expiresAt": day(360),
            }))
            .unwrap();
            state.leaves.put(&format!("a-{number}"), leaf.clone());
            state.leaves.put(&format!("b-{number}"), leaf);
        }
        let due_by = |number| {
            state.leaves.iter().filter(|(_, leaf)| leaf.renews_at() <= day(number)).count()
        };
        assert_eq!((due_by(143), due_by(180)), (0, 4000));
        assert!((143..180).all(|number| due_by(number + 1) - due_by(number) < 200));

        let batch = Due::at(&state, day(200)).leaves;
        assert_eq!(batch.len(), 2 * BATCH);
        assert!(batch.iter().all(|name| batch.contains(&name.replace('a', "b"))));
    }
}
