//! Who may link, serve and dial. The planner and the routers ask the same functions.
//!
//! The tables hold attributes, never pairs, so they grow with nodes plus Services.

mod people;

use std::collections::{BTreeMap, BTreeSet};

pub use people::{
    EVERY, GrantEntry, MAX_GRANTS_IN_USE, Operates, Pass, People, Person, admins_by, all_logins,
};
use serde::{Deserialize, Serialize};

use crate::ids::{Address, DEFAULT_NAMESPACE, KeyId, NodeId, TenantName, namespace_of};

/// The distribution tag that makes a node select every Service of its own namespace's reach.
pub const TAG_ALL: &str = "all";

/// An interior holds the whole fleet's tables. An edge holds itself, its upstreams, the Services
/// that it serves or dials, and their tenants.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    pub nodes: BTreeMap<NodeId, NodeEntry>,
    pub services: BTreeMap<Address, ServiceEntry>,
    pub tenants: BTreeMap<TenantName, TenantEntry>,
    /// By router, the nodes whose AMQP clients use it: itself, and any that have no router.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub clients: BTreeMap<NodeId, BTreeMap<NodeId, ClientEntry>>,
    #[serde(default, skip_serializing_if = "People::is_default")]
    pub people: People,
    /// Unknown fields are skipped, so a later release names here each restriction that a router
    /// must not overlook. A router that lacks one cannot read the policy, and so allows nothing new.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub requires: Vec<Requirement>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClientEntry {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<TenantName>,
    /// The keys of the node's client certificate.
    pub keys: BTreeSet<KeyId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Requirement {}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Edge,
    Interior,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeEntry {
    pub role: Role,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<TenantName>,
    /// Distribution tokens, without the `service.iofog.org/tag: ` prefix.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub tags: BTreeSet<String>,
    pub keys: BTreeSet<KeyId>,
    /// The default router or a standby for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub default_hub: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub gateway: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceEntry {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<TenantName>,
    /// Only the tags that distribute.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub tags: BTreeSet<String>,
    /// Where the connector is.
    pub backend: Place,
    /// Where the hub listener is.
    pub bridge: Place,
    /// The nodes that `expose` names.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub exposed_on: BTreeSet<NodeId>,
    /// Some routing rule of the gateway can choose this Service.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub gateway_target: bool,
    /// Its backend is told its clients' addresses. No other's node learns them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub proxy_protocol: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Place {
    /// The default router and each of its standbys.
    DefaultHub,
    Node(NodeId),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TenantEntry {
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub extra_allowed_namespaces: BTreeSet<TenantName>,
    /// What the tenant may take of each interior.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub megabits_per_second: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub streams: Option<u32>,
}

/// What the first interior vouches for about the node or person that opened a stream.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    /// For a person's stream, the Service's own.
    pub tenant: Option<TenantName>,
    pub gateway: bool,
    pub person: Option<Box<Pass>>,
}

/// The rule that refused something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error("rule 1: the node is not declared; declare it and invite it again")]
    UnknownNode,
    #[error("rule 1: the node's key has been retired; invite it again")]
    RetiredKey,
    #[error("rule 1: only an interior may use the inter-router port or be an upstream")]
    NotInterior,
    #[error("rule 2: no Service has this address")]
    UnknownService,
    #[error("rule 2: the node is not this Service's backend")]
    NotBackend,
    #[error("rule 2: the node has no listener for this Service; tag it or add it to `expose`")]
    NoListener,
    #[error(
        "rule 3: the Service's tenant does not allow this namespace; add it to `extraAllowedNamespaces`"
    )]
    NamespaceNotAllowed,
    #[error("rule 7: a policy is required, and it is missing or damaged")]
    NoPolicy,
    #[error("rule 8: the AMQP address belongs to a tenant that has no client on this node")]
    OtherTenant,
    #[error(
        "rule 8: the certificate is not that of a node that uses this router; connect to the node's own router, or the one that its `networkRouter` names"
    )]
    NotClient,
    #[error("rule 9: no Grant lets this person connect to this Service, or it has ended")]
    NoGrant,
    #[error("rule 9: the person's certificate has expired, or its login or rights have ended")]
    LoginEnded,
    #[error(
        "rule 9: a person's certificate only dials Services, by the edge port of a fleet's hub"
    )]
    NotNode,
}

impl Denial {
    /// The number that its text begins with.
    pub fn rule(self) -> u8 {
        match self {
            Self::UnknownNode | Self::RetiredKey | Self::NotInterior => 1,
            Self::UnknownService | Self::NotBackend | Self::NoListener => 2,
            Self::NamespaceNotAllowed => 3,
            Self::NoPolicy => 7,
            Self::OtherTenant | Self::NotClient => 8,
            Self::NoGrant | Self::LoginEnded | Self::NotNode => 9,
        }
    }
}

impl Policy {
    /// Whether `id`, holding `key`, may be at the far end of a link in the given role.
    pub fn may_link(&self, id: &NodeId, key: &KeyId, role: Role) -> Result<(), Denial> {
        let node = self.node(id)?;
        if !node.keys.contains(key) {
            return Err(Denial::RetiredKey);
        }
        if role == Role::Interior && node.role != Role::Interior {
            return Err(Denial::NotInterior);
        }
        Ok(())
    }

    /// The tenant of an AMQP client of `router` that holds `key` and the certificate of node `id`.
    /// An edge knows only its own clients; an interior takes any node's.
    pub fn may_connect(
        &self,
        router: &NodeId,
        id: &NodeId,
        key: &KeyId,
    ) -> Result<Option<TenantName>, Denial> {
        let listed_under = |router| self.clients.get(router)?.get(id);
        let client = match self.node(router)?.role {
            Role::Edge => listed_under(router),
            Role::Interior => {
                listed_under(id).or_else(|| self.clients.keys().find_map(listed_under))
            }
        };
        let client = client.ok_or(Denial::NotClient)?;
        if client.keys.contains(key) { Ok(client.tenant.clone()) } else { Err(Denial::RetiredKey) }
    }

    pub fn tenant_of(&self, id: &NodeId) -> Result<Option<TenantName>, Denial> {
        Ok(self.node(id)?.tenant.clone())
    }

    pub fn may_serve(&self, id: &NodeId, address: &Address) -> Result<(), Denial> {
        if let Some((namespace, _)) = address.amqp_parts() {
            return self.may_speak_for(id, namespace).map(drop);
        }
        if let Some(owner) = address.agent() {
            return self
                .node(id)
                .and((owner == id.as_str()).then_some(()).ok_or(Denial::NotBackend));
        }
        let (node, service) = (self.node(id)?, self.service(address)?);
        if service.backend.includes(id, node) { Ok(()) } else { Err(Denial::NotBackend) }
    }

    /// Whether `id` may open streams to `address`, and the stamp that they then carry.
    pub fn may_dial(&self, id: &NodeId, address: &Address) -> Result<Stamp, Denial> {
        if let Some((namespace, _)) = address.amqp_parts() {
            return self.may_speak_for(id, namespace);
        }
        let node = self.node(id)?;
        // A tenant's node cannot tell another namespace's missing Service from a forbidden one.
        let owner = address.service_parts().1;
        let service = self.service(address).map_err(|unknown| match (&node.tenant, owner) {
            (Some(_), None) => Denial::NoListener,
            (Some(own), Some(owner)) if own.as_str() != owner => Denial::NamespaceNotAllowed,
            _ => unknown,
        })?;
        let gateway = node.gateway && service.gateway_target;
        let stamp = Stamp { tenant: node.tenant.clone(), gateway, person: None };
        self.admits(service, &stamp)?;
        let listens = service.bridge.includes(id, node)
            || service.is_selected_by(address, node)
            || service.exposed_on.contains(id);
        if gateway || listens { Ok(stamp) } else { Err(Denial::NoListener) }
    }

    /// The backend's router's own check of a stream that arrives with `stamp`.
    pub fn may_accept(&self, id: &NodeId, address: &Address, stamp: &Stamp) -> Result<(), Denial> {
        self.may_serve(id, address)?;
        match address.amqp_parts() {
            Some((namespace, _)) if namespace == namespace_of(stamp.tenant.as_ref()) => Ok(()),
            Some(_) => Err(Denial::OtherTenant),
            None if address.agent().is_some() => {
                stamp.person.as_ref().map(drop).ok_or(Denial::NoListener)
            }
            None => self.admits(self.service(address)?, stamp),
        }
    }

    /// Whether nodes of `tenant` may have listeners for `service`.
    pub fn allows_namespace(&self, service: &ServiceEntry, tenant: Option<&TenantName>) -> bool {
        let owner = service.tenant.as_ref().and_then(|name| self.tenants.get(name));
        admits(service.tenant.as_ref(), tenant, |namespace| {
            owner.is_some_and(|entry| entry.extra_allowed_namespaces.contains(namespace))
        })
    }

    /// An edge may use the AMQP addresses of its own namespace and of its declared clients'.
    fn may_speak_for(&self, id: &NodeId, namespace: &str) -> Result<Stamp, Denial> {
        let node = self.node(id)?;
        let clients = self.clients.get(id).into_iter().flat_map(BTreeMap::values);
        let mut tenants = [&node.tenant].into_iter().chain(clients.map(|client| &client.tenant));
        if node.role == Role::Edge && !tenants.any(|it| namespace_of(it.as_ref()) == namespace) {
            return Err(Denial::OtherTenant);
        }
        let tenant = (namespace != DEFAULT_NAMESPACE).then(|| namespace.into());
        Ok(Stamp { tenant, ..Stamp::default() })
    }

    fn admits(&self, service: &ServiceEntry, stamp: &Stamp) -> Result<(), Denial> {
        let through_gateway = stamp.gateway && service.gateway_target;
        if through_gateway || self.allows_namespace(service, stamp.tenant.as_ref()) {
            Ok(())
        } else {
            Err(Denial::NamespaceNotAllowed)
        }
    }

    fn node(&self, id: &NodeId) -> Result<&NodeEntry, Denial> {
        self.nodes.get(id).ok_or(Denial::UnknownNode)
    }

    fn service(&self, address: &Address) -> Result<&ServiceEntry, Denial> {
        self.services.get(address).ok_or(Denial::UnknownService)
    }
}

impl ServiceEntry {
    pub fn is_selected_by(&self, address: &Address, node: &NodeEntry) -> bool {
        let (has_tag, tags) =
            (|tag: &str| node.tags.contains(tag), self.tags.iter().map(String::as_str));
        selects(node.tenant.as_ref(), has_tag, self.tenant.as_ref(), address.as_str(), tags)
    }
}

/// Whether nodes of `tenant` may reach a Service of `owner`, which `allows` some other namespaces.
pub fn admits(
    owner: Option<&TenantName>,
    tenant: Option<&TenantName>,
    allows: impl Fn(&str) -> bool,
) -> bool {
    owner.is_none() || owner == tenant || allows(namespace_of(tenant))
}

/// Whether a node's tags choose a Service. Tenants pick their tags freely, so a tenant's node gets a
/// Service without a tenant only by a tag that is also that Service's name.
pub fn selects<'a>(
    node_tenant: Option<&TenantName>,
    node_has_tag: impl Fn(&str) -> bool,
    owner: Option<&TenantName>,
    name: &str,
    mut tags: impl Iterator<Item = &'a str>,
) -> bool {
    let by_name_only = node_tenant.is_some() && owner.is_none();
    (!by_name_only && node_has_tag(TAG_ALL))
        || tags.any(|tag| tag != TAG_ALL && node_has_tag(tag) && (!by_name_only || tag == name))
}

impl Place {
    pub fn includes(&self, id: &NodeId, node: &NodeEntry) -> bool {
        match self {
            Place::DefaultHub => node.default_hub,
            Place::Node(only) => only == id,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policy_with_a_restriction_from_a_later_release_is_not_read() {
        let read = |extra| {
            serde_json::from_str::<Policy>(&format!(
                r#"{{"nodes": {{}}, "services": {{}}, "tenants": {{}}, {extra}}}"#
            ))
        };
        assert!(read(r#""hint": 1"#).is_ok());
        assert!(read(r#""requires": ["curfew"]"#).is_err());
    }
}
