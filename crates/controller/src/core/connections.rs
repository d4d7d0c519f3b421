//! Keeps what nodes and the controller itself have seen of connections, and reads it back.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use selvedge_model::api::{
    Connection, ConnectionList, ConnectionReport, Outcome, Sighting, joined,
};
use selvedge_model::fleet::Fleet;
use selvedge_model::ids::{Address, DEFAULT_NAMESPACE, namespace_of};
use selvedge_model::kind::Object;
use selvedge_model::kinds::Agent;
use selvedge_model::tenancy::is_dns_label;
use selvedge_store::connections::{Connections, Entry, Search, Shelf};

use super::state::State;
use super::{Error, hash, random};

/// In a minute, so that no one customer's machine or user can push others out of the record.
const FROM_AN_EDGE: usize = 2000;
const REFUSALS_OF_A_USER: usize = 60;
const PERIOD: Duration = Duration::from_secs(60);
/// A node's clock that is further off than this is corrected for.
const SKEW_SECONDS: i64 = 30;
const MAX_TEXT: usize = 200;

pub struct ConnectionRecord {
    pub store: Connections,
    /// By node or user, since that time.
    taken: Mutex<(Instant, HashMap<String, usize>)>,
}

impl ConnectionRecord {
    pub fn new(store: Connections) -> Self {
        Self { store, taken: Mutex::new((Instant::now(), HashMap::new())) }
    }

    /// Only an interior speaks of people, and a tenant's node only of what it may listen for.
    pub async fn report(
        &self,
        state: &State,
        agent: &Agent,
        report: ConnectionReport,
    ) -> Result<(), Error> {
        let ConnectionReport { now: theirs, mut sightings, dropped } = report;
        let (now, sent, is_interior) =
            (Timestamp::now(), sightings.len(), agent.interior_ports().is_some());
        if !is_interior {
            sightings.retain(|it| {
                it.connection.user.is_none() && listens(state, agent, &it.connection.service)
            });
            sightings.truncate(self.take(
                format!("node {}", agent.uuid),
                sightings.len(),
                FROM_AN_EDGE,
            ));
        }
        let skew = Some(now.duration_since(theirs)).filter(|it| it.as_secs().abs() > SKEW_SECONDS);
        for Sighting { id, series, connection, .. } in &mut sightings {
            for time in [&mut connection.started_at, &mut connection.seen_at] {
                *time = time.checked_add(skew.unwrap_or_default()).unwrap_or(now).min(now);
            }
            (*id, connection.node) = (format!("{} {id}", agent.uuid), Some(agent.name.clone()));
            if connection.user.is_none() {
                *series = format!("{} {series}", agent.uuid);
            }
        }
        let dropped = dropped.min(u32::MAX.into()) + (sent - sightings.len()) as u64;
        self.add(sightings, dropped, if is_interior { "" } else { namespace_of(agent.tenant()) })
            .await
    }

    /// The controller has refused `user` a certificate. The refusal stands even if this fails.
    pub async fn refusal(&self, user: &str, from: String, service: Address) -> Result<(), Error> {
        if self.take(format!("user {user}"), 1, REFUSALS_OF_A_USER) == 0 {
            return self.add(Vec::new(), 1, DEFAULT_NAMESPACE).await;
        }
        let (now, id) = (Timestamp::now(), hex::encode(random::<16>()?));
        let connection = Connection {
            service,
            user: Some(user.into()),
            from,
            node: None,
            started_at: now,
            seen_at: now,
            count: 1,
            sent: 0,
            received: 0,
            outcome: Outcome::Refused,
            reason: Some("no Grant".into()),
        };
        self.add(vec![Sighting { series: id.clone(), id, continues: false, connection }], 0, "")
            .await
    }

    /// With `is_confined`, nothing of an earlier tenant that had the same name.
    pub async fn list(
        &self,
        fleet: &Fleet,
        search: Search,
        is_confined: bool,
    ) -> Result<ConnectionList, Error> {
        let limit = search.limit as usize;
        let (bodies, dropped) = self.store.find(search).await.map_err(Error::busy)?;
        let sightings =
            bodies.iter().filter_map(|body| serde_json::from_str::<Sighting>(body).ok());
        let is_shown = |it: &Sighting| {
            !is_confined || it.connection.seen_at >= fleet.began(owner(&it.connection.service))
        };
        let connections = joined(sightings.filter(is_shown).collect(), Timestamp::now());
        Ok(ConnectionList { connections, more: bodies.len() >= limit, dropped })
    }

    /// Those that were dropped concern `namespace`, or everyone if it is empty.
    async fn add(
        &self,
        mut sightings: Vec<Sighting>,
        dropped: u64,
        namespace: &str,
    ) -> Result<(), Error> {
        sightings.iter_mut().for_each(tidy);
        let count = Entry {
            id: hex::encode(random::<16>()?),
            shelf: Shelf::Dropped,
            seen: Timestamp::now(),
            namespace: namespace.into(),
            service: String::new(),
            person: String::new(),
            body: dropped.to_string(),
        };
        let entries = sightings.iter().map(entry).chain((dropped > 0).then_some(count));
        let stored = self.store.add(entries.collect()).await;
        stored.map_err(|error| Error::busy(format!("cannot record connections: {error}")))?;
        selvedge_monitor::log_connections(sightings.iter().map(|it| &it.connection), dropped);
        Ok(())
    }

    /// How many of `wanted` entries `source` may still add.
    fn take(&self, source: String, wanted: usize, most: usize) -> usize {
        let (since, taken) = &mut *self.taken.lock();
        if since.elapsed() > PERIOD {
            (*since, *taken) = (Instant::now(), HashMap::new());
        }
        let taken = taken.entry(source).or_default();
        let given = wanted.min(most - *taken);
        *taken += given;
        given
    }
}

/// The namespace of a Service, which may be gone or never have been.
pub fn owner(service: &Address) -> &str {
    service.service_parts().1.filter(|it| is_dns_label(it)).unwrap_or(DEFAULT_NAMESPACE)
}

fn listens(state: &State, agent: &Agent, address: &Address) -> bool {
    let service = state.fleet.services.get(address.as_str());
    agent.tenant().is_none_or(|tenant| tenant.as_str() == owner(address))
        || service.is_some_and(|it| !state.planner().listeners(agent, it).is_empty())
}

fn tidy(Sighting { id, series, connection, .. }: &mut Sighting) {
    let plain = |text: &str| -> String {
        text.chars().map(|c| if c.is_control() { '/' } else { c }).take(MAX_TEXT).collect()
    };
    (*id, *series) = (hash(id)[..32].into(), hash(series)[..32].into());
    connection.service = plain(connection.service.as_str()).into();
    for text in [&mut connection.user, &mut connection.reason]
        .into_iter()
        .flatten()
        .chain([&mut connection.from])
    {
        *text = plain(text);
    }
}

fn entry(sighting: &Sighting) -> Entry {
    let Connection { service, user, seen_at, outcome, .. } = &sighting.connection;
    Entry {
        id: sighting.id.clone(),
        shelf: match (user, outcome) {
            (None, _) => Shelf::Listeners,
            (_, Outcome::Refused) => Shelf::Refusals,
            _ => Shelf::People,
        },
        seen: *seen_at,
        namespace: owner(service).into(),
        service: service.to_string(),
        person: user.as_deref().unwrap_or_default().to_ascii_lowercase(),
        body: serde_json::json!(sighting).to_string(),
    }
}
