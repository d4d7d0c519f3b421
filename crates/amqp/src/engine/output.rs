//! Bytes that wait to be sent.

use crate::limits::OUTPUT_FULL;

/// An idle connection keeps no buffer larger than this.
const KEPT: usize = 4096;

#[derive(Debug, Default)]
pub(crate) struct Output {
    buffer: Vec<u8>,
    sent: usize,
}

impl Output {
    pub fn len(&self) -> usize {
        self.buffer.len() - self.sent
    }

    pub fn is_full(&self) -> bool {
        self.len() >= OUTPUT_FULL
    }

    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.sent..]
    }

    /// For appending only.
    pub fn tail(&mut self) -> &mut Vec<u8> {
        &mut self.buffer
    }

    /// Returns whether that made room in an output that was full.
    pub fn advance(&mut self, count: usize) -> bool {
        let was_full = self.is_full();
        self.sent += count;
        if self.sent >= self.len() {
            self.buffer.drain(..std::mem::take(&mut self.sent));
        }
        if self.buffer.is_empty() && !was_full && self.buffer.capacity() > KEPT {
            self.buffer = Vec::new();
        }
        was_full && !self.is_full()
    }
}
