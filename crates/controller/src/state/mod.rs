//! One consistent snapshot of all that is stored, with the plans derived from it.

pub mod issuing;
pub mod records;
pub mod secrets;
mod table;

use std::sync::Arc;

use records::{
    AuthorityRecord, Deletion, Enrolment, Leaf, Logout, Order, OwnSecret, Secret, Stamp, Token,
    User,
};
use selvedge_model::fleet::{Arch, Environment, Fleet, Row, RowChange};
use selvedge_model::ids::NodeId;
use selvedge_model::node_plan::{Credentials, NodePlan, PlanVersion};
use selvedge_store::{Record, Store, Write};
use table::{Rows, Table};

use crate::Error;
use crate::reconcile::plans::Plans;

/// Cloning takes constant time.
#[derive(Clone, Default)]
pub struct State {
    pub version: PlanVersion,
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
    /// Not stored. Empty from loading until the first reconcile.
    pub plans: Arc<Plans>,
}

impl State {
    pub async fn load(store: &Store, environment: Environment) -> Result<Self, Error> {
        let (version, records) = store.load().await?;
        let mut state = Self { version, ..Self::default() };
        let mut rows = Vec::new();
        for record in records {
            let Some(table) = state.tables().into_iter().find(|table| table.kind() == record.kind)
            else {
                rows.push(Row { kind: record.kind, key: record.name, json: record.json });
                continue;
            };
            let (kind, name) = (record.kind.clone(), record.name.clone());
            table.load(record).map_err(|_| selvedge_store::Error::Damaged { kind, name })?;
        }
        state.fleet = Arc::new(Fleet::from_rows(environment, rows)?);
        Ok(state)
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
        Some(Credentials {
            ca: self.authorities.get(&leaf.authority)?.certificate.clone(),
            certificate: leaf.certificate.clone(),
            key: leaf.key.clone(),
        })
    }

    /// What the node said that it is when it joined.
    pub fn detected_arch(&self, id: &str) -> Option<Arch> {
        Arch::from_id(self.enrolments.get(id)?.detected_arch_id?.into())
    }

    /// A copy to change and put back.
    pub fn enrolment(&self, id: &NodeId) -> Enrolment {
        self.enrolments.get(id.as_str()).cloned().unwrap_or_default()
    }

    fn tables(&mut self) -> [&mut dyn Rows; 11] {
        [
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
        ]
    }
}
