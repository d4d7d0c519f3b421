//! Creating and updating agents.

use std::sync::Arc;

use super::agent_fields::interior_ports;
use super::change::Draft;
use super::error::listed;
use super::values::{self, present, required};
use super::{
    Agent, AgentInput, AgentSettings, Arch, Change, ContainerEngine, DEFAULT_ROUTER, DefaultRouter,
    DeploymentType, Error, History, InteriorPorts, Kind, MESSAGING_PORT, NatsMode, RouterMode,
    RouterRef, Routing, quoted, suggestion,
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
        if name.split('-').map(str::len).eq([8, 4, 4, 4, 12])
            && name.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())
        {
            return Err(Error::invalid(
                "name",
                "could be taken for an agent's uuid; choose another",
            ));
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
        self.update_agent(&mut agent, input)?;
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
        self.update_agent(&mut agent, input)?;
        if had_host || agent.mode() != old_mode {
            require_host(&agent)?;
        }
        self.store_agent(agent)
    }

    pub fn store_agent(&mut self, mut agent: Agent) -> Result<(), Error> {
        if agent.is_system() {
            self.refuse_on_kubernetes(&agent)?;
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
}

fn require_host(agent: &Agent) -> Result<(), Error> {
    if agent.host.is_none() && agent.role().is_some() {
        return Err(Error::invalid("host", "is required unless routerMode is none"));
    }
    Ok(())
}
