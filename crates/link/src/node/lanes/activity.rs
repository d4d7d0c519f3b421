//! What a stream has lately carried on one link.

use crate::limits::{BULK_BYTES, MAX_MESSAGE};

/// Each bit stands for the time between two reviews, the lowest for the present one.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::node) struct Activity {
    any: u8,
    large: u8,
    /// In pieces that are too long to be messages, since `large` was last empty.
    large_bytes: u32,
}

impl Activity {
    /// Returns whether this ends a rest.
    pub fn note(&mut self, bytes: usize) -> bool {
        let was_active = self.is_active();
        self.any |= 1;
        if bytes > MAX_MESSAGE {
            self.large |= 1;
            self.large_bytes = self.large_bytes.saturating_add(bytes as u32);
        }
        !was_active
    }

    pub fn age(&mut self) {
        (self.any, self.large) = (self.any << 1, self.large << 1);
        if self.large == 0 {
            self.large_bytes = 0;
        }
    }

    pub fn is_active(self) -> bool {
        self.any != 0
    }

    /// A move costs a round trip, which a stream that soon ends would not earn back.
    pub fn is_lasting(self) -> bool {
        self.any.count_ones() > 1
    }

    pub fn is_bulk(self) -> bool {
        self.large.count_ones() > 1 && self.large_bytes as usize >= BULK_BYTES
    }
}
