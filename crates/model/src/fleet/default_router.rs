//! Moving the default router, and handing its role to another agent.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Draft, Fleet};
use crate::error::{Error, ErrorKind, Subject, Warning, listed};
use crate::kind::AnyObject;
use crate::kinds::{
    Agent, DefaultRouter, InteriorPorts, Kind, MESSAGING_PORT, RouterEndpoint, RouterRef, Routing,
};
use crate::table::ONLY;
use crate::values::{self, present, required};

/// Where the default router accepts links. A port that is absent or 0 takes its default, but AMQP
/// that is off stays off.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RouterInput {
    pub host: Option<String>,
    pub messaging_port: Option<i64>,
    pub edge_router_port: Option<i64>,
    pub inter_router_port: Option<i64>,
}

impl Fleet {
    /// Absent while there is no default router.
    pub fn router_view(&self) -> Option<RouterInput> {
        self.endpoint(&RouterRef::Default).map(|endpoint| RouterInput {
            host: Some(endpoint.host),
            messaging_port: Some(endpoint.messaging_port.into()),
            edge_router_port: Some(endpoint.ports.edge.into()),
            inter_router_port: Some(endpoint.ports.inter_router.into()),
        })
    }
}

impl RouterInput {
    pub(super) fn endpoint(&self) -> Result<RouterEndpoint, Error> {
        let port = |field, number: Option<i64>, default| {
            Ok(values::optional_port(field, number.filter(|number| *number != 0))?
                .unwrap_or(default))
        };
        let defaults = InteriorPorts::default();
        Ok(RouterEndpoint {
            host: values::dialled_host("host", required("host", present(&self.host))?)?,
            messaging_port: port("messagingPort", self.messaging_port, MESSAGING_PORT)?,
            ports: InteriorPorts {
                edge: port("edgeRouterPort", self.edge_router_port, defaults.edge)?,
                inter_router: port(
                    "interRouterPort",
                    self.inter_router_port,
                    defaults.inter_router,
                )?,
                shared: None,
            },
        })
    }
}

impl Draft<'_> {
    pub fn put_router(&mut self, input: &RouterInput) -> Result<(), Error> {
        let endpoint = input.endpoint()?;
        if let Some(mut agent) = self.fleet.default_router_agent().cloned() {
            agent.host = Some(endpoint.host);
            if agent.amqps_port().is_some() || input.messaging_port.is_some_and(|it| it != 0) {
                agent.messaging_port = endpoint.messaging_port;
            }
            agent.routing =
                Routing::Interior(InteriorPorts { shared: agent.shared_port(), ..endpoint.ports });
            self.store(agent);
            return Ok(());
        }
        let InteriorPorts { edge, inter_router, .. } = endpoint.ports;
        if edge == inter_router || [edge, inter_router].contains(&endpoint.messaging_port) {
            return Err(Error::invalid("edgeRouterPort", "the router's three ports must differ"));
        }
        self.set_default_router(DefaultRouter::Registered(endpoint));
        let message = "no agent runs this default router; promote a system agent to have one";
        self.warnings
            .get_mut()
            .push(Warning { subject: Subject::default(), message: message.into() });
        Ok(())
    }

    pub fn promote(&mut self, reference: &str) -> Result<(), Error> {
        let missing = || Error::not_found(Kind::Agent.named(reference));
        let mut agent = self.fleet.agents.find(reference).ok_or_else(missing)?.clone();
        agent.unless_hub_pod("needs no promotion: Kubernetes replaces a pod that is lost")?;
        if !agent.is_system() {
            let message = "only a system agent can be promoted; give an interior `standby: true`";
            return Err(Error::new(ErrorKind::Validation, message).about(agent.reference()));
        }
        if let Some(old) = self.fleet.default_router_agent()
            && old.uuid != agent.uuid
            && !old.standby
        {
            let message = "it closes the hub listeners now; `standby: true` makes it keep them";
            self.warn(old, "standby", message);
        }
        // Left as it is, `default-router` would now be the agent itself, and the link would go.
        if let Some(old) = self.fleet.default_router_agent().filter(|it| it.uuid != agent.uuid) {
            for upstream in
                agent.upstreams.iter_mut().filter(|router| **router == RouterRef::Default)
            {
                *upstream = RouterRef::Agent(old.uuid.clone());
            }
        }
        agent.system = true;
        self.set_default_router(DefaultRouter::Agent(agent.uuid.clone()));
        self.named.push(agent.reference());
        self.store(agent);
        Ok(())
    }

    /// The default router's agent can be deleted only with all that needs it.
    pub(super) fn release_default_router(&mut self) -> Result<(), Error> {
        let Some(DefaultRouter::Agent(id)) = self.fleet.default_router() else { return Ok(()) };
        if !self.deletes::<Agent>(id.as_str()) {
            return Ok(());
        }
        let agents = self.fleet.agents().map(Agent::reference);
        let dependants =
            listed(agents.chain(self.fleet.services.values().map(|it| it.reference())));
        if dependants.is_empty() {
            self.fleet.default_routers.remove(ONLY);
            return Ok(());
        }
        let cause = format!("it runs the default router, which {dependants} still need");
        let agent = Kind::Agent.named(self.before.name_of(id));
        Err(self.refuse_deletion(agent, &cause, "promote another system agent first"))
    }

    fn set_default_router(&mut self, router: DefaultRouter) {
        if self.fleet.default_router() != Some(&router) {
            self.fleet.default_routers.put(ONLY, router);
        }
    }
}
