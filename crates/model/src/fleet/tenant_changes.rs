//! Storing and deleting tenants and their gateways.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::change::Draft;
use super::{Agent, Cluster, Error, Fleet, History, Kind, Named};
use crate::tenancy::{ClusterSpec, Invalid, TenantSpec};

const MAX_TENANTS: usize = 100_000;
const MAX_CLUSTERS: usize = 256;

impl Draft<'_> {
    pub fn put_tenant(&mut self, name: &str, spec: &TenantSpec) -> Result<(), Error> {
        refuse_first(spec.validate(name))?;
        let fresh = History::starting(self.now);
        put(&mut self.fleet.tenants, name, spec, fresh, MAX_TENANTS)
    }

    pub fn put_cluster(&mut self, name: &str, spec: &ClusterSpec) -> Result<(), Error> {
        refuse_first(spec.validate(name))?;
        let fresh = History::starting(self.now);
        put(&mut self.fleet.clusters, name, spec, fresh, MAX_CLUSTERS)
    }

    pub fn delete_tenant(&mut self, name: &str) -> Result<(), Error> {
        let missing = || Error::not_found(Kind::Tenant.named(name));
        self.fleet.tenants.remove(name).map(drop).ok_or_else(missing)
    }

    pub fn delete_cluster(&mut self, name: &str) -> Result<(), Error> {
        let missing = || Error::not_found(Kind::Cluster.named(name));
        self.fleet.clusters.remove(name).map(drop).ok_or_else(missing)
    }
}

impl Fleet {
    /// Each node that runs a gateway, with the `TFRCluster` that puts it there.
    pub fn gateways(&self) -> Vec<(&Agent, &Cluster)> {
        let mut gateways = Vec::new();
        for cluster in self.clusters() {
            let named = &cluster.spec.ingress.agents;
            let mut agents: Vec<_> = match named.as_slice() {
                [] => self.agents_by_id().filter(|agent| agent.is_system()).collect(),
                named => named.iter().filter_map(|name| self.find_agent(name)).collect(),
            };
            agents.sort_by_key(|agent| &agent.name);
            agents.dedup_by_key(|agent| agent.ordinal);
            gateways.extend(agents.into_iter().map(|agent| (agent, cluster)));
        }
        gateways
    }
}

fn put<Key: Ord + for<'a> From<&'a str>, Spec: Clone>(
    table: &mut BTreeMap<Key, Arc<Named<Spec>>>,
    name: &str,
    spec: &Spec,
    fresh: History,
    limit: usize,
) -> Result<(), Error> {
    let key = Key::from(name);
    let history = table.get(&key).map_or(fresh, |old| old.history);
    table.insert(key, Arc::new(Named { name: name.into(), spec: spec.clone(), history }));
    if table.len() > limit {
        return Err(Error::invalid("metadata.name", format!("the limit of {limit} is reached")));
    }
    Ok(())
}

fn refuse_first(problems: Vec<Invalid>) -> Result<(), Error> {
    let first = problems.into_iter().next();
    first.map_or(Ok(()), |Invalid { field, message }| Err(Error::invalid(field, message)))
}
