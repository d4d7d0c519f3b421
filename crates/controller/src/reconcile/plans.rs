//! Every node's plan. Each is derived whole from one snapshot, and kept until a change puts its
//! node in scope.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use selvedge_model::fleet::{Agent, Cluster, CurrentKeys, DEFAULT_ROUTER, Fleet, Service};
use selvedge_model::ids::{Address, KeyId, NodeId};
use selvedge_model::node_plan::{Credentials, NodePlan, PlanDelta, PlanVersion};
use selvedge_model::policy::Role;
use selvedge_plan::{Planner, Surroundings};

use super::certificates::{self, Held};
pub use super::ends::{End, Ends};
use super::ends::{Index, Moves, NodeEnds};
use super::hub::HubPlan;
use super::scope::Scope;
use super::text::{History, Scribe, Text};
use super::{Pass, stamps};
use crate::http::refusal::Refusal;
use crate::state::State;

/// What a node's report may weigh: a base, and more for each link, listener, backend and container.
const REPORT_BYTES: usize = 64 * 1024;
const REPORT_BYTES_PER_ITEM: usize = 2 * 1024;

/// A copy shares each node's part with the original.
#[derive(Clone, Default)]
pub struct Plans {
    nodes: HashMap<NodeId, Arc<Planned>>,
    /// Only on Kubernetes.
    pub hub: Option<Arc<HubPlan>>,
    ends: Index,
    gateways: Vec<(NodeId, Cluster)>,
    site_keys: Arc<CurrentKeys>,
    client_keys: Arc<CurrentKeys>,
}

struct Planned {
    text: Text,
    /// What the text is sent as.
    version: PlanVersion,
    history: History,
    certificates: Vec<String>,
    upstreams: Vec<NodeId>,
    ends: NodeEnds,
    report_items: usize,
    runs_containers: bool,
    beyond_plan: BeyondPlan,
}

/// What ioFog's agent is told of that no plan holds.
#[derive(Default, PartialEq, serde::Serialize)]
struct BeyondPlan {
    /// The node's volume mounts, each with how often its files have changed.
    mounts: Vec<(String, u64)>,
    /// Those of its microservices, which count changes of `config` too.
    generations: Vec<u64>,
}

impl Plans {
    pub fn without_credentials(&self, id: &NodeId) -> Option<NodePlan> {
        let text = self.nodes.get(id)?.text.whole(PlanVersion::default(), &BTreeMap::new());
        serde_json::from_str(&text).ok()
    }

    /// A planner that knows every node's keys. `fleet` is that of the same state.
    pub fn planner<'a>(&self, fleet: &'a Fleet) -> Planner<'a> {
        Planner::new(fleet, &self.site_keys).with_client_keys(&self.client_keys)
    }

    pub fn count(&self) -> usize {
        self.nodes.len()
    }

    pub fn certificate_names(&self, id: &NodeId) -> &[String] {
        match &self.hub {
            Some(hub) if self.is_hub(id) => &hub.certificates,
            _ => self.nodes.get(id).map_or(&[], |node| &node.certificates),
        }
    }

    /// The agents that the node dials.
    pub fn upstreams(&self, id: &NodeId) -> &[NodeId] {
        self.nodes.get(id).map_or(&[], |node| &node.upstreams)
    }

    pub fn mounts(&self, id: &NodeId) -> impl Iterator<Item = &str> {
        let mounts = self.nodes.get(id).into_iter().flat_map(|node| &node.beyond_plan.mounts);
        mounts.map(|(name, _)| name.as_str())
    }

    pub fn runs_containers(&self, id: &str) -> bool {
        self.nodes.get(id).is_some_and(|node| node.runs_containers)
    }

    pub fn report_limit(&self, id: &NodeId) -> usize {
        REPORT_BYTES
            + REPORT_BYTES_PER_ITEM * self.nodes.get(id).map_or(0, |node| node.report_items)
    }

    /// Whether the node is the hub of a Kubernetes control plane, of which nothing is reported.
    pub fn is_hub(&self, id: &NodeId) -> bool {
        self.hub.is_some() && id.as_str() == DEFAULT_ROUTER
    }

    pub fn ends(&self, address: &Address) -> Option<&Ends> {
        self.ends.get(address)
    }

    /// The nodes whose gateway routes to `service`, each with its `TFRCluster`.
    pub fn gateways(&self, service: &Service) -> impl Iterator<Item = &(NodeId, Cluster)> {
        self.gateways.iter().filter(|(_, cluster)| {
            service.tenant.is_some() && cluster.spec.routing.is_target(&service.name)
        })
    }

    fn set_keys(&mut self, id: &NodeId, site: &BTreeSet<KeyId>, client: &BTreeSet<KeyId>) {
        for (all, keys) in [(&mut self.site_keys, site), (&mut self.client_keys, client)] {
            match all.get(id) {
                None if keys.is_empty() => {}
                Some(known) if known == keys => {}
                _ if keys.is_empty() => drop(Arc::make_mut(all).remove(id)),
                _ => drop(Arc::make_mut(all).insert(id.clone(), keys.clone())),
            }
        }
    }
}

impl State {
    /// The body that gives a node its plan: a delta from the plan that it `holds`, where there is
    /// one, and else the whole.
    pub fn plan_to_send(&self, id: &NodeId, holds: Option<PlanVersion>) -> Option<String> {
        let (Planned { text, history, .. }, version) =
            (&**self.plans.nodes.get(id)?, self.plan_version(id)?);
        let credentials =
            self.leaves_of(id).map(|(name, leaf)| Some((name, self.credentials(leaf)?)));
        let credentials = credentials.collect::<Option<_>>()?;
        match holds.and_then(|held| text.delta(history, held, version, &credentials)) {
            Some(delta) => serde_json::to_string(&PlanDelta { version, delta: Some(delta) }).ok(),
            None => Some(text.whole(version, &credentials)),
        }
    }
}

/// Derives the plans in `scope` into `state.plans`, and stamps and returns the nodes whose plan
/// changed.
pub fn derive(
    before: &State,
    state: &mut State,
    scope: &Scope,
    pass: Pass,
) -> Result<Vec<NodeId>, Refusal> {
    let fleet: Arc<Fleet> = state.fleet.clone();
    let gateway_secrets = state.gateway_credentials()?;
    let (mut plans, mut moves) = (Plans::clone(&before.plans), Moves::default());
    let none = NodeEnds::default();

    for gone in scope.agents(&before.fleet).filter(|agent| fleet.agent(&agent.uuid).is_none()) {
        plans.set_keys(&gone.uuid, &BTreeSet::new(), &BTreeSet::new());
        if let Some(old) = plans.nodes.remove(&gone.uuid) {
            moves.note(&gone.uuid, &old.ends, &none);
        }
    }
    let agents: Vec<_> =
        scope.agents(&fleet).map(|agent| (agent, certificates::held(state, agent))).collect();
    for (agent, held) in &agents {
        plans.set_keys(&agent.uuid, &held.site_keys, &held.client_keys);
    }
    let hub = fleet.platform_router().filter(|router| scope.contains(&router.uuid));
    let hub = hub.map(|router| (certificates::held(state, &router), router));
    if let Some((held, router)) = &hub {
        plans.set_keys(&router.uuid, &held.site_keys, &held.client_keys);
    }

    let planner = plans.planner(&fleet);
    if let Some((held, router)) = hub {
        let old = before.plans.hub.as_deref();
        let new = HubPlan::derive(&planner, &router, held, old, pass.now)?;
        moves.note(&router.uuid, old.map_or(&none, |old| &old.ends), &new.ends);
        plans.hub = Some(Arc::new(new));
    }
    let mut deriver = Deriver {
        before,
        fleet: &fleet,
        scribe: Scribe::new(planner.policy().clone()),
        fleet_size: fleet.agents_by_id().len() + fleet.services().count(),
        mounts: fleet.mounts_by_node(),
        planner,
        gateway_secrets,
        pass,
    };
    let (derived, mut replanned) = (agents.len(), Vec::new());
    for (agent, held) in agents {
        let id = &agent.uuid;
        let new = Arc::new(deriver.node(state, agent, held)?);
        let old = plans.nodes.insert(id.clone(), new.clone());
        moves.note(id, old.as_ref().map_or(&none, |old| &old.ends), &new.ends);
        if before.plan_version(id) != Some(new.version) {
            replanned.push(id.clone());
        }
    }
    plans.ends.apply(moves, &fleet);
    let gateways = fleet.gateways().into_iter();
    plans.gateways = gateways.map(|(agent, it)| (agent.uuid.clone(), it.clone())).collect();
    state.plans = Arc::new(plans);
    let revision = state.version.revision;
    tracing::info!(revision, derived, changed = replanned.len(), "plans derived");
    Ok(replanned)
}

/// What the plans of one snapshot share.
struct Deriver<'a> {
    before: &'a State,
    fleet: &'a Fleet,
    planner: Planner<'a>,
    scribe: Scribe,
    fleet_size: usize,
    mounts: BTreeMap<&'a NodeId, BTreeSet<&'a str>>,
    gateway_secrets: BTreeMap<String, Credentials>,
    pass: Pass,
}

impl Deriver<'_> {
    fn node(&mut self, state: &mut State, agent: &Agent, held: Held) -> Result<Planned, Refusal> {
        let id = &agent.uuid;
        let old = self.before.plans.nodes.get(id);
        let mut plan = self.plan(state, agent)?;
        let text = self.scribe.write(&mut plan).map_err(Refusal::internal)?;
        let beyond_plan = self.beyond_plan(agent);

        if !self.pass.following {
            let (stamp, plan_hash) = (state.stamps.get(id.as_str()), text.sha256(&held.serials));
            let is_new_plan = stamp.is_none_or(|stamp| stamp.plan_hash != plan_hash);
            if is_new_plan
                || old.is_none_or(|old| old.beyond_plan != beyond_plan)
                || self.before.fleet.agent(id).is_none_or(|old| !std::ptr::eq(old, agent))
            {
                let mut new = stamp.cloned().unwrap_or_default();
                stamps::mark_parts(
                    &mut new,
                    agent,
                    &plan,
                    &held.serials,
                    &beyond_plan,
                    self.pass.now,
                );
                if is_new_plan {
                    (new.plan_hash, new.revision) = (plan_hash, state.version.revision);
                }
                if stamp != Some(&new) {
                    state.stamps.put(id.as_str(), new);
                }
            }
        }

        let version = state.plan_version(id).unwrap_or_default();
        let history = match old {
            Some(old) if old.version != version => {
                self.scribe.extend(&old.history, old.version, &old.text, &text)
            }
            Some(old) if old.text == text => old.history.clone(),
            _ => History::default(),
        };
        let upstreams = self.planner.topology().upstreams(agent);
        let upstreams = upstreams.iter().filter_map(|router| self.fleet.router_agent(router));
        let upstreams: Vec<_> = upstreams.map(|upstream| upstream.uuid.clone()).collect();
        let is_interior = agent.role() == Some(Role::Interior);
        let links = if is_interior { self.fleet_size } else { upstreams.len() };
        let ends = NodeEnds::of(agent, plan.router.as_ref());
        Ok(Planned {
            report_items: ends.count() + links + plan.workloads.workloads.len(),
            runs_containers: !plan.workloads.is_empty(),
            certificates: held.names,
            text,
            version,
            history,
            upstreams,
            ends,
            beyond_plan,
        })
    }

    /// All but its version and credentials.
    fn plan(&self, state: &State, agent: &Agent) -> Result<NodePlan, Refusal> {
        let secret = |name: &str| self.gateway_secrets.get(name).cloned();
        let plan = self.planner.node_plan(&agent.uuid, PlanVersion::default(), secret);
        let mut plan =
            plan.ok_or_else(|| Refusal::internal(format!("{} has no plan", agent.name)))?;
        let surroundings = Surroundings {
            detected_arch: state.detected_arch(agent.uuid.as_str()),
            secret: &|name| state.secret_files(name),
        };
        plan.workloads = self.planner.workloads(agent, plan.router.as_ref(), surroundings);
        Ok(plan)
    }

    fn beyond_plan(&self, agent: &Agent) -> BeyondPlan {
        let names = self.mounts.get(&agent.uuid).into_iter().flatten();
        let mounts = names.filter_map(|name| self.fleet.volume_mount(name));
        let microservices = self.planner.microservices_on(agent).iter();
        BeyondPlan {
            mounts: mounts.map(|mount| (mount.name.clone(), mount.updates)).collect(),
            generations: microservices.map(|one| one.history.generation).collect(),
        }
    }
}
