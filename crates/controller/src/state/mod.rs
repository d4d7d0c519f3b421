//! One consistent snapshot of all that is stored, with the plans derived from it.

pub mod issuing;
pub mod records;
pub mod rollover;
pub mod secrets;
mod table;

use std::sync::Arc;

use jiff::Timestamp;
use records::{
    AuthorityRecord, Deletion, Enrolment, Leaf, Logout, Order, OwnSecret, Secret, Stamp, Token,
    User,
};
use selvedge_model::fleet::{Arch, Environment, Fleet, Row, RowChange};
use selvedge_model::ids::NodeId;
use selvedge_model::node_plan::{Credentials, NodePlan, PlanVersion};
use selvedge_store::{Changes, Position, Record, Write};
pub use table::{Rows, Stored, Table};

use crate::Error;
use crate::audit::Trail;
use crate::kubernetes::Registration;
use crate::kubernetes::delivery::Delivery;
use crate::kubernetes::provision::Provision;
use crate::reconcile::plans::Plans;
use crate::replica::urls::ControllerUrl;

/// Cloning takes constant time.
#[derive(Clone, Default)]
pub struct State {
    pub version: PlanVersion,
    pub commit_id: i64,
    pub controller_urls: Table<ControllerUrl>,
    pub fleet: Arc<Fleet>,
    pub authorities: Table<AuthorityRecord>,
    pub leaves: Table<Leaf>,
    pub orders: Table<Order>,
    pub secrets: Table<Secret>,
    pub enrolments: Table<Enrolment>,
    pub deletions: Table<Deletion>,
    pub stamps: Table<Stamp>,
    pub users: Table<User>,
    pub tokens: Table<Token>,
    pub logouts: Table<Logout>,
    pub own_secrets: Table<OwnSecret>,
    pub audit: Trail,
    pub provisions: Table<Provision>,
    pub deliveries: Table<Delivery>,
    pub registrations: Table<Registration>,
    /// Not stored. Empty from loading until the first reconcile.
    pub plans: Arc<Plans>,
}

impl State {
    /// Without plans.
    pub fn load(whole: Changes, environment: Environment) -> Result<Self, Error> {
        let mut state = Self { fleet: Arc::new(Fleet::new(environment)), ..Self::default() };
        state.absorb(whole)?;
        state.settle();
        Ok(state)
    }

    /// Takes in stored changes. The tables list them as changed until [`Self::settle`].
    pub fn absorb(&mut self, changes: Changes) -> Result<(), Error> {
        Position { version: self.version, commit_id: self.commit_id } = changes.position;
        let (mut deleted, mut rows) = (Vec::new(), Vec::new());
        for write in changes.writes {
            let (kind, name, json) = match write {
                Write::Put(record) | Write::PutSealed(record) => {
                    (record.kind, record.name, Some(record.json))
                }
                Write::Delete { kind, name } => (kind, name, None),
            };
            match (self.tables().into_iter().find(|table| table.kind() == kind), json) {
                (Some(table), json) => table
                    .load(&name, json.as_deref())
                    .map_err(|_| selvedge_store::Error::Damaged { kind, name })?,
                (None, Some(json)) => rows.push(Row { kind, key: name, json }),
                (None, None) => deleted.push((kind, name)),
            }
        }
        if !(deleted.is_empty() && rows.is_empty()) {
            self.fleet = Arc::new(self.fleet.with_rows(deleted, rows)?);
        }
        Ok(())
    }

    pub fn settle(&mut self) {
        self.tables().into_iter().for_each(Rows::settle);
    }

    pub fn position(&self) -> Position {
        Position { version: self.version, commit_id: self.commit_id }
    }

    /// The writes that turn the stored `before` into this state.
    pub fn take_writes(&mut self, before: &State) -> serde_json::Result<Vec<Write>> {
        let mut writes = Vec::new();
        if !Arc::ptr_eq(&self.fleet, &before.fleet) {
            let rows = self.fleet.rows_changed_since(&before.fleet).into_iter();
            writes.extend(rows.map(|row| {
                let put = if row.is_confidential() { Write::PutSealed } else { Write::Put };
                let RowChange { kind, key: name, json } = row;
                match json {
                    Some(json) => put(Record { kind, name, json }),
                    None => Write::Delete { kind, name },
                }
            }));
        }
        for table in self.tables() {
            table.save(&mut writes)?;
        }
        Ok(writes)
    }

    /// Keeps the old pointer for an equal fleet, which spares a replan.
    pub fn set_fleet(&mut self, fleet: Fleet) {
        if *self.fleet != fleet {
            self.fleet = Arc::new(fleet);
        }
    }

    /// The version at which the node's plan last changed.
    pub fn plan_version(&self, id: &NodeId) -> Option<PlanVersion> {
        let stamp = self.stamps.get(id.as_str())?;
        Some(PlanVersion { epoch: self.version.epoch, revision: stamp.revision })
    }

    pub fn node_plan(&self, id: &NodeId) -> Option<NodePlan> {
        let mut plan = self.plans.without_credentials(id)?;
        plan.version = self.plan_version(id)?;
        for (name, leaf) in self.leaves_of(id) {
            plan.credentials.insert(name.into(), self.credentials(leaf)?);
        }
        Some(plan)
    }

    pub fn leaves_of(&self, id: &NodeId) -> impl Iterator<Item = (&str, &Leaf)> {
        let names = self.plans.certificate_names(id).iter();
        names.filter_map(|name| Some((name.as_str(), self.leaves.get(name)?)))
    }

    pub fn credentials(&self, leaf: &Leaf) -> Option<Credentials> {
        let authority = self.authorities.get(&leaf.authority)?;
        if self.has_moved(leaf) {
            return Some(authority.credentials(&leaf.certificate, &leaf.key));
        }
        Some(Credentials {
            ca: authority.root_of(leaf)?.into(),
            certificate: leaf.certificate.clone(),
            key: leaf.key.clone(),
        })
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

    /// What the node said that it is when it joined.
    pub fn detected_arch(&self, id: &str) -> Option<Arch> {
        Arch::from_id(self.enrolments.get(id)?.detected_arch_id?.into())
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

    fn tables(&mut self) -> Vec<&mut dyn Rows> {
        vec![
            &mut self.controller_urls,
            &mut self.authorities,
            &mut self.leaves,
            &mut self.orders,
            &mut self.secrets,
            &mut self.enrolments,
            &mut self.deletions,
            &mut self.stamps,
            &mut self.users,
            &mut self.tokens,
            &mut self.logouts,
            &mut self.own_secrets,
            &mut self.audit.of_admins,
            &mut self.audit.of_others,
            &mut self.provisions,
            &mut self.deliveries,
            &mut self.registrations,
        ]
    }
}
