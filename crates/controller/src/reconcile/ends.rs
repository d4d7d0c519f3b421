//! Where each Service's listeners and connectors are, by address.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use selvedge_model::fleet::{Agent, Fleet};
use selvedge_model::ids::{Address, NodeId};
use selvedge_model::policy::Role;
use selvedge_model::router_config::RouterConfig;

/// Each list is in order of agent name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ends {
    pub listeners: Vec<Arc<End>>,
    pub backends: Vec<Arc<End>>,
}

/// A `tcpListener` or a `tcpConnector` on one node.
#[derive(Debug, PartialEq)]
pub struct End {
    pub node: NodeId,
    pub name: String,
    pub host: String,
    pub port: u16,
}

/// The ends on one node, in order of address.
#[derive(Default)]
pub struct NodeEnds(Box<[(Address, Ends)]>);

#[derive(Clone, Default)]
pub struct Index(HashMap<Address, Arc<Ends>>);

/// By address: the nodes whose ends there are outdated, and the ends that take their place.
#[derive(Default)]
pub struct Moves(HashMap<Address, (HashSet<NodeId>, Ends)>);

impl NodeEnds {
    pub fn of(agent: &Agent, router: Option<&RouterConfig>) -> Self {
        let Some(router) = router else { return Self::default() };
        let end = |name: &str, host: &str, port| {
            Arc::new(End { node: agent.uuid.clone(), name: name.into(), host: host.into(), port })
        };
        // An edge's bridge listeners are for programs on that node.
        let default_host =
            if agent.role() == Some(Role::Interior) { "0.0.0.0" } else { "127.0.0.1" };
        let mut all = BTreeMap::<_, Ends>::new();
        for listener in router.bridges.tcp_listeners.values() {
            let host = listener.host.as_deref().unwrap_or(default_host);
            let ends = all.entry(listener.address.clone()).or_default();
            ends.listeners.push(end(&listener.name, host, listener.port));
        }
        for connector in router.bridges.tcp_connectors.values() {
            let ends = all.entry(connector.address.clone()).or_default();
            ends.backends.push(end(&connector.name, &connector.host, connector.port));
        }
        Self(all.into_iter().collect())
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|(_, ends)| ends.listeners.len() + ends.backends.len()).sum()
    }

    fn get(&self, address: &Address) -> Option<&Ends> {
        let index = self.0.binary_search_by_key(&address, |(address, _)| address).ok()?;
        Some(&self.0[index].1)
    }
}

impl Moves {
    pub fn note(&mut self, node: &NodeId, old: &NodeEnds, new: &NodeEnds) {
        for (address, _) in old.0.iter().filter(|(address, ends)| new.get(address) != Some(ends)) {
            self.0.entry(address.clone()).or_default().0.insert(node.clone());
        }
        for (address, ends) in new.0.iter().filter(|(address, ends)| old.get(address) != Some(ends))
        {
            let (_, arrived) = self.0.entry(address.clone()).or_default();
            arrived.listeners.extend_from_slice(&ends.listeners);
            arrived.backends.extend_from_slice(&ends.backends);
        }
    }
}

impl Index {
    pub fn get(&self, address: &Address) -> Option<&Ends> {
        self.0.get(address).map(Arc::as_ref)
    }

    pub fn apply(&mut self, moves: Moves, fleet: &Fleet) {
        for (address, (outdated, mut ends)) in moves.0 {
            let old = self.0.remove(&address).unwrap_or_default();
            for (new, old) in
                [(&mut ends.listeners, &old.listeners), (&mut ends.backends, &old.backends)]
            {
                new.extend(old.iter().filter(|end| !outdated.contains(&end.node)).cloned());
                new.sort_by_cached_key(|end| fleet.agent(&end.node).map(|agent| &agent.name));
            }
            if ends != Ends::default() {
                self.0.insert(address, Arc::new(ends));
            }
        }
    }
}
