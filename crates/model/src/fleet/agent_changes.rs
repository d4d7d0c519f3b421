//! Creating and updating agents, and choosing the default router.

use std::sync::Arc;

use super::change::Draft;
use super::error::listed;
use super::values::{self, present, required};
use super::{
    AMQP_PORT, Agent, AgentInput, AgentSettings, Arch, Change, ContainerEngine, DEFAULT_ROUTER,
    DefaultRouter, DeploymentType, Error, ErrorKind, History, InteriorPorts, Kind, MESSAGING_PORT,
    NatsMode, RouterEndpoint, RouterInput, RouterMode, RouterRef, Routing, Subject, Warning,
    quoted, suggestion,
};
use crate::ids::NodeId;

const MAX_AGENTS: usize = 100_000;

impl Draft<'_> {
    /// Gives each new name its uuid first, so that references may point forwards.
    pub fn reserve_agent_names(&mut self, changes: &[Change], new_id: &mut dyn FnMut() -> NodeId) {
        for change in changes {
            if let Change::CreateAgent(input) | Change::ApplyAgent(input) = change
                && let Some(name) = present(&input.name)
            {
                self.fleet.agent_ids.entry(name.into()).or_insert_with(&mut *new_id);
            }
        }
    }

    pub fn create_agent(&mut self, input: &AgentInput) -> Result<(), Error> {
        let name = required("name", present(&input.name))?;
        values::label("name", name)?;
        if name == DEFAULT_ROUTER {
            return Err(Error::invalid("name", "is reserved; choose another"));
        }
        let uuid = self.agent_id("name", name)?;
        if self.fleet.agents.contains_key(&uuid) {
            return Err(Error::invalid("name", "an agent with this name already exists"));
        }
        if self.fleet.agents.len() >= MAX_AGENTS {
            return Err(Error::invalid(
                "name",
                format!("the fleet is full at {MAX_AGENTS} agents"),
            ));
        }
        let mut agent = Agent {
            uuid,
            name: name.into(),
            ordinal: self.next_ordinal,
            arch: required("archId", input.arch()?)?,
            host: None,
            tags: Vec::new(),
            tenant: None,
            system: input.is_system.unwrap_or(false),
            standby: false,
            routing: Routing::Edge,
            overridden_mode: None,
            messaging_port: MESSAGING_PORT,
            upstreams: Vec::new(),
            container_engine: ContainerEngine::Edgelet,
            deployment_type: DeploymentType::Native,
            nats_mode: NatsMode::Leaf,
            settings: AgentSettings::default(),
            history: History::starting(self.now),
        };
        self.next_ordinal += 1;
        self.update(&mut agent, input)?;
        require_host(&agent)?;
        if self.awaits_first_agent && agent.tenant.is_none() {
            self.make_hub(&mut agent, input)?;
        }
        if agent.is_system() && self.fleet.default_router.is_none() {
            agent.system = true;
            self.fleet.default_router = Some(DefaultRouter::Agent(agent.uuid.clone()));
        }
        self.store_agent(agent)
    }

    pub fn patch_agent(&mut self, id: &NodeId, input: &AgentInput) -> Result<(), Error> {
        let agent = self.fleet.agent(id).ok_or_else(|| Error::not_found(Kind::Agent.named(id)))?;
        let mode = RouterMode::parse("routerMode", &input.router_mode)?;
        if mode == Some(RouterMode::Interior) && present(&input.host).is_none() {
            return Err(Error::invalid("host", "is required with routerMode interior"));
        }
        let nats_mode = NatsMode::parse("natsMode", &input.nats_mode)?;
        let stays_system = agent.system || input.standby.unwrap_or(agent.standby);
        if stays_system
            && mode.is_none_or(|mode| mode == RouterMode::Interior)
            && nats_mode.is_some_and(|mode| mode != NatsMode::Server)
        {
            return Err(Error::invalid("natsMode", "a system agent stays `server`"));
        }
        self.revise_agent(agent.clone(), input)
    }

    pub fn apply_agent(&mut self, input: &AgentInput) -> Result<(), Error> {
        let id = self.agent_id("name", required("name", present(&input.name))?)?;
        let Some(agent) = self.fleet.agent(&id).cloned() else {
            let arch_id = Some(input.arch()?.unwrap_or(Arch::Auto).id().into());
            return self.create_agent(&AgentInput { arch_id, ..input.clone() });
        };
        if input.tags.is_none() && !agent.tags.is_empty() {
            let kept = listed(agent.tags.iter().map(|tag| quoted(tag)));
            let message = format!("none are given, so it keeps {kept}; `tags: []` removes them");
            self.warn(agent.reference(), "tags", message);
        }
        let mode = RouterMode::parse("routerMode", &input.router_mode)?;
        if mode.is_some() && mode == agent.overridden_mode {
            self.warn(agent.reference(), "routerMode", "the first agent stays an interior");
            return self.revise_agent(agent, &AgentInput { router_mode: None, ..input.clone() });
        }
        self.revise_agent(agent, input)
    }

    pub fn put_router(&mut self, input: &RouterInput) -> Result<(), Error> {
        let port = |field, number: Option<i64>, default| {
            Ok(values::optional_port(field, number.filter(|number| *number != 0))?
                .unwrap_or(default))
        };
        let defaults = InteriorPorts::default();
        let endpoint = RouterEndpoint {
            host: values::host("host", required("host", present(&input.host))?)?,
            messaging_port: port("messagingPort", input.messaging_port, MESSAGING_PORT)?,
            ports: InteriorPorts {
                edge: port("edgeRouterPort", input.edge_router_port, defaults.edge)?,
                inter_router: port(
                    "interRouterPort",
                    input.inter_router_port,
                    defaults.inter_router,
                )?,
            },
        };
        if let Some(mut agent) = self.fleet.default_router_agent().cloned() {
            agent.host = Some(endpoint.host);
            agent.messaging_port = endpoint.messaging_port;
            agent.routing = Routing::Interior(endpoint.ports);
            return self.store_agent(agent);
        }
        let InteriorPorts { edge, inter_router } = endpoint.ports;
        if edge == inter_router || [edge, inter_router].contains(&endpoint.messaging_port) {
            return Err(Error::invalid("edgeRouterPort", "the router's three ports must differ"));
        }
        self.fleet.default_router = Some(DefaultRouter::Registered(endpoint));
        self.warnings.push(Warning {
            subject: Subject::default(),
            message: "no agent runs this default router; promote a system agent to have one".into(),
        });
        Ok(())
    }

    pub fn promote(&mut self, reference: &str) -> Result<(), Error> {
        let missing = || Error::not_found(Kind::Agent.named(reference));
        let mut agent = self.fleet.find_agent(reference).ok_or_else(missing)?.clone();
        if !agent.is_system() {
            let message = "only a system agent can be promoted; give an interior `standby: true`";
            return Err(Error::new(ErrorKind::Validation, message));
        }
        if let Some(old) = self.fleet.default_router_agent()
            && old.uuid != agent.uuid
            && !old.standby
        {
            let message = "it closes the hub listeners now; `standby: true` makes it keep them";
            self.warn(old.reference(), "standby", message);
        }
        agent.system = true;
        self.fleet.default_router = Some(DefaultRouter::Agent(agent.uuid.clone()));
        self.store_agent(agent)
    }

    /// The uuid for a name or a uuid, among the agents that exist or that the batch creates.
    pub fn agent_id(&self, field: &str, reference: &str) -> Result<NodeId, Error> {
        let by_uuid = || self.fleet.agents.get_key_value(reference).map(|(id, _)| id);
        self.fleet.agent_ids.get(reference).or_else(by_uuid).cloned().ok_or_else(|| {
            let hint = suggestion(reference, self.fleet.agent_ids.keys().map(AsRef::as_ref));
            Error::invalid(field, format!("no agent is named {}{hint}", quoted(reference)))
        })
    }

    pub fn router_ref(&self, field: &str, reference: &str) -> Result<RouterRef, Error> {
        if reference == DEFAULT_ROUTER {
            return Ok(RouterRef::Default);
        }
        self.agent_id(field, reference).map(RouterRef::Agent)
    }

    fn revise_agent(&mut self, mut agent: Agent, input: &AgentInput) -> Result<(), Error> {
        if present(&input.name).is_some_and(|name| name != agent.name) {
            return Err(Error::invalid("name", "an agent cannot be renamed"));
        }
        if input.is_system.is_some_and(|system| system != agent.is_system()) {
            return Err(Error::invalid("isSystem", "cannot be changed"));
        }
        let (old_mode, had_host) = (agent.mode(), agent.host.is_some());
        self.update(&mut agent, input)?;
        if had_host || agent.mode() != old_mode {
            require_host(&agent)?;
        }
        self.store_agent(agent)
    }

    fn store_agent(&mut self, mut agent: Agent) -> Result<(), Error> {
        if agent.is_system() {
            self.require_interior(&agent)?;
            agent.nats_mode = NatsMode::Server;
        }
        self.fleet.agents.insert(agent.uuid.clone(), Arc::new(agent));
        Ok(())
    }

    fn require_interior(&self, agent: &Agent) -> Result<(), Error> {
        if agent.mode() == RouterMode::Interior {
            return Ok(());
        }
        let topology = self.before.topology();
        let downstream = listed(topology.downstreams(&agent.uuid).map(|other| &other.name));
        let which = if agent.system { "a system agent" } else { "a standby" };
        let message = match downstream.as_str() {
            "" => format!("{which} must be interior"),
            _ => format!("{which} must be interior, and these routers link to it: {downstream}"),
        };
        Err(Error::invalid("routerMode", message))
    }

    fn make_hub(&mut self, agent: &mut Agent, input: &AgentInput) -> Result<(), Error> {
        self.awaits_first_agent = false;
        agent.system = true;
        if agent.mode() == RouterMode::Interior {
            return Ok(());
        }
        agent.overridden_mode = RouterMode::parse("routerMode", &input.router_mode)?;
        agent.routing = Routing::Interior(interior_ports(input, InteriorPorts::default())?);
        if let Some(mode) = agent.overridden_mode {
            let message =
                format!("the first agent is the hub, so it is interior, not {}", mode.as_str());
            self.warn(agent.reference(), "routerMode", message);
        }
        if agent.host.is_none() {
            self.warn(
                agent.reference(),
                "host",
                "the hub has none, so routers will dial localhost",
            );
        }
        Ok(())
    }

    fn update(&mut self, agent: &mut Agent, input: &AgentInput) -> Result<(), Error> {
        // `auto` leaves alone what the node itself has reported.
        agent.arch = input.arch()?.filter(|arch| *arch != Arch::Auto).unwrap_or(agent.arch);
        if let Some(host) = present(&input.host) {
            agent.host = Some(values::host("host", host)?);
        }
        if let Some(tags) = &input.tags {
            agent.tags = values::tags(tags)?;
            self.warn_of_mistyped_tags(agent);
        }
        if input.tenant.is_some() {
            agent.tenant = values::tenant(&input.tenant)?;
        }
        agent.standby = input.standby.unwrap_or(agent.standby);
        agent.container_engine =
            ContainerEngine::parse("containerEngine", &input.container_engine)?
                .unwrap_or(agent.container_engine);
        agent.deployment_type = DeploymentType::parse("deploymentType", &input.deployment_type)?
            .unwrap_or(agent.deployment_type);
        agent.nats_mode = NatsMode::parse("natsMode", &input.nats_mode)?.unwrap_or(agent.nats_mode);
        agent.settings.update(input)?;
        self.update_routing(agent, input)
    }

    fn update_routing(&mut self, agent: &mut Agent, input: &AgentInput) -> Result<(), Error> {
        if let Some(port) = values::optional_port("messagingPort", input.messaging_port)? {
            agent.messaging_port = port;
            if port == AMQP_PORT {
                let message = "5672 is the plain AMQP port, so this router has only AMQPS";
                self.warn(agent.reference(), "messagingPort", message);
            }
        }
        let asked = RouterMode::parse("routerMode", &input.router_mode)?;
        if asked == Some(RouterMode::Interior) {
            for (field, port, usual) in [
                ("edgeRouterPort", input.edge_router_port, InteriorPorts::default().edge),
                ("interRouterPort", input.inter_router_port, InteriorPorts::default().inter_router),
            ] {
                let message = format!("is required with routerMode interior; {usual} is usual");
                port.ok_or_else(|| Error::invalid(field, message))?;
            }
        }
        let ports = interior_ports(input, agent.interior_ports().unwrap_or_default())?;
        agent.routing = match asked.unwrap_or(agent.mode()) {
            RouterMode::Edge => Routing::Edge,
            RouterMode::Interior => Routing::Interior(ports),
            RouterMode::None => {
                Routing::None { network_router: self.network_router(agent, input)? }
            }
        };
        if agent.role().is_none() {
            agent.upstreams.clear();
            if input.upstream_routers.as_ref().is_some_and(|given| !given.is_empty()) {
                self.warn(agent.reference(), "upstreamRouters", "ignored with routerMode none");
            }
            return Ok(());
        }
        if present(&input.network_router).is_some() {
            self.warn(agent.reference(), "networkRouter", "ignored unless routerMode is none");
        }
        if let Some(given) = &input.upstream_routers {
            agent.upstreams = self.upstreams(agent, given)?;
        }
        Ok(())
    }

    fn network_router(&self, agent: &Agent, input: &AgentInput) -> Result<RouterRef, Error> {
        match (present(&input.network_router), &agent.routing) {
            (Some(reference), _) => self.other_router(agent, "networkRouter", reference),
            (None, Routing::None { network_router }) if input.network_router.is_none() => {
                Ok(network_router.clone())
            }
            (None, _) => Ok(RouterRef::Default),
        }
    }

    fn upstreams(&self, agent: &Agent, given: &[String]) -> Result<Vec<RouterRef>, Error> {
        values::list("upstreamRouters", given)?;
        let mut upstreams = Vec::new();
        for (index, reference) in given.iter().enumerate() {
            let field = format!("upstreamRouters[{index}]");
            let upstream = self.other_router(agent, &field, reference.trim())?;
            if !upstreams.contains(&upstream) {
                upstreams.push(upstream);
            }
        }
        Ok(upstreams)
    }

    fn other_router(
        &self,
        agent: &Agent,
        field: &str,
        reference: &str,
    ) -> Result<RouterRef, Error> {
        match self.router_ref(field, reference) {
            Ok(RouterRef::Agent(id)) if id == agent.uuid => {
                Err(Error::invalid(field, "an agent cannot name itself"))
            }
            found => found.map_err(|error| Error { kind: ErrorKind::NotFound, ..error }),
        }
    }

    fn warn_of_mistyped_tags(&mut self, agent: &Agent) {
        let environment = &self.before.environment;
        let key = &environment.tag_key;
        for (index, tag) in agent.tags.iter().enumerate() {
            let typed_key = tag.split([':', '=']).next().unwrap_or_default().trim().to_lowercase();
            let resembles = typed_key.starts_with(key)
                || (typed_key.len() <= 2 * key.len() && strsim::levenshtein(&typed_key, key) <= 2);
            if resembles && environment.distribution_token(tag).is_none() {
                let message = format!(
                    "{} selects no Service; write \"{key}: TOKEN\", with the space",
                    quoted(tag)
                );
                self.warn(agent.reference(), &format!("tags[{index}]"), message);
            }
        }
    }
}

fn require_host(agent: &Agent) -> Result<(), Error> {
    if agent.host.is_none() && agent.role().is_some() {
        return Err(Error::invalid("host", "is required unless routerMode is none"));
    }
    Ok(())
}

fn interior_ports(input: &AgentInput, current: InteriorPorts) -> Result<InteriorPorts, Error> {
    let edge = values::optional_port("edgeRouterPort", input.edge_router_port)?;
    let inter_router = values::optional_port("interRouterPort", input.inter_router_port)?;
    Ok(InteriorPorts {
        edge: edge.unwrap_or(current.edge),
        inter_router: inter_router.unwrap_or(current.inter_router),
    })
}
