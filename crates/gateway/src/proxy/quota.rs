//! A tenant's request rate and its share of the gateway, counted across all threads.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use selvedge_model::tenancy::Limits;

use crate::access::Watch;
use crate::limits;
use crate::routing::Refusal;

/// The requests in progress and the WebSockets of all tenants.
pub struct Capacity {
    size: usize,
    open: AtomicUsize,
}

pub struct Quota {
    rate: Option<Rate>,
    connections: Option<u32>,
    /// These two hold for a tenant without a cap.
    own_share: usize,
    common_share: usize,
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
    open: AtomicUsize,
    capacity: Arc<Capacity>,
}

/// One of a tenant's connections, until it is dropped.
pub struct Permit(Arc<Usage>, Option<Watch>);

impl Capacity {
    pub fn new(size: usize) -> Self {
        Self { size, open: 0.into() }
    }
}

impl Quota {
    pub fn new(
        limits: Limits,
        capacity: &Arc<Capacity>,
        tenants: usize,
        previous: Option<&Self>,
    ) -> Self {
        let rate = limits.requests_per_second.map(|per_second| {
            let interval = (Duration::from_secs(1) / per_second.max(1)).as_nanos() as u64;
            Rate { interval, window: interval * u64::from(limits.burst.unwrap_or(per_second)) }
        });
        let usage = match previous {
            Some(previous) => previous.usage.clone(),
            None => Arc::new(Usage {
                epoch: Instant::now(),
                booked_until: 0.into(),
                open: 0.into(),
                capacity: capacity.clone(),
            }),
        };
        if previous.is_some_and(|previous| previous.rate != rate) {
            // What was booked at another rate says nothing about this one.
            usage.booked_until.store(0, Relaxed);
        }
        let own_share = limits::own_share(capacity.size, tenants);
        let common_share = limits::common_share(capacity.size, tenants);
        Self { rate, connections: limits.connections, own_share, common_share, usage }
    }

    pub fn admit(&self) -> Result<Permit, Refusal> {
        let Usage { open, capacity, .. } = &*self.usage;
        let (own, all) = (open.fetch_add(1, Relaxed), capacity.open.fetch_add(1, Relaxed));
        // A refusal drops it, and so gives both counts back.
        let permit = Permit(self.usage.clone(), None);
        let has_room = match self.connections {
            Some(cap) => own < cap as usize,
            None => own < self.own_share || all < self.common_share,
        };
        if !has_room || all >= capacity.size {
            return Err(Refusal::TooManyConnections);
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

impl Permit {
    /// It lasts just as long as a request does, so it carries the guards' watch too.
    pub fn with(mut self, watch: Option<Watch>) -> Self {
        self.1 = watch;
        self
    }

    /// Adds to a signed-in user's visit.
    pub fn count(&self, sent: usize, received: usize) {
        self.1.iter().for_each(|watch| watch.count(sent, received));
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.open.fetch_sub(1, Relaxed);
        self.0.capacity.open.fetch_sub(1, Relaxed);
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
