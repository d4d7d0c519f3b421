//! The declared state, and the rules that span kinds.
//!
//! A [`Fleet`] is a snapshot. [`Fleet::change`] makes a batch of changes on a copy, checks what they
//! touched and returns the copy, so references may point forwards and a refusal stores nothing.

mod bridge_ports;
mod check_links;
mod check_ports;
mod confinement;
mod default_router;
mod deletion;
mod draft;
mod hub_pods;
mod kubernetes;
mod migration;
mod policy_tables;
mod tags;
mod topology;

use std::ops::{Deref, DerefMut, RangeInclusive};
use std::sync::LazyLock;

pub use bridge_ports::BridgePorts;
pub use confinement::Namespaces;
pub use default_router::RouterInput;
pub use draft::{Context, Draft, Outcome};
pub use hub_pods::HubPod;
use serde::{Deserialize, Serialize};

use crate::error::ObjectRef;
use crate::ids::NodeId;
use crate::kind::{AnyObject, Object};
use crate::kinds::{Agent, CatalogItem, DefaultRouter, Kind, Objects, Registry};
use crate::table::{ONLY, Row, Term};

/// What the controller's own configuration fixes. It is not stored with the fleet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Environment {
    pub namespace: String,
    pub bridge_ports: RangeInclusive<u16>,
    /// Whether the hubs are pods in `namespace`.
    pub kubernetes: bool,
}

impl Default for Environment {
    fn default() -> Self {
        Self { namespace: "iofog".into(), bridge_ports: 10024..=65535, kubernetes: false }
    }
}

/// Cloning takes constant time.
#[derive(Clone)]
pub struct Fleet {
    environment: Environment,
    objects: Objects,
}

/// An id is never given twice: files hard-code them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NextIds {
    pub agent: u64,
    pub application: u64,
    pub catalog_item: u64,
    pub registry: u64,
    pub secret: u64,
    /// No bridge port from this one on has been handed out.
    pub bridge_port: u64,
}

impl Row for NextIds {
    const TABLE: &str = "next-ids";
}

impl Default for NextIds {
    /// ioFog's own catalog items take the first five ids, and its users' files count on that.
    fn default() -> Self {
        Self { agent: 0, application: 1, catalog_item: 6, registry: 3, secret: 1, bridge_port: 0 }
    }
}

impl Fleet {
    /// The built-in objects are stored only once changed, so until then they follow the release.
    pub fn new(environment: Environment) -> Self {
        static BUILT_IN: LazyLock<Objects> = LazyLock::new(|| {
            let (mut objects, router) = (Objects::default(), CatalogItem::router());
            objects.catalog.put(&router.key(), router);
            Registry::built_in().into_iter().for_each(|it| objects.registries.put(&it.key(), it));
            objects
        });
        Self { environment, objects: BUILT_IN.clone() }
    }

    pub fn environment(&self) -> &Environment {
        &self.environment
    }

    /// By name, key or alias.
    pub fn find<K: Object>(&self, reference: &str) -> Option<&K> {
        K::find(self, reference)
    }

    /// The same, for a kind that is known only at run time.
    pub fn object(&self, object: &ObjectRef) -> Option<&dyn AnyObject> {
        object.kind.objects()?.find(self, &object.name)
    }

    /// The objects of one kind that refer to another by this handle, in order of key.
    pub fn users<'a, K: Object>(
        &'a self,
        kind: Kind,
        handle: &str,
    ) -> impl Iterator<Item = &'a K> + use<'a, K> {
        K::table(self).with(Term::Uses(kind, handle.into()))
    }

    /// The objects of one kind that refer to `object`.
    pub fn users_of<'a>(&'a self, object: &dyn AnyObject, among: Kind) -> Vec<&'a dyn AnyObject> {
        let (kind, objects) = (object.reference().kind, among.objects());
        let users =
            |handle: String| objects.map(|it| it.with(self, Term::Uses(kind, handle.into())));
        object.handles().into_iter().filter_map(users).flatten().collect()
    }

    /// In order of name.
    pub fn agents(&self) -> impl Iterator<Item = &Agent> {
        let names = self.agents.terms_from(Term::Alias("".into()));
        let names = names.take_while(|(term, _)| matches!(term, Term::Alias(_)));
        names.filter_map(|(_, id)| self.agents.get(id))
    }

    pub fn agent(&self, id: &NodeId) -> Option<&Agent> {
        self.agents.get(id.as_str())
    }

    pub fn default_router(&self) -> Option<&DefaultRouter> {
        self.default_routers.get(ONLY)
    }

    /// An agent's name for messages and documents; its uuid if it is unknown.
    pub fn name_of<'a>(&'a self, id: &'a NodeId) -> &'a str {
        self.agent(id).map_or(id.as_str(), |agent| &agent.name)
    }

    pub(crate) fn next_ids(&self) -> NextIds {
        self.next_ids.get(ONLY).cloned().unwrap_or_default()
    }
}

impl Default for Fleet {
    fn default() -> Self {
        Self::new(Environment::default())
    }
}

impl Deref for Fleet {
    type Target = Objects;

    fn deref(&self) -> &Objects {
        &self.objects
    }
}

impl DerefMut for Fleet {
    fn deref_mut(&mut self) -> &mut Objects {
        &mut self.objects
    }
}
