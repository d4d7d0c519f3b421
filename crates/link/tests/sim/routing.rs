//! Which path and which server a stream gets.

use selvedge_link::Reason;
use selvedge_link::limits::{EXPIRY_SWEEP, MAX_HOPS, WAIT_FOR_LINK};
use selvedge_model::policy::Role;

use crate::fixtures::{WEB, sites};
use crate::world::{BOTH_WAYS, Line, NEITHER_WAY, Outcome, Script, World, millis, seconds};

fn interiors(world: &mut World, count: usize) {
    for index in 0..count {
        world.interior(&format!("interior-{index}"));
    }
}

/// Runs one exchange, and returns the routers that it crossed.
#[track_caller]
fn trail(world: &mut World, opener: usize) -> Vec<usize> {
    let client = world.connect(opener, WEB, Script::BRIEF);
    assert_eq!(world.outcome(client, seconds(5)), Outcome::Clean);
    world.tap.last_trail().to_vec()
}

/// A hub, router 0, with edges 1, 2… that serve at the given costs. The last router opens.
fn star(costs: &[u16]) -> (World, usize) {
    let mut world = World::new(0);
    let hub = world.interior("hub");
    for (index, &cost) in costs.iter().enumerate() {
        let server = world.edge(&format!("server-{index}"));
        world.link_over(server, hub, Line { cost, ..Line::LAN });
        world.serve(server, WEB, Script::BRIEF);
    }
    let opener = world.edge("opener");
    world.link(opener, hub);
    world.run(seconds(1));
    (world, opener)
}

#[test]
fn the_cheapest_path_wins_over_the_shortest_and_is_taken_again_when_it_returns() {
    let mut world = World::new(0);
    interiors(&mut world, 4);
    world.link_over(0, 3, Line { cost: 4, ..Line::LAN });
    let [_, middle, _] = [(0, 1), (2, 1), (2, 3)].map(|(from, to)| world.link(from, to));
    world.serve(3, WEB, Script::BRIEF);
    world.run(seconds(1));
    assert_eq!(trail(&mut world, 0), [0, 1, 2, 3]);

    world.reset(middle);
    world.run(millis(20));
    assert_eq!(trail(&mut world, 0), [0, 3]);
    world.run(seconds(2));
    assert_eq!(trail(&mut world, 0), [0, 1, 2, 3]);
}

#[test]
fn an_edge_prefers_its_cheaper_upstream() {
    let (mut world, sites) = sites(3, Script::BRIEF);
    assert_eq!(trail(&mut world, sites.opener)[1], sites.hubs[0]);
    world.kill(sites.hubs[0]);
    assert_eq!(trail(&mut world, sites.opener)[1], sites.hubs[1]);
}

#[test]
fn an_edge_carries_no_transit() {
    let mut world = World::new(0);
    interiors(&mut world, 2);
    let edge = world.edge("edge");
    world.link(edge, 0);
    world.link(edge, 1);
    world.serve(1, WEB, Script::BRIEF);
    world.listen(edge, WEB);
    world.run(seconds(1));
    assert_eq!(trail(&mut world, edge), [edge, 1]);
    let client = world.connect(0, WEB, Script::BRIEF);
    assert_eq!(world.outcome(client, seconds(1)), Outcome::Failed(Reason::NoConnector));
}

#[test]
fn the_nearest_servers_take_streams_in_turn() {
    let (mut world, opener) = star(&[1, 1, 2, 1]);
    let servers: Vec<usize> = (0..6).map(|_| trail(&mut world, opener)[2]).collect();
    assert_eq!(servers, [2, 4, 1, 2, 4, 1]);
}

#[test]
fn a_refusal_moves_the_request_to_the_next_server_and_the_last_refusal_resets_it() {
    let (mut world, opener) = star(&[1, 2, 3]);
    for refusing in [1, 2] {
        world.routers[refusing].backend.scripts = vec![None];
        assert_eq!(trail(&mut world, opener)[2], refusing + 1);
    }
    world.routers[3].backend.scripts = vec![None];
    let client = world.connect(opener, WEB, Script::BRIEF);
    assert_eq!(world.outcome(client, seconds(1)), Outcome::Failed(Reason::BackendRefused));
    world.assert_nothing_left();
}

#[test]
fn a_node_serves_itself_without_any_link() {
    let mut world = World::new(0);
    let edge = world.edge("alone");
    world.serve(edge, WEB, Script::sending(3_000_000));
    let client = world.connect(edge, WEB, Script::sending(3_000_000));
    world.assert_all_complete();
    assert!(world.parties[client].ended < millis(10));
}

#[test]
fn a_client_waits_a_while_for_a_link_but_not_for_a_connector() {
    let (mut world, sites) = sites(1, Script::BRIEF);
    let client = world.connect(sites.opener, "unserved", Script::BRIEF);
    assert_eq!(world.outcome(client, seconds(1)), Outcome::Failed(Reason::NoConnector));

    world.reset(sites.near[0]);
    world.run(millis(1));
    world.block(sites.near[0], BOTH_WAYS);
    let early = world.connect(sites.opener, WEB, Script::BRIEF);
    world.run(seconds(2));
    let late = world.connect(sites.opener, WEB, Script::BRIEF);
    assert_eq!(world.outcome(early, seconds(4)), Outcome::Failed(Reason::NoLink));
    assert!(world.clock - world.parties[early].began >= WAIT_FOR_LINK);
    world.block(sites.near[0], NEITHER_WAY);
    assert_eq!(world.outcome(late, seconds(2)), Outcome::Clean);
}

#[test]
fn a_tree_of_140_interiors_routes_from_leaf_to_leaf() {
    let mut world = World::new(0);
    interiors(&mut world, 140);
    for child in 1..140 {
        world.link(child, (child - 1) / 12);
    }
    world.serve(139, WEB, Script::BRIEF);
    world.run(millis(100));
    assert_eq!(trail(&mut world, 13), [13, 1, 0, 11, 139]);
}

#[test]
fn a_stream_crosses_as_many_interiors_as_the_hop_limit_and_no_more() {
    let mut world = World::new(0);
    interiors(&mut world, MAX_HOPS + 1);
    for next in 1..=MAX_HOPS {
        world.link(next, next - 1);
    }
    let server = world.edge("server");
    world.link(server, 0);
    world.serve(server, WEB, Script::BRIEF);
    world.run(millis(500));
    assert_eq!(trail(&mut world, MAX_HOPS - 1).len(), MAX_HOPS + 1);
    let client = world.connect(MAX_HOPS, WEB, Script::BRIEF);
    assert_eq!(world.outcome(client, seconds(6)), Outcome::Failed(Reason::NoRoute));
}

#[test]
fn a_restarted_interior_withdraws_what_its_last_run_offered() {
    let mut world = World::new(0);
    interiors(&mut world, 3);
    world.link(0, 1);
    world.link(2, 1);
    world.serve(2, WEB, Script::BRIEF);
    world.run(seconds(1));
    assert!(world.routers[0].node().is_routed(&WEB.into()));
    world.kill(2);
    world.configure(2, |settings| settings.serves = ["other".into()].into());
    world.start(2);
    world.run(seconds(2));
    assert!(world.routers[0].node().is_routed(&"other".into()));
    assert!(!world.routers[0].node().is_routed(&WEB.into()));
}

#[test]
fn an_interior_that_was_an_edge_for_a_while_offers_only_what_it_serves_now() {
    let mut world = World::new(0);
    interiors(&mut world, 2);
    world.link(1, 0);
    world.serve(1, WEB, Script::BRIEF);
    world.run(seconds(1));
    world.configure(1, |settings| settings.role = Role::Edge);
    world.configure(1, |settings| settings.serves = ["other".into()].into());
    world.run(seconds(2));
    world.configure(1, |settings| settings.role = Role::Interior);
    world.run(seconds(2));
    assert!(world.routers[0].node().is_routed(&"other".into()));
    assert!(!world.routers[0].node().is_routed(&WEB.into()));
}

#[test]
fn unused_routes_and_the_pages_of_a_lost_interior_are_dropped() {
    let (mut world, opener) = star(&[1]);
    let before = [0, opener].map(|router| world.routers[router].census().addresses);
    let other = world.interior("other");
    world.link(other, 0);
    world.serve(other, "elsewhere", Script::BRIEF);
    trail(&mut world, opener);
    world.run(seconds(1));
    world.kill(other);
    world.run(seconds(1));
    let with_its_pages = world.routers[0].census().link_state;
    assert_eq!(world.routers[opener].census().addresses, before[1] + 1);

    world.run(3 * EXPIRY_SWEEP);
    assert_eq!([0, opener].map(|router| world.routers[router].census().addresses), before);
    // Two pages, each with one entry.
    assert_eq!(world.routers[0].census().link_state, with_its_pages - 4);
}

#[test]
fn an_interior_that_returns_is_made_known_again_to_those_that_dropped_its_pages() {
    let mut world = World::new(0);
    // Their sweeps fall half a period apart, so one still has pages that the other has dropped.
    let far = world.interior("far");
    world.run(EXPIRY_SWEEP / 2);
    let (near, server) = (world.interior("near"), world.interior("server"));
    world.link(far, near);
    let cable = world.link(server, near);
    world.serve(server, WEB, Script::BRIEF);
    world.run(seconds(1));
    world.reset(cable);
    world.run(millis(1));
    world.block(cable, BOTH_WAYS);
    world.run(EXPIRY_SWEEP * 7 / 4);
    assert!(world.routers[far].census().link_state < world.routers[near].census().link_state);
    world.block(cable, NEITHER_WAY);
    world.run(seconds(2));
    assert_eq!(trail(&mut world, far), [far, near, server]);
}
