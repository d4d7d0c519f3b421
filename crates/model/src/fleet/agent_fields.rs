//! Checks the fields that a request gives, and copies them into an agent.

use super::change::Draft;
use super::values::{self, present};
use super::{
    AMQP_PORT, Agent, AgentInput, Arch, ContainerEngine, DeploymentType, Error, ErrorKind,
    InteriorPorts, NatsMode, RouterMode, RouterRef, Routing, quoted,
};

impl Draft<'_> {
    pub fn update_agent(&mut self, agent: &mut Agent, input: &AgentInput) -> Result<(), Error> {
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

pub fn interior_ports(input: &AgentInput, current: InteriorPorts) -> Result<InteriorPorts, Error> {
    let edge = values::optional_port("edgeRouterPort", input.edge_router_port)?;
    let inter_router = values::optional_port("interRouterPort", input.inter_router_port)?;
    Ok(InteriorPorts {
        edge: edge.unwrap_or(current.edge),
        inter_router: inter_router.unwrap_or(current.inter_router),
    })
}
