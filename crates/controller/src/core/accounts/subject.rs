//! The agent or microservice of an operation, if the user is its admin.

use selvedge_model::api::UserRole;
use selvedge_model::error::{Error as Refused, ErrorKind, ObjectRef};
use selvedge_model::fleet::Fleet;
use selvedge_model::ids::{NodeId, TenantName};
use selvedge_model::kind::AnyObject;
use selvedge_model::kinds::{Kind, SYSTEM_PREFIX};
use selvedge_plan::{ROUTER_NAME, router_uuid};

use super::rights::Rights;
use crate::core::Error;

pub struct Subject {
    /// For a router's container, its agent.
    pub object: ObjectRef,
    /// The namespace whose admins may operate on it, beside the fleet's.
    pub namespace: Option<TenantName>,
    pub node: NodeId,
    pub node_name: String,
    /// The id in the node's plan. Absent for the agent itself.
    pub workload: Option<String>,
}

impl Subject {
    pub fn agent(fleet: &Fleet, rights: &Rights, name: &str) -> Result<Self, Error> {
        let agent = fleet.agents.find(name).filter(|it| rights.sees(fleet, *it));
        let agent = agent.ok_or_else(|| Error::no_such("agent", name))?;
        Self::new(fleet, rights, agent, &agent.uuid, None)
    }

    pub fn microservice(
        fleet: &Fleet,
        rights: &Rights,
        name: &str,
        tenant: Option<&TenantName>,
    ) -> Result<Self, Error> {
        let system = name.strip_prefix(SYSTEM_PREFIX).and_then(|rest| rest.split_once('/'));
        if let Some((agent, ROUTER_NAME)) = system {
            let subject = Self::agent(fleet, rights, agent)?;
            return Ok(Self { workload: fleet.agent(&subject.node).map(router_uuid), ..subject });
        }
        let key = Kind::Microservice.name_in(name, tenant);
        let found = fleet.microservices.get(&key).or_else(|| fleet.microservices.find(name));
        let found = found.filter(|it| rights.sees(fleet, *it));
        // A tenant that was named must not lead to the operator's microservice of that name.
        let found = found
            .filter(|it| tenant.is_none() || name.contains('@') || it.tenant.as_ref() == tenant);
        let one = found.ok_or_else(|| Error::no_such("microservice", &key))?;
        Self::new(fleet, rights, one, &one.node, Some(one.uuid.clone()))
    }

    /// How `/connect` is told of it.
    pub fn reference(&self) -> String {
        match (&self.workload, self.object.kind) {
            (Some(id), Kind::Microservice) => format!("microservice/{id}"),
            _ => format!("agent/{}", self.node),
        }
    }

    /// Absent if `text` is not of the form that [`Self::reference`] gives.
    pub fn referred_to(fleet: &Fleet, rights: &Rights, text: &str) -> Option<Result<Self, Error>> {
        match text.split_once('/')? {
            ("agent", id) => Some(Self::agent(fleet, rights, id)),
            ("microservice", id) => Some(Self::microservice(fleet, rights, id, None)),
            _ => None,
        }
    }

    fn new(
        fleet: &Fleet,
        rights: &Rights,
        object: &dyn AnyObject,
        node: &NodeId,
        workload: Option<String>,
    ) -> Result<Self, Error> {
        // A shell may reach the node, so a container on a hub or on another's node is the fleet's.
        let of_node = fleet.agent(node).and_then(|it| fleet.namespace_over(it));
        let namespace = fleet.namespace_over(object).filter(|it| of_node.as_ref() == Some(it));
        let role = namespace.as_ref().map_or(rights.fleet, |it| rights.in_namespace(it.as_str()));
        if role < UserRole::Admin {
            let message = "logs, exec and restart need the role admin; `selvedge whoami` shows what you may do";
            return Err(Refused::new(ErrorKind::Forbidden, message).into());
        }
        Ok(Self {
            object: object.reference(),
            namespace,
            node: node.clone(),
            node_name: fleet.name_of(node).into(),
            workload,
        })
    }
}
