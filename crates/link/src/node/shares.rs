//! What each tenant takes of an interior: streams, opens and bytes.

use std::collections::BTreeMap;
use std::time::Instant;

use selvedge_model::ids::TenantName;
use slab::Slab;

use super::link::Leg;
use crate::limits::{BANDWIDTH_BURST, LIMIT_REPORTED_FOR, MIN_TENANT_OPENS, TICK, TURN};
use crate::{Reason, Settings};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ShareKey(u32);

/// How one leg counts against a tenant.
#[derive(Clone, Copy, Debug)]
pub(super) struct Charge {
    pub share: ShareKey,
    /// Of a stream's legs at this router, one stands for the stream.
    pub is_counted: bool,
    /// Its bytes go to a socket here, so they are charged as they arrive and not as they leave.
    pub meters_input: bool,
    is_flow: bool,
    pub is_parked: bool,
    /// Orders parked legs: the one that has waited longest goes first.
    pub last_turn: u64,
}

#[derive(Debug, Default)]
pub(super) struct Shares {
    by_tenant: BTreeMap<TenantName, ShareKey>,
    all: Slab<Share>,
    /// The legs that wait for each tenant's bandwidth, each named once.
    parked: BTreeMap<u32, Vec<Leg>>,
    turns: u64,
    /// A tenant has joined those that are [`Shares::limited`].
    pub has_news: bool,
}

#[derive(Debug)]
struct Share {
    streams: usize,
    /// Those of the streams that are UDP's. They linger, and so may take only half.
    flows: usize,
    legs: usize,
    max_streams: usize,
    opens: Bucket,
    bytes: Option<Bucket>,
    refused_at: Option<Instant>,
}

/// A token bucket that may go into debt, so that a turn is never cut short.
#[derive(Debug)]
struct Bucket {
    per_second: f64,
    capacity: f64,
    level: f64,
    filled_at: Instant,
}

impl Charge {
    pub fn new(share: ShareKey, is_counted: bool, meters_input: bool, is_flow: bool) -> Self {
        Self { share, is_counted, meters_input, is_flow, is_parked: false, last_turn: 0 }
    }
}

impl Shares {
    /// Streams that are open stay open, even past a lower limit.
    pub fn configure(&mut self, settings: &Settings, now: Instant) {
        for (tenant, key) in &self.by_tenant {
            self.all[key.0 as usize].set_limits(tenant, settings, now);
        }
    }

    /// A resume is no new stream, so it does not count as an open, and may pass the limit: that
    /// may have been lowered, or new streams may have taken its place while it had no path. It
    /// passes by no more than the default share, since this router cannot tell a false one.
    pub fn admit(
        &mut self,
        tenant: &TenantName,
        settings: &Settings,
        is_dial: bool,
        is_flow: bool,
        now: Instant,
    ) -> Result<ShareKey, Reason> {
        let key = self.by_tenant.get(tenant).copied().unwrap_or_else(|| {
            let key = ShareKey(self.all.insert(Share::new(tenant, settings, now)) as u32);
            self.by_tenant.insert(tenant.clone(), key);
            key
        });
        let share = &mut self.all[key.0 as usize];
        if !is_dial {
            let has_room =
                share.streams.saturating_sub(share.max_streams) < settings.tenant_streams;
            return if has_room { Ok(key) } else { Err(Reason::Busy) };
        } else if share.streams >= share.max_streams
            || (is_flow && share.flows >= share.max_streams.div_ceil(2))
            || share.opens.fill(now) < 1.0
        {
            self.has_news |= !share.is_limited(now);
            share.refused_at = Some(now);
            return Err(Reason::TenantLimit);
        }
        share.opens.level -= 1.0;
        Ok(key)
    }

    pub fn limited(&self, now: Instant) -> impl Iterator<Item = &TenantName> {
        let limited =
            self.by_tenant.iter().filter(move |(_, key)| self.all[key.0 as usize].is_limited(now));
        limited.map(|(tenant, _)| tenant)
    }

    pub fn add_leg(&mut self, charge: &Charge) {
        let share = &mut self.all[charge.share.0 as usize];
        share.legs += 1;
        share.streams += usize::from(charge.is_counted);
        share.flows += usize::from(charge.is_counted && charge.is_flow);
    }

    pub fn remove_leg(&mut self, charge: &Charge) {
        let share = &mut self.all[charge.share.0 as usize];
        share.legs -= 1;
        share.streams -= usize::from(charge.is_counted);
        share.flows -= usize::from(charge.is_counted && charge.is_flow);
    }

    pub fn spend(&mut self, charge: &mut Charge, bytes: usize) {
        if let Some(bucket) = &mut self.all[charge.share.0 as usize].bytes {
            bucket.level -= bytes as f64;
            self.turns += 1;
            charge.last_turn = self.turns;
        }
    }

    /// Parks `leg` if its tenant has used up its bandwidth, and returns whether it has.
    pub fn park_if_spent(&mut self, charge: &mut Charge, leg: Leg, now: Instant) -> bool {
        let is_queueing = self.parked.contains_key(&charge.share.0);
        let bucket = self.all[charge.share.0 as usize].bytes.as_mut();
        let is_spent = bucket.is_some_and(|bucket| is_queueing || bucket.fill(now) <= 0.0);
        if is_spent && !std::mem::replace(&mut charge.is_parked, true) {
            self.parked.entry(charge.share.0).or_default().push(leg);
        }
        is_spent
    }

    /// The legs whose tenants have bandwidth again.
    pub fn unpark(&mut self, now: Instant) -> Vec<Leg> {
        let relieved = self.parked.extract_if(.., |key, _| {
            self.all[*key as usize].bytes.as_mut().is_none_or(|bucket| bucket.fill(now) > 0.0)
        });
        relieved.flat_map(|(_, legs)| legs).collect()
    }

    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        (!self.parked.is_empty()).then(|| now + TICK)
    }

    /// Forgets the tenants that have nothing here and owe nothing.
    pub fn sweep(&mut self, now: Instant) {
        self.by_tenant.retain(|_, key| {
            let share = &mut self.all[key.0 as usize];
            let owes = share.bytes.as_mut().is_some_and(|bucket| bucket.fill(now) < 0.0);
            let is_needed =
                share.legs > 0 || share.is_limited(now) || owes || self.parked.contains_key(&key.0);
            if !is_needed {
                self.all.remove(key.0 as usize);
            }
            is_needed
        });
    }
}

impl Share {
    fn new(tenant: &TenantName, settings: &Settings, now: Instant) -> Self {
        let opens = Bucket::new(0.0, f64::INFINITY, None, now);
        let mut share = Self {
            streams: 0,
            flows: 0,
            legs: 0,
            max_streams: 0,
            opens,
            bytes: None,
            refused_at: None,
        };
        share.set_limits(tenant, settings, now);
        share
    }

    fn is_limited(&self, now: Instant) -> bool {
        self.refused_at.is_some_and(|at| now < at + LIMIT_REPORTED_FOR)
    }

    fn set_limits(&mut self, tenant: &TenantName, settings: &Settings, now: Instant) {
        let entry = settings.access.tenant(tenant);
        self.max_streams =
            entry.and_then(|it| it.streams).map_or(settings.tenant_streams, |it| it as usize);
        let opens = self.max_streams.max(MIN_TENANT_OPENS) as f64;
        self.opens = Bucket::new(opens, opens, Some(&self.opens), now);
        self.bytes = entry.and_then(|it| it.megabits_per_second).map(|megabits| {
            let per_second = f64::from(megabits) * 1e6 / 8.0;
            let capacity = (per_second * BANDWIDTH_BURST.as_secs_f64()).max(TURN as f64);
            Bucket::new(per_second, capacity, self.bytes.as_ref(), now)
        });
    }
}

impl Bucket {
    /// It starts full, unless it follows an `earlier` one: new settings are no free refill.
    fn new(per_second: f64, capacity: f64, earlier: Option<&Self>, now: Instant) -> Self {
        let (level, filled_at) = earlier.map_or((capacity, now), |it| (it.level, it.filled_at));
        Self { per_second, capacity, level, filled_at }
    }

    fn fill(&mut self, now: Instant) -> f64 {
        let elapsed = now.saturating_duration_since(self.filled_at).as_secs_f64();
        self.level = (self.level + elapsed * self.per_second).min(self.capacity);
        self.filled_at = now;
        self.level
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flows_leave_half_of_a_tenants_streams_to_connections() {
        let settings = Settings {
            role: selvedge_model::policy::Role::Interior,
            access: crate::Access::Open,
            serves: Default::default(),
            listens: Default::default(),
            max_age: TICK,
            grace: TICK,
            tenant_streams: 10,
        };
        let (mut shares, now) = (Shares::default(), Instant::now());
        let mut fill = |is_flow| {
            let admitted = std::iter::from_fn(|| {
                let share = shares.admit(&"a".into(), &settings, true, is_flow, now).ok()?;
                shares.add_leg(&Charge::new(share, true, false, is_flow));
                Some(())
            });
            admitted.count()
        };
        assert_eq!([fill(true), fill(false)], [5, 5]);
    }
}
