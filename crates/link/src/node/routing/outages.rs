//! Routes that have only just gone. Their node may be restarting or handing over, so a new stream
//! waits for them as it would for a link.

use std::collections::BTreeMap;
use std::time::Instant;

use selvedge_model::ids::Address;

use crate::limits::{MAX_ADDRESSES, WAIT_FOR_LINK};

#[derive(Debug, Default)]
pub(in crate::node) struct Outages {
    /// Noted in this batch, and not yet given a time.
    fresh: Vec<Address>,
    all_are_fresh: bool,
    /// At most [`MAX_ADDRESSES`]; a stream to any other waits no longer than usual.
    until: BTreeMap<Address, Instant>,
    all_until: Option<Instant>,
}

impl Outages {
    /// AMQP addresses come and go with clients, and their streams wait for nobody.
    pub fn note(&mut self, address: &Address) {
        if !address.is_amqp() {
            self.fresh.push(address.clone());
        }
    }

    pub fn note_all(&mut self) {
        self.all_are_fresh = true;
    }

    /// Gives a time to what has been noted.
    pub fn begin(&mut self, now: Instant) {
        let until = now + WAIT_FOR_LINK;
        let room = MAX_ADDRESSES.saturating_sub(self.until.len());
        let fresh = std::mem::take(&mut self.fresh).into_iter().take(room);
        self.until.extend(fresh.map(|address| (address, until)));
        if std::mem::take(&mut self.all_are_fresh) {
            self.all_until = Some(until);
        }
    }

    pub fn may_return(&self, address: &Address, now: Instant) -> bool {
        let mut deadlines = self.until.get(address).into_iter().chain(&self.all_until);
        !address.is_amqp() && deadlines.any(|until| now < *until)
    }

    pub fn sweep(&mut self, now: Instant) {
        self.until.retain(|_, until| now < *until);
    }
}
