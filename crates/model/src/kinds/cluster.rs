//! `TFRCluster`: the gateway, and the nodes that run it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::tenant::refuse_first;
use super::{Agent, CA_FILE, Kind, SecretType};
use crate::documents::{Document, Remark};
use crate::error::Error;
use crate::fleet::{Draft, Fleet};
use crate::ids::TenantName;
use crate::kind::{About, AnyObject, History, Object, Tie, Use, only};
use crate::schema::Definitions;
use crate::tenancy::{API_VERSION, ClusterSpec};

const SECRET_FIELD: &str = "spec.ingress.tls.secretName";
const CA_FIELD: &str = "spec.ingress.tls.acme.caSecret";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cluster {
    pub name: String,
    pub spec: ClusterSpec,
    pub history: History,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct ClusterInput {
    /// Needed to create. In a PUT it may only repeat the path's.
    #[serde(default)]
    pub name: String,
    pub spec: ClusterSpec,
}

impl Object for Cluster {
    const ABOUT: About = About {
        words: &["TFRCluster"],
        nicknames: &["cluster"],
        api_version: API_VERSION,
        table: "cluster",
        sealed: false,
        limit: 256,
        routes: ("/clusters", "/clusters", Some("clusters")),
        columns: &[
            ("NAME", "/name"),
            ("HOSTS", "/spec/ingress/hosts"),
            ("PORTS", "/ports"),
            ("NODES", "/nodes"),
        ],
        ignored: &[],
    };
    type Spec = ClusterInput;

    fn name(&self) -> String {
        self.name.clone()
    }

    fn tenant(&self) -> Option<&TenantName> {
        None
    }

    fn history(&mut self) -> &mut History {
        &mut self.history
    }

    fn uses(&self) -> Vec<Use> {
        let agents = self.spec.ingress.agents.iter().enumerate();
        let agents = agents.map(|(at, name)| {
            Tie::Needs.on(Kind::Agent, name, format!("spec.ingress.agents[{at}]"))
        });
        agents
            .chain(self.secret().map(|it| Tie::Needs.on(Kind::Secret, it, SECRET_FIELD)))
            .chain(self.ca_secret().map(|it| Tie::Needs.on(Kind::Secret, it, CA_FIELD)))
            .collect()
    }

    fn declared_name(input: &ClusterInput) -> String {
        input.name.clone()
    }

    fn tenant_field(_: &mut ClusterInput) -> Option<&mut Option<String>> {
        None
    }

    fn build(input: ClusterInput, _: Option<&Self>, _: &mut Draft<'_>) -> Result<Self, Error> {
        refuse_first(input.spec.validate(&input.name))?;
        Ok(Self { name: input.name, spec: input.spec, history: History::default() })
    }

    fn check(&self, draft: &Draft<'_>) -> Result<(), Error> {
        let secret = self.secret().and_then(|name| draft.fleet.secrets.get(name));
        if secret.is_some_and(|secret| secret.kind != SecretType::Tls || secret.tenant.is_some()) {
            return Err(Error::invalid(
                SECRET_FIELD,
                "must be a Secret of type tls, without a tenant",
            ));
        }
        let roots = self.ca_secret().and_then(|name| draft.fleet.secrets.get(name));
        if roots.is_some_and(|it| !it.data.contains_key(CA_FILE) || it.tenant.is_some()) {
            let message = format!("must be a Secret that holds {CA_FILE}, without a tenant");
            return Err(Error::invalid(CA_FIELD, message));
        }
        self.nodes(&draft.fleet).into_iter().try_for_each(|agent| self.check_node(agent, draft))
    }

    fn spec(&self, _: &Fleet) -> ClusterInput {
        ClusterInput { name: self.name(), spec: self.spec.clone() }
    }

    fn for_viewer(view: ClusterInput) -> ClusterInput {
        only!(ClusterInput from view: name, spec)
    }

    fn read(document: &Document<'_>) -> Result<ClusterInput, Remark> {
        Ok(ClusterInput { name: document.name.into(), spec: document.read("spec")? })
    }

    fn write(&self, _: &Fleet) -> Result<Value, Error> {
        Ok(json!(self.spec))
    }

    fn schema(definitions: &mut Definitions) -> Value {
        definitions.of::<ClusterSpec>()
    }
}

impl Cluster {
    /// The name of the Secret that it serves TLS with.
    pub fn secret(&self) -> Option<&str> {
        self.spec.ingress.tls.as_ref()?.secret()
    }

    /// The name of the Secret that verifies its ACME directory.
    pub fn ca_secret(&self) -> Option<&str> {
        self.spec.ingress.acme()?.ca_secret.as_deref()
    }

    /// Those that run its gateway, in order of name.
    pub fn nodes<'a>(&self, fleet: &'a Fleet) -> Vec<&'a Agent> {
        let mut agents: Vec<_> = match self.spec.ingress.agents.as_slice() {
            [] => fleet.system_agents(),
            named => named.iter().filter_map(|name| fleet.agents.find(name)).collect(),
        };
        agents.sort_by_key(|agent| &agent.name);
        agents.dedup_by_key(|agent| agent.ordinal);
        agents
    }

    fn runs_on(&self, agent: &Agent) -> bool {
        self.spec.runs_on(&agent.name, agent.uuid.as_str(), agent.is_system())
    }

    fn check_node(&self, agent: &Agent, draft: &Draft<'_>) -> Result<(), Error> {
        let field = "spec.ingress.agents";
        let mut others = draft.fleet.clusters.values().filter(|other| other.name != self.name);
        if let Some(other) = others.find(|other| other.runs_on(agent)) {
            let (blamed, holder) = if draft.changes(self) { (self, other) } else { (other, self) };
            let message = format!(
                "{} also runs the gateway of TFRCluster {}, and a node runs only one",
                agent.name, holder.name
            );
            return Err(Error::invalid(field, message).about(blamed.reference()));
        }
        let (agent_field, need) = match (&agent.tenant, agent.role()) {
            (Some(_), _) => ("tenant", "cannot belong to a tenant"),
            (None, None) => ("routerMode", "needs a router"),
            (None, Some(_)) => {
                let was_gateway = draft.before.agent(&agent.uuid).is_some_and(|old| {
                    draft.before.cluster_of(old).is_some() && old.wants_router_container()
                });
                if agent.wants_router_container() && !was_gateway {
                    let message = "it runs the gateway, so its router stays inside the agent";
                    draft.warn(agent, "containerEngine", message);
                }
                return self
                    .spec
                    .ingress
                    .ports()
                    .try_for_each(|port| draft.check_port(agent, port));
            }
        };
        Err(if draft.changes(self) {
            let named = &self.spec.ingress.agents;
            let place = named.iter().position(|it| *it == agent.name || it == agent.uuid.as_str());
            let field = place.map_or(field.into(), |place| format!("{field}[{place}]"));
            Error::invalid(field, format!("a node that runs the gateway {need}"))
        } else {
            let message = format!("it runs the gateway of {}, so it {need}", self.reference());
            Error::invalid(agent_field, message).about(agent.reference())
        })
    }
}

impl Fleet {
    /// Each node that runs a gateway, with the `TFRCluster` that puts it there.
    pub fn gateways(&self) -> impl Iterator<Item = (&Agent, &Cluster)> {
        let clusters = self.clusters.values();
        clusters.flat_map(|it| it.nodes(self).into_iter().map(move |agent| (agent, it)))
    }

    /// Those that route to the Service.
    pub fn gateways_of(&self, service: &super::Service) -> Vec<(&Agent, &Cluster)> {
        self.gateways().filter(|(_, cluster)| self.is_routed_by(service, cluster)).collect()
    }

    /// Whether the node's gateway has a rule with `login`.
    pub fn checks_logins(&self, agent: &Agent) -> bool {
        self.cluster_of(agent).is_some_and(|cluster| cluster.spec.routing.has_login())
    }

    pub fn cluster_of(&self, agent: &Agent) -> Option<&Cluster> {
        self.clusters.values().find(|cluster| cluster.runs_on(agent))
    }
}
