//! An open whose fate the opener cannot see. The model fails any run in which two backends get
//! the same client's bytes, so these need only bring about the moment.

use selvedge_link::Reason;
use selvedge_link::limits::MAX_FORGOTTEN;

use crate::fixtures::{WEB, sites};
use crate::world::{BOTH_WAYS, Outcome, Script, millis, seconds};

/// Reads the request, and resets without a word.
const CRASHING: Script =
    Script { write_after: seconds(1), abort_after: Some(millis(5)), ..Script::BRIEF };
const TOWARDS_THE_HUB: [bool; 2] = [true, false];

#[test]
fn an_open_that_turns_up_after_it_was_disowned_is_not_dialled() {
    let (mut world, sites) = sites(2, Script::BRIEF);
    world.freeze(sites.hubs[0]);
    let client = world.connect(sites.opener, WEB, Script::BRIEF);
    assert_eq!(world.outcome(client, seconds(4)), Outcome::Clean);
    world.thaw(sites.hubs[0]);
    world.run(seconds(1));
    world.assert_all_complete();
    assert_eq!(world.parties.len(), 2);
}

#[test]
fn a_request_whose_backend_reset_unheard_is_not_sent_again() {
    for later_resets in [0, MAX_FORGOTTEN + 1] {
        let (mut world, sites) = sites(2, CRASHING);
        world.serve(sites.server, "other", CRASHING);
        world.block(sites.far[0], TOWARDS_THE_HUB);
        let client = world.connect(sites.opener, WEB, Script::BRIEF);
        // These push the first out of those that are remembered singly.
        for _ in 0..later_resets {
            world.connect(sites.hubs[1], "other", Script::BRIEF);
            if world.parties.len() % 50 == 0 {
                world.run(millis(10));
            }
        }
        world.run(millis(50));
        assert!(world.parties[client].is_open());
        world.reset(sites.near[0]);
        assert_eq!(world.outcome(client, seconds(1)), Outcome::Failed(Reason::Forgotten));
    }
}

#[test]
fn the_reset_of_a_later_stream_does_not_doom_an_open_that_was_lost() {
    let (mut world, sites) = sites(2, CRASHING);
    // The cheaper hub is away just long enough for the first open to be lost beyond the other.
    world.reset(sites.near[0]);
    world.block(sites.far[1], BOTH_WAYS);
    world.run(millis(1));
    let lost = world.connect(sites.opener, WEB, Script::BRIEF);
    world.run(millis(1100));
    let later = world.connect(sites.opener, WEB, Script::BRIEF);
    assert_eq!(world.outcome(later, millis(50)), Outcome::Failed(Reason::Reset));

    world.routers[sites.server].backend.scripts = vec![Some(Script::BRIEF)];
    assert_eq!(world.outcome(lost, seconds(4)), Outcome::Clean);
}

#[test]
fn a_backend_that_answers_after_its_stream_was_given_up_gets_nothing() {
    let (mut world, sites) = sites(1, Script::BRIEF);
    world.configure(sites.server, |settings| settings.grace = millis(100));
    world.routers[sites.server].backend.dial_times = vec![seconds(3)];
    let client = world.connect(sites.opener, WEB, Script::BRIEF);
    world.run(millis(10));
    world.kill(sites.hubs[0]);
    world.run(millis(500));
    world.start(sites.hubs[0]);
    assert_eq!(world.outcome(client, seconds(6)), Outcome::Clean);
    let first_backend = &world.parties[client + 1];
    assert_eq!(first_backend.outcome, Some(Outcome::Failed(Reason::GraceExpired)));
    assert_eq!(first_backend.received, 0);
}

#[test]
fn a_request_that_may_have_reached_a_dead_server_goes_to_no_other() {
    let (mut world, sites) = sites(1, Script::BRIEF);
    let spare = world.edge("spare");
    world.link(spare, sites.hubs[0]);
    world.lose(sites.far[0], TOWARDS_THE_HUB);
    let client = world.connect(sites.opener, WEB, Script::BRIEF);
    world.run(millis(10));
    world.serve(spare, WEB, Script::BRIEF);
    world.kill(sites.server);
    world.start(sites.server);
    assert_eq!(world.outcome(client, seconds(2)), Outcome::Failed(Reason::Restarted));
}
