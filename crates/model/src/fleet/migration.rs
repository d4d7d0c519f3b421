//! Bringing a fleet that an earlier release stored up to date.

use std::net::Ipv4Addr;

use super::{Fleet, NextIds};
use crate::ids::DEFAULT_NAMESPACE;
use crate::kinds::{Agent, DEFAULT_ROUTER, Exposure, INTERIORS, RouterRef, Secret, Service};
use crate::table::ONLY;

impl Fleet {
    /// From the database's format 1.
    pub fn migrate_to_format_2(&mut self) {
        let old = self.clone();
        for (name, secret) in old.secrets.iter() {
            self.secrets.put(name, Secret { name: name.into(), ..secret.clone() });
        }
        for (name, tenant) in old.tenants.iter() {
            let mut tenant = tenant.clone();
            let is_known =
                |name: &str| name == DEFAULT_NAMESPACE || old.tenants.get(name).is_some();
            tenant.spec.extra_allowed_namespaces.retain(|name| is_known(name.as_str()));
            self.tenants.put(name, tenant);
        }
        for (address, service) in old.services.iter() {
            self.services.put(address, old.with_open_ports_declared(service.clone()));
        }
        let after = |last: Option<u64>, first| last.map_or(first, |last| last + 1);
        let next = NextIds {
            agent: after(old.agents.values().map(|agent| agent.ordinal).max(), 0),
            secret: after(old.secrets.values().map(|secret| secret.id).max(), 1),
            bridge_port: after(old.used_ports().map(u64::from).max(), 0),
            ..old.next_ids()
        };
        self.next_ids.put(ONLY, next);
    }

    /// In format 1, an interior's bridge port was open on every address unless the Service was private.
    fn with_open_ports_declared(&self, mut service: Service) -> Service {
        let bridge_port = service.bridge_port;
        service.expose.iter_mut().for_each(|it| it.port = it.port.filter(|it| *it != bridge_port));
        let is_open =
            |agent: &&Agent| !service.private && self.has_bridge_listener(agent, &service);
        let (hubs, others): (Vec<_>, Vec<_>) =
            self.agents.with(INTERIORS).filter(is_open).partition(|agent| self.is_hub(agent));
        let on_every_hub = service.bridge == RouterRef::Default
            && !hubs.is_empty()
            && hubs.len() == self.hubs().len();
        let hubs = match on_every_hub {
            true => vec![DEFAULT_ROUTER.into()],
            false => hubs.iter().map(|hub| hub.uuid.clone()).collect(),
        };
        for agent in hubs.into_iter().chain(others.iter().map(|agent| agent.uuid.clone())) {
            service.expose.push(Exposure {
                agent,
                address: Ipv4Addr::UNSPECIFIED.into(),
                port: None,
            });
        }
        service
    }
}
