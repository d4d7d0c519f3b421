//! The operator's probes and metrics.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use selvedge_monitor::{Page, Subject};

#[derive(Clone, Default)]
pub struct Health(Arc<Mutex<Standing>>);

#[derive(Clone, Copy, Default)]
struct Standing {
    is_leading: bool,
    /// Absent unless the last pass could see the whole cluster.
    tallies: Option<[Tally; 2]>,
}

/// The objects of one kind, by their `Ready` condition.
#[derive(Clone, Copy)]
pub(super) struct Tally {
    pub kind: &'static str,
    pub ready: usize,
    pub unready: usize,
}

/// Held by the leader.
pub(super) struct Term<'a>(&'a Health);

impl Health {
    pub(super) fn lead(&self) -> Term<'_> {
        self.standing().is_leading = true;
        Term(self)
    }

    fn standing(&self) -> MutexGuard<'_, Standing> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Term<'_> {
    pub fn saw(&self, tallies: Option<[Tally; 2]>) {
        self.0.standing().tallies = tallies;
    }
}

impl Drop for Term<'_> {
    fn drop(&mut self) {
        *self.0.standing() = Standing::default();
    }
}

impl Subject for Health {
    /// A rolling update would never end if a replica had to lead before it was ready.
    async fn ready(&self) -> Result<(), String> {
        Ok(())
    }

    async fn measure(&self, page: &mut Page) {
        let Standing { is_leading, tallies } = *self.standing();
        page.gauge("operator_leading", "1 on the replica that holds the Lease")
            .is(f64::from(is_leading));
        let family = page.gauge("operator_objects", "Declared objects, by their Ready condition");
        for Tally { kind, ready, unready } in tallies.into_iter().flatten() {
            family.with([("kind", kind), ("ready", "true")], ready as f64);
            family.with([("kind", kind), ("ready", "false")], unready as f64);
        }
    }
}
