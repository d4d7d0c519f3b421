//! The two directions of a stream at one of its ends. They outlive any path.
//!
//! Offsets count bytes from the start of the stream, and end of input counts as one more.

use crate::queue::ByteQueue;

/// What this end has taken from its socket and the other end has not acknowledged.
#[derive(Debug, Default)]
pub(crate) struct Outbound {
    queue: ByteQueue,
    acknowledged: u64,
    /// How far the present path has been given.
    sent: u64,
    /// The offset that acknowledges end of input, once there is one.
    end: Option<u64>,
}

impl Outbound {
    /// The offset that is acknowledged, the bytes after it, and the offset of the end.
    pub fn parts(&self) -> (u64, &ByteQueue, Option<u64>) {
        (self.acknowledged, &self.queue, self.end)
    }

    pub fn from_parts(acknowledged: u64, retained: &[u8], end: Option<u64>) -> Self {
        let mut queue = ByteQueue::default();
        queue.push(retained);
        Self { queue, acknowledged, sent: acknowledged, end }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.queue.push(bytes);
    }

    pub fn finish(&mut self) {
        self.end.get_or_insert(self.acknowledged + self.queue.len() as u64 + 1);
    }

    pub fn is_finished(&self) -> bool {
        self.end.is_some()
    }

    pub fn is_delivered(&self) -> bool {
        self.end == Some(self.acknowledged)
    }

    pub fn was_acknowledged(&self) -> bool {
        self.acknowledged > 0
    }

    pub fn retained(&self) -> usize {
        self.queue.len()
    }

    pub fn unsent(&self) -> usize {
        self.queue.len().saturating_sub(self.in_flight())
    }

    pub fn send(&mut self, count: usize, out: &mut Vec<u8>) {
        self.queue.copy_to(self.in_flight(), count, out);
        self.sent += count as u64;
    }

    /// Whether end of input is the next thing to send; it then counts as sent.
    pub fn send_end(&mut self) -> bool {
        let due = self.end == Some(self.sent + 1);
        self.sent += u64::from(due);
        due
    }

    /// Returns the bytes freed, or `None` if the peer claims what it was never given.
    pub fn acknowledge(&mut self, offset: u64) -> Option<usize> {
        let written = self.end.unwrap_or(self.acknowledged + self.queue.len() as u64);
        if !(self.acknowledged..=written).contains(&offset) {
            return None;
        }
        let before = self.queue.len();
        self.queue.advance((offset - self.acknowledged) as usize);
        self.acknowledged = offset;
        self.sent = self.sent.max(offset);
        Some(before - self.queue.len())
    }

    /// Starts again from what is acknowledged, for a new path.
    pub fn rewind(&mut self) {
        self.sent = self.acknowledged;
    }

    /// Returns the bytes freed.
    pub fn discard(&mut self) -> usize {
        std::mem::take(&mut self.queue).len()
    }

    fn in_flight(&self) -> usize {
        (self.sent - self.acknowledged) as usize
    }
}

/// What has arrived and this end's socket has not taken.
#[derive(Debug, Default)]
pub(crate) struct Inbound {
    pub queue: ByteQueue,
    pub received: u64,
    /// The highest offset that the other end has been told of.
    pub reported: u64,
    pub finished: bool,
}

impl Inbound {
    pub fn report(&mut self) -> u64 {
        self.reported = self.received;
        self.received
    }
}
