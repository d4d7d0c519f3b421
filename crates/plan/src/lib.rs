//! Derives each node's plan, whole, from one snapshot of the declared state. Nothing here does
//! I/O, reads a clock or remembers an earlier plan.
//!
//! This crate is a part of the `selvedge` program and offers no Rust API to outsiders.

mod bridges;
mod certificates;
mod microservice;
mod node_policy;
mod open_ports;
mod router;
mod scope;
mod workloads;

use std::collections::BTreeMap;
use std::sync::Arc;

use selvedge_model::fleet::{Agent, Cluster, CurrentKeys, Fleet, Microservice, Topology};
use selvedge_model::ids::NodeId;
use selvedge_model::node_plan::{Credentials, NodePlan, PlanVersion};
use selvedge_model::policy::Policy;
use selvedge_model::tenancy::GatewayPlan;

pub use certificates::{
    AUTHORITY_MONTHS, Authority, CERTIFICATE_DIRECTORY, CertificateWanted, Profile, certificates,
};
pub use microservice::{RouterMicroservice, router_uuid, system_application};
pub use router::NODE_HOST;
pub use scope::{Outside, Scope};
pub use workloads::{Files, Surroundings};

use bridges::ServiceIndex;

/// Indexes one snapshot, so that a node's plan costs about as much as the plan is large.
pub struct Planner<'a> {
    fleet: &'a Fleet,
    topology: Topology<'a>,
    policy: Arc<Policy>,
    services: ServiceIndex<'a>,
    gateways: BTreeMap<&'a NodeId, &'a Cluster>,
    microservices: BTreeMap<&'a NodeId, Vec<&'a Microservice>>,
}

impl<'a> Planner<'a> {
    pub fn new(fleet: &'a Fleet, keys: &CurrentKeys) -> Self {
        let policy = fleet.policy(keys);
        let gateways = fleet.gateways().into_iter().map(|(agent, cluster)| (&agent.uuid, cluster));
        let mut microservices = BTreeMap::<_, Vec<_>>::new();
        for microservice in fleet.microservices() {
            microservices.entry(&microservice.node).or_default().push(microservice);
        }
        Self {
            fleet,
            microservices,
            topology: fleet.topology(),
            services: ServiceIndex::new(fleet, &policy),
            gateways: gateways.collect(),
            policy: policy.into(),
        }
    }

    /// Lists the keys with which each node's AMQP clients may connect.
    pub fn with_client_keys(mut self, keys: &CurrentKeys) -> Self {
        for (id, client) in Arc::make_mut(&mut self.policy).clients.values_mut().flatten() {
            client.keys = keys.get(id).cloned().unwrap_or_default();
        }
        self
    }

    /// The whole fleet's tables.
    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    pub fn topology(&self) -> &Topology<'a> {
        &self.topology
    }

    /// `secret` looks up a `tls` secret by name: the node's [`certificates`], and the gateway's.
    /// One that it lacks is left out of the plan. [`Self::workloads`] gives the rest.
    pub fn node_plan(
        &self,
        id: &NodeId,
        version: PlanVersion,
        mut secret: impl FnMut(&str) -> Option<Credentials>,
    ) -> Option<NodePlan> {
        let agent = self.fleet.agent(id)?;
        let names = Profile::all_of(agent).map(|profile| profile.name_for(agent));
        Some(NodePlan {
            version,
            node: id.clone(),
            name: agent.name.clone(),
            router: self.router_config(agent),
            policy: self.node_policy(agent),
            credentials: names
                .filter_map(|name| secret(&name).map(|found| (name, found)))
                .collect(),
            gateway: self.gateway_plan(agent, secret),
            workloads: Default::default(),
        })
    }

    /// The `TFRCluster` whose gateway this node runs.
    pub fn cluster_of(&self, agent: &Agent) -> Option<&'a Cluster> {
        self.gateways.get(&agent.uuid).copied()
    }

    fn gateway_plan(
        &self,
        agent: &Agent,
        mut secret: impl FnMut(&str) -> Option<Credentials>,
    ) -> Option<GatewayPlan> {
        let cluster = &self.cluster_of(agent)?.spec;
        let tenants =
            self.policy.tenants.keys().zip(self.fleet.tenants().map(|tenant| &tenant.spec));
        let services = self.fleet.services();
        let services = services.filter_map(|s| Some((s.tenant.as_ref()?, s.name.as_str())));
        let credentials = cluster.ingress.tls.as_ref().and_then(|tls| secret(&tls.secret_name));
        Some(GatewayPlan::new(cluster, tenants, services, credentials))
    }
}
