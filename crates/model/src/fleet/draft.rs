//! A batch of changes, and what comes of it.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::check_links::Islands;
use super::{Fleet, NextIds};
use crate::api::{Action, ObjectChange};
use crate::error::{Error, ObjectRef, Warning, quoted, suggestion};
use crate::ids::{NodeId, TenantName};
use crate::kind::{AnyObject, Object, Tie, Use};
use crate::kinds::{Agent, DEFAULT_ROUTER, Kind, RouterRef};
use crate::table::ONLY;
use crate::template::{Budget, Expansion, Lookup, Syntax, Variables};

/// What a change needs from the world outside.
pub struct Context<'a> {
    pub now: Timestamp,
    pub new_id: &'a mut dyn FnMut() -> NodeId,
    /// Whether a deletion may take the objects that depend on it.
    pub cascade: bool,
}

pub struct Outcome {
    pub fleet: Fleet,
    /// The objects that the batch named, in its order, then those that changed with them.
    pub changes: Vec<ObjectChange>,
    pub warnings: Vec<Warning>,
}

/// A fleet on its way from one valid state to the next.
pub struct Draft<'a> {
    pub before: &'a Fleet,
    pub fleet: Fleet,
    pub(super) context: Context<'a>,
    /// The objects that the batch names, whether or not it changes them.
    pub(crate) named: Vec<ObjectRef>,
    /// Those that the batch has put, their parts included.
    declared: BTreeSet<ObjectRef>,
    /// Those that it deletes only because a set's files no longer hold them.
    pub(super) pruned: BTreeSet<ObjectRef>,
    /// By name, so that references may point forwards.
    new_agents: BTreeMap<String, NodeId>,
    /// The keys of the new objects, in order of creation.
    pub(super) created: Vec<(Kind, String)>,
    pub(super) islands: OnceCell<Islands>,
    pub(crate) warnings: RefCell<Vec<Warning>>,
    pub(crate) template_budget: Budget,
}

impl Fleet {
    /// Makes all the changes of `edit` or none. The cost follows the objects that they touch.
    pub fn change<'a>(
        &'a self,
        context: Context<'a>,
        edit: impl FnOnce(&mut Draft<'a>) -> Result<(), Error>,
    ) -> Result<Outcome, Error> {
        let mut draft = Draft {
            before: self,
            fleet: self.clone(),
            context,
            named: Vec::new(),
            declared: BTreeSet::new(),
            pruned: BTreeSet::new(),
            new_agents: BTreeMap::new(),
            created: Vec::new(),
            islands: OnceCell::new(),
            warnings: RefCell::default(),
            template_budget: Budget::default(),
        };
        edit(&mut draft)?;
        draft.finish()
    }

    /// What became of each object that differs from `before`.
    pub fn changes_since(&self, before: &Fleet) -> Vec<(ObjectRef, Action)> {
        let kinds = Kind::ALL.iter().filter_map(|kind| kind.objects());
        let changes = kinds.flat_map(|objects| objects.changes(before, self));
        let described = changes.filter_map(|versions| match versions {
            (Some(_), Some(new)) => Some((new.reference(), Action::Updated)),
            (None, new) => Some((new?.reference(), Action::Created)),
            (Some(old), None) => Some((old.reference(), Action::Deleted)),
        });
        described.collect()
    }
}

impl Draft<'_> {
    /// Creates the object or replaces it whole. Returns its key.
    pub fn put<K: Object>(&mut self, spec: K::Spec) -> Result<String, Error> {
        let name = K::declared_name(&spec);
        let about =
            |error: Error| if name.is_empty() { error } else { error.about(K::KIND.named(&name)) };
        // One that the batch has removed and now puts back is the same object.
        let mut old = K::replaced(&spec, &self.fleet).or(K::replaced(&spec, self.before)).cloned();
        let mut object = K::build(spec, old.as_ref(), self).map_err(about)?;
        let key = object.key();
        match &mut old {
            Some(old) => *object.history() = *old.history(),
            None => self.created.push((K::KIND, key.clone())),
        }
        self.declared.insert(object.reference());
        self.store(object);
        if K::table(&self.fleet).count() > K::ABOUT.limit {
            let message = format!("the limit of {} is reached; delete some", K::ABOUT.limit);
            return Err(about(Error::invalid("name", message)));
        }
        Ok(key)
    }

    /// As [`Self::put`], for an object that must be new.
    pub fn create<K: Object>(&mut self, spec: K::Spec) -> Result<String, Error> {
        K::check_new(&spec, K::replaced(&spec, &self.fleet).is_some())
            .map_err(|error| error.about(K::KIND.named(K::declared_name(&spec))))?;
        self.put::<K>(spec)
    }

    /// Changes the fields that `patch` gives.
    pub fn patch<K: Object>(
        &mut self,
        reference: &str,
        patch: serde_json::Value,
    ) -> Result<String, Error> {
        let old = self.existing::<K>(reference)?;
        let spec = old.patched(patch, &self.fleet).map_err(|error| error.about(old.reference()))?;
        self.replace::<K>(reference, spec)
    }

    /// As [`Self::put`], for a spec that must be about the object that `reference` names.
    pub fn replace<K: Object>(&mut self, reference: &str, spec: K::Spec) -> Result<String, Error> {
        let old = self.existing::<K>(reference)?;
        if K::replaced(&spec, &self.fleet).is_none_or(|named| named.key() != old.key()) {
            let (given, own) = (quoted(&K::declared_name(&spec)), quoted(&old.name()));
            return Err(Error::invalid("name", format!("{given} differs from the path's {own}")));
        }
        self.put::<K>(spec)
    }

    /// Changes what no spec says, such as whether a microservice is stopped.
    pub fn edit<K: Object>(
        &mut self,
        reference: &str,
        edit: impl FnOnce(&mut K),
    ) -> Result<(), Error> {
        let mut object = self.existing::<K>(reference)?;
        edit(&mut object);
        self.named.push(object.reference());
        self.store(object);
        Ok(())
    }

    pub(crate) fn store<K: Object>(&mut self, object: K) {
        let (key, table) = (object.key(), K::table_mut(&mut self.fleet));
        if K::table(self.before).get(&key) == Some(&object) {
            table.take_from(K::table(self.before), &key);
        } else if table.get(&key) != Some(&object) {
            table.put(&key, object);
        }
    }

    fn existing<K: Object>(&self, reference: &str) -> Result<K, Error> {
        self.fleet
            .find(reference)
            .cloned()
            .ok_or_else(|| Error::not_found(K::KIND.named(reference)))
    }

    pub fn warn(&self, object: &dyn AnyObject, field: &str, message: impl Into<String>) {
        self.warnings.borrow_mut().push(Warning::new(object.reference(), Some(field), message));
    }

    /// Whether the batch made or altered this object.
    pub fn changes<K: Object>(&self, object: &K) -> bool {
        K::table(self.before).get(&object.key()) != Some(object)
    }

    pub fn deletes<K: Object>(&self, key: &str) -> bool {
        K::table(self.before).get(key).is_some() && K::table(&self.fleet).get(key).is_none()
    }

    /// For the `{{ }}` of the object `name` of `tenant`.
    pub(crate) fn expansion<'e>(
        &'e self,
        syntax: Syntax,
        name: &'e str,
        tenant: Option<&'e TenantName>,
        variables: &'e Variables,
    ) -> Expansion<'e> {
        let lookup = Lookup { fleet: &self.fleet, tenant };
        Expansion { syntax, name, variables, lookup, budget: &self.template_budget }
    }

    pub fn declared(&self) -> &BTreeSet<ObjectRef> {
        &self.declared
    }

    pub fn now(&self) -> Timestamp {
        self.context.now
    }

    pub fn new_id(&mut self) -> NodeId {
        (self.context.new_id)()
    }

    pub fn take_id(&mut self, counter: fn(&mut NextIds) -> &mut u64) -> u64 {
        let mut next = self.fleet.next_ids();
        let id = *counter(&mut next);
        *counter(&mut next) += 1;
        self.fleet.next_ids.put(ONLY, next);
        id
    }

    /// The uuid of an agent that the batch declares.
    pub fn announce_agent(&mut self, name: &str) -> NodeId {
        match self.fleet.agents.find(name) {
            Some(agent) => agent.uuid.clone(),
            None => {
                self.new_agents.entry(name.into()).or_insert_with(&mut *self.context.new_id).clone()
            }
        }
    }

    /// The uuid for a name or a uuid, among the agents that exist or that the batch creates.
    pub fn agent_id(&self, field: &str, reference: &str) -> Result<NodeId, Error> {
        let found = self.fleet.find::<Agent>(reference).map(|agent| &agent.uuid);
        found.or(self.new_agents.get(reference)).cloned().ok_or_else(|| {
            let known = self.fleet.agents().map(|it| &it.name).chain(self.new_agents.keys());
            let hint = suggestion(reference, known.map(String::as_str));
            Error::invalid(field, format!("no agent is named {}{hint}", quoted(reference)))
        })
    }

    pub fn router_ref(&self, field: &str, reference: &str) -> Result<RouterRef, Error> {
        if reference == DEFAULT_ROUTER {
            return Ok(RouterRef::Default);
        }
        self.agent_id(field, reference).map(RouterRef::Agent)
    }

    fn finish(mut self) -> Result<Outcome, Error> {
        self.settle_deletions()?;
        self.release_default_router()?;
        self.settle_bridge_ports()?;
        let kinds = || Kind::ALL.iter().filter_map(|kind| Some((*kind, kind.objects()?)));
        for (kind, objects) in kinds() {
            self.touched(kind).iter().for_each(|key| objects.follow(&mut self, key));
        }
        for (kind, objects) in kinds() {
            for object in self.touched(kind).iter().filter_map(|key| objects.find(&self.fleet, key))
            {
                let checked =
                    object.references().iter().try_for_each(|it| self.check_exists(object, it));
                checked
                    .and_then(|()| object.verify(&self))
                    .map_err(|it| it.about(object.reference()))?;
            }
        }
        self.warn_of_islands();
        let Self { before, mut fleet, context, named, warnings, .. } = self;
        kinds().for_each(|(_, objects)| objects.date(before, &mut fleet, context.now));

        let mut actions: BTreeMap<_, _> = fleet.changes_since(before).into_iter().collect();
        let (mut seen, mut changes) = (BTreeSet::new(), Vec::new());
        for object in named.into_iter().filter(|object| seen.insert(object.clone())) {
            let action = actions.remove(&object).unwrap_or(Action::Unchanged);
            changes.push(ObjectChange::new(object, action));
        }
        changes
            .extend(actions.into_iter().map(|(object, action)| ObjectChange::new(object, action)));
        Ok(Outcome { fleet, changes, warnings: warnings.into_inner() })
    }

    /// The keys of the objects of one kind that have changed, or that use one that has.
    fn touched(&self, kind: Kind) -> BTreeSet<String> {
        let key = |object: &dyn AnyObject| object.handles().swap_remove(0);
        // Gateways run on the system agents, and any Service may have its listeners on them.
        if matches!(kind, Kind::Service | Kind::Cluster) && self.fleet.hubs_differ(self.before) {
            return kind.objects().iter().flat_map(|it| it.all(&self.fleet)).map(key).collect();
        }
        let mut keys = BTreeSet::new();
        for used in Kind::ALL.iter().filter(|used| **used <= kind) {
            for (old, new) in
                used.objects().iter().flat_map(|it| it.changes(self.before, &self.fleet))
            {
                keys.extend(new.filter(|_| *used == kind).map(key));
                let users = new.or(old).map(|object| self.fleet.users_of(object, kind));
                keys.extend(users.into_iter().flatten().map(key));
            }
        }
        keys
    }

    fn check_exists(&self, user: &dyn AnyObject, used: &Use) -> Result<(), Error> {
        let Some(objects) = used.kind.objects().filter(|_| used.tie != Tie::Mentions) else {
            return Ok(());
        };
        // Text such as `login@acme` must not reach into a tenant.
        let is_owned = !matches!(used.kind, Kind::Agent);
        let is_foreign =
            |it: &&dyn AnyObject| is_owned && it.owner().is_some_and(|it| Some(it) != user.owner());
        if objects.find(&self.fleet, &used.handle).filter(|it| !is_foreign(it)).is_some() {
            return Ok(());
        }
        let known = objects.all(&self.fleet).into_iter().filter(|it| !is_foreign(it));
        let known: Vec<_> = known.map(|object| object.reference().name).collect();
        let hint = suggestion(&used.handle, known.iter().map(String::as_str));
        let hint = if hint.is_empty() { "; apply it too".into() } else { hint };
        let message = format!("no {} is named {}{hint}", used.kind, quoted(&used.handle));
        Err(Error::invalid(&used.field, message))
    }
}
