//! One thread's clients that have no request in progress. They make way when the gateway is full.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use tokio::sync::Notify;

#[derive(Default)]
pub struct Idle {
    tickets: Cell<u64>,
    /// By ticket, so the one that has been idle longest is first.
    queue: RefCell<BTreeMap<u64, Rc<Eviction>>>,
}

#[derive(Default)]
struct Eviction {
    is_due: Cell<bool>,
    wake: Notify,
}

/// One client's part in the queue.
pub struct Seat {
    idle: Rc<Idle>,
    ticket: Cell<u64>,
    eviction: Rc<Eviction>,
}

impl Idle {
    /// False if no client is idle.
    pub fn evict_oldest(&self) -> bool {
        let Some((_, oldest)) = self.queue.borrow_mut().pop_first() else { return false };
        oldest.is_due.set(true);
        oldest.wake.notify_one();
        true
    }
}

impl Seat {
    /// A new client is idle until its first head is whole.
    pub fn new(idle: &Rc<Idle>) -> Self {
        let seat = Self { idle: idle.clone(), ticket: Cell::new(0), eviction: Rc::default() };
        seat.join();
        seat
    }

    pub fn join(&self) {
        self.idle.tickets.update(|last| last + 1);
        self.ticket.set(self.idle.tickets.get());
        self.idle.queue.borrow_mut().insert(self.ticket.get(), self.eviction.clone());
    }

    pub fn leave(&self) {
        self.idle.queue.borrow_mut().remove(&self.ticket.get());
    }

    pub fn is_evicted(&self) -> bool {
        self.eviction.is_due.get()
    }

    /// Ends the connection as an eviction does, but with a reset, since it may be in mid-answer.
    pub fn cut(&self) {
        self.eviction.wake.notify_one();
    }

    pub async fn evicted(&self) {
        self.eviction.wake.notified().await;
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.leave();
    }
}
