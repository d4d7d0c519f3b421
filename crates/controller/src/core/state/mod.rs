//! One consistent snapshot of all that is stored.

mod changes;
mod confined;
pub mod records;
pub mod sets;

use std::ops::{Deref, DerefMut};

pub use changes::Report;
pub use confined::Outcome;
use jiff::Timestamp;
use records::{
    AuthorityRecord, Deletion, Enrolment, Leaf, Logout, Order, OwnSecret, Release, Stamp, Token,
    User, Withdrawal,
};
use selvedge_model::fleet::{Environment, Fleet};
use selvedge_model::ids::{KeyId, NodeId};
use selvedge_model::kinds::{Arch, Kind};
use selvedge_model::node_plan::{Credentials, NodePlan, PlanVersion};
use selvedge_model::policy::People;
use selvedge_model::table::{ONLY, RowChange, Term};
use selvedge_model::tenancy::SignInPlan;
use selvedge_plan::{Facts, Part, Planner};
use selvedge_store::{Changes, Position, Record, Write};

use super::StartError;
use super::accounts::visits::SignIns;
use super::audit::Entry;
use super::cluster::{Delivery, Provision, Registration};
use super::controller_urls::ControllerUrl;
use super::join_keys::JoinKey;
use super::pki::acme::{AcmeAccount, AcmeHost};
use super::reconcile::certificates::PEOPLE_AUTHORITY;

/// Of the records. A database or a backup in format 1 has no [`Release`].
const FORMAT: u32 = 2;

selvedge_model::tables! {
    /// What the controller stores beside the fleet.
    Records {
        releases: Release,
        controller_urls: ControllerUrl,
        authorities: AuthorityRecord,
        leaves: Leaf,
        orders: Order,
        acme_accounts: AcmeAccount,
        acme_hosts: AcmeHost,
        enrolments: Enrolment,
        deletions: Deletion,
        stamps: Stamp,
        users: User,
        tokens: Token,
        logouts: Logout,
        withdrawals: Withdrawal,
        sign_ins: SignIns,
        own_secrets: OwnSecret,
        /// Kept apart, so that no node or viewer can push an admin's entries out.
        admins_audit: Entry<true>,
        others_audit: Entry<false>,
        join_keys: JoinKey,
        members: sets::Member,
        provisions: Provision,
        deliveries: Delivery,
        registrations: Registration,
    }
}

/// Cloning takes constant time.
#[derive(Clone, Default)]
pub struct State {
    pub version: PlanVersion,
    pub commit_id: i64,
    pub fleet: Fleet,
    pub records: Records,
    /// Something for this write's audit entry to say that no row shows.
    pub remark: Option<String>,
    /// The same, of a declared object, so that its tenant sees the entry too.
    pub deed: Option<(selvedge_model::error::ObjectRef, String)>,
}

impl State {
    pub fn load(whole: Changes, environment: Environment) -> Result<Self, StartError> {
        let mut state = Self { fleet: Fleet::new(environment), ..Self::default() };
        state.absorb(whole).map(|()| state)
    }

    /// Takes in stored changes.
    pub fn absorb(&mut self, changes: Changes) -> Result<(), StartError> {
        Position { version: self.version, commit_id: self.commit_id } = changes.position;
        for write in changes.writes {
            let (kind, name, json) = match write {
                Write::Put(row) | Write::PutSealed(row) => (row.kind, row.name, Some(row.json)),
                Write::Delete { kind, name } => (kind, name, None),
            };
            let loaded = self.records.load(&kind, &name, json.as_deref());
            match loaded.or_else(|| self.fleet.load(&kind, &name, json.as_deref())) {
                Some(Ok(())) => {}
                Some(Err(_)) => return Err(selvedge_store::Error::Damaged { kind, name }.into()),
                None => return Err(StartError::UnknownTable(kind)),
            }
        }
        Ok(())
    }

    /// Brings what an earlier release stored up to date.
    pub fn migrate(&mut self) {
        if self.releases.get(ONLY).is_none() {
            self.fleet.migrate_to_format_2();
            super::accounts::bootstrap::migrate(self);
            self.releases.put(ONLY, Release { format: FORMAT, plans: String::new() });
        }
    }

    pub fn position(&self) -> Position {
        Position { version: self.version, commit_id: self.commit_id }
    }

    /// The writes that turn the stored `before` into this state.
    pub fn writes_since(&self, before: &State) -> serde_json::Result<Vec<Write>> {
        let rows = [self.fleet.writes_since(&before.fleet)?, self.records.writes_since(before)?];
        let write = |RowChange { table, key: name, json, sealed }| match json {
            Some(json) if sealed => Write::PutSealed(Record { kind: table.into(), name, json }),
            Some(json) => Write::Put(Record { kind: table.into(), name, json }),
            None => Write::Delete { kind: table.into(), name },
        };
        Ok(rows.into_iter().flatten().map(write).collect())
    }

    pub fn planner(&self) -> Planner<'_> {
        Planner { fleet: &self.fleet, facts: self }
    }

    /// The version at which the node's plan last changed.
    pub fn plan_version(&self, id: &NodeId) -> Option<PlanVersion> {
        let stamp = self.stamps.get(id.as_str())?;
        Some(PlanVersion { epoch: self.version.epoch, revision: stamp.revision })
    }

    pub fn plan(&self, id: &NodeId, part: &Part) -> Option<NodePlan> {
        let plan = self.planner().plan(self.fleet.agent(id)?, part);
        Some(NodePlan { version: self.plan_version(id).unwrap_or_default(), ..plan })
    }

    pub fn leaves_of(&self, id: &NodeId) -> impl Iterator<Item = (&str, &Leaf)> {
        let names = self.leaves.keys_with(Term::Uses(Kind::Agent, id.as_str().into()));
        names.filter_map(|name| Some((name, self.leaves.get(name)?)))
    }

    /// Whether its authority's current root signed it.
    pub fn has_moved(&self, leaf: &Leaf) -> bool {
        self.authorities.get(&leaf.authority).is_some_and(|one| one.generation == leaf.generation)
    }

    /// Whether it can stay for now. One that is merely due waits for its batch.
    pub fn is_usable(&self, leaf: &Leaf, now: Timestamp) -> bool {
        let authority = self.authorities.get(&leaf.authority);
        !leaf.is_spent(now) && authority.is_some_and(|authority| authority.root_of(leaf).is_some())
    }

    /// A copy to change and put back.
    pub fn enrolment(&self, id: &NodeId) -> Enrolment {
        let mut enrolment = self.enrolments.get(id.as_str()).cloned().unwrap_or_default();
        // After a restore the node may hold anything, so all of ioFog's change flags go up.
        if enrolment.epoch != self.version.epoch {
            (enrolment.acknowledged, enrolment.epoch) = (Default::default(), self.version.epoch);
        }
        enrolment
    }

    /// The reconcile that ends this write gives the node certificates with new keys.
    pub fn retire_keys(&mut self, id: &NodeId) {
        for (name, _) in self.clone().leaves_of(id) {
            self.leaves.remove(name);
        }
    }

    /// Makes the node's keys and any open invite useless.
    pub fn revoke(&mut self, id: &NodeId) {
        let revoked_at = Some(Timestamp::now());
        let enrolment =
            Enrolment { public_key: None, invitation: None, revoked_at, ..self.enrolment(id) };
        self.enrolments.put(id.as_str(), enrolment);
        self.retire_keys(id);
    }
}

impl Facts for State {
    fn key(&self, certificate: &str) -> Option<KeyId> {
        self.leaves.get(certificate).map(|leaf| leaf.key_id.clone())
    }

    fn credentials(&self, certificate: &str) -> Option<Credentials> {
        let leaf = self.leaves.get(certificate)?;
        let authority = self.authorities.get(&leaf.authority)?;
        if self.has_moved(leaf) {
            return Some(authority.credentials(&leaf.certificate, &leaf.key));
        }
        let ca = authority.root_of(leaf)?.into();
        Some(Credentials { ca, certificate: leaf.certificate.clone(), key: leaf.key.clone() })
    }

    fn people(&self) -> People {
        let authority = self.authorities.get(PEOPLE_AUTHORITY);
        People {
            roots: authority.into_iter().flat_map(|it| it.trusted_roots()).collect(),
            withdrawn: self.withdrawals.iter().map(|(id, it)| (id.into(), it.version)).collect(),
            ..People::default()
        }
    }

    fn challenge(&self, host: &str) -> Option<Credentials> {
        self.acme_hosts.get(host)?.challenge.clone()
    }

    fn sign_in(&self) -> Option<SignInPlan> {
        self.sign_ins.get(ONLY)?.plan()
    }

    fn detected_arch(&self, node: &NodeId) -> Option<Arch> {
        Arch::from_id(self.enrolments.get(node.as_str())?.detected_arch_id?.into())
    }
}

impl Deref for State {
    type Target = Records;

    fn deref(&self) -> &Records {
        &self.records
    }
}

impl DerefMut for State {
    fn deref_mut(&mut self) -> &mut Records {
        &mut self.records
    }
}
