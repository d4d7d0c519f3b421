//! What the gateway counts. Each thread has counts of its own, which a scrape adds up.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use http::StatusCode;
use selvedge_monitor::{Page, Requests};
use tokio_util::task::TaskTracker;

use crate::routing::Refusal;

#[derive(Clone)]
pub struct Meters {
    pub(crate) threads: Vec<Arc<Counts>>,
    pub(crate) connections: TaskTracker,
}

#[derive(Default)]
pub struct Counts {
    requests: Requests,
    refusals: [AtomicU64; Refusal::ALL.len()],
}

impl Counts {
    pub fn count(&self, status: StatusCode, refusal: Option<Refusal>, began: Instant) {
        self.requests.count(status.as_u16(), began.elapsed());
        if let Some(count) = refusal.and_then(|refusal| self.refusals.get(refusal as usize)) {
            count.fetch_add(1, Relaxed);
        }
    }
}

impl Meters {
    pub fn measure(&self, page: &mut Page) {
        Requests::measure(self.threads.iter().map(|counts| &counts.requests), "gateway", page);
        let family = page.counter("gateway_refusals", "Requests that the gateway answered itself");
        for refusal in Refusal::ALL {
            let counts = self.threads.iter().map(|counts| &counts.refusals[refusal as usize]);
            let count: u64 = counts.map(|count| count.load(Relaxed)).sum();
            family.with([("error", refusal.name())], count as f64);
        }
        page.gauge("gateway_connections", "Open client connections, WebSockets included")
            .is(self.connections.len() as f64);
    }
}
