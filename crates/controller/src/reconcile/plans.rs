//! Every node's plan, derived whole from one snapshot, and an index of each Service's ends.

use std::collections::HashMap;
use std::sync::Arc;

use aws_lc_rs::digest::{Context, SHA256};
use selvedge_model::fleet::{Agent, Fleet};
use selvedge_model::ids::{Address, NodeId};
use selvedge_model::node_plan::{NodePlan, PlanVersion};
use selvedge_model::policy::Role;
use selvedge_plan::{Planner, Surroundings};

use super::certificates::Issued;
use super::{Pass, stamps};
use crate::http::refusal::Refusal;
use crate::state::State;

/// What a node's report may weigh: a base, and more for each link, listener, backend and container.
const REPORT_BYTES: usize = 64 * 1024;
const REPORT_BYTES_PER_ITEM: usize = 2 * 1024;

#[derive(Default)]
pub struct Plans {
    nodes: HashMap<NodeId, Planned>,
    ends: HashMap<Address, Ends>,
}

struct Planned {
    /// The plan without its version and certificates. JSON is a fraction of the size of the maps.
    json: Box<[u8]>,
    certificates: Vec<String>,
    upstreams: Vec<NodeId>,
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

#[derive(Default)]
pub struct Ends {
    pub listeners: Vec<End>,
    pub backends: Vec<End>,
}

/// A `tcpListener` or a `tcpConnector` on one node.
pub struct End {
    pub node: NodeId,
    pub name: String,
    pub host: String,
    pub port: u16,
}

impl Plans {
    pub fn without_credentials(&self, id: &NodeId) -> Option<NodePlan> {
        serde_json::from_slice(&self.nodes.get(id)?.json).ok()
    }

    pub fn certificate_names(&self, id: &NodeId) -> &[String] {
        self.nodes.get(id).map_or(&[], |node| &node.certificates)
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

    pub fn ends(&self, address: &Address) -> Option<&Ends> {
        self.ends.get(address)
    }

    /// Returns how many ends the node has.
    fn index(&mut self, agent: &Agent, plan: &NodePlan) -> usize {
        let Some(bridges) = plan.router.as_ref().map(|router| &router.bridges) else { return 0 };
        let end = |name: &str, host: &str, port| End {
            node: agent.uuid.clone(),
            name: name.into(),
            host: host.into(),
            port,
        };
        // An edge's bridge listeners are for programs on that node.
        let default_host =
            if agent.role() == Some(Role::Interior) { "0.0.0.0" } else { "127.0.0.1" };
        for listener in bridges.tcp_listeners.values() {
            let host = listener.host.as_deref().unwrap_or(default_host);
            let ends = self.ends.entry(listener.address.clone()).or_default();
            ends.listeners.push(end(&listener.name, host, listener.port));
        }
        for connector in bridges.tcp_connectors.values() {
            let ends = self.ends.entry(connector.address.clone()).or_default();
            ends.backends.push(end(&connector.name, &connector.host, connector.port));
        }
        bridges.tcp_listeners.len() + bridges.tcp_connectors.len()
    }
}

/// Sets `state.plans`, and stamps and returns the nodes whose plan changed.
pub fn derive(
    before: &State,
    state: &mut State,
    mut issued: Issued,
    pass: Pass,
) -> Result<Vec<NodeId>, Refusal> {
    let fleet: Arc<Fleet> = state.fleet.clone();
    let planner = Planner::new(&fleet, &issued.keys).with_client_keys(&issued.client_keys);
    let gateway_secrets = state.gateway_credentials()?;
    state.check_secret_uses()?;
    let topology = fleet.topology();
    let mut plans = Plans::default();
    let mounts = fleet.mounts_by_node();
    let mut replanned = Vec::new();
    let fleet_size = issued.names.len() + fleet.services().count();

    for agent in fleet.agents() {
        let id = &agent.uuid;
        let plan = planner
            .node_plan(id, PlanVersion::default(), |name| gateway_secrets.get(name).cloned());
        let mut plan =
            plan.ok_or_else(|| Refusal::internal(format!("{} has no plan", agent.name)))?;
        let surroundings = Surroundings {
            detected_arch: state.detected_arch(id.as_str()),
            secret: &|name| state.secret_files(name),
        };
        plan.workloads = planner.workloads(agent, plan.router.as_ref(), surroundings);
        let json = serde_json::to_vec(&plan).map_err(Refusal::internal)?.into_boxed_slice();
        let certificates = issued.names.remove(id).unwrap_or_default();
        let serials: String = certificates
            .iter()
            .filter_map(|name| Some(state.leaves.get(name)?.serial.as_str()))
            .collect();

        let mut digest = Context::new(&SHA256);
        digest.update(&json);
        digest.update(serials.as_bytes());
        let plan_hash = hex::encode(digest.finish());
        let old = state.stamps.get(id.as_str());
        let is_new_plan = old.is_none_or(|old| old.plan_hash != plan_hash);
        let own_mounts =
            mounts.get(id).into_iter().flatten().filter_map(|name| fleet.volume_mount(name));
        let beyond_plan = BeyondPlan {
            mounts: own_mounts.map(|mount| (mount.name.clone(), mount.updates)).collect(),
            generations: planner
                .microservices_on(agent)
                .iter()
                .map(|one| one.history.generation)
                .collect(),
        };
        if is_new_plan
            || before.plans.nodes.get(id).is_none_or(|old| old.beyond_plan != beyond_plan)
            || before.fleet.agent(id).is_none_or(|old| !std::ptr::eq(old, agent))
        {
            let mut stamp = old.cloned().unwrap_or_default();
            stamps::mark_parts(&mut stamp, agent, &plan, &serials, &beyond_plan, pass.now);
            if is_new_plan {
                (stamp.plan_hash, stamp.revision) = (plan_hash, state.version.revision);
                replanned.push(id.clone());
            }
            if old != Some(&stamp) {
                state.stamps.put(id.as_str(), stamp);
            }
        }

        let upstreams = topology.upstreams(agent);
        let upstreams =
            upstreams.iter().filter_map(|router| Some(fleet.router_agent(router)?.uuid.clone()));
        let upstreams: Vec<_> = upstreams.collect();
        let links = if agent.role() == Some(Role::Interior) { fleet_size } else { upstreams.len() };
        let report_items = plans.index(agent, &plan) + links + plan.workloads.workloads.len();
        let runs_containers = !plan.workloads.is_empty();
        plans.nodes.insert(
            id.clone(),
            Planned { json, certificates, upstreams, report_items, runs_containers, beyond_plan },
        );
    }
    state.plans = Arc::new(plans);
    Ok(replanned)
}
