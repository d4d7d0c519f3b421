//! A process that passes its run on, and a second run that claims a node's place.

use selvedge_link::{DamagedSnapshot, LinkError, Node};

use crate::fixtures::{WEB, flowing, sites};
use crate::world::{Outcome, Script, millis, seconds};

#[test]
fn streams_and_new_clients_outlive_handovers_of_every_node() {
    let (mut world, sites, _) = flowing(1);
    let stalled = Script { read_after: seconds(100), ..Script::sending(300_000) };
    world.connect(sites.opener, WEB, stalled);
    for round in 0..30 {
        world.connect(sites.opener, WEB, Script::BRIEF);
        world.run(millis(round % 4));
        world.hand_over(
            [sites.opener, sites.hubs[0], sites.server][round as usize % 3],
            round % 2 == 0,
        );
        for _ in 0..4 {
            world.connect(sites.opener, WEB, Script::BRIEF);
            world.run(millis(400));
        }
    }
    world.assert_all_complete();
}

#[test]
fn a_stream_between_two_sockets_of_one_node_is_handed_over_too() {
    let (mut world, sites) = sites(1, Script::steady(5));
    world.listen(sites.server, WEB);
    world.connect(sites.server, WEB, Script::steady(5));
    world.run(seconds(1));
    world.hand_over(sites.server, true);
    world.assert_all_complete();
}

#[test]
fn a_snapshot_that_does_not_fit_its_bytes_is_refused() {
    let (world, sites, _) = flowing(1);
    let router = &world.routers[sites.opener];
    for change in [|bytes: &mut Vec<u8>| bytes.push(0), |bytes: &mut Vec<u8>| bytes.truncate(1)] {
        let (snapshot, mut bytes) = router.node().snapshot();
        change(&mut bytes);
        let restored = Node::restore(snapshot, &bytes, router.settings.clone(), world.now());
        assert_eq!(restored.err(), Some(DamagedSnapshot));
    }
}

#[test]
fn a_copy_of_a_linked_node_is_refused_until_that_node_is_gone() {
    let (mut world, sites, _) = flowing(1);
    let copy = world.edge("server");
    world.serve(copy, WEB, Script::BRIEF);
    world.link(copy, sites.hubs[0]);
    world.assert_all_complete();
    let closures = &world.routers[sites.hubs[0]].closures;
    assert!(!closures.is_empty());
    assert!(closures.iter().all(|error| *error == LinkError::Duplicate("server".into())));
    assert_eq!((world.routers[copy].links_made, world.tap.resumes()), (0, 0));

    world.power_off(sites.server);
    world.run_until(millis(2200), |world| world.routers[copy].links_made == 1);
    let client = world.connect(sites.opener, WEB, Script::BRIEF);
    assert_eq!(world.outcome(client, seconds(1)), Outcome::Clean);
}
