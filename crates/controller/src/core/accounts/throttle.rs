//! Slows the guessing of passwords. Only failures count, and they are forgotten at a steady rate.

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Keys share a fixed number of slots, so no flood of names or addresses can grow the table or push
/// a key out of it. Two keys in one slot are only slowed sooner.
const SLOTS: usize = 16_384;

/// So many failures at once, and then one more for each `interval`.
struct Allowance {
    burst: u32,
    interval: Duration,
}

/// The tightest, so that a stranger who guesses at a name does not lock its owner out.
const NAME_AT_SOURCE: Allowance = Allowance { burst: 5, interval: Duration::from_secs(30) };
const SOURCE: Allowance = Allowance { burst: 20, interval: Duration::from_secs(6) };
const NAME: Allowance = Allowance { burst: 100, interval: Duration::from_secs(3) };

#[derive(Clone, Serialize, Deserialize)]
pub struct Attempt {
    /// A hash, since people type passwords into the wrong field.
    name: String,
    source: IpAddr,
}

impl Attempt {
    pub fn new(name: &str, source: IpAddr) -> Self {
        let source = match source {
            // One machine can have a whole /64.
            IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
            ip => ip,
        };
        Self { name: crate::core::hash(name), source }
    }
}

/// Times count from any fixed start.
pub struct Throttle {
    /// When each slot's failures will all be forgotten.
    clear_at: Vec<Duration>,
    hasher: RandomState,
}

impl Default for Throttle {
    fn default() -> Self {
        Self { clear_at: vec![Duration::ZERO; 3 * SLOTS], hasher: RandomState::new() }
    }
}

impl Throttle {
    /// Zero if the attempt may go ahead.
    pub fn wait(&self, attempt: &Attempt, now: Duration) -> Duration {
        let waits = self.slots(attempt).map(|(slot, Allowance { burst, interval })| {
            self.clear_at[slot].saturating_sub(now + interval * (burst - 1))
        });
        waits.into_iter().max().unwrap_or_default()
    }

    pub fn count_failure(&mut self, attempt: &Attempt, now: Duration) {
        for (slot, allowance) in self.slots(attempt) {
            self.clear_at[slot] = self.clear_at[slot].max(now) + allowance.interval;
        }
    }

    fn slots(&self, Attempt { name, source }: &Attempt) -> [(usize, Allowance); 3] {
        let slot = |table: usize, hash: u64| table * SLOTS + hash as usize % SLOTS;
        [
            (slot(0, self.hasher.hash_one((name, source))), NAME_AT_SOURCE),
            (slot(1, self.hasher.hash_one(source)), SOURCE),
            (slot(2, self.hasher.hash_one(name)), NAME),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of `attempts`, one every 10 ms, are let through when each fails.
    fn guesses(attempts: impl Iterator<Item = Attempt>) -> usize {
        let mut throttle = Throttle::default();
        let allowed = attempts.zip(0..).filter(|(attempt, step)| {
            let now = Duration::from_millis(10) * *step;
            let is_allowed = throttle.wait(attempt, now).is_zero();
            if is_allowed {
                throttle.count_failure(attempt, now);
            }
            is_allowed
        });
        allowed.count()
    }

    #[test]
    fn no_spread_over_names_or_addresses_buys_many_guesses_in_100_seconds() {
        let v6 = |bits: u128| IpAddr::from(Ipv6Addr::from_bits(bits));
        let tries = || 0..10_000u128;
        assert_eq!(guesses(tries().map(|host| Attempt::new("admin", v6(host)))), 5 + 3);
        assert_eq!(guesses(tries().map(|name| Attempt::new(&name.to_string(), v6(1)))), 20 + 16);
        assert_eq!(guesses(tries().map(|net| Attempt::new("admin", v6(net << 64)))), 100 + 33);
    }
}
