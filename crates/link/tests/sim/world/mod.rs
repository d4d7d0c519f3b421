//! Routers, the network between them and their clients and backends, on a virtual clock.
//!
//! One seed decides everything. A node is called only when it asked to be or has input, as under
//! the real driver, so a lost wake-up shows as a stream that never ends. Every run checks each
//! byte that arrives, each open on the wire and each memory bound.

mod network;
mod party;
mod puppet;
mod router;
mod tap;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use fastrand::Rng;

pub use network::{BOTH_WAYS, Line, NEITHER_WAY};
pub use party::{Backend, Outcome, Party, Script};
pub use puppet::Puppet;
pub use router::{Router, key_of};

use network::{Cable, Connection};
use tap::Tap;

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Wake {
    Router(usize),
    Party(usize),
    Dial(usize),
    DialLanes(usize),
}

/// Routers, cables, parties and puppets are named by their positions.
pub struct World {
    pub random: Rng,
    pub routers: Vec<Router>,
    pub parties: Vec<Party>,
    pub puppets: Vec<Puppet>,
    pub tap: Tap,
    /// The time since the start.
    pub clock: Duration,
    start: Instant,
    agenda: BTreeSet<(Duration, Wake)>,
    cables: Vec<Cable>,
    connections: Vec<Connection>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        Self {
            random: Rng::with_seed(seed),
            routers: Vec::new(),
            parties: Vec::new(),
            puppets: Vec::new(),
            tap: Tap::default(),
            clock: Duration::ZERO,
            start: Instant::now(),
            agenda: BTreeSet::new(),
            cables: Vec::new(),
            connections: Vec::new(),
        }
    }

    pub fn run(&mut self, time: Duration) {
        self.advance(time, |_| false);
    }

    /// Returns how long it took for `done` to hold.
    #[track_caller]
    pub fn run_until(&mut self, limit: Duration, done: impl Fn(&Self) -> bool) -> Duration {
        let began = self.clock;
        if !self.advance(limit, done) {
            let open: Vec<_> = self.parties.iter().filter(|party| party.is_open()).collect();
            panic!("not done after {limit:?}; still open: {open:#?}");
        }
        self.clock - began
    }

    #[track_caller]
    pub fn outcome(&mut self, party: usize, limit: Duration) -> Outcome {
        self.run_until(limit, |world| !world.parties[party].is_open());
        self.parties[party].outcome.expect("it has ended")
    }

    /// Runs until every client and backend has ended, and requires that all ended cleanly.
    #[track_caller]
    pub fn assert_all_complete(&mut self) {
        self.run_until(seconds(600), |world| !world.parties.iter().any(Party::is_open));
        for party in &self.parties {
            assert!(matches!(party.outcome, Some(Outcome::Clean | Outcome::Refused)), "{party:#?}");
        }
        self.assert_nothing_left();
    }

    #[track_caller]
    pub fn assert_nothing_left(&mut self) {
        let grace = self.routers.iter().map(|router| router.settings.grace).max();
        // A silent link may take 45 s to be given up, and only then does the grace period start.
        let limit = grace.unwrap_or_default() + seconds(60);
        let is_empty = |router: &Router| {
            let census = router.census();
            census.ends + census.legs + census.held + census.retained + census.largest_budget == 0
        };
        self.advance(limit, |world| world.routers.iter().all(is_empty));
        for router in &self.routers {
            assert!(is_empty(router), "{} still holds {:?}", router.id, router.census());
        }
    }

    fn advance(&mut self, limit: Duration, done: impl Fn(&Self) -> bool) -> bool {
        let end = self.clock + limit;
        let mut steps_this_instant = 0;
        while !done(self) {
            let Some(&(at, wake)) = self.agenda.first().filter(|(at, _)| *at <= end) else {
                self.clock = end;
                return false;
            };
            self.agenda.pop_first();
            steps_this_instant = if at > self.clock { 0 } else { steps_this_instant + 1 };
            assert!(steps_this_instant < 100_000, "time stands still at {at:?}");
            self.clock = at;
            match wake {
                Wake::Router(router) => self.drive(router),
                Wake::Dial(cable) => self.dial(cable),
                Wake::DialLanes(cable) => self.dial_lanes(cable),
                Wake::Party(party) => {
                    let router = self.parties[party].router;
                    self.routers[router].ready.insert(party);
                    self.drive(router);
                }
            }
        }
        true
    }

    pub fn now(&self) -> Instant {
        self.start + self.clock
    }

    fn wake(&mut self, at: Duration, wake: Wake) {
        self.agenda.insert((at.max(self.clock), wake));
    }
}
