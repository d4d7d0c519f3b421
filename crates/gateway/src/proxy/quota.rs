//! A tenant's request rate and connection cap, counted across all threads.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use selvedge_model::tenancy::Limits;

use crate::routing::Refusal;

pub struct Quota {
    rate: Option<Rate>,
    connections: Option<u32>,
    usage: Arc<Usage>,
}

/// The generic cell rate algorithm: each request books one interval, at most a window ahead.
/// Both are in nanoseconds.
#[derive(Clone, Copy, PartialEq)]
struct Rate {
    interval: u64,
    window: u64,
}

/// Outlives changes of plan.
struct Usage {
    epoch: Instant,
    /// In nanoseconds since `epoch`.
    booked_until: AtomicU64,
    open: AtomicU32,
}

/// One of a tenant's connections, until it is dropped.
pub struct Permit(Arc<Usage>);

impl Quota {
    pub fn new(limits: Limits, previous: Option<&Self>) -> Self {
        let rate = limits.requests_per_second.map(|per_second| {
            let interval = (Duration::from_secs(1) / per_second.max(1)).as_nanos() as u64;
            Rate { interval, window: interval * u64::from(limits.burst.unwrap_or(per_second)) }
        });
        let usage = match previous {
            Some(previous) => previous.usage.clone(),
            None => {
                Arc::new(Usage { epoch: Instant::now(), booked_until: 0.into(), open: 0.into() })
            }
        };
        if previous.is_some_and(|previous| previous.rate != rate) {
            // What was booked at another rate says nothing about this one.
            usage.booked_until.store(0, Relaxed);
        }
        Self { rate, connections: limits.connections, usage }
    }

    /// A tenant without limits touches no shared counter, except for what `lasts`: that is
    /// counted in case a cap is set later.
    pub fn admit(&self, lasts: bool) -> Result<Option<Permit>, Refusal> {
        let mut permit = None;
        if lasts || self.connections.is_some() {
            let cap = self.connections.unwrap_or(u32::MAX);
            (self.usage.open.fetch_update(Relaxed, Relaxed, |open| (open < cap).then(|| open + 1)))
                .map_err(|_| Refusal::TooManyConnections)?;
            permit = Some(Permit(self.usage.clone()));
        }
        if let Some(rate) = self.rate {
            let now = self.usage.epoch.elapsed().as_nanos() as u64;
            (self.usage.booked_until.fetch_update(Relaxed, Relaxed, |until| rate.book(until, now)))
                .map_err(|_| Refusal::RateLimited)?;
        }
        Ok(permit)
    }
}

impl Rate {
    fn book(self, booked_until: u64, now: u64) -> Option<u64> {
        Some(booked_until.max(now) + self.interval).filter(|until| until - now <= self.window)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.open.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_admits_its_burst_and_then_one_request_an_interval() {
        let rate = Rate { interval: 10, window: 30 };
        let mut booked = 0;
        let mut admitted_at =
            |now| std::iter::from_fn(|| rate.book(booked, now).map(|until| booked = until)).count();
        assert_eq!([100, 105, 110, 130, 9000].map(&mut admitted_at), [3, 0, 1, 2, 3]);
    }
}
