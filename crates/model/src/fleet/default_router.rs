//! Moving the default router, and handing its role to another agent.

use super::change::Draft;
use super::values::{self, present, required};
use super::{
    DefaultRouter, Error, ErrorKind, InteriorPorts, Kind, MESSAGING_PORT, RouterEndpoint,
    RouterInput, RouterRef, Routing, Subject, Warning,
};

impl Draft<'_> {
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
        if !self.fleet.environment.kubernetes {
            let message = "no agent runs this default router; promote a system agent to have one";
            self.warnings.push(Warning { subject: Subject::default(), message: message.into() });
        }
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
        // Left as it is, `default-router` would now be the agent itself, and the link would go.
        if let Some(old) = self.fleet.default_router_agent() {
            for upstream in
                agent.upstreams.iter_mut().filter(|router| **router == RouterRef::Default)
            {
                *upstream = RouterRef::Agent(old.uuid.clone());
            }
        }
        agent.system = true;
        self.fleet.default_router = Some(DefaultRouter::Agent(agent.uuid.clone()));
        self.store_agent(agent)
    }
}
