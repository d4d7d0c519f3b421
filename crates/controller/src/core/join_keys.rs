//! Join keys: each use declares a new edge, and the objects of the key's files for it.
//!
//! Whoever holds a key chooses only the node's name. So the name is checked before it is put into
//! the files, and the files may create objects but change none.

use jiff::Timestamp;
use selvedge_model::api::{Action, JoinKeyState, JoinKeySummary, SourceFile, UserRole};
use selvedge_model::documents::{Documents, Reading};
use selvedge_model::error::{Error, ErrorKind, quoted};
use selvedge_model::ids::{DEFAULT_NAMESPACE, NodeId, TenantName, namespace_of};
use selvedge_model::kinds::{Agent, AgentSpec, Kind, RouterMode, TAG_KEY, owned_name};
use selvedge_model::policy::TAG_ALL;
use selvedge_model::table::{Row, Term};
use selvedge_model::values;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::state::sets::OF_JOIN_KEY;
use super::state::{Report, State};

const PLACEHOLDER: &str = "{node}";
/// Each would mean something else in a file. The last is also the name of a machine that has none.
const RESERVED_NAMES: [&str; 4] = [TAG_ALL, DEFAULT_NAMESPACE, "null", "localhost"];

/// By `NAME`, or `NAME@TENANT`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JoinKey {
    pub name: String,
    pub tenant: Option<TenantName>,
    pub key_hash: String,
    /// Services' tags.
    pub tags: Vec<String>,
    pub files: Vec<SourceFile>,
    pub uses: u32,
    pub used: u32,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    pub user: String,
    /// The hash of the token that made it. It is revoked with that.
    pub token: Option<String>,
    /// Whether its maker was an admin of the tenant alone. A promotion does not widen the key.
    pub confined: bool,
}

impl Row for JoinKey {
    const TABLE: &str = "join-key";
    /// Its files may hold secrets.
    const SEALED: bool = true;

    fn terms(&self) -> Vec<Term> {
        vec![Term::Alias(self.key_hash.as_str().into())]
    }
}

impl JoinKey {
    pub fn full_name(&self) -> String {
        owned_name(&self.name, self.tenant.as_ref())
    }

    pub fn namespace(&self) -> &str {
        namespace_of(self.tenant.as_ref())
    }

    pub fn state(&self, state: &State, now: Timestamp) -> JoinKeyState {
        let rights = state.standing_rights(&self.user, None, now);
        if self.expires_at <= now {
            JoinKeyState::Expired
        } else if self.used >= self.uses {
            JoinKeyState::UsedUp
        } else if rights.is_none_or(|it| it.in_namespace(self.namespace()) < UserRole::Admin) {
            JoinKeyState::Suspended
        } else {
            JoinKeyState::Active
        }
    }

    pub fn summary(&self, state: &State, now: Timestamp) -> JoinKeySummary {
        let Self { name, tenant, tags, uses, used, user, created_at, expires_at, .. } =
            self.clone();
        JoinKeySummary {
            name,
            tenant: tenant.map(|it| it.to_string()),
            state: self.state(state, now),
            tags,
            uses,
            used,
            user,
            created_at,
            expires_at,
            files: self.files.iter().map(|file| file.name.clone()).collect(),
        }
    }

    /// Whether it would let a machine join as `name`, as far as can be told without trying.
    pub fn admits(&self, state: &State, name: &str, now: Timestamp) -> Result<(), Error> {
        let fault = match self.state(state, now) {
            JoinKeyState::Active => return check_name(state, name),
            JoinKeyState::UsedUp => format!("is used up: {} machines have joined by it", self.used),
            JoinKeyState::Expired => format!("expired at {:.0}", self.expires_at),
            JoinKeyState::Suspended => "was made by a user who has lost the role admin".into(),
        };
        let message = format!(
            "the join key {} {fault}; `selvedge join-key create` makes another",
            self.full_name()
        );
        Err(Error::new(ErrorKind::Validation, message))
    }

    /// Declares the node and the files' objects, with no more rights than the key's maker has, or had.
    pub fn declare(
        &self,
        state: &mut State,
        name: &str,
        now: Timestamp,
    ) -> Result<(NodeId, Report), Error> {
        self.admits(state, name, now)?;
        let (before, documents) = (state.clone(), self.documents(name)?);
        let edit = |state: &mut State| self.edit(state, name, documents.as_ref());
        let rights = state.standing_rights(&self.user, None, now);
        let report = match self.confined || !rights.is_some_and(|it| it.is_admin()) {
            true => state.edit_within(&[self.namespace().into()].into(), edit),
            false => edit(state),
        }?;
        let set = format!("{OF_JOIN_KEY}{}", self.full_name());
        for (object, _) in state.fleet.changes_since(&before.fleet) {
            state.add_member(&object, &set);
        }
        Ok((node(state, name)?.uuid.clone(), report))
    }

    fn documents(&self, name: &str) -> Result<Option<Documents>, Error> {
        if self.files.is_empty() {
            return Ok(None);
        }
        let files = self.files.iter().map(|it| (&it.name, it.text.replace(PLACEHOLDER, name)));
        let tenant = Some(self.namespace().into());
        let documents =
            Documents::parse(files, Reading { tenant, partial_nodes: true, ..Reading::default() })?;
        let stray = documents.objects().find(|object| match object.kind {
            Kind::Agent => object.name != name,
            Kind::Tenant => true,
            kind => kind.objects().is_none(),
        });
        if let Some(object) = stray.cloned() {
            let message = format!(
                "a join key declares no tenant, no certificate, and no node but `{PLACEHOLDER}`; apply this by itself"
            );
            return Err(documents.locate(Error::new(ErrorKind::Validation, message).about(object)));
        }
        Ok(Some(documents))
    }

    fn edit(
        &self,
        state: &mut State,
        name: &str,
        documents: Option<&Documents>,
    ) -> Result<Report, Error> {
        let before = state.fleet.clone();
        let tags: Vec<_> = self.tags.iter().map(|tag| format!("{TAG_KEY}: {tag}")).collect();
        let spec = AgentSpec {
            name: Some(name.into()),
            host: Some(name.into()),
            tenant: self.tenant.as_ref().map(ToString::to_string),
            tags: Some(tags.clone()),
            ..AgentSpec::default()
        };
        if before.default_router().is_none() {
            return Err(Error::new(ErrorKind::Conflict, "the fleet has no hub; declare one first"));
        }
        let mut report = state.change(false, |draft| draft.put::<Agent>(spec).map(drop))?;
        if let Some(documents) = documents {
            let applied = state.apply(documents).map_err(|error| documents.locate(error))?;
            let warnings = [documents.notes(), documents.locate_warnings(applied.warnings)];
            report.warnings.extend(warnings.concat());
            // Tags in the node's own document add to the key's.
            let patch = json!({"tags": ([tags, node(state, name)?.tags.clone()].concat())});
            state.change(false, |draft| draft.patch::<Agent>(name, patch).map(drop))?;
        }
        let (agent, about) = (node(state, name)?, Kind::Agent.named(name));
        if agent.mode() == RouterMode::Interior {
            return Err(Error::invalid("routerMode", "a join key makes no hub").about(about));
        } else if state.fleet.has_host_of_hub(agent) {
            return Err(Error::invalid("host", "is a hub's; choose another name").about(about));
        }
        let mut changes = state.fleet.changes_since(&before).into_iter();
        match changes.find(|(_, action)| *action != Action::Created) {
            Some((object, _)) => {
                let message = format!(
                    "it exists, and a join key's files change nothing that does; choose another name \
                     for the node, or put `{PLACEHOLDER}` into this one's"
                );
                Err(Error::new(ErrorKind::Conflict, message).about(object))
            }
            None => Ok(report),
        }
    }
}

/// A later user or tenant of the same name must not inherit a key.
pub fn remove_orphans(before: &State, after: &mut State) {
    let users = after.users.changes_since(&before.users).any(|it| it.new.is_none());
    if users || after.fleet.tenants.has_changed_since(&before.fleet.tenants) {
        let (users, tenants) = (after.users.clone(), after.fleet.tenants.clone());
        after.join_keys.retain(|_, key| {
            users.get(&key.user).is_some()
                && key.tenant.iter().all(|it| tenants.get(it.as_str()).is_some())
        });
    }
}

fn node<'a>(state: &'a State, name: &str) -> Result<&'a Agent, Error> {
    state.fleet.agents.find(name).ok_or_else(|| Error::not_found(Kind::Agent.named(name)))
}

fn check_name(state: &State, name: &str) -> Result<(), Error> {
    let advice = "give this machine a host name of its own, or pass --name";
    values::label("name", name)?;
    if RESERVED_NAMES.contains(&name) {
        Err(Error::invalid("name", format!("{} is reserved; {advice}", quoted(name))))
    } else if state.fleet.agents.find(name).is_some() {
        let message = format!(
            "a node named {name} exists, and a join key takes over none; {advice}. To replace that \
             node's machine, use `selvedge invite {name}`"
        );
        Err(Error::new(ErrorKind::Conflict, message))
    } else {
        Ok(())
    }
}
