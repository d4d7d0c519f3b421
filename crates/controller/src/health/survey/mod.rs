//! One look over the whole fleet, from which the problems, the map and the metrics are all read.

mod acme;
mod authorities;
mod cluster;
mod confined;
mod links;
mod nodes;
mod routers;
mod services;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use jiff::Timestamp;
pub use links::{Dial, dials};
pub use nodes::absence;
use selvedge_model::api::{
    Map, MapLinkState, MapNode, NodeHealth, NodeState, Problem, ProblemKind, Severity,
};
use selvedge_model::ids::NodeId;
use selvedge_model::kinds::{Agent, DEFAULT_ROUTER, RouterMode};
use selvedge_model::node_plan::PlanVersion;
use selvedge_model::status::{NodeStatus, RouterStatus};
pub use services::{gateway_problem, port_problem};

use crate::core::Error;
use crate::core::ledger::Ledger;
use crate::core::pki::api_tls::ApiTls;
use crate::core::state::State;
use crate::health::live::{node_health, standing};
use crate::health::presence::{Presence, Seen};

/// However many consoles are open, the fleet is read no more often than this.
const SHELF_LIFE: Duration = Duration::from_secs(1);

pub struct Survey {
    /// All of them, in the order in which they are shown.
    pub problems: Vec<Problem>,
    pub map: Map,
    /// When the first certificate that an online node holds, or that nothing renews, will end.
    pub first_expiry: Option<Timestamp>,
    map_json: OnceLock<Vec<u8>>,
    version: PlanVersion,
    taken: Instant,
}

pub struct Surveyor {
    pub ledger: Arc<Ledger>,
    pub presence: Arc<Presence>,
    pub api_tls: Arc<ApiTls>,
    pub last: tokio::sync::Mutex<Option<Arc<Survey>>>,
}

/// The agents in order of name, each with what was known of it at one moment.
struct Snapshot<'a> {
    state: &'a State,
    nodes: Vec<Node<'a>>,
    places: HashMap<&'a NodeId, usize>,
}

struct Node<'a> {
    agent: &'a Agent,
    seen: Seen,
    standing: NodeState,
}

impl Surveyor {
    /// At most a second old, and never older than the last write.
    pub async fn survey(&self) -> Result<Arc<Survey>, Error> {
        let version = self.ledger.state().version;
        let mut last = self.last.lock().await;
        let is_fresh = |it: &&Arc<Survey>| it.version >= version && it.taken.elapsed() < SHELF_LIFE;
        if let Some(survey) = last.as_ref().filter(is_fresh) {
            return Ok(survey.clone());
        }
        let (presence, api_tls) = (self.presence.clone(), self.api_tls.clone());
        let survey = self
            .ledger
            .read::<_, Error>(move |state| Ok(Survey::take(state, &presence, &api_tls)))
            .await?;
        Ok(last.insert(Arc::new(survey)).clone())
    }
}

impl Survey {
    pub fn map_json(&self) -> &[u8] {
        self.map_json.get_or_init(|| serde_json::to_vec(&self.map).unwrap_or_default())
    }

    fn take(state: &State, presence: &Presence, api_tls: &ApiTls) -> Self {
        let (snapshot, now) = (Snapshot::take(state, presence), Timestamp::now());
        let mut problems = Vec::new();
        let links = links::survey(&snapshot, &mut problems);
        nodes::survey(&snapshot, &links, now, &mut problems);
        routers::survey(&snapshot, &mut problems);
        services::survey(&snapshot, &mut problems);
        cluster::survey(state, now, &mut problems);
        let unrenewed = authorities::survey(state, api_tls, now, &mut problems);
        let ordered = acme::survey(state, now, &mut problems);
        problems.sort_by_key(|problem| (problem.severity, problem.kind));

        let mut map = Map { at: now.as_millisecond(), nodes: snapshot.map_nodes(), links };
        for problem in &problems {
            let agent = problem.agent.as_ref().and_then(|name| state.fleet.agents.find(name));
            if let Some(&place) = agent.and_then(|agent| snapshot.places.get(&agent.uuid)) {
                map.nodes[place].errors += usize::from(problem.severity == Severity::Error);
                map.nodes[place].warnings += usize::from(problem.severity == Severity::Warning);
            }
        }
        add_unmanaged_hub(&mut map);
        let held = snapshot.nodes.iter().filter_map(Node::status).flat_map(|it| &it.certificates);
        Self {
            first_expiry: held
                .map(|certificate| certificate.valid_to)
                .chain(unrenewed)
                .chain(ordered)
                .min(),
            problems,
            map,
            map_json: OnceLock::new(),
            version: state.version,
            taken: Instant::now(),
        }
    }
}

impl<'a> Snapshot<'a> {
    fn take(state: &'a State, presence: &Presence) -> Self {
        let node = |agent: &'a Agent| {
            let seen = presence.seen(&agent.uuid);
            Node { agent, standing: standing(state, &agent.uuid, &seen), seen }
        };
        let nodes: Vec<_> = state.fleet.agents().map(node).collect();
        let places = nodes.iter().enumerate().map(|(place, it)| (&it.agent.uuid, place)).collect();
        Self { state, nodes, places }
    }

    fn node(&self, id: &NodeId) -> Option<&Node<'a>> {
        self.places.get(id).map(|&place| &self.nodes[place])
    }

    fn map_nodes(&self) -> Vec<MapNode> {
        let describe = |node: &Node| MapNode {
            name: node.agent.name.clone(),
            role: node.agent.mode(),
            state: node.standing,
            health: node_health(self.state, &node.agent.uuid, &node.seen),
            host: node.agent.host.clone(),
            tenant: node.agent.tenant.clone(),
            tags: node.agent.tags.clone(),
            default_hub: self.state.fleet.is_default_router(&node.agent.uuid),
            standby: node.agent.standby,
            gateway: node.status().is_some_and(|status| status.gateway.is_some()),
            streams: node.router().map_or(0, |router| router.streams),
            errors: 0,
            warnings: 0,
        };
        self.nodes.iter().map(describe).collect()
    }
}

impl Node<'_> {
    /// The last report of a node that is out of touch says nothing of the present.
    fn status(&self) -> Option<&NodeStatus> {
        self.seen.status.as_deref().filter(|_| self.standing == NodeState::Online)
    }

    fn router(&self) -> Option<&RouterStatus> {
        self.status()?.router.as_ref()
    }

    fn is_cut_off(&self) -> bool {
        self.router().is_some_and(crate::health::live::is_cut_off)
    }
}

/// A default router that no agent runs comes last, where its links already point.
fn add_unmanaged_hub(map: &mut Map) {
    let mut links = map.links.iter().filter(|link| link.to == map.nodes.len()).peekable();
    if links.peek().is_none() {
        return;
    }
    let is_reached = links.any(|link| link.state == MapLinkState::Up);
    map.nodes.push(MapNode {
        name: DEFAULT_ROUTER.into(),
        role: RouterMode::Interior,
        state: if is_reached { NodeState::Online } else { NodeState::Offline },
        health: if is_reached { NodeHealth::Ready } else { NodeHealth::Offline },
        host: None,
        tenant: None,
        tags: Vec::new(),
        default_hub: true,
        standby: false,
        gateway: false,
        streams: 0,
        errors: 0,
        warnings: 0,
    });
}

fn error(kind: ProblemKind, agent: &str, message: String, hint: impl Into<String>) -> Problem {
    Problem {
        kind,
        severity: Severity::Error,
        agent: Some(agent.into()),
        peer: None,
        service: None,
        message,
        hint: hint.into(),
        for_viewers: None,
    }
}

fn error_if(is_error: bool) -> Severity {
    if is_error { Severity::Error } else { Severity::Warning }
}
