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
use selvedge_store::connections::{Connections, Entry, Found, Search, Shelf};
use serde::{Deserialize, Serialize};

use super::state::State;
use super::{Error, hash, random};

/// In a minute, so that no one machine or user can keep the database busy.
const FROM_AN_EDGE: usize = 2000;
const REFUSALS_OF_A_USER: usize = 60;
const PERIOD: Duration = Duration::from_secs(60);
/// A node's clock that is further off than this is corrected for.
const SKEW_SECONDS: i64 = 30;
const MAX_TEXT: usize = 200;
/// The namespace of what no role in a tenant sees.
const FLEET_ONLY: &str = "-";

pub struct ConnectionRecord {
    pub store: Connections,
    /// By node or user, since that time.
    taken: Mutex<(Instant, HashMap<String, usize>)>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    #[serde(flatten)]
    sighting: Sighting,
    /// Its listener is on another tenant's edge, or the operator's.
    is_foreign: bool,
}

impl ConnectionRecord {
    pub fn new(store: Connections) -> Self {
        Self { store, taken: Mutex::new((Instant::now(), HashMap::new())) }
    }

    /// Only an interior or a gateway speaks of people, and a tenant's node only of what it may listen for.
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
            let has_visitors = state.fleet.cluster_of(agent).is_some();
            sightings.retain(|it| match it.connection.user {
                Some(_) => has_visitors,
                None => listens(state, agent, &it.connection.service),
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
            if let Some(reached) =
                connection.service.agent().and_then(|id| state.fleet.agents.find(id))
            {
                connection.service = format!("agent/{}", reached.name).into();
            }
            if connection.user.is_none() {
                *series = format!("{} {series}", agent.uuid);
            }
        }
        let dropped = dropped.min(u32::MAX.into()) + (sent - sightings.len()) as u64;
        self.add(
            &state.fleet,
            sightings,
            dropped,
            (!is_interior).then(|| namespace_of(agent.tenant())),
        )
        .await
    }

    /// The controller has refused `user` a certificate. The refusal stands even if this fails.
    pub async fn refusal(
        &self,
        fleet: &Fleet,
        user: &str,
        from: String,
        service: Address,
    ) -> Result<(), Error> {
        if self.take(format!("user {user}"), 1, REFUSALS_OF_A_USER) == 0 {
            return self.add(fleet, Vec::new(), 1, Some(FLEET_ONLY)).await;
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
        self.add(
            fleet,
            vec![Sighting { series: id.clone(), id, continues: false, connection }],
            0,
            None,
        )
        .await
    }

    /// With `is_confined`, nothing of an earlier tenant that had the same name, or of others' nodes.
    pub async fn list(
        &self,
        fleet: &Fleet,
        search: Search,
        is_confined: bool,
    ) -> Result<ConnectionList, Error> {
        let Found { bodies, more, dropped } = self.store.find(search).await.map_err(Error::busy)?;
        let stored = bodies.iter().filter_map(|body| serde_json::from_str(body).ok());
        let shown = stored.filter_map(|Stored { mut sighting, is_foreign }| {
            let connection = &mut sighting.connection;
            if is_confined && is_foreign {
                (connection.node, connection.from) = (None, String::new());
            }
            (!is_confined || connection.seen_at >= fleet.began(owner(&connection.service)))
                .then_some(sighting)
        });
        Ok(ConnectionList { connections: joined(shown.collect(), Timestamp::now()), more, dropped })
    }

    /// `edge` is the namespace of the edge that saw them. What any other has dropped concerns everyone.
    async fn add(
        &self,
        fleet: &Fleet,
        mut sightings: Vec<Sighting>,
        dropped: u64,
        edge: Option<&str>,
    ) -> Result<(), Error> {
        sightings.iter_mut().for_each(tidy);
        let (now, namespace) = (Timestamp::now(), edge.unwrap_or_default());
        let count = Entry {
            id: format!("{namespace} {}", now.as_second() / 60),
            series: String::new(),
            shelf: Shelf::Dropped,
            began: now,
            seen: now,
            namespace: namespace.into(),
            service: String::new(),
            person: String::new(),
            body: dropped.to_string(),
        };
        let entries =
            sightings.iter().map(|it| entry(fleet, it, edge)).chain((dropped > 0).then_some(count));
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
fn owner(service: &Address) -> &str {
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
    let whole = format!("{series} {} {:?}", connection.service, connection.user);
    (*id, *series) = (hash(id)[..32].into(), hash(&whole)[..32].into());
    connection.service = plain(connection.service.as_str()).into();
    for text in [&mut connection.user, &mut connection.reason]
        .into_iter()
        .flatten()
        .chain([&mut connection.from])
    {
        *text = plain(text);
    }
}

fn entry(fleet: &Fleet, sighting: &Sighting, edge: Option<&str>) -> Entry {
    let Connection { service, user, seen_at, outcome, .. } = &sighting.connection;
    // Anyone can ask for any name, and must not be able to write into a tenant's record by that.
    let is_made_up = *outcome == Outcome::Refused && fleet.services.get(service.as_str()).is_none();
    // An agent's address does not say whose the microservice was. Tenants have the record of changes.
    let is_fleets = is_made_up || service.agent().is_some();
    let is_foreign = user.is_none() && edge.is_some_and(|it| it != owner(service));
    Entry {
        id: sighting.id.clone(),
        series: sighting.series.clone(),
        shelf: match (user, outcome) {
            (None, _) => Shelf::Listeners,
            (_, Outcome::Refused) => Shelf::Refusals,
            _ => Shelf::People,
        },
        began: sighting.connection.started_at,
        seen: *seen_at,
        namespace: if is_fleets { FLEET_ONLY } else { owner(service) }.into(),
        service: service.to_string(),
        person: user.as_deref().unwrap_or_default().to_ascii_lowercase(),
        body: serde_json::json!(Stored { sighting: sighting.clone(), is_foreign }).to_string(),
    }
}
