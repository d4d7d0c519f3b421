//! Streams that outlive their paths, and those that cannot.

use std::time::Duration;

use selvedge_link::Reason;
use selvedge_link::limits::{DEFAULT_GRACE, WAIT_FOR_RIVAL};

use crate::fixtures::{WEB, flowing, sites};
use crate::world::{BOTH_WAYS, NEITHER_WAY, Outcome, Script, World, millis, seconds};

#[track_caller]
fn assert_both_fail(world: &mut World, ends: [usize; 2], reason: Reason, limit: Duration) {
    world.run_until(limit, |world| ends.iter().all(|end| !world.parties[*end].is_open()));
    assert_eq!(ends.map(|end| world.parties[end].outcome), [Some(Outcome::Failed(reason)); 2]);
    world.assert_nothing_left();
}

#[test]
fn a_stream_hardly_pauses_as_its_hubs_are_killed_in_turn() {
    let (mut world, sites, ends) = flowing(2);
    for round in 0..10 {
        world.kill(sites.hubs[round % 2]);
        world.run(millis(300));
        world.start(sites.hubs[round % 2]);
        world.run(seconds(2));
    }
    world.assert_all_complete();
    assert_eq!(world.tap.resumes(), 10);
    assert!(ends.iter().all(|end| world.parties[*end].longest_pause < millis(200)));
}

#[test]
fn a_stream_waits_out_the_restart_of_its_only_hub() {
    let (mut world, sites, _) = flowing(1);
    world.kill(sites.hubs[0]);
    world.run(DEFAULT_GRACE - seconds(2));
    world.start(sites.hubs[0]);
    world.assert_all_complete();
}

#[test]
fn a_half_closed_stream_resumes_in_either_direction() {
    for scripts in [[Script::BRIEF, Script::steady(5)], [Script::steady(5), Script::BRIEF]] {
        let (mut world, sites) = sites(2, scripts[1]);
        world.connect(sites.opener, WEB, scripts[0]);
        world.run(seconds(1));
        world.kill(sites.hubs[0]);
        world.assert_all_complete();
        assert_eq!(world.tap.resumes(), 1);
    }
}

#[test]
fn a_short_exchange_survives_a_reset_of_either_link_at_any_moment() {
    for moment in 0..30 {
        for far in [false, true] {
            let (mut world, sites) =
                sites(2, Script { awaits_end: true, ..Script::sending(40_000) });
            world.connect(sites.opener, WEB, Script::sending(40_000));
            world.run(millis(moment));
            world.reset(if far { sites.far[0] } else { sites.near[0] });
            world.assert_all_complete();
            assert!(world.parties.len() == 2, "the backend was dialled again");
        }
    }
}

#[test]
fn past_the_grace_period_both_ends_are_reset() {
    let (mut world, sites, ends) = flowing(1);
    world.kill(sites.hubs[0]);
    world.run(DEFAULT_GRACE - millis(100));
    assert!(ends.iter().all(|end| world.parties[*end].is_open()));
    assert_both_fail(&mut world, ends, Reason::GraceExpired, millis(300));
}

#[test]
fn a_restart_of_either_end_resets_the_other_at_once() {
    for silently in [false, true] {
        for side in 0..2 {
            let (mut world, sites, ends) = flowing(2);
            let router = [sites.opener, sites.server][side];
            if silently {
                world.power_off(router)
            } else {
                world.kill(router)
            }
            world.start(router);
            // After a silent end, the hubs first give the earlier run a chance to answer.
            let limit = millis(1200) + if silently { WAIT_FOR_RIVAL } else { Duration::ZERO };
            let outcome = world.outcome(ends[1 - side], limit);
            assert_eq!(outcome, Outcome::Failed(Reason::Restarted));
            world.assert_nothing_left();
        }
    }
}

#[test]
fn a_restart_of_the_opener_resets_a_backend_on_its_hub_at_once() {
    let (mut world, sites) = sites(1, Script::BRIEF);
    world.serve(sites.hubs[0], WEB, Script::steady(60));
    world.run(millis(10));
    let client = world.connect(sites.opener, WEB, Script::steady(60));
    world.run(seconds(1));
    world.kill(sites.opener);
    world.start(sites.opener);
    let backend = world.backend_of(client);
    assert_eq!(world.parties[backend].router, sites.hubs[0]);
    assert_eq!(world.outcome(backend, millis(1200)), Outcome::Failed(Reason::Restarted));
}

#[test]
fn what_a_thawed_hub_delivers_late_is_dropped() {
    let (mut world, sites, _) = flowing(2);
    world.freeze(sites.hubs[0]);
    world.run(seconds(6));
    world.thaw(sites.hubs[0]);
    world.assert_all_complete();
    assert_eq!(world.tap.resumes(), 1);
}

#[test]
fn a_resume_that_was_overtaken_does_not_take_the_stream_back() {
    let (mut world, sites, _) = flowing(3);
    world.block(sites.far[1], BOTH_WAYS);
    world.kill(sites.hubs[0]);
    world.run(seconds(6));
    assert_eq!(world.tap.last_trail()[1], sites.hubs[2]);
    world.block(sites.far[1], NEITHER_WAY);
    world.assert_all_complete();
    assert_eq!(world.tap.resumes(), 2);
}

#[test]
fn an_abort_is_a_reset_that_follows_the_last_words() {
    let backend = Script { abort_after: Some(millis(1)), ..Script::BRIEF };
    let (mut world, sites) = sites(1, Script { finish_after: seconds(9), ..backend });
    let client = world.connect(sites.opener, WEB, Script::steady(60));
    assert_eq!(world.outcome(client, seconds(1)), Outcome::Failed(Reason::Reset));
    assert_eq!(world.parties[client].received, world.parties[world.backend_of(client)].sent);
}
