//! The hubs of a Kubernetes control plane: nodes that the controller declares, and pods run.

use jiff::Timestamp;

use super::{Draft, Environment, Fleet, NextIds, RouterInput};
use crate::error::{Error, ErrorKind};
use crate::kind::History;
use crate::kinds::*;
use crate::table::ONLY;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HubPod {
    /// The default router, for life.
    First,
    Standby,
}

impl HubPod {
    pub const ALL: [Self; 2] = [Self::First, Self::Standby];

    /// Its node's name, which is also its uuid.
    pub fn node(self) -> &'static str {
        match self {
            Self::First => DEFAULT_ROUTER,
            Self::Standby => "default-router-standby",
        }
    }

    pub fn pod(self) -> &'static str {
        match self {
            Self::First => "router-0",
            Self::Standby => "router-1",
        }
    }

    /// The Kubernetes Service that leads to this pod alone.
    pub fn service(self) -> &'static str {
        match self {
            Self::First => "router",
            Self::Standby => "router-standby",
        }
    }

    pub(crate) fn refusal(self, what: &str) -> Error {
        let message = format!("{} is the pod {}, so it {what}", self.node(), self.pod());
        Error::new(ErrorKind::Validation, message)
    }

    fn agent(self, ordinal: u64, endpoint: RouterEndpoint, history: History) -> Agent {
        Agent {
            uuid: self.node().into(),
            name: self.node().into(),
            ordinal,
            arch: Arch::Auto,
            host: Some(endpoint.host),
            tags: Vec::new(),
            tenant: None,
            system: self == Self::First,
            standby: self == Self::Standby,
            routing: Routing::Interior(endpoint.ports),
            overridden_mode: None,
            messaging_port: endpoint.messaging_port,
            upstreams: Vec::new(),
            container_engine: ContainerEngine::Edgelet,
            deployment_type: DeploymentType::Container,
            nats_mode: NatsMode::Server,
            settings: AgentSettings::default(),
            bridge_subnet: None,
            history,
        }
    }
}

impl Environment {
    /// A Kubernetes Service's name for pods, whatever the cluster's domain.
    pub fn in_cluster(&self, service: &str) -> String {
        format!("{service}.{}.svc", self.namespace)
    }

    /// The same in full, in the usual domain.
    pub fn hub_in_cluster(&self, hub: HubPod) -> String {
        format!("{}.cluster.local", self.in_cluster(hub.service()))
    }
}

impl Agent {
    pub fn hub_pod(&self) -> Option<HubPod> {
        HubPod::ALL.into_iter().find(|hub| hub.node() == self.uuid.as_str())
    }

    /// `what` says what a hub's pod cannot do.
    pub fn unless_hub_pod(&self, what: &str) -> Result<(), Error> {
        self.hub_pod().map_or(Ok(()), |hub| Err(hub.refusal(what)))
    }
}

impl Fleet {
    pub fn hub_pods(&self) -> impl Iterator<Item = (HubPod, &Agent)> {
        HubPod::ALL.into_iter().filter_map(|hub| Some((hub, self.agents.get(hub.node())?)))
    }

    /// Makes the default router a node, where it is registered or else by its name in the cluster.
    /// Nothing is checked: no stored object may keep a controller from starting.
    pub fn declare_first_hub_pod(&mut self, now: Timestamp) {
        let hub = HubPod::First;
        if self.agents.get(hub.node()).is_some() {
            return;
        }
        let endpoint = self.endpoint(&RouterRef::Default).unwrap_or_else(|| RouterEndpoint {
            host: self.environment.hub_in_cluster(hub),
            messaging_port: MESSAGING_PORT,
            ports: InteriorPorts::default(),
        });
        let (next, history) =
            (self.next_ids(), History { generation: 1, created_at: now, updated_at: now });
        self.agents.put(hub.node(), hub.agent(next.agent, endpoint, history));
        self.next_ids.put(ONLY, NextIds { agent: next.agent + 1, ..next });
        self.default_routers.put(ONLY, DefaultRouter::Agent(hub.node().into()));
    }
}

impl Draft<'_> {
    /// Declares it, or moves it.
    pub fn put_hub_pod(&mut self, hub: HubPod, input: &RouterInput) -> Result<(), Error> {
        let (ordinal, history) = match self.fleet.agents.find(hub.node()) {
            Some(old) if old.hub_pod().is_some() => (old.ordinal, old.history),
            Some(_) => return Err(hub.refusal("needs that name; delete the node that has it")),
            None => (self.take_id(|next| &mut next.agent), History::default()),
        };
        self.store(hub.agent(ordinal, input.endpoint()?, history));
        Ok(())
    }

    /// Users cannot delete it.
    pub fn remove_standby_pod(&mut self) {
        self.fleet.agents.remove(HubPod::Standby.node());
    }
}
