//! Rule 9: what a person's certificate may do. `now` is the judging router's own time.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Denial, Policy, Role, Stamp};
use crate::ids::{Address, NodeId, TenantName};
use crate::node_plan::PlanVersion;

/// In a Grant, stands for every tenant or every Service.
pub const EVERY: &str = "*";
/// That one certificate, and so one stream, rests on.
pub const MAX_GRANTS_IN_USE: usize = 16;

/// An edge holds only the Grants for the Services that it serves, without users or groups.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct People {
    /// The roots of people's certificates, in PEM. They are trusted for links and nothing else.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub roots: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub grants: BTreeMap<String, GrantEntry>,
    /// By login, [`all_logins`] or [`admins_by`]: its certificates from before this version are refused. People are not listed, so
    /// neither a sign-in nor a connection changes a plan.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub withdrawn: BTreeMap<String, PlanVersion>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GrantEntry {
    /// In lower case.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub users: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub groups: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<TenantName>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub every_tenant: bool,
    /// Names without their tenant, or [`EVERY`].
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub services: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub tags: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
}

/// What the controller has signed into a person's certificate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Person {
    /// What its router calls itself. No node, and no other user, can have this id.
    pub node: NodeId,
    pub user: String,
    /// Those of the user's groups that `pass.grants` name.
    pub groups: BTreeSet<String>,
    pub pass: Pass,
    /// The id of the token for which it was issued.
    pub login: String,
    pub issued: PlanVersion,
    pub until: Timestamp,
    /// With this, the certificate reaches one agent and no Service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operates: Option<Operates>,
}

/// The person is an admin of a node, or of a microservice on it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operates {
    pub node: NodeId,
    /// The Grant that gives the role, unless it is the user's own.
    pub grant: Option<String>,
}

/// Why a person may connect.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pass {
    /// The user's own role is admin, which needs no Grant.
    pub admin: bool,
    pub grants: Vec<String>,
}

/// Stands for every login of the user.
pub fn all_logins(user: &str) -> String {
    format!("@{user}")
}

/// Stands for every certificate that rests on the admin's role in this Grant.
pub fn admins_by(grant: &str) -> String {
    format!("#{grant}")
}

impl People {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    /// When the next Grant ends.
    pub fn next_end(&self, now: Timestamp) -> Option<Timestamp> {
        self.grants.values().filter_map(|grant| grant.until).filter(|end| *end > now).min()
    }
}

impl GrantEntry {
    pub fn is_current(&self, now: Timestamp) -> bool {
        self.until.is_none_or(|end| now < end)
    }

    pub fn names(&self, user: &str, groups: &BTreeSet<String>) -> bool {
        self.users.contains(&user.to_ascii_lowercase()) || !self.groups.is_disjoint(groups)
    }

    /// Whether it leads to the Service at `address`, which has these tags.
    pub fn covers<'a>(&self, address: &Address, mut tags: impl Iterator<Item = &'a str>) -> bool {
        let (name, tenant) = address.service_parts();
        (self.every_tenant || self.tenant.as_ref().map(TenantName::as_str) == tenant)
            && ([name, EVERY].iter().any(|it| self.services.contains(*it))
                || tags.any(|tag| self.tags.contains(tag)))
    }
}

impl Policy {
    /// Whether `person` may be at the far end of a link in the given role.
    pub fn may_visit(&self, person: &Person, role: Role, now: Timestamp) -> Result<(), Denial> {
        let keys = [&person.login, &all_logins(&person.user)];
        let role_key = person.operates.as_ref().and_then(|it| it.grant.as_deref()).map(admins_by);
        let withdrawn = keys
            .into_iter()
            .chain(&role_key)
            .filter_map(|key| self.people.withdrawn.get(key))
            .max();
        if role != Role::Edge {
            Err(Denial::NotNode)
        } else if now >= person.until || withdrawn.is_some_and(|at| person.issued < *at) {
            Err(Denial::LoginEnded)
        } else {
            Ok(())
        }
    }

    /// As [`Policy::may_dial`], for a person. A missing Service looks like a forbidden one.
    pub fn may_reach(
        &self,
        person: &Person,
        address: &Address,
        now: Timestamp,
    ) -> Result<Stamp, Denial> {
        self.may_visit(person, Role::Edge, now)?;
        if let Some(Operates { node, .. }) = &person.operates {
            let entry = self.nodes.get(node).filter(|_| address.agent() == Some(node.as_str()));
            let tenant = entry.ok_or(Denial::NoGrant)?.tenant.clone();
            return Ok(Stamp { tenant, person: Some(Box::default()), ..Stamp::default() });
        }
        let service = self.services.get(address).ok_or(Denial::NoGrant)?;
        let held = self.grants_for(&person.pass, address, now);
        let held = held.filter(|(_, grant)| grant.names(&person.user, &person.groups));
        let grants: Vec<_> = held.map(|(name, _)| name.clone()).take(MAX_GRANTS_IN_USE).collect();
        if grants.is_empty() && !person.pass.admin {
            return Err(Denial::NoGrant);
        }
        let person = Some(Box::new(Pass { admin: person.pass.admin, grants }));
        Ok(Stamp { tenant: service.tenant.clone(), gateway: false, person })
    }

    /// The backend's router's own check of a person's stream, beside [`Policy::may_accept`].
    pub fn may_receive(
        &self,
        pass: &Pass,
        address: &Address,
        now: Timestamp,
    ) -> Result<(), Denial> {
        // An agent does nothing for a stream that lacks its ticket.
        let is_granted = pass.admin
            || address.agent().is_some()
            || self.grants_for(pass, address, now).next().is_some();
        if is_granted && !address.is_amqp() { Ok(()) } else { Err(Denial::NoGrant) }
    }

    /// Those of the pass's Grants that lead to `address` now.
    fn grants_for<'a>(
        &'a self,
        pass: &'a Pass,
        address: &'a Address,
        now: Timestamp,
    ) -> impl Iterator<Item = (&'a String, &'a GrantEntry)> {
        let service = self.services.get(address);
        let named = pass.grants.iter().filter_map(|name| self.people.grants.get_key_value(name));
        named.filter(move |(_, grant)| {
            grant.is_current(now)
                && service
                    .is_some_and(|it| grant.covers(address, it.tags.iter().map(String::as_str)))
        })
    }
}
