//! What signed-in users may reach, by the rule that hubs apply to `selvedge connect`.

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use foldhash::HashMap;
use jiff::Timestamp;
use selvedge_model::ids::Address;
use selvedge_model::policy::{Denial, Pass, Person, Policy, Role};
use selvedge_model::tenancy::Session;
use selvedge_router::Record;

use super::visits::{Visit, Visits};
use crate::limits::ACCESS_CHECK;

/// The node keeps one, and gives it each policy. Until then it admits nobody.
#[derive(Clone, Debug, Default)]
pub struct Visitors {
    rights: Arc<ArcSwap<Rights>>,
    visits: Arc<Visits>,
}

#[derive(Debug, Default)]
pub(super) struct Rights {
    pub policy: Arc<Policy>,
    index: OnceLock<Index>,
}

/// The names of Grants, so that a check costs the same however many others there are.
#[derive(Debug, Default)]
struct Index {
    by_user: HashMap<String, Vec<String>>,
    by_group: HashMap<String, Vec<String>>,
}

impl Visitors {
    pub fn recorded_in(record: Record) -> Self {
        Self { rights: Arc::default(), visits: Visits::new(record).into() }
    }

    /// Requests and WebSockets that it no longer allows are reset.
    pub fn follow(&self, policy: Arc<Policy>) {
        self.rights.store(Arc::new(Rights { policy, index: OnceLock::new() }));
    }

    pub(crate) async fn keep_reporting(self) {
        loop {
            tokio::time::sleep(ACCESS_CHECK).await;
            self.visits.report(Timestamp::now(), false);
        }
    }

    pub(crate) fn end_visits(&self) {
        self.visits.report(Timestamp::now(), true);
    }

    pub(super) fn rights(&self) -> Arc<Rights> {
        self.rights.load_full()
    }

    pub(super) fn is_current(&self, session: &Session, now: Timestamp) -> bool {
        self.rights.load().policy.may_visit(&person(session, Vec::new()), Role::Edge, now).is_ok()
    }

    pub(super) fn judge(
        &self,
        session: &Session,
        address: &Address,
        now: Timestamp,
    ) -> Result<(), Denial> {
        let rights = self.rights.load();
        let person = person(session, rights.grants_of(session).cloned().collect());
        rights.policy.may_reach(&person, address, now).map(drop)
    }

    /// Whether the user could reach a Service at `address`, and so may be told that there is none.
    pub(super) fn would_cover(&self, session: &Session, address: &Address, now: Timestamp) -> bool {
        let rights = self.rights.load();
        let mut grants =
            rights.grants_of(session).filter_map(|it| rights.policy.people.grants.get(it));
        session.admin
            || grants.any(|it| it.is_current(now) && it.covers(address, std::iter::empty()))
    }

    /// Counts one request, which `denial` may have refused.
    pub(super) fn visit(
        &self,
        session: &Session,
        address: Address,
        ip: IpAddr,
        denial: Option<Denial>,
        now: Timestamp,
    ) -> Arc<Visit> {
        self.visits.count(session, address, ip, denial.map(super::reason), now)
    }
}

impl Rights {
    fn grants_of<'a>(&'a self, session: &'a Session) -> impl Iterator<Item = &'a String> {
        let Index { by_user, by_group } = self.index.get_or_init(|| Index::of(&self.policy));
        let of_groups = session.groups.iter().filter_map(|group| by_group.get(group));
        by_user.get(&session.user.to_ascii_lowercase()).into_iter().chain(of_groups).flatten()
    }
}

impl Index {
    fn of(policy: &Policy) -> Self {
        let mut index = Self::default();
        for (name, grant) in &policy.people.grants {
            for (table, keys) in
                [(&mut index.by_user, &grant.users), (&mut index.by_group, &grant.groups)]
            {
                keys.iter()
                    .for_each(|key| table.entry(key.clone()).or_default().push(name.clone()));
            }
        }
        index
    }
}

fn person(session: &Session, grants: Vec<String>) -> Person {
    Person {
        // It has no router.
        node: "".into(),
        user: session.user.clone(),
        groups: session.groups.clone(),
        pass: Pass { admin: session.admin, grants },
        login: session.login.clone(),
        issued: session.issued,
        until: session.until,
        operates: None,
    }
}
