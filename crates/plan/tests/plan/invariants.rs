//! What must hold of any fleet's plans. The expectations are worked out here from the REST objects,
//! slowly and without the planner's indexes or the policy's functions.

use std::collections::BTreeSet;

use selvedge_model::fleet::Fleet;
use selvedge_model::ids::{Address, NodeId, TenantName};
use selvedge_model::kind::Object;
use selvedge_model::kinds::{RouterMode, ServiceType};
use selvedge_model::node_plan::NodePlan;
use selvedge_model::policy::Role;
use selvedge_model::router_config::{PortRole, RouterConfig};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::Plans;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AgentView {
    uuid: NodeId,
    name: String,
    host: Option<String>,
    tenant: Option<TenantName>,
    tags: Vec<String>,
    is_default: bool,
    is_system: bool,
    standby: bool,
    router_mode: RouterMode,
    network_router: Option<String>,
    upstream_routers: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ServiceView {
    name: String,
    address: Address,
    tenant: Option<TenantName>,
    tags: Vec<String>,
    #[serde(rename = "type")]
    service_type: ServiceType,
    resource: String,
    default_bridge: String,
    bridge_port: u16,
    expose: Vec<ExposeView>,
}

#[derive(Deserialize)]
struct ExposeView {
    agent: String,
    address: String,
    port: u16,
}

fn view<T: DeserializeOwned>(fleet: &Fleet, object: &impl Object, status: Value) -> T {
    let mut view = json!(object.view(fleet));
    view.as_object_mut().unwrap().extend(status.as_object().unwrap().clone());
    serde_json::from_value(view).unwrap()
}

pub fn broken(fleet: &Fleet, plans: &Plans) -> Vec<String> {
    let agents = fleet.agents().map(|it| {
        view(fleet, it, json!({"uuid": it.uuid, "isDefault": fleet.is_default_router(&it.uuid)}))
    });
    let services = (fleet.services.values())
        .map(|it| view(fleet, it, json!({"address": it.address(), "bridgePort": it.bridge_port})));
    let (agents, services): (Vec<_>, Vec<_>) = (agents.collect(), services.collect());
    let mut check =
        Check { fleet, plans, agents: &agents, services: &services, broken: Vec::new() };
    check.fleet();
    for agent in &agents {
        let plan = &plans[&agent.name];
        let has_router = agent.router_mode != RouterMode::None;
        check.that(plan.router.is_some() == has_router, &agent.name, "router against its mode");
        if let Some(config) = &plan.router {
            check.ports(agent, plan, config);
            check.profiles(agent, plan, config);
            check.links(agent, plan, config);
            services.iter().for_each(|service| check.bridges(agent, service, plan, config));
            check.knowledge(agent, plan, config);
        }
    }
    check.broken
}

struct Check<'a> {
    fleet: &'a Fleet,
    plans: &'a Plans,
    agents: &'a [AgentView],
    services: &'a [ServiceView],
    broken: Vec<String>,
}

impl<'a> Check<'a> {
    fn that(&mut self, holds: bool, subject: &str, fault: &str) {
        if !holds {
            self.broken.push(format!("{subject}: {fault}"));
        }
    }

    fn agent(&self, reference: &str) -> Option<&'a AgentView> {
        let is_it = |agent: &&AgentView| match reference {
            "default-router" => agent.is_default,
            uuid => agent.uuid.as_str() == uuid,
        };
        self.agents.iter().find(is_it)
    }

    fn fleet(&mut self) {
        let hubs = self.agents.iter().filter(|agent| agent.is_default && agent.is_system).count();
        let is_empty = self.agents.is_empty() && self.services.is_empty();
        self.that(hubs == usize::from(!is_empty), "fleet", "not exactly one default router");
        let ports: BTreeSet<_> = self.services.iter().map(|service| service.bridge_port).collect();
        self.that(ports.len() == self.services.len(), "fleet", "a bridge port is used twice");
        let in_range =
            ports.iter().all(|port| self.fleet.environment().bridge_ports.contains(port));
        self.that(in_range, "fleet", "a bridge port is out of range");

        let runs_router = |agent: &AgentView| agent.router_mode != RouterMode::None;
        for agent in self.agents {
            let (name, is_interior) = (&agent.name, agent.router_mode == RouterMode::Interior);
            self.that(is_interior || !agent.is_system, name, "a system agent is not interior");
            let is_shared = is_interior || self.plans[name].gateway.is_some();
            self.that(!is_shared || agent.tenant.is_none(), name, "a shared node has a tenant");
            let known =
                agent.tenant.iter().all(|tenant| self.fleet.tenants.get(tenant.as_str()).is_some());
            self.that(known, name, "unknown tenant");
            let routed =
                agent.network_router.iter().all(|r| self.agent(r).is_some_and(runs_router));
            self.that(routed, name, "its networkRouter is no router");
        }
        for service in self.services {
            let name = service.address.as_str();
            let known = service
                .tenant
                .iter()
                .all(|tenant| self.fleet.tenants.get(tenant.as_str()).is_some());
            self.that(known, name, "unknown tenant");
            let bridge = self.agent(&service.default_bridge).map(|agent| agent.router_mode);
            self.that(bridge == Some(RouterMode::Interior), name, "its bridge is no interior");
            let exposed = service
                .expose
                .iter()
                .all(|e| self.agent(e.agent.as_str()).is_some_and(runs_router));
            self.that(exposed, name, "exposed where there is no router");
            let can_serve = |node: &AgentView| {
                runs_router(node) && (node.tenant.is_none() || node.tenant == service.tenant)
            };
            let served = service.service_type == ServiceType::External
                || self.agent(&service.resource).is_some_and(can_serve);
            self.that(served, name, "its backend cannot serve it");
        }
    }

    fn ports(&mut self, agent: &AgentView, plan: &NodePlan, config: &RouterConfig) {
        let links = config.listeners.values().map(|listener| (&*listener.host, listener.port));
        let bridges = config.bridges.listeners.values();
        let bridges =
            bridges.map(|bridge| (bridge.host.as_deref().unwrap_or("0.0.0.0"), bridge.port));
        let gateway = plan.gateway.iter().flat_map(|gateway| gateway.ingress.ports());
        let bound: Vec<_> =
            links.chain(bridges).chain(gateway.map(|port| ("0.0.0.0", port))).collect();
        for (index, (host, port)) in bound.iter().enumerate() {
            let clashes = |(other, same): &(&str, u16)| {
                same == port && (other == host || *other == "0.0.0.0" || *host == "0.0.0.0")
            };
            self.that(!bound[..index].iter().any(clashes), &agent.name, "a port is used twice");
        }
    }

    fn profiles(&mut self, agent: &AgentView, plan: &NodePlan, config: &RouterConfig) {
        for listener in config.listeners.values() {
            let is_mutual = listener.authenticate_peer && listener.ssl_profile.is_some();
            self.that(is_mutual || listener.host == "127.0.0.1", &agent.name, "an open listener");
        }
        let listeners =
            config.listeners.values().filter_map(|listener| listener.ssl_profile.as_deref());
        let connectors =
            config.connectors.values().map(|c| c.ssl_profile.as_deref().unwrap_or("none"));
        for profile in listeners.chain(connectors) {
            let is_whole =
                config.ssl_profiles.contains_key(profile) && plan.credentials.contains_key(profile);
            self.that(is_whole, &agent.name, "a profile without its secret");
        }
    }

    fn links(&mut self, agent: &AgentView, plan: &NodePlan, config: &RouterConfig) {
        let (name, mode) = (&agent.name, config.metadata.mode);
        let planned: BTreeSet<_> = config.connectors.keys().collect();
        let same = planned == agent.upstream_routers.iter().collect();
        self.that(
            same && planned.len() == agent.upstream_routers.len(),
            name,
            "connectors against upstreams",
        );
        self.that(mode == Role::Interior || !planned.is_empty(), name, "an edge with no upstream");
        let role = if mode == Role::Edge { PortRole::Edge } else { PortRole::InterRouter };
        let mut dialled = BTreeSet::from([&agent.uuid]);
        for connector in config.connectors.values() {
            let Some(upstream) = self.agent(&connector.name) else {
                return self.that(false, name, "an unknown upstream");
            };
            self.that(dialled.insert(&upstream.uuid), name, "a link to itself, or a repeated one");
            let far = &self.plans[&upstream.name];
            let mut listeners = far.router.iter().flat_map(|router| router.listeners.values());
            let lands =
                listeners.any(|listener| (listener.port, listener.role) == (connector.port, role));
            let host = upstream.host.as_deref().unwrap_or("localhost");
            self.that(
                lands && connector.role == role && connector.host == host,
                name,
                "a connector misses",
            );
            let accepted = far.policy.may_link(&agent.uuid, &name.as_str().into(), mode);
            let trusted = plan.policy.may_link(
                &upstream.uuid,
                &upstream.name.as_str().into(),
                Role::Interior,
            );
            self.that(accepted.and(trusted).is_ok(), name, "a planned link is denied");
        }
    }

    fn bridges(
        &mut self,
        agent: &AgentView,
        service: &ServiceView,
        plan: &NodePlan,
        config: &RouterConfig,
    ) {
        let subject = format!("{} on {}", service.address, agent.name);
        let listeners = config.bridges.listeners.values().filter(|l| l.address == service.address);
        let planned: BTreeSet<_> =
            listeners.map(|listener| (listener.host.clone(), listener.port)).collect();
        self.that(planned == self.expected_listeners(agent, service), &subject, "wrong listeners");
        let serves = config.bridges.connectors.values().any(|c| c.address == service.address);
        let should_serve = match service.service_type {
            ServiceType::External => agent.is_default || agent.standby,
            _ => agent.uuid.as_str() == service.resource,
        };
        self.that(serves == should_serve, &subject, "wrong connector");

        let is_target = |(tenant, gateway): (_, &selvedge_model::tenancy::GatewayPlan)| {
            gateway.tenants[tenant].services().any(|name| *name == service.name)
        };
        let dials = !planned.is_empty()
            || service.tenant.as_ref().zip(plan.gateway.as_ref()).is_some_and(is_target);
        let Some(hub) = self.agent("default-router") else { return };
        for policy in [&plan.policy, &self.plans[&hub.name].policy] {
            let stamp = policy.may_dial(&agent.uuid, &service.address);
            self.that(stamp.is_ok() == dials, &subject, "may_dial against the listeners");
            let may_serve = policy.may_serve(&agent.uuid, &service.address).is_ok();
            self.that(may_serve == serves, &subject, "may_serve against the connectors");
            if let Ok(stamp) = stamp {
                let backend = &self.plans[&self.agent(&service.resource).unwrap_or(hub).name];
                let accepted = backend.policy.may_accept(&backend.node, &service.address, &stamp);
                self.that(accepted.is_ok(), &subject, "the backend would refuse its streams");
            }
        }
    }

    fn expected_listeners(
        &self,
        agent: &AgentView,
        service: &ServiceView,
    ) -> BTreeSet<(Option<String>, u16)> {
        let namespace = agent.tenant.as_ref().map_or("default", |tenant| tenant.as_str());
        if let Some(owner) =
            service.tenant.as_ref().and_then(|name| self.fleet.tenants.get(name.as_str()))
            && owner.name != namespace
            && !owner.spec.extra_allowed_namespaces.contains(&namespace.into())
        {
            return BTreeSet::new();
        }
        let has_token =
            |token: &str| agent.tags.contains(&format!("service.iofog.org/tag: {token}"));
        let by_name = service.tags.iter().any(|tag| {
            let is_meant =
                agent.tenant.is_none() || service.tenant.is_some() || *tag == service.name;
            tag != "all" && !tag.contains([':', '=']) && has_token(tag) && is_meant
        });
        let by_all = has_token("all") && (agent.tenant.is_none() || service.tenant.is_some());
        let is_it = |reference: &str| match reference {
            "default-router" => agent.is_default || agent.standby,
            uuid => agent.uuid.as_str() == uuid,
        };
        let is_hub = is_it(&service.default_bridge);
        let exposed = service.expose.iter().filter(|entry| is_it(&entry.agent));
        let mut listeners: BTreeSet<_> =
            exposed.map(|e| (Some(e.address.to_string()), e.port)).collect();
        if (is_hub || by_name || by_all)
            && listeners.iter().all(|(_, port)| *port != service.bridge_port)
        {
            listeners.insert((
                (agent.router_mode == RouterMode::Interior).then(|| "127.0.0.1".into()),
                service.bridge_port,
            ));
        }
        listeners
    }

    /// Nothing stale is in a plan, and an edge knows only what it uses.
    fn knowledge(&mut self, agent: &AgentView, plan: &NodePlan, config: &RouterConfig) {
        let listened = config.bridges.listeners.values().map(|listener| &listener.address);
        let served = config.bridges.connectors.values().map(|connector| &connector.address);
        let used: BTreeSet<_> = listened.chain(served).collect();
        let exists = used.iter().all(|address| self.fleet.services.get(address.as_str()).is_some());
        self.that(exists, &agent.name, "a bridge outlives its Service");
        if agent.router_mode == RouterMode::Edge {
            let few_nodes = plan.policy.nodes.len() == 1 + config.connectors.len();
            let few_services = plan.gateway.is_some() || plan.policy.services.len() == used.len();
            self.that(few_nodes && few_services, &agent.name, "an edge knows too much");
        }
    }
}
