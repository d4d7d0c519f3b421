//! The record of who connected to what.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::Address;

/// In one report.
pub const MAX_SIGHTINGS: usize = 2000;
/// A hub tells of each open connection once a minute, so one that is not heard of for this long is lost.
const SILENCE: SignedDuration = SignedDuration::from_mins(3);

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ConnectionList {
    /// The newest first.
    pub connections: Vec<Connection>,
    /// Whether the limit left earlier ones out.
    pub more: bool,
    /// How many entries of that period were not kept, because too many came at once.
    pub dropped: u64,
}

/// A person's connection; or, without `user`, one client's at a node's listener in one minute.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = RecordedConnection)]
pub struct Connection {
    pub service: Address,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The client's IP address. For a person who changed networks, each of them, parted by spaces.
    pub from: String,
    /// The listener's node, or a person's last hub. Absent for a refusal by the controller.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub started_at: Timestamp,
    /// When it ended, or was last known to be open.
    #[schema(value_type = String, format = DateTime)]
    pub seen_at: Timestamp,
    /// How many connections it stands for.
    pub count: u64,
    /// Bytes from the client. A listener adds a connection's when that ends.
    pub sent: u64,
    pub received: u64,
    pub outcome: Outcome,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Open,
    /// Both directions ended.
    Closed,
    /// One end reset it, or its access was withdrawn.
    Reset,
    /// Its path broke, and it has not resumed.
    Lost,
    /// A listener's, which a backend took.
    Accepted,
    /// It was not allowed.
    Refused,
    /// No backend took it.
    #[serde(other)]
    Failed,
}

/// What one node saw of a [`Connection`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Sighting {
    /// A later one from the same node with this id replaces it.
    pub id: String,
    /// The same for the parts of one connection.
    pub series: String,
    /// Whether it carries on an earlier part: after a resume, or as more of the same minute.
    pub continues: bool,
    pub connection: Connection,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ConnectionReport {
    /// By the node's clock.
    #[schema(value_type = String, format = DateTime)]
    pub now: Timestamp,
    pub sightings: Vec<Sighting>,
    /// Entries that the node had no room for.
    pub dropped: u64,
}

/// Whole connections, the newest first. A part only ever adds to an earlier one, so a client that
/// reuses a stream's number cannot hide what it did before.
pub fn joined(mut sightings: Vec<Sighting>, now: Timestamp) -> Vec<Connection> {
    sightings.sort_by_key(|it| (it.continues, it.connection.started_at));
    let (mut all, mut places) = (Vec::<Connection>::new(), HashMap::new());
    for Sighting { series, continues, connection: part, .. } in sightings {
        let key = (series, part.user.clone(), part.service.clone());
        match places.get(&key).filter(|_| continues).and_then(|at: &usize| all.get_mut(*at)) {
            Some(whole) => whole.add(part),
            None => {
                places.insert(key, all.len());
                all.push(part);
            }
        }
    }
    for one in all.iter_mut().filter(|it| it.outcome == Outcome::Open) {
        if now.duration_since(one.seen_at) > SILENCE {
            (one.outcome, one.reason) =
                (Outcome::Lost, Some("its hub has stopped reporting".into()));
        }
    }
    all.sort_by_key(|it| std::cmp::Reverse(it.started_at));
    all
}

impl Connection {
    fn add(&mut self, part: Connection) {
        let seen_at = self.seen_at.max(part.seen_at);
        if self.user.is_some() {
            // A resumed stream counts on from its offsets.
            let (sent, received) = (self.sent.max(part.sent), self.received.max(part.received));
            let from = std::mem::take(&mut self.from);
            let from = if from.split(' ').any(|it| it == part.from) {
                from
            } else {
                format!("{from} {}", part.from)
            };
            *self = Self { started_at: self.started_at, seen_at, sent, received, from, ..part };
        } else {
            self.count = self.count.saturating_add(part.count);
            self.sent = self.sent.saturating_add(part.sent);
            self.received = self.received.saturating_add(part.received);
            self.seen_at = seen_at;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn part(second: i64, continues: bool, sent: u64, outcome: Outcome) -> Sighting {
        let at = Timestamp::from_second(second).unwrap();
        let connection = Connection {
            service: "ssh".into(),
            user: Some("vera".into()),
            from: format!("192.0.2.{second}"),
            node: None,
            started_at: at,
            seen_at: at,
            count: 1,
            sent,
            received: 0,
            outcome,
            reason: None,
        };
        Sighting { id: second.to_string(), series: "s".into(), continues, connection }
    }

    fn summary(parts: Vec<Sighting>, now: i64) -> Vec<(i64, u64, u64, Outcome)> {
        let all = joined(parts, Timestamp::from_second(now).unwrap()).into_iter();
        all.map(|it| (it.started_at.as_second(), it.count, it.sent, it.outcome)).collect()
    }

    #[test]
    fn a_resume_carries_a_connection_on_and_a_dial_never_does() {
        let resumed = vec![part(2, true, 70, Outcome::Closed), part(1, false, 5, Outcome::Open)];
        assert_eq!(joined(resumed.clone(), Timestamp::UNIX_EPOCH)[0].from, "192.0.2.1 192.0.2.2");
        assert_eq!(summary(resumed, 9), [(1, 1, 70, Outcome::Closed)]);
        let again = vec![part(1, false, 99, Outcome::Closed), part(2, false, 1, Outcome::Open)];
        assert_eq!(
            summary(again.clone(), 9),
            [(2, 1, 1, Outcome::Open), (1, 1, 99, Outcome::Closed)]
        );
        assert_eq!(summary(again, 999)[0].3, Outcome::Lost);
    }

    #[test]
    fn a_listeners_parts_add_up() {
        let mut parts =
            vec![part(1, true, 5, Outcome::Accepted), part(1, true, 7, Outcome::Accepted)];
        parts.iter_mut().for_each(|it| it.connection.user = None);
        assert_eq!(summary(parts, 9), [(1, 2, 12, Outcome::Accepted)]);
    }
}
