//! The filters that read the fleet. They show only the owner's objects, and of those only the
//! fields that are named here: no secret, variable, argument or config.

use serde_json::{Value, json};

use super::budget::{Budget, VALUE_BYTES};
use super::filters::text;
use crate::error::quoted;
use crate::fleet::Fleet;
use crate::ids::TenantName;
use crate::kinds::{Agent, Kind, Microservice, owned_name};

pub const FILTERS: [&str; 3] = ["findAgent", "findApplication", "findMicroserviceAgent"];

#[derive(Clone, Copy)]
pub struct Lookup<'a> {
    pub fleet: &'a Fleet,
    pub tenant: Option<&'a TenantName>,
}

impl Lookup<'_> {
    /// Another's object gets the answer that a missing one does.
    pub fn find(self, filter: &str, input: &Value, budget: &Budget) -> Result<Value, String> {
        match filter {
            "findAgent" if input == "" => self.edges(budget),
            "findAgent" => self.agent(&text(input)?),
            "findApplication" => self.application(&text(input)?),
            _ => {
                let names = [&input["agentName"], &input["agent"]["name"], &input["agent"]];
                self.agent(
                    names.into_iter().find_map(Value::as_str).ok_or("it takes a microservice")?,
                )
            }
        }
    }

    /// Without the hubs, which belong to the whole fleet.
    fn edges(self, budget: &Budget) -> Result<Value, String> {
        let mut nodes: Vec<&Agent> = match self.tenant {
            Some(tenant) => self.fleet.users(Kind::Tenant, tenant.as_str()).collect(),
            None => self.fleet.agents.values().collect(),
        };
        budget.spend(nodes.len() * VALUE_BYTES)?;
        nodes.retain(|it| it.tenant.as_ref() == self.tenant && it.interior_ports().is_none());
        // Not by name, which a machine that joins by key chooses for itself.
        nodes.sort_by_key(|it| it.ordinal);
        Ok(nodes.into_iter().map(agent_view).collect())
    }

    fn agent(self, name: &str) -> Result<Value, String> {
        let found = self.fleet.agents.find(name).filter(|it| it.tenant.as_ref() == self.tenant);
        found.map(agent_view).ok_or_else(|| format!("its tenant has no node {}", quoted(name)))
    }

    fn application(self, name: &str) -> Result<Value, String> {
        let found = self.fleet.applications.get(&owned_name(name, self.tenant));
        let application =
            found.filter(|it| it.tenant.as_ref() == self.tenant).ok_or_else(|| {
                format!("its tenant has no application {}; declare that one first", quoted(name))
            })?;
        let microservice = |it: &Microservice| {
            json!({
                "name": it.name, "uuid": it.uuid, "application": it.application,
                "agentName": self.fleet.name_of(&it.node), "iofogUuid": it.node,
                "ports": it.container.ports,
            })
        };
        let microservices: Value =
            self.fleet.microservices_of(application).map(microservice).collect();
        Ok(json!({
            "name": application.name, "description": application.description,
            "microservices": microservices,
        }))
    }
}

/// Not its settings: a node may change those itself, and would then choose what others run.
fn agent_view(agent: &Agent) -> Value {
    json!({
        "name": agent.name, "uuid": agent.uuid, "host": agent.host, "arch": agent.arch,
        "tags": agent.tags,
    })
}
