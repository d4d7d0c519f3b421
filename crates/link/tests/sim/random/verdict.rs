//! Whether the streams that failed had to, and whether the fleet is whole again.

use std::ops::Range;
use std::time::Duration;

use selvedge_link::{LinkError, Reason};

use super::faults::Weather;
use super::fleet::{ADDRESSES, Fleet};
use crate::world::{Backend, Outcome, Party, Script, World, seconds};

pub fn check_failures_have_causes(world: &World, weather: Weather, storms: &[Range<Duration>]) {
    for router in &world.routers {
        for error in &router.closures {
            let expected =
                matches!(error, LinkError::Silent | LinkError::Replaced | LinkError::Goodbye(_))
                    || matches!(error, LinkError::Retired | LinkError::NoMain)
                    || *error == LinkError::Limit("lanes between two routers");
            assert!(expected, "{} closed a link to an honest peer: {error}", router.id);
        }
    }
    for party in world.parties.iter().filter(|_| weather != Weather::Harsh) {
        let Some(Outcome::Failed(reason)) = party.outcome else { continue };
        let peer = party.peer.map(|peer| &world.parties[peer]);
        let has_cause = match peer {
            Some(peer) => has_left(world, peer),
            None if party.is_client => unserved_client_has_cause(world, party, reason, storms),
            None => strangers(world, party).any(|client| client.outcome != Some(Outcome::Clean)),
        };
        assert!(
            has_cause,
            "should have survived {weather:?} {storms:?}: {party:#?} with {peer:#?}"
        );
    }
}

/// Every opener reaches every address, and routing falls quiet.
pub fn check_recovery(world: &mut World, fleet: &Fleet) {
    for router in &mut world.routers {
        router.backend = Backend { scripts: vec![Some(Script::BRIEF)], ..Backend::default() };
    }
    for (&opener, address) in fleet.openers.iter().flat_map(|it| ADDRESSES.map(|to| (it, to))) {
        let client = world.connect(opener, address, Script::BRIEF);
        assert_eq!(world.outcome(client, seconds(20)), Outcome::Clean, "{opener} to {address}");
    }
    world.assert_nothing_left();
    world.run(seconds(190));
    let before = world.tap.routing_frames;
    world.run(seconds(60));
    assert_eq!(world.tap.routing_frames, before, "routes never came to rest");
    let links = world.routers.iter().flat_map(|router| router.links());
    assert_eq!(links.filter(|link| !link.suspect).count(), 2 * world.cable_count());
}

fn has_left(world: &World, party: &Party) -> bool {
    party.outcome == Some(Outcome::Aborted)
        || party.outcome == Some(Outcome::Killed)
        || world.routers[party.router].killed_at.iter().any(|at| *at >= party.began)
}

/// Those that `party` may have been joined to without either learning of the other.
fn strangers<'a>(world: &'a World, party: &'a Party) -> impl Iterator<Item = &'a Party> {
    world.parties.iter().filter(|other| {
        other.peer.is_none() && other.is_client != party.is_client && other.address == party.address
    })
}

fn unserved_client_has_cause(
    world: &World,
    client: &Party,
    reason: Reason,
    storms: &[Range<Duration>],
) -> bool {
    let a_backend = |outcome| strangers(world, client).any(|it| it.outcome == Some(outcome));
    let storm = storms.iter().find(|it| it.start <= client.ended && client.began <= it.end);
    let mut servers =
        world.routers.iter().filter(|it| it.settings.serves.contains(&client.address));
    let server_died = storm.is_some_and(|storm| {
        servers.any(|server| server.killed_at.iter().any(|at| *at >= storm.start))
    });
    match reason {
        Reason::BackendRefused => a_backend(Outcome::Refused),
        Reason::Reset | Reason::Forgotten => a_backend(Outcome::Aborted),
        // With no destination yet, a client is not kept waiting for long.
        Reason::NoLink | Reason::NoConnector | Reason::NoRoute | Reason::Stale => storm.is_some(),
        Reason::Restarted | Reason::GraceExpired => server_died,
        _ => false,
    }
}
