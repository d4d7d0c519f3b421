//! The message bytes that all of a router's sessions, and all of one namespace's, have waiting.
//!
//! Only bytes count, not open windows, so idle sessions take nothing from busy ones. Windows stop
//! opening at a budget. Those that were open already could overrun it without end, so at twice the
//! budget a connection that holds more than a little is closed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crate::limits::{BASE_BUDGET, MAX_FRAME, NAMESPACE_BUDGET, ROUTER_BUDGET, SESSION_BUDGET};

/// Atomic only so that the exchange can be moved to its thread.
#[derive(Debug, Default)]
pub(crate) struct Pool {
    held: AtomicUsize,
    /// It has kept a window shut.
    pinched: AtomicBool,
    relieved: AtomicBool,
}

impl Pool {
    /// On the router's pool: whether windows that were kept shut could now open.
    pub fn take_relieved(&self) -> bool {
        self.relieved.swap(false, Relaxed)
    }
}

/// One connection's access to the pools.
#[derive(Debug)]
pub(crate) struct Budget {
    router: Arc<Pool>,
    namespace: Arc<Pool>,
    held: usize,
}

impl Budget {
    pub fn new(router: Arc<Pool>, namespace: Arc<Pool>) -> Self {
        Self { router, namespace, held: 0 }
    }

    /// What a session that holds `held` bytes may hold in all.
    pub(super) fn allowance(&self, held: usize) -> usize {
        let rooms = self.pools().map(|(pool, limit)| {
            let room = limit.saturating_sub(pool.held.load(Relaxed));
            if room < MAX_FRAME {
                pool.pinched.store(true, Relaxed);
            }
            room
        });
        (held + rooms[0].min(rooms[1])).clamp(BASE_BUDGET, SESSION_BUDGET)
    }

    pub(super) fn can_take(&self, count: usize) -> bool {
        let fits = |(pool, limit): &(&Pool, usize)| pool.held.load(Relaxed) + count <= 2 * limit;
        self.held + count <= BASE_BUDGET || self.pools().iter().all(fits)
    }

    pub(super) fn take(&mut self, count: usize) {
        self.held += count;
        for (pool, _) in self.pools() {
            pool.held.fetch_add(count, Relaxed);
        }
    }

    pub(super) fn give_back(&mut self, count: usize) {
        self.held -= count;
        for (pool, limit) in self.pools() {
            let left = pool.held.fetch_sub(count, Relaxed) - count;
            if left + BASE_BUDGET <= limit && pool.pinched.swap(false, Relaxed) {
                self.router.relieved.store(true, Relaxed);
            }
        }
    }

    fn pools(&self) -> [(&Pool, usize); 2] {
        [(&self.router, ROUTER_BUDGET), (&self.namespace, NAMESPACE_BUDGET)]
    }
}
