//! A batch of changes: the order in which it is made, and what comes of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::difference::differing_keys;
use super::{
    Agent, AgentInput, Error, Fleet, History, Kind, ObjectRef, RouterInput, ServiceInput, Warning,
    WorkloadChange,
};
use crate::api::{Action, ObjectChange};
use crate::ids::{Address, NodeId};
use crate::tenancy::{ClusterSpec, TenantSpec};

/// An `Apply` or `Put` creates the object or updates it.
#[derive(Clone, Debug)]
pub enum Change {
    CreateAgent(AgentInput),
    PatchAgent(NodeId, AgentInput),
    ApplyAgent(AgentInput),
    /// By name or uuid.
    DeleteAgent(String),
    CreateService(ServiceInput),
    PatchService(Address, ServiceInput),
    ApplyService(ServiceInput),
    DeleteService(Address),
    PutRouter(RouterInput),
    /// By name or uuid.
    Promote(String),
    PutTenant(String, TenantSpec),
    DeleteTenant(String),
    PutCluster(String, ClusterSpec),
    DeleteCluster(String),
    Workload(WorkloadChange),
}

/// What a change needs from the world outside.
pub struct Context<'a> {
    pub now: Timestamp,
    pub new_id: &'a mut dyn FnMut() -> NodeId,
}

#[derive(Clone, Debug)]
pub struct Outcome {
    pub fleet: Fleet,
    /// The objects that the batch named, in its order, then those that changed with them.
    pub changes: Vec<ObjectChange>,
    pub warnings: Vec<Warning>,
}

impl Fleet {
    /// Makes all of `changes` or none.
    pub fn change(&self, changes: Vec<Change>, context: Context<'_>) -> Result<Outcome, Error> {
        let named: Vec<_> = changes.iter().filter_map(|change| change.object(self)).collect();
        let mut draft = Draft::new(self, context.now);
        draft.reserve_agent_names(&changes, context.new_id);

        let mut ordered: Vec<_> = changes.iter().collect();
        ordered.sort_by_key(|change| change.phase());
        for change in ordered {
            draft.make(change, context.new_id).map_err(|error| match change.object(self) {
                Some(object) => error.about(object),
                None => error,
            })?;
        }
        draft.follow_workloads()?;
        draft.release_dependants()?;
        draft.allocate_bridge_ports()?;
        draft.check_tenants()?;
        draft.check_links()?;
        draft.check_kubernetes_services()?;
        draft.check_workloads()?;
        draft.check_ports()?;
        draft.warn_of_unmatched_tags();
        Ok(draft.finish(named))
    }
}

impl Change {
    /// Agents come first, then workloads, then the Services that name both; deletions come last.
    fn phase(&self) -> u8 {
        const SERVICES: u8 = u8::MAX - 1;
        const DELETIONS: u8 = u8::MAX;
        match self {
            Change::Workload(change) => change.order().map_or(DELETIONS, |order| 1 + order),
            Change::CreateAgent(_) | Change::PatchAgent(..) | Change::ApplyAgent(_) => 0,
            Change::PutTenant(..) | Change::PutCluster(..) => 0,
            Change::PutRouter(_) | Change::Promote(_) => 0,
            Change::CreateService(_) | Change::PatchService(..) | Change::ApplyService(_) => {
                SERVICES
            }
            Change::DeleteAgent(_) | Change::DeleteService(_) => DELETIONS,
            Change::DeleteTenant(_) | Change::DeleteCluster(_) => DELETIONS,
        }
    }

    /// The object that the change names, as `fleet` knows it.
    pub fn object(&self, fleet: &Fleet) -> Option<ObjectRef> {
        let agent = |reference: &str| {
            Kind::Agent.named(fleet.find_agent(reference).map_or(reference, |agent| &agent.name))
        };
        let object = match self {
            Change::CreateAgent(input) | Change::ApplyAgent(input) => {
                Kind::Agent.named(super::values::present(&input.name)?)
            }
            Change::PatchAgent(id, _) => Kind::Agent.named(fleet.name_of(id)),
            Change::DeleteAgent(reference) | Change::Promote(reference) => agent(reference),
            Change::CreateService(input) | Change::ApplyService(input) => {
                Kind::Service.named(input.address())
            }
            Change::PatchService(address, _) | Change::DeleteService(address) => {
                Kind::Service.named(address)
            }
            Change::PutTenant(name, _) | Change::DeleteTenant(name) => Kind::Tenant.named(name),
            Change::PutCluster(name, _) | Change::DeleteCluster(name) => Kind::Cluster.named(name),
            Change::Workload(change) => change.object(fleet),
            Change::PutRouter(_) => return None,
        };
        Some(object).filter(|object| !object.name.is_empty())
    }
}

/// A fleet on its way from one valid state to the next.
pub(super) struct Draft<'a> {
    pub before: &'a Fleet,
    pub fleet: Fleet,
    pub now: Timestamp,
    pub next_ordinal: u64,
    /// The fleet was empty, and no agent has been made its hub yet.
    pub awaits_first_agent: bool,
    /// The Services that still need a bridge port, in order of creation.
    pub new_services: Vec<Address>,
    pub warnings: Vec<Warning>,
}

impl<'a> Draft<'a> {
    fn new(before: &'a Fleet, now: Timestamp) -> Self {
        Self {
            before,
            fleet: before.clone(),
            now,
            next_ordinal: before.agents.values().map(|agent| agent.ordinal + 1).max().unwrap_or(0),
            awaits_first_agent: before.agents.is_empty() && !before.environment.kubernetes,
            new_services: Vec::new(),
            warnings: Vec::new(),
        }
    }

    pub fn warn(&mut self, object: ObjectRef, field: &str, message: impl Into<String>) {
        self.warnings.push(Warning::new(object, Some(field), message));
    }

    fn make(&mut self, change: &Change, new_id: &mut dyn FnMut() -> NodeId) -> Result<(), Error> {
        match change {
            Change::CreateAgent(input) => self.create_agent(input),
            Change::PatchAgent(id, input) => self.patch_agent(id, input),
            Change::ApplyAgent(input) => self.apply_agent(input),
            Change::DeleteAgent(reference) => self.delete_agent(reference),
            Change::CreateService(input) => self.create_service(input),
            Change::PatchService(address, input) => self.patch_service(address, input),
            Change::ApplyService(input) => self.apply_service(input),
            Change::DeleteService(address) => self.delete_service(address),
            Change::PutRouter(input) => self.put_router(input),
            Change::Promote(reference) => self.promote(reference),
            Change::PutTenant(name, spec) => self.put_tenant(name, spec),
            Change::DeleteTenant(name) => self.delete_tenant(name),
            Change::PutCluster(name, spec) => self.put_cluster(name, spec),
            Change::DeleteCluster(name) => self.delete_cluster(name),
            Change::Workload(change) => self.change_workloads(change, new_id),
        }
    }

    /// Whether the batch made or altered this agent.
    pub fn agent_changed(&self, id: &NodeId) -> bool {
        differ(self.before.agents.get(id), self.fleet.agents.get(id))
    }

    /// The agents that the batch made or altered, in order of name.
    pub fn changed_agents(&self) -> Vec<&Agent> {
        let ids = differing_keys(&self.before.agents, &self.fleet.agents);
        let mut agents: Vec<_> = ids.into_iter().filter_map(|id| self.fleet.agent(id)).collect();
        agents.sort_by_key(|agent| &agent.name);
        agents
    }

    pub fn service_changed(&self, address: &Address) -> bool {
        differ(self.before.services.get(address), self.fleet.services.get(address))
    }

    pub fn cluster_changed(&self, name: &str) -> bool {
        differ(self.before.clusters.get(name), self.fleet.clusters.get(name))
    }

    fn finish(self, named: Vec<ObjectRef>) -> Outcome {
        let Self { before, mut fleet, now, warnings, .. } = self;
        let mut ledger = Ledger { now, actions: BTreeMap::new() };
        ledger.record(&before.agents, &mut fleet.agents, |a| a.reference(), |a| &mut a.history);
        ledger.record(&before.services, &mut fleet.services, |s| s.reference(), |s| &mut s.history);
        let tenant = |tenant: &super::Tenant| Kind::Tenant.named(&tenant.name);
        ledger.record(&before.tenants, &mut fleet.tenants, tenant, |t| &mut t.history);
        let cluster = |cluster: &super::Cluster| Kind::Cluster.named(&cluster.name);
        ledger.record(&before.clusters, &mut fleet.clusters, cluster, |c| &mut c.history);
        let (old, new) = (&before.workloads, &mut fleet.workloads);
        let application =
            |application: &super::Application| Kind::Application.named(&application.name);
        ledger.record(&old.applications, &mut new.applications, application, |a| &mut a.history);
        ledger.record(
            &old.microservices,
            &mut new.microservices,
            |m| m.reference(),
            |m| &mut m.history,
        );
        ledger.record(&old.catalog, &mut new.catalog, |c| c.reference(), |c| &mut c.history);
        ledger.record(&old.registries, &mut new.registries, |r| r.reference(), |r| &mut r.history);
        ledger.record(
            &old.volume_mounts,
            &mut new.volume_mounts,
            |v| v.reference(),
            |v| &mut v.history,
        );

        let mut seen = BTreeSet::new();
        let mut actions = Vec::new();
        for object in named.into_iter().filter(|object| seen.insert(object.clone())) {
            let action = ledger.actions.remove(&object).unwrap_or(Action::Unchanged);
            actions.push((object, action));
        }
        let changes = (actions.into_iter().chain(ledger.actions))
            .map(|(ObjectRef { kind, name }, action)| ObjectChange {
                kind: kind.to_string(),
                name,
                action,
            })
            .collect();
        Outcome { fleet, changes, warnings }
    }
}

pub(super) fn differ<T: PartialEq>(old: Option<&Arc<T>>, new: Option<&Arc<T>>) -> bool {
    match (old, new) {
        (Some(old), Some(new)) => !Arc::ptr_eq(old, new) && old != new,
        (None, None) => false,
        _ => true,
    }
}

struct Ledger {
    now: Timestamp,
    actions: BTreeMap<ObjectRef, Action>,
}

impl Ledger {
    /// Notes what became of each object, and advances the history of those that were updated.
    fn record<Key: Clone + Ord, T: Clone + PartialEq>(
        &mut self,
        old: &BTreeMap<Key, Arc<T>>,
        new: &mut BTreeMap<Key, Arc<T>>,
        reference: impl Fn(&T) -> ObjectRef,
        history: impl Fn(&mut T) -> &mut History,
    ) {
        for key in differing_keys(old, new).into_iter().cloned().collect::<Vec<_>>() {
            let (object, action) = match (old.get(&key), new.get_mut(&key)) {
                (Some(_), Some(object)) => {
                    history(Arc::make_mut(object)).advance(self.now);
                    (reference(object), Action::Updated)
                }
                (Some(object), None) => (reference(object), Action::Deleted),
                (None, Some(object)) => (reference(object), Action::Created),
                (None, None) => continue,
            };
            self.actions.insert(object, action);
        }
    }
}
