//! The policy in force on a router, or the lack of one.

use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use selvedge_model::ids::{Address, KeyId, NodeId, TenantName};
use selvedge_model::policy::{Denial, Person, Policy, Role, Stamp, TenantEntry};

use crate::LinkError;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    /// A router started by hand: any certificate from its CA will do, and peers name themselves.
    Open,
    Policy(Arc<Policy>),
    /// A policy is required and there is none, so nothing is allowed.
    Missing,
}

/// What the peer's verified certificate says.
#[derive(Clone, Debug)]
pub struct Certified {
    pub node: Option<NodeId>,
    pub key: KeyId,
    pub visitor: Option<Arc<Visitor>>,
}

/// A person at the far end of a link.
#[derive(Debug)]
pub struct Visitor {
    pub person: Person,
    pub from: IpAddr,
}

impl Certified {
    pub fn of_node(node: Option<NodeId>, key: KeyId) -> Self {
        Self { node, key, visitor: None }
    }

    /// A node keeps its key when it renews, and a person keeps the id.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        match [self, other].map(|it| it.visitor.as_ref().map(|it| &it.person.node)) {
            [None, None] => self.key == other.key,
            [ours, theirs] => ours == theirs,
        }
    }
}

impl Access {
    pub(crate) fn may_link(
        &self,
        peer: &NodeId,
        role: Role,
        certified: &Certified,
        date: Timestamp,
    ) -> Result<(), LinkError> {
        if let Some(Visitor { person, .. }) = certified.visitor.as_deref() {
            if person.node != *peer {
                return Err(LinkError::NotCertified(peer.clone()));
            }
            return Ok(self.for_people()?.may_visit(person, role, date)?);
        }
        if matches!(self, Self::Policy(_)) && certified.node.as_ref() != Some(peer) {
            return Err(LinkError::NotCertified(peer.clone()));
        }
        Ok(self.ask(|policy| policy.may_link(peer, &certified.key, role))?)
    }

    pub fn role_of(&self, node: &NodeId) -> Option<Role> {
        let Self::Policy(policy) = self else { return None };
        policy.nodes.get(node).map(|entry| entry.role)
    }

    pub fn may_serve(&self, node: &NodeId, address: &Address) -> Result<(), Denial> {
        self.ask(|policy| policy.may_serve(node, address))
    }

    pub fn may_dial(&self, node: &NodeId, address: &Address) -> Result<Stamp, Denial> {
        self.ask(|policy| policy.may_dial(node, address))
    }

    pub fn may_accept(
        &self,
        node: &NodeId,
        address: &Address,
        stamp: &Stamp,
    ) -> Result<(), Denial> {
        self.ask(|policy| policy.may_accept(node, address, stamp))
    }

    /// Whether the backend of `address` may learn its clients' addresses.
    pub fn shows_clients(&self, address: &Address) -> bool {
        match self {
            Self::Policy(policy) => {
                policy.services.get(address).is_some_and(|it| it.proxy_protocol)
            }
            Self::Open => true,
            Self::Missing => false,
        }
    }

    /// A router without a policy has no Grants, and so takes no person.
    pub(crate) fn for_people(&self) -> Result<&Policy, Denial> {
        match self {
            Self::Policy(policy) => Ok(policy),
            Self::Open => Err(Denial::NotNode),
            Self::Missing => Err(Denial::NoPolicy),
        }
    }

    /// The roots of people's certificates, in PEM.
    pub fn peoples_roots(&self) -> &str {
        self.for_people().map_or("", |policy| &policy.people.roots)
    }

    /// The tenant of an AMQP client of `router`: its certificate's, or without one the router's.
    pub fn tenant_of_client(
        &self,
        router: &NodeId,
        certified: Option<&Certified>,
    ) -> Result<Option<TenantName>, Denial> {
        self.ask(|policy| match certified {
            Some(Certified { node, key, .. }) => {
                policy.may_connect(router, node.as_ref().ok_or(Denial::NotClient)?, key)
            }
            None => policy.tenant_of(router),
        })
    }

    /// Whom a stream is charged to: its opener's tenant, or else its Service's.
    pub(crate) fn payer<'a>(
        &'a self,
        address: &Address,
        stamp: &'a Stamp,
    ) -> Option<&'a TenantName> {
        let Self::Policy(policy) = self else { return None };
        stamp.tenant.as_ref().or_else(|| policy.services.get(address)?.tenant.as_ref())
    }

    pub(crate) fn tenant(&self, name: &TenantName) -> Option<&TenantEntry> {
        let Self::Policy(policy) = self else { return None };
        policy.tenants.get(name)
    }

    fn ask<T: Default>(
        &self,
        rule: impl FnOnce(&Policy) -> Result<T, Denial>,
    ) -> Result<T, Denial> {
        match self {
            Self::Open => Ok(T::default()),
            Self::Policy(policy) => rule(policy),
            Self::Missing => Err(Denial::NoPolicy),
        }
    }
}
