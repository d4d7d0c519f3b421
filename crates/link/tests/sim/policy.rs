//! Each rule of the policy, as routers enforce it on each other.

use selvedge_link::wire::{Frame, Intent, Open};
use selvedge_link::{Access, LinkError, Reason};
use selvedge_model::policy::{Denial, NodeEntry, Place, Policy, Role, ServiceEntry, TenantEntry};

use crate::fixtures::{Sites, WEB, admit, enforce, enforce_on, permissive_policy, service, sites};
use crate::world::{Outcome, Script, World, millis, seconds};

type Change = fn(&mut Policy);

/// The opener, the server and [`WEB`] are all of tenant `acme`.
fn governed() -> (World, Sites, Policy) {
    let (mut world, sites) = sites(1, Script::steady(5));
    let mut policy = permissive_policy(&world);
    let web = ServiceEntry { tenant: Some("acme".into()), ..service(Place::Node("server".into())) };
    policy.services.insert(WEB.into(), web);
    for name in ["opener", "server"] {
        node(&mut policy, name).tenant = Some("acme".into());
    }
    enforce(&mut world, &policy);
    world.run(millis(100));
    (world, sites, policy)
}

fn node<'a>(policy: &'a mut Policy, name: &str) -> &'a mut NodeEntry {
    policy.nodes.get_mut(name).expect("it is listed")
}

fn web(policy: &mut Policy) -> &mut ServiceEntry {
    policy.services.get_mut(WEB).expect("it is listed")
}

fn attempt(world: &mut World, opener: usize) -> Outcome {
    let client = world.connect(opener, WEB, Script::BRIEF);
    world.outcome(client, seconds(10))
}

fn denied(denial: Denial) -> Outcome {
    Outcome::Failed(Reason::Denied(denial))
}

#[test]
fn a_link_needs_a_listed_node_with_a_current_key_and_the_right_role() {
    let (mut world, sites, mut policy) = governed();
    admit(&mut policy, "rekeyed", Role::Edge);
    node(&mut policy, "rekeyed").keys = ["another".into()].into();
    enforce(&mut world, &policy);
    for (name, role, denial) in [
        ("stranger", Role::Edge, Denial::UnknownNode),
        ("rekeyed", Role::Edge, Denial::RetiredKey),
        ("opener", Role::Interior, Denial::NotInterior),
    ] {
        let puppet = world.puppet(sites.hubs[0], name, role);
        assert_eq!(world.puppets[puppet].closed, Some(LinkError::Denied(denial)));
    }
    assert_eq!(attempt(&mut world, sites.opener), Outcome::Clean);
}

#[test]
fn a_node_cannot_take_another_s_name_and_a_dialler_checks_its_upstream() {
    let (mut world, sites, _) = governed();
    let hub = sites.hubs[0];
    for (liar, judge) in [(sites.opener, hub), (hub, sites.opener)] {
        let forged = world.routers[sites.server].certificate.clone();
        let own = std::mem::replace(&mut world.routers[liar].certificate, forged);
        world.reset(sites.near[0]);
        world.run(seconds(2));
        let refusal = LinkError::NotCertified(world.routers[liar].id.clone());
        assert!(world.routers[judge].closures.contains(&refusal));
        world.routers[liar].certificate = own;
    }
}

#[test]
fn a_router_whose_policy_is_missing_keeps_no_link() {
    let (mut world, sites, policy) = governed();
    world.configure(sites.hubs[0], |settings| settings.access = Access::Missing);
    world.run(seconds(3));
    assert_eq!(world.routers[sites.hubs[0]].links_made, 2);
    assert_eq!(attempt(&mut world, sites.opener), Outcome::Failed(Reason::NoLink));
    enforce(&mut world, &policy);
    assert_eq!(attempt(&mut world, sites.opener), Outcome::Clean);
}

#[test]
fn an_offer_that_comes_before_its_policy_is_held_and_judged_again() {
    let (mut world, sites, mut policy) = governed();
    world.serve(sites.server, "new", Script::BRIEF);
    world.listen(sites.opener, "new");
    policy.services.insert("new".into(), web(&mut policy.clone()).clone());
    enforce_on(&mut world, sites.opener, &policy);
    enforce_on(&mut world, sites.server, &policy);
    world.run(seconds(1));
    assert!(!world.routers[sites.opener].node().is_routed(&"new".into()));

    enforce_on(&mut world, sites.hubs[0], &policy);
    world.run(millis(10));
    world.connect(sites.opener, "new", Script::BRIEF);
    world.assert_all_complete();
}

#[test]
fn an_edge_that_ignores_the_policy_can_neither_serve_nor_dial() {
    let (mut world, sites, mut policy) = governed();
    let rogue = world.edge("rogue");
    admit(&mut policy, "rogue", Role::Edge);
    enforce_on(&mut world, sites.hubs[0], &policy);
    world.link(rogue, sites.hubs[0]);
    assert_eq!(attempt(&mut world, rogue), denied(Denial::NamespaceNotAllowed));

    world.serve(rogue, WEB, Script::BRIEF);
    world.run(seconds(1));
    for _ in 0..3 {
        assert_eq!(attempt(&mut world, sites.opener), Outcome::Clean);
        assert_eq!(world.tap.last_trail()[2], sites.server);
    }
}

#[test]
fn the_first_interior_stamps_the_namespace_and_the_backend_s_router_checks_it() {
    let (mut world, sites, mut policy) = governed();
    // The opener still claims `acme`. Its hub knows better, and thinks that `guest` is allowed.
    node(&mut policy, "opener").tenant = Some("guest".into());
    let hospitable =
        TenantEntry { extra_allowed_namespaces: ["guest".into()].into(), ..Default::default() };
    policy.tenants.insert("acme".into(), hospitable);
    enforce_on(&mut world, sites.hubs[0], &policy);
    assert_eq!(attempt(&mut world, sites.opener), denied(Denial::NamespaceNotAllowed));
    let stamps: Vec<_> = world.tap.opens.iter().map(|open| open.stamp.tenant.clone()).collect();
    assert_eq!(stamps, [Some("acme".into()), Some("guest".into())]);

    enforce_on(&mut world, sites.server, &policy);
    assert_eq!(attempt(&mut world, sites.opener), Outcome::Clean);
}

#[test]
fn a_gateway_may_dial_the_gateway_s_targets_and_nothing_else() {
    let (mut world, sites, mut policy) = governed();
    (node(&mut policy, "opener").tenant, node(&mut policy, "opener").gateway) = (None, true);
    enforce(&mut world, &policy);
    assert_eq!(attempt(&mut world, sites.opener), denied(Denial::NamespaceNotAllowed));
    web(&mut policy).gateway_target = true;
    enforce(&mut world, &policy);
    assert_eq!(attempt(&mut world, sites.opener), Outcome::Clean);
}

#[test]
fn withdrawing_access_on_the_hub_alone_resets_both_ends() {
    let withdrawals: [(Change, Denial); 6] = [
        (|policy| node(policy, "opener").tags.clear(), Denial::NoListener),
        (|policy| node(policy, "opener").tenant = None, Denial::NamespaceNotAllowed),
        (|policy| node(policy, "opener").keys.clear(), Denial::RetiredKey),
        (|policy| drop(policy.nodes.remove("server")), Denial::UnknownNode),
        (|policy| web(policy).backend = Place::DefaultHub, Denial::NotBackend),
        (|policy| policy.services.clear(), Denial::NoListener),
    ];
    for (withdraw, denial) in withdrawals {
        let (mut world, sites, mut policy) = governed();
        world.connect(sites.opener, WEB, Script::steady(5));
        world.run(seconds(1));
        withdraw(&mut policy);
        enforce_on(&mut world, sites.hubs[0], &policy);
        world.run(millis(10));
        let outcomes: Vec<_> = world.parties.iter().map(|party| party.outcome).collect();
        assert_eq!(outcomes, [Some(denied(denial)); 2]);
        world.assert_nothing_left();
    }
}

#[test]
fn removing_the_listener_or_the_connector_resets_both_ends() {
    for side in 0..2 {
        let (mut world, sites, _) = governed();
        world.connect(sites.opener, WEB, Script::steady(5));
        world.run(seconds(1));
        world.configure([sites.opener, sites.server][side], |settings| {
            settings.listens.clear();
            settings.serves.clear();
        });
        world.run(millis(10));
        let outcomes: Vec<_> = world.parties.iter().map(|party| party.outcome).collect();
        assert_eq!(outcomes, [Some(Outcome::Failed(Reason::Withdrawn)); 2]);
    }
}

#[test]
fn a_stream_whose_access_went_while_it_had_no_path_does_not_resume() {
    let (mut world, sites, mut policy) = governed();
    let client = world.connect(sites.opener, WEB, Script::steady(5));
    world.run(seconds(1));
    world.kill(sites.hubs[0]);
    world.run(millis(10));
    let received = world.parties[world.backend_of(client)].received;
    node(&mut policy, "opener").tags.clear();
    enforce_on(&mut world, sites.hubs[0], &policy);
    world.start(sites.hubs[0]);
    assert_eq!(world.outcome(client, seconds(31)), Outcome::Failed(Reason::GraceExpired));
    world.assert_nothing_left();
    assert_eq!(world.parties[world.backend_of(client)].received, received);
}

#[test]
fn a_dial_or_resume_sent_without_a_route_is_judged_all_the_same() {
    let (mut world, sites, mut policy) = governed();
    attempt(&mut world, sites.opener);
    let allowed = world.tap.opens[0].clone();
    admit(&mut policy, "rogue", Role::Edge);
    enforce(&mut world, &policy);
    let rogue = world.puppet(sites.hubs[0], "rogue", Role::Edge);
    for intent in [Intent::Dial, Intent::Resume { epoch: 1, received: 0 }] {
        world.puppets[rogue].heard.clear();
        world.say(rogue, [Frame::Open { channel: 1, open: Open { intent, ..allowed.clone() } }]);
        let reason = Reason::Denied(Denial::NamespaceNotAllowed);
        assert_eq!(world.puppets[rogue].heard, [Frame::Close { channel: 1, reason }]);
    }
}

#[test]
fn other_changes_disturb_nothing() {
    let (mut world, sites, mut policy) = governed();
    let client = world.connect(sites.opener, WEB, Script::steady(5));
    let changes: [Change; 4] = [
        |policy| admit(policy, "newcomer", Role::Edge),
        |policy| node(policy, "opener").keys.extend(["next key".into()]),
        |policy| policy.services.extend([("other".into(), service(Place::DefaultHub))]),
        |policy| {
            node(policy, "opener").tags.clear();
            web(policy).exposed_on.insert("opener".into());
        },
    ];
    for change in changes {
        world.run(millis(500));
        change(&mut policy);
        enforce(&mut world, &policy);
    }
    world.listen(sites.opener, "other");
    world.configure(sites.server, |settings| settings.max_age = seconds(9));
    world.assert_all_complete();
    assert_eq!((world.tap.resumes(), world.routers[sites.hubs[0]].links_made), (0, 2));
    assert!(world.parties[client].longest_pause <= millis(110));
}
