//! What each node is told of people, and what people are told of the hubs.

use std::collections::BTreeMap;

use selvedge_model::api::Hub;
use selvedge_model::kind::Object;
use selvedge_model::kinds::{Agent, Kind, RouterRef, Service};
use selvedge_model::policy::{EVERY, GrantEntry, People, Role};

use crate::{Part, Planner, Profile};

impl Planner<'_> {
    /// Those that an edge with no `upstreamRouters` would dial.
    pub fn hubs_for_people(&self) -> Vec<Hub> {
        let fleet = self.fleet;
        let system = fleet.system_agents().into_iter().map(|it| RouterRef::Agent(it.uuid.clone()));
        let others = system.filter(|it| fleet.canonical(it) != RouterRef::Default);
        let hub = |router: RouterRef| {
            let (agent, endpoint) = (fleet.router_agent(&router)?, fleet.endpoint(&router)?);
            let keys = [self.facts.key(&Profile::SiteServer.name_for(agent))?].into();
            let (host, port, shared_port) =
                (endpoint.host, endpoint.ports.edge, endpoint.ports.shared);
            Some(Hub {
                node: agent.uuid.clone(),
                name: agent.name.clone(),
                host,
                port,
                shared_port,
                keys,
            })
        };
        [RouterRef::Default].into_iter().chain(others).filter_map(hub).collect()
    }

    pub(crate) fn people_at_interiors(&self, part: &Part) -> People {
        let grants = part.pick(&part.grants, &self.fleet.grants);
        let grants = grants.filter_map(|grant| Some((grant.key(), grant.entry()?))).collect();
        People { grants, ..self.facts.people() }
    }

    /// An edge may stand at a customer's site, and learns no names but its own Services' and tags'.
    pub(crate) fn people_at_edge(&self, agent: &Agent) -> People {
        let mut grants = BTreeMap::<_, GrantEntry>::new();
        for service in self.served_by(agent) {
            for grant in self.fleet.grants_to(service) {
                let Some(whole) = grant.entry() else { continue };
                let GrantEntry { tenant, every_tenant, until, services, tags, .. } = whole;
                let bare = GrantEntry { tenant, every_tenant, until, ..GrantEntry::default() };
                let entry = grants.entry(grant.key()).or_insert(bare);
                entry
                    .services
                    .extend(services.into_iter().filter(|it| it == EVERY || *it == service.name));
                entry.tags.extend(tags.into_iter().filter(|it| service.tags.contains(it)));
            }
        }
        People { grants, ..People::default() }
    }

    /// Whether some Grant leads people through the node, or to it.
    pub(crate) fn is_visited(&self, agent: &Agent) -> bool {
        match agent.role() {
            Some(Role::Interior) => self.fleet.grants.values().any(|it| it.entry().is_some()),
            _ => self.served_by(agent).any(|it| self.fleet.grants_to(it).next().is_some()),
        }
    }

    fn served_by<'a>(&'a self, agent: &'a Agent) -> impl Iterator<Item = &'a Service> {
        let near = self.fleet.users::<Service>(Kind::Agent, agent.uuid.as_str());
        let any_grants = self.fleet.grants.count() > 0;
        near.take_while(move |_| any_grants).filter(|it| it.backend_node() == Some(&agent.uuid))
    }
}
