//! How many idle backend connections one thread may hold.

use std::cell::Cell;
use std::rc::Rc;

use tokio_util::task::TaskTracker;

use crate::limits;

pub struct Places {
    taken: Cell<usize>,
    capacity: usize,
    threads: usize,
    /// Of all threads.
    clients: TaskTracker,
}

/// Held by one idle connection.
pub struct Place(Rc<Places>);

impl Places {
    pub fn new(capacity: usize, threads: usize, clients: TaskTracker) -> Self {
        Self { taken: 0.into(), capacity, threads, clients }
    }

    pub fn take(self: &Rc<Self>) -> Option<Place> {
        self.has_room().then(|| {
            self.taken.update(|taken| taken + 1);
            Place(self.clone())
        })
    }

    /// A sixteenth of the loan stays free, so that new clients seldom call any of it in.
    pub fn has_room(&self) -> bool {
        !self.is_full() || self.taken.get() < self.own() + self.lent() * 15 / 16
    }

    /// Whether any further place is borrowed.
    pub fn is_full(&self) -> bool {
        self.taken.get() >= self.own()
    }

    /// Whether clients have come for descriptors that were lent.
    pub fn is_overdrawn(&self) -> bool {
        self.taken.get() > self.own() + self.lent()
    }

    fn own(&self) -> usize {
        limits::pooled(self.capacity, self.threads)
    }

    fn lent(&self) -> usize {
        limits::lent_to_pool(self.capacity, self.clients.len(), self.threads)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.taken.update(|taken| taken - 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_are_borrowed_from_absent_clients_and_owed_when_those_come() {
        let clients = TaskTracker::new();
        let places = Rc::new(Places::new(1600, 2, clients.clone()));
        let fill = || std::iter::from_fn(|| places.take()).collect::<Vec<_>>();
        let arrive = |count| (0..count).map(|_| clients.token()).collect::<Vec<_>>();
        let held = fill();
        assert_eq!(held.len(), 200 + 1500);
        let _first = arrive(100);
        assert!(!places.is_overdrawn());
        let _next = arrive(1);
        assert!(places.is_overdrawn());
        drop(held);
        let _rest = arrive(1499);
        assert_eq!(fill().len(), 200);
    }
}
