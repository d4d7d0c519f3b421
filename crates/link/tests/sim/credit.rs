//! Windows: large enough to fill a link, and never more than a router can afford.

use selvedge_link::limits::{LINK_BUDGET, MODEST_WINDOW, OPENING_WINDOW, RELEASE_SWEEP};

use crate::fixtures::{WEB, sites, sites_over};
use crate::world::{Line, Outcome, Script, millis, seconds};

const ENDLESS: Script = Script::sending(1 << 40);
/// 100 Mbit/s, with a round trip of 200 ms.
const LONG: Line = Line { delay: millis(100), bytes_per_second: 12_500_000, ..Line::LAN };
const SLOW: Line = Line { delay: millis(20), bytes_per_second: 32_000, buffer: 4000, ..Line::LAN };

#[test]
fn one_stream_fills_a_long_link_in_either_direction() {
    for (upload, download) in [(ENDLESS, Script::BRIEF), (Script::BRIEF, ENDLESS)] {
        let (mut world, sites) = sites_over(1, LONG, download);
        world.connect(sites.opener, WEB, upload);
        let mut received_after = |time| {
            world.run(time);
            world.parties.iter().map(|party| party.received).sum::<usize>()
        };
        let (start, end) = (received_after(seconds(3)), received_after(seconds(2)));
        assert!(end - start > 2 * LONG.bytes_per_second * 95 / 100, "{} in 2 s", end - start);
    }
}

#[test]
fn stalled_readers_hold_little_and_hold_back_nobody() {
    let (mut world, sites) = sites(1, ENDLESS);
    for _ in 0..50 {
        world.connect(sites.opener, WEB, Script { read_after: seconds(3600), ..Script::BRIEF });
    }
    world.run(seconds(1));
    assert_eq!(world.routers[sites.opener].most_held, 50 * OPENING_WINDOW);
    assert!(world.routers[sites.hubs[0]].most_held <= 50 * MODEST_WINDOW);

    world.routers[sites.server].backend.scripts = vec![Some(Script::sending(3_000_000))];
    let client = world.connect(sites.opener, WEB, Script::BRIEF);
    assert_eq!(world.outcome(client, millis(200)), Outcome::Clean);
}

#[test]
fn a_slow_link_does_not_fill_its_hub_and_bulk_on_it_does_not_starve_a_small_stream() {
    let (mut world, sites) = sites_over(1, SLOW, ENDLESS);
    world.connect(sites.opener, WEB, Script::BRIEF);
    world.run(seconds(30));
    assert!(world.routers[sites.hubs[0]].most_held <= MODEST_WINDOW);
    world.routers[sites.server].backend.scripts = vec![Some(Script::BRIEF)];
    let client = world.connect(sites.opener, WEB, Script::BRIEF);
    assert_eq!(world.outcome(client, millis(1500)), Outcome::Clean);
}

#[test]
fn a_quiet_stream_gives_its_grown_window_back() {
    let quiet = Script { finish_after: seconds(60), ..Script::sending(10_000_000) };
    let (mut world, sites) = sites_over(1, LONG, quiet);
    world.connect(sites.opener, WEB, Script::BRIEF);
    world.run(seconds(4));
    assert!(world.routers[sites.opener].census().largest_budget > MODEST_WINDOW);
    world.run(2 * RELEASE_SWEEP);
    for router in &world.routers {
        let census = router.census();
        assert!(census.legs > 0);
        assert_eq!((census.largest_budget, census.held, census.retained), (0, 0, 0));
    }
    world.assert_all_complete();
}

#[test]
fn many_fast_streams_stay_within_their_link_s_budget() {
    let vast = Line { delay: millis(500), bytes_per_second: 10_000_000_000, ..Line::LAN };
    let (mut world, sites) = sites_over(1, vast, ENDLESS);
    for _ in 0..700 {
        world.connect(sites.opener, WEB, Script::BRIEF);
    }
    // Every step of every run checks the budget; this one shows that it is what limits them.
    world.run(seconds(3));
    assert_eq!(world.routers[sites.opener].census().largest_budget, LINK_BUDGET);
}

#[test]
fn resuming_again_and_again_gives_a_stalled_reader_no_more_to_hold() {
    let (mut world, sites) = sites(1, ENDLESS);
    world.connect(sites.opener, WEB, Script { read_after: seconds(3600), ..Script::BRIEF });
    for _ in 0..5 {
        world.run(seconds(2));
        world.reset(sites.near[0]);
    }
    assert_eq!(world.tap.resumes(), 4);
    assert_eq!(world.routers[sites.opener].most_held, OPENING_WINDOW);
}

#[test]
fn the_last_words_of_many_aborted_uploads_do_not_jam_a_slow_link() {
    let (mut world, sites) = sites_over(1, SLOW, Script::BRIEF);
    for _ in 0..100 {
        world.connect(sites.opener, WEB, Script { abort_after: Some(millis(100)), ..ENDLESS });
    }
    world.run(millis(200));
    let client = world.connect(sites.opener, WEB, Script::BRIEF);
    assert_eq!(world.outcome(client, seconds(6)), Outcome::Clean);
}
