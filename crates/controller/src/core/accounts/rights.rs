//! What a user may do: a role of their own, and what their Grants add to it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use selvedge_model::fleet::{Fleet, Namespaces};
use selvedge_model::ids::{TenantName, namespace_of};
use selvedge_model::kind::{AnyObject, Object};
use selvedge_model::kinds::{Grant, GrantRole};

use crate::core::state::State;
use crate::core::state::records::{Token, User, UserRole};

#[derive(Clone)]
pub struct Rights {
    pub fleet: UserRole,
    /// By namespace. Each is above `fleet`.
    pub tenants: BTreeMap<TenantName, UserRole>,
    /// A token of role viewer only looks, whatever its user may do.
    pub may_connect: bool,
}

impl User {
    pub fn groups(&self) -> &BTreeSet<String> {
        static NONE: BTreeSet<String> = BTreeSet::new();
        self.provider.as_ref().map_or(&NONE, |account| &account.sign_in.groups)
    }

    /// When the identity provider's word ends.
    pub fn until(&self) -> Option<Timestamp> {
        self.provider.as_ref().map(|account| account.sign_in.until)
    }
}

impl State {
    pub fn grants_in_force(&self, name: &str, now: Timestamp) -> Vec<&Grant> {
        let named = self.users.get(name).map(|user| self.fleet.grants_of(name, user.groups()));
        named.into_iter().flatten().filter(|grant| grant.terms.is_current(now)).collect()
    }

    /// Absent if the user is gone, or must sign in again. A token never has more than its user. A
    /// login stands for the user, and so follows a promotion too.
    pub fn rights(&self, name: &str, token: Option<&Token>, now: Timestamp) -> Option<Rights> {
        self.users.get(name).filter(|it| it.until().is_none_or(|end| now < end))?;
        self.standing_rights(name, token, now)
    }

    /// The same, by what the identity provider last said, even if that sign-in has ended.
    pub fn standing_rights(
        &self,
        name: &str,
        token: Option<&Token>,
        now: Timestamp,
    ) -> Option<Rights> {
        let user = self.users.get(name)?;
        let most = token.filter(|it| !it.from_login).map_or(UserRole::Admin, |it| it.role);
        let (mut fleet, mut tenants) = (user.role.min(most), BTreeMap::new());
        for grant in self.grants_in_force(name, now) {
            let role = match grant.role {
                Some(GrantRole::Admin) => most,
                Some(GrantRole::Viewer) => most.min(UserRole::Viewer),
                None => continue,
            };
            let held = match grant.terms.every_tenant {
                true => &mut fleet,
                false => tenants.entry(namespace_of(grant.tenant()).into()).or_insert(role),
            };
            *held = role.max(*held);
        }
        tenants.retain(|_, role| *role > fleet);
        Some(Rights { fleet, tenants, may_connect: most == UserRole::Admin })
    }
}

impl Rights {
    pub fn is_admin(&self) -> bool {
        self.fleet == UserRole::Admin
    }

    pub fn in_namespace(&self, namespace: &str) -> UserRole {
        self.tenants.get(namespace).copied().unwrap_or(self.fleet)
    }

    pub fn over(&self, fleet: &Fleet, object: &dyn AnyObject) -> UserRole {
        let namespace = (!self.tenants.is_empty()).then(|| fleet.namespace_over(object)).flatten();
        namespace.map_or(self.fleet, |it| self.in_namespace(it.as_str()))
    }

    pub fn sees(&self, fleet: &Fleet, object: &dyn AnyObject) -> bool {
        self.over(fleet, object) >= UserRole::Viewer
    }

    pub fn has_anywhere(&self, role: UserRole) -> bool {
        self.fleet >= role || self.tenants.values().any(|held| *held >= role)
    }

    /// Where it has `role`. Absent if that is everywhere.
    pub fn confined_to(&self, role: UserRole) -> Option<Namespaces> {
        let held = self.tenants.iter().filter(|(_, held)| **held >= role);
        (self.fleet < role).then(|| held.map(|(name, _)| name.clone()).collect())
    }

    /// The tenant in which a name is sought, where none is given: the only one that it sees.
    pub fn implied_tenant(&self) -> Option<String> {
        let only = self.confined_to(UserRole::Viewer).filter(|all| all.len() == 1);
        only?.first().map(ToString::to_string)
    }

    /// All of `state`, or the part that it may see.
    pub fn view(&self, state: &State) -> State {
        self.confined_to(UserRole::Viewer).map_or_else(|| state.clone(), |it| state.part_for(&it))
    }
}
