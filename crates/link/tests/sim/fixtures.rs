//! Small fleets and policies that many tests start from.

use std::collections::BTreeSet;
use std::sync::Arc;

use selvedge_link::Access;
use selvedge_model::policy::{NodeEntry, Place, Policy, Role, ServiceEntry, TAG_ALL};

use crate::world::{Line, Script, World, key_of, seconds};

pub const WEB: &str = "web";

/// An edge that opens and an edge that serves [`WEB`], each linked to every hub. Each hub costs
/// more than the one before it.
pub struct Sites {
    pub opener: usize,
    pub server: usize,
    pub hubs: Vec<usize>,
    /// By hub, the opener's cables and the server's.
    pub near: Vec<usize>,
    pub far: Vec<usize>,
}

pub fn sites(hubs: u16, backend: Script) -> (World, Sites) {
    sites_over(hubs, Line::LAN, backend)
}

/// Only the opener's cables are of the given kind.
pub fn sites_over(hubs: u16, line: Line, backend: Script) -> (World, Sites) {
    let mut world = World::new(0);
    let (opener, server) = (world.edge("opener"), world.edge("server"));
    let mut sites = Sites { opener, server, hubs: Vec::new(), near: Vec::new(), far: Vec::new() };
    for index in 0..hubs {
        let hub = world.interior(&format!("hub-{index}"));
        sites.hubs.push(hub);
        sites.near.push(world.link_over(opener, hub, Line { cost: index + 1, ..line }));
        sites.far.push(world.link(server, hub));
    }
    world.serve(server, WEB, backend);
    world.listen(opener, WEB);
    world.run(seconds(1) + 6 * line.delay);
    (world, sites)
}

/// Sites with one stream that is busy both ways for a minute. Also returns its client and backend.
pub fn flowing(hubs: u16) -> (World, Sites, [usize; 2]) {
    let (mut world, sites) = sites(hubs, Script::steady(60));
    let client = world.connect(sites.opener, WEB, Script::steady(60));
    world.run(seconds(1));
    let ends = [client, world.backend_of(client)];
    (world, sites, ends)
}

/// Lists every router, and lets each dial any Service that is then added.
pub fn permissive_policy(world: &World) -> Policy {
    let mut policy = Policy::default();
    for router in &world.routers {
        admit(&mut policy, router.id.as_str(), router.settings.role);
    }
    policy
}

pub fn admit(policy: &mut Policy, name: &str, role: Role) {
    let entry = NodeEntry {
        role,
        tenant: None,
        tags: BTreeSet::from([TAG_ALL.to_owned()]),
        keys: BTreeSet::from([key_of(&name.into())]),
        default_hub: false,
        gateway: false,
    };
    policy.nodes.insert(name.into(), entry);
}

pub fn service(backend: Place) -> ServiceEntry {
    ServiceEntry {
        tenant: None,
        tags: BTreeSet::new(),
        backend,
        bridge: Place::DefaultHub,
        exposed_on: BTreeSet::new(),
        gateway_target: false,
        proxy_protocol: false,
    }
}

pub fn enforce(world: &mut World, policy: &Policy) {
    for router in 0..world.routers.len() {
        enforce_on(world, router, policy);
    }
}

pub fn enforce_on(world: &mut World, router: usize, policy: &Policy) {
    world.configure(router, |settings| settings.access = Access::Policy(Arc::new(policy.clone())));
}
