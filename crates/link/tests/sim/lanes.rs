//! Further connections of a link: when they open, what moves onto them, and what their loss costs.

use std::sync::Arc;

use selvedge_link::limits::{BULK_LANES, MAX_LANES, WAIT_FOR_LINK};
use selvedge_link::wire::{Frame, Hello, Instance, Intent, Open};
use selvedge_link::{Access, LinkError, Reason};
use selvedge_model::policy::{Denial, Place, Role, Stamp};

use crate::fixtures::{Sites, WEB, enforce, permissive_policy, service, sites, sites_over};
use crate::world::{BOTH_WAYS, Line, Outcome, Puppet, Script, World, millis, seconds};

const CLEAN: Line =
    Line { delay: millis(25), bytes_per_second: 250_000, buffer: 32_000, ..Line::LAN };
const LOSSY: Line = Line { loss: 5, ..CLEAN };
const DOWNLOAD: Script = Script::sending(5_000_000);

/// Downloads and chatty streams that have run for a while. Returns the clients of each kind.
fn busy(hubs: u16, line: Line, counts: [usize; 2]) -> (World, Sites, [Vec<usize>; 2]) {
    let (mut world, sites) = sites_over(hubs, line, DOWNLOAD);
    let scripts = [(Script::BRIEF, DOWNLOAD), (Script::steady(20), Script::steady(20))];
    let clients = [0, 1].map(|kind| {
        let (client, backend) = scripts[kind];
        world.routers[sites.server].backend.scripts = vec![Some(backend)];
        let connect = |_| world.connect(sites.opener, WEB, client);
        let clients = (0..counts[kind]).map(connect).collect();
        world.run(millis(500));
        clients
    });
    world.run(seconds(8));
    (world, sites, clients)
}

#[test]
fn downloads_get_a_lane_each_chatty_streams_spread_and_nothing_is_sent_twice() {
    let (mut world, sites, [_, chatty]) = busy(1, LOSSY, [8, 20]);
    let lanes = world.routers[sites.opener].lanes();
    assert_eq!(lanes, world.routers[sites.hubs[0]].lanes());
    assert_eq!(lanes[..BULK_LANES], [1; BULK_LANES]);
    assert!(lanes.len() == 14 && lanes[13] <= 3, "{lanes:?}");

    let moves = world.tap.moves;
    chatty.iter().for_each(|it| world.parties[*it].longest_pause = millis(0));
    world.run(seconds(5));
    assert_eq!(world.tap.moves, moves, "streams never came to rest");
    // Their own pace, and one lost segment.
    assert!(chatty.iter().all(|it| world.parties[*it].longest_pause <= millis(170)));
    world.assert_all_complete();
    assert_eq!(world.tap.resumes(), 0);
}

#[test]
fn a_clean_link_and_a_lone_download_need_no_lane() {
    for (line, counts) in
        [(Line { bytes_per_second: 10_000_000, ..CLEAN }, [0, 20]), (LOSSY, [1, 0])]
    {
        let (world, sites, _) = busy(1, line, counts);
        assert_eq!(world.lanes_dialled(sites.near[0]), 0);
    }
}

#[test]
fn idle_streams_come_home_and_the_link_is_one_connection_again() {
    let quiet = Script { finish_after: seconds(200), ..Script::sending(2_000_000) };
    let (mut world, sites) = sites_over(1, LOSSY, quiet);
    for _ in 0..3 {
        world.connect(sites.opener, WEB, Script::BRIEF);
    }
    world.run_until(seconds(10), |world| world.routers[sites.opener].lanes() == [1; 3]);
    world.run(seconds(60));
    for router in [sites.opener, sites.hubs[0]] {
        assert_eq!(world.routers[router].lanes(), [0; 0]);
    }
    assert_eq!(world.routers[sites.opener].census().legs, 3);
    world.assert_all_complete();
    assert_eq!(world.tap.resumes(), 0);
}

#[test]
fn a_lane_that_is_reset_or_falls_silent_costs_only_its_own_stream_a_pause() {
    for is_silent in [false, true] {
        let (mut world, sites, [downloads, _]) = busy(1, LOSSY, [4, 0]);
        downloads.iter().for_each(|it| world.parties[*it].longest_pause = millis(0));
        match is_silent {
            true => world.lose_lane(sites.near[0], 0, BOTH_WAYS),
            false => world.reset_lane(sites.near[0], 0),
        }
        world.assert_all_complete();
        assert_eq!((world.tap.resumes(), world.routers[sites.opener].links_made), (1, 1));
        assert!(downloads.iter().all(|it| world.parties[*it].longest_pause < seconds(5)));
    }
}

#[test]
fn streams_on_lanes_leave_a_frozen_hub_as_soon_as_others_and_wait_for_their_only_one() {
    for (hubs, frozen_for, longest_pause) in [(2, 60, 4), (1, 15, 16)] {
        let (mut world, sites, [downloads, _]) = busy(hubs, LOSSY, [4, 0]);
        assert_eq!(world.routers[sites.opener].lanes(), [1; 4]);
        world.freeze(sites.hubs[0]);
        world.run(seconds(frozen_for));
        world.thaw(sites.hubs[0]);
        world.assert_all_complete();
        assert_eq!(world.tap.resumes(), if hubs == 1 { 0 } else { 4 });
        assert!(
            downloads.iter().all(|it| world.parties[*it].longest_pause < seconds(longest_pause))
        );
    }
}

#[test]
fn a_revoked_node_s_streams_on_lanes_end_at_once() {
    let (mut world, sites, [downloads, _]) = busy(1, LOSSY, [4, 0]);
    let mut policy = permissive_policy(&world);
    policy.services.insert(WEB.into(), service(Place::Node("server".into())));
    enforce(&mut world, &policy);
    policy.nodes.remove("opener");
    world.configure(sites.hubs[0], |settings| settings.access = Access::Policy(Arc::new(policy)));
    for client in downloads {
        let outcome = world.outcome(world.backend_of(client), millis(100));
        assert_eq!(outcome, Outcome::Failed(Reason::Denied(Denial::UnknownNode)));
    }
    assert_eq!(world.routers[sites.hubs[0]].lanes(), [0; 0]);
}

#[test]
fn lanes_that_never_come_are_asked_for_ever_more_seldom() {
    let (mut world, sites) = sites_over(1, LOSSY, Script::sending(15_000_000));
    world.refuse_lanes(sites.near[0]);
    for _ in 0..2 {
        world.connect(sites.opener, WEB, Script::BRIEF);
    }
    world.assert_all_complete();
    assert!(world.clock > seconds(120));
    assert!((2..=2 * 9).contains(&world.lanes_dialled(sites.near[0])));
}

/// A hub, and a puppet linked to it that has a stream on channel 3.
fn with_puppet(backend: Script) -> (World, Sites, usize) {
    let (mut world, sites) = sites(1, backend);
    world.connect(sites.opener, WEB, Script::steady(60));
    world.run(millis(100));
    let puppet = world.puppet(sites.hubs[0], "guest", Role::Edge);
    let open = Open { intent: Intent::Dial, stamp: Stamp::default(), ..world.tap.opens[0].clone() };
    world.say(puppet, [Frame::Open { channel: 3, open }]);
    world.run(millis(100));
    (world, sites, puppet)
}

/// Connects with the certificate of `name`, and claims to be a lane of the guest's link.
fn lane(world: &mut World, hub: usize, name: &str, sender: Instance) -> usize {
    let lane = world.mute_puppet(hub, name, Role::Edge);
    let hello = Hello { features: vec!["lane".into()], sender, ..Puppet::hello(name, Role::Edge) };
    world.say(lane, [Frame::Hello(hello)]);
    lane
}

#[test]
fn only_the_link_s_own_key_and_run_may_add_lanes_and_only_so_many() {
    let ((mut world, sites, _), guest) =
        (with_puppet(Script::steady(60)), Puppet::instance("guest"));
    for (name, boot) in [("thief", 1), ("guest", 2)] {
        let lane = lane(&mut world, sites.hubs[0], name, Instance { boot, ..guest.clone() });
        assert_eq!(world.puppets[lane].closed, Some(LinkError::NoMain));
    }
    for count in 1..=MAX_LANES + 1 {
        let lane = lane(&mut world, sites.hubs[0], "guest", guest.clone());
        assert_eq!(world.puppets[lane].closed.is_some(), count > MAX_LANES);
    }
}

#[test]
fn a_lane_takes_no_open_and_no_routes() {
    let (mut world, sites, _) = with_puppet(Script::steady(60));
    let open = Frame::Open { channel: 3, open: world.tap.opens[0].clone() };
    for frame in [open, Frame::Offer(WEB.into(), true), Frame::Want(WEB.into(), true)] {
        let lane = lane(&mut world, sites.hubs[0], "guest", Puppet::instance("guest"));
        world.say(lane, [frame]);
        assert!(matches!(world.puppets[lane].closed, Some(LinkError::Violation(_))));
    }
}

#[test]
fn a_ticket_works_only_on_its_own_link_and_not_for_long() {
    let (mut world, sites, guest) = with_puppet(Script::steady(60));
    world.say(guest, [Frame::Leave { channel: 3 }]);
    let Some(&Frame::Left { ticket, .. }) = world.puppets[guest].heard.last() else { panic!() };
    let thief = world.puppet(sites.hubs[0], "thief", Role::Edge);
    world.say(thief, [Frame::Enter { channel: 3, ticket }]);
    let broken = Frame::Close { channel: 3, reason: Reason::Broken };
    assert!(world.puppets[thief].heard.contains(&broken));
    assert!(!world.puppets[guest].heard.contains(&broken));
    world.run(WAIT_FOR_LINK + seconds(1));
    assert!(world.puppets[guest].heard.contains(&broken));
}

#[test]
fn a_stream_that_is_reset_between_two_lanes_says_its_last_words_on_the_new_one() {
    let last = Script {
        write_after: seconds(1),
        abort_after: Some(seconds(2)),
        finish_after: seconds(9),
        ..Script::BRIEF
    };
    let (mut world, _, guest) = with_puppet(last);
    world.say(guest, [Frame::Leave { channel: 3 }]);
    let Some(&Frame::Left { ticket, .. }) = world.puppets[guest].heard.last() else { panic!() };
    world.run(seconds(3));
    world.say(guest, [Frame::Enter { channel: 5, ticket }]);
    let Puppet { heard, data, .. } = &world.puppets[guest];
    assert_eq!(data, &[(5, 102)]);
    assert_eq!(heard.last(), Some(&Frame::Close { channel: 5, reason: Reason::Reset }));
}

#[test]
fn a_close_on_a_lane_counts_although_the_link_s_goodbye_overtakes_it() {
    let (mut world, sites, guest) = with_puppet(Script::steady(60));
    let [used, silent] =
        [(); 2].map(|()| lane(&mut world, sites.hubs[0], "guest", Puppet::instance("guest")));
    world.say(guest, [Frame::Leave { channel: 3 }]);
    let Some(&Frame::Left { ticket, .. }) = world.puppets[guest].heard.last() else { panic!() };
    world.say(used, [Frame::Enter { channel: 3, ticket }]);
    world.say(guest, [Frame::Goodbye("stopping".into())]);
    world.say(used, [Frame::Close { channel: 3, reason: Reason::Reset }]);
    let backend = world.parties.len() - 1;
    assert_eq!(world.outcome(backend, millis(100)), Outcome::Failed(Reason::Reset));
    world.run_until(seconds(3), |world| world.puppets[silent].closed.is_some());
}

#[test]
fn windows_do_not_chase_the_queue_that_lanes_make() {
    let deep = Line { buffer: 10_000_000, ..CLEAN };
    let (mut world, sites) = sites_over(1, deep, Script::sending(1 << 40));
    world.share_speed(sites.near[0]);
    for _ in 0..4 {
        world.connect(sites.opener, WEB, Script::BRIEF);
    }
    world.run(seconds(60));
    assert_eq!(world.routers[sites.opener].lanes(), [1; 4]);
    assert!(world.routers[sites.opener].census().largest_budget < CLEAN.bytes_per_second / 4);
}

#[test]
fn every_burst_of_downloads_gets_its_lanes() {
    let (mut world, sites) = sites_over(1, LOSSY, Script::sending(1_000_000));
    for _ in 0..12 {
        for _ in 0..2 {
            world.connect(sites.opener, WEB, Script::BRIEF);
        }
        world.run_until(seconds(5), |world| world.routers[sites.opener].lanes() == [1; 2]);
        world.run_until(seconds(60), |world| world.routers[sites.opener].lanes().is_empty());
    }
}
