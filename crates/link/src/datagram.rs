//! Datagrams in a stream: each is its length (`u16`), then its bytes.

use serde::{Deserialize, Serialize};

pub(crate) const PREFIX: usize = size_of::<u16>();

/// Finds the datagrams in bytes that are cut anywhere. A datagram may be longer than a stream's
/// window, so its beginning is kept here, and not left in the stream.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Splitter {
    partial: Vec<u8>,
}

impl Splitter {
    /// Takes bytes off `input`, up to the end of the next datagram, and hands that to `deliver`.
    /// `None` means that all of the input has been used.
    pub fn next<T>(&mut self, input: &mut &[u8], deliver: impl FnOnce(&[u8]) -> T) -> Option<T> {
        if self.partial.is_empty()
            && let Some(whole) = input.split_off(..framed_length(input))
        {
            return Some(deliver(&whole[PREFIX..]));
        }
        while let missing @ 1.. = framed_length(&self.partial).saturating_sub(self.partial.len()) {
            let piece = input.split_off(..missing.min(input.len())).filter(|it| !it.is_empty())?;
            self.partial.reserve_exact(piece.len());
            self.partial.extend_from_slice(piece);
        }
        Some(deliver(&std::mem::take(&mut self.partial)[PREFIX..]))
    }
}

/// Of the first datagram, as far as `bytes` tell.
fn framed_length(bytes: &[u8]) -> usize {
    PREFIX + bytes.first_chunk().map_or(0, |prefix| usize::from(u16::from_be_bytes(*prefix)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limits::{BASE_FLOW_RETAINED, DEFAULT_GRACE, FLOW_BACKLOG, FLOWS_RETAINED};
    use crate::{Access, Caller, Node, Settings};

    fn split(mut bytes: &[u8], random: &mut fastrand::Rng) -> (Vec<Vec<u8>>, Splitter) {
        let (mut splitter, mut found) = (Splitter::default(), Vec::new());
        while !bytes.is_empty() {
            let size = [0, 1, 2, 3, 1000, 16_384, 200_000][random.usize(..7)];
            let mut piece = bytes.split_off(..size.min(bytes.len())).unwrap();
            found.extend(std::iter::from_fn(|| splitter.next(&mut piece, <[u8]>::to_vec)));
            assert!(piece.is_empty() && splitter.partial.capacity() <= PREFIX + 65_535);
        }
        (found, splitter)
    }

    fn framed(datagrams: &[Vec<u8>]) -> Vec<u8> {
        let frame = |it: &Vec<u8>| [&(it.len() as u16).to_be_bytes()[..], it].concat();
        datagrams.iter().map(frame).collect::<Vec<_>>().concat()
    }

    #[test]
    fn datagrams_come_out_whole_however_the_stream_is_cut() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut datagram = || {
                let mut bytes = vec![0; [0, 0, 1, 2, 255, 256, 1400, 65_535][random.usize(..8)]];
                random.fill(&mut bytes);
                bytes
            };
            let sent: Vec<_> = (0..8).map(|_| datagram()).collect();
            assert_eq!(split(&framed(&sent), &mut random).0, sent);
        }
    }

    #[test]
    fn flows_without_a_path_keep_a_bounded_backlog_each_and_together() {
        let now = std::time::Instant::now();
        let settings = Settings {
            role: selvedge_model::policy::Role::Edge,
            access: Access::Open,
            serves: Default::default(),
            listens: Default::default(),
            max_age: DEFAULT_GRACE,
            grace: DEFAULT_GRACE,
            tenant_streams: 1,
        };
        let mut node = Node::new("n".into(), 1, settings, now);
        let caller = Caller { protocol: selvedge_model::kinds::Protocol::Udp, addresses: None };
        let flows: Vec<_> =
            (0..300).map(|_| node.open(&"a".into(), caller, now).unwrap()).collect();
        let long = vec![0; 65_507];
        let fill =
            |node: &mut Node, key| (0..9).filter(|_| node.write_datagram(key, &long)).count();
        let taken: Vec<_> = flows.iter().map(|key| fill(&mut node, *key)).collect();
        assert_eq!((taken[0], taken[299]), (FLOW_BACKLOG / long.len(), 0));
        while node.write_datagram(flows[298], &[0; 100]) {}
        assert!(node.write_datagram(flows[299], &[0; 1400]), "small ones pass even so");
        assert!(node.census().retained <= FLOWS_RETAINED + 2 * BASE_FLOW_RETAINED);
        flows[..2].iter().for_each(|key| node.release(*key, now));
        assert_eq!(fill(&mut node, flows[297]), taken[0]);
    }

    #[test]
    fn any_bytes_are_datagrams_and_the_beginning_of_one() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..200 {
            let mut bytes = vec![0; random.usize(..150_000)];
            random.fill(&mut bytes);
            let (found, splitter) = split(&bytes, &mut random);
            assert_eq!([framed(&found), splitter.partial].concat(), bytes);
        }
    }
}
