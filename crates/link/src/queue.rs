//! A byte queue that holds no memory while it is empty.

use std::collections::VecDeque;

const BLOCK: usize = 16 * 1024;

/// Every block but the last is full, so a position maps to its block by division. Bytes are copied
/// in because a slice of a shared buffer would pin all of it, and the memory bounds would not hold.
#[derive(Debug, Default)]
pub(crate) struct ByteQueue {
    blocks: VecDeque<Vec<u8>>,
    /// Bytes of the first block that are already gone.
    head: usize,
    len: usize,
}

impl ByteQueue {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn push(&mut self, mut bytes: &[u8]) {
        self.len += bytes.len();
        if let Some(last) = self.blocks.back_mut() {
            let fitting;
            (fitting, bytes) = bytes.split_at(bytes.len().min(BLOCK - last.len()));
            let needed = last.len() + fitting.len();
            if needed > last.capacity() {
                last.reserve_exact(needed.next_power_of_two() - last.len());
            }
            last.extend_from_slice(fitting);
        }
        for piece in bytes.chunks(BLOCK) {
            let capacity =
                if self.blocks.is_empty() { piece.len().next_power_of_two() } else { BLOCK };
            let mut block = Vec::with_capacity(capacity);
            block.extend_from_slice(piece);
            self.blocks.push_back(block);
        }
    }

    /// Drops the first `count` bytes.
    pub fn advance(&mut self, count: usize) {
        if count >= self.len {
            *self = Self::default();
            return;
        }
        self.len -= count;
        self.head += count;
        self.blocks.drain(..self.head / BLOCK);
        self.head %= BLOCK;
    }

    /// The bytes from position `start` on.
    pub fn slices(&self, start: usize) -> impl Iterator<Item = &[u8]> {
        let position = self.head + start.min(self.len);
        let mut skip = position % BLOCK;
        self.blocks.range(position / BLOCK..).map(move |block| &block[std::mem::take(&mut skip)..])
    }

    pub fn copy_to(&self, start: usize, mut count: usize, out: &mut Vec<u8>) {
        for slice in self.slices(start) {
            if count == 0 {
                break;
            }
            let piece = &slice[..slice.len().min(count)];
            out.extend_from_slice(piece);
            count -= piece.len();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn behaves_as_a_plain_vector_and_frees_its_blocks() {
        let mut random = fastrand::Rng::with_seed(7);
        let (mut queue, mut model) = (ByteQueue::default(), Vec::new());
        for _ in 0..500 {
            let size = [1, 100, BLOCK - 1, BLOCK, 3 * BLOCK + 5][random.usize(..5)];
            if random.bool() {
                let mut bytes = vec![0; size];
                random.fill(&mut bytes);
                queue.push(&bytes);
                model.extend(bytes);
            } else {
                queue.advance(size);
                model.drain(..size.min(model.len()));
            }
            let start = random.usize(..=model.len());
            let mut copied = Vec::new();
            queue.copy_to(start, model.len() - start, &mut copied);
            assert_eq!(copied, model[start..]);
            assert!(
                queue.blocks.iter().map(Vec::capacity).sum::<usize>() <= model.len() + 2 * BLOCK
            );
        }
        queue.advance(queue.len());
        assert_eq!(queue.blocks.capacity(), 0);
    }
}
