//! Quick to leave a silent link, slow to drop a slow one, and quiet when idle.

use selvedge_link::LinkError;
use selvedge_link::limits::{DEAD_AFTER, IDLE_BEAT};

use crate::fixtures::{WEB, flowing, sites, sites_over};
use crate::world::{BOTH_WAYS, Line, NEITHER_WAY, Script, World, millis, seconds};

#[test]
fn a_stream_leaves_a_silent_hub_or_link_within_four_seconds() {
    for silence in 0..3 {
        let (mut world, sites, ends) = flowing(2);
        match silence {
            0 => world.freeze(sites.hubs[0]),
            1 => world.block(sites.near[0], BOTH_WAYS),
            _ => world.block(sites.far[0], BOTH_WAYS),
        }
        world.run(seconds(10));
        world.thaw(sites.hubs[0]);
        world.assert_all_complete();
        for pause in ends.map(|end| world.parties[end].longest_pause) {
            assert!((seconds(2)..seconds(4)).contains(&pause), "silence {silence}: {pause:?}");
        }
    }
}

#[test]
fn a_stream_goes_the_other_way_round_a_ring_within_four_seconds() {
    for silent in 0..3 {
        let mut world = World::new(0);
        let ring: Vec<usize> = (0..7).map(|at| world.interior(&format!("ring-{at}"))).collect();
        let cables: Vec<usize> = ring.iter().map(|at| world.link(*at, (at + 1) % 7)).collect();
        world.serve(3, WEB, Script::steady(10));
        world.run(seconds(1));
        let client = world.connect(0, WEB, Script::steady(10));
        world.run(seconds(1));
        world.block(cables[silent], BOTH_WAYS);
        world.assert_all_complete();
        assert_eq!(world.tap.last_trail(), [0, 6, 5, 4, 3]);
        assert!(world.parties[client].longest_pause < seconds(4));
    }
}

#[test]
fn a_stream_moves_to_the_other_link_of_two_interiors_that_dial_each_other() {
    let mut world = World::new(0);
    let (one, other) = (world.interior("one"), world.interior("other"));
    let first = world.link(one, other);
    world.link_over(other, one, Line { cost: 2, ..Line::LAN });
    world.serve(other, WEB, Script::steady(10));
    world.run(seconds(1));
    let client = world.connect(one, WEB, Script::steady(10));
    world.run(seconds(1));
    world.block(first, BOTH_WAYS);
    world.assert_all_complete();
    assert!((seconds(2)..seconds(4)).contains(&world.parties[client].longest_pause));
}

#[test]
fn a_satellite_link_that_stalls_is_kept() {
    let satellite =
        Line { delay: seconds(1), bytes_per_second: 32_000, buffer: 64_000, ..Line::LAN };
    let (mut world, sites) = sites_over(1, satellite, Script::sending(2_000_000));
    world.connect(sites.opener, WEB, Script::sending(2_000_000));
    for _ in 0..8 {
        world.run(seconds(7));
        world.block(sites.near[0], BOTH_WAYS);
        world.run(seconds(5));
        world.block(sites.near[0], NEITHER_WAY);
    }
    world.assert_all_complete();
    assert_eq!(world.routers[sites.opener].links_made, 1);
    assert_eq!(world.tap.resumes(), 0);
}

#[test]
fn a_busy_link_that_stays_silent_is_closed_and_dialled_again() {
    let (mut world, sites, _) = flowing(1);
    world.lose(sites.near[0], BOTH_WAYS);
    let waited = world.run_until(DEAD_AFTER + millis(200), |world| {
        world.routers[sites.opener].closures == [LinkError::Silent]
    });
    assert!(waited > DEAD_AFTER - millis(200));
    world.assert_all_complete();
}

#[test]
fn an_idle_link_that_is_lost_is_replaced() {
    let (mut world, sites) = sites(1, Script::BRIEF);
    world.lose(sites.near[0], BOTH_WAYS);
    let limit = IDLE_BEAT + DEAD_AFTER + seconds(2);
    world.run_until(limit, |world| world.routers[sites.opener].links_made == 2);
}

#[test]
fn idle_links_cost_one_exchange_each_beat() {
    let (mut world, sites, _) = flowing(1);
    world.assert_all_complete();
    world.run(seconds(60));
    let (bytes, wakings) = (world.tap.bytes, world.routers[sites.opener].wakings);
    world.run(100 * IDLE_BEAT);
    let (links, ping_and_pong) = (2, 32);
    assert_eq!(world.tap.bytes - bytes, 100 * links * ping_and_pong);
    assert!(world.routers[sites.opener].wakings - wakings < 100 * 4);
    assert_eq!(world.routers[sites.hubs[0]].links_made, 2);
}

#[test]
fn a_hub_sends_no_stream_down_a_suspect_link_while_it_knows_of_a_sound_way() {
    let mut world = World::new(0);
    let (first, second) = (world.interior("first"), world.interior("second"));
    let server = world.edge("server");
    let between = world.link(first, second);
    let silent = world.link(server, second);
    world.link_over(server, first, Line { cost: 9, ..Line::LAN });
    world.serve(server, WEB, Script::steady(10));
    world.run(seconds(1));
    world.connect(second, WEB, Script::steady(10));
    world.block(silent, BOTH_WAYS);
    // The first hub does not hear in time that the second has come to doubt its link.
    world.run(millis(2500));
    world.block(between, [false, true]);
    world.run(seconds(1));
    let client = world.connect(first, WEB, Script::BRIEF);
    world.run(millis(200));
    assert_eq!(world.tap.last_trail(), [first, second]);
    world.block(between, NEITHER_WAY);
    world.run_until(millis(500), |world| world.parties[client].received > 0);
}
