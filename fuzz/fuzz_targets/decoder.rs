//! Any bytes decode the same wherever they are cut, and what decodes survives a round trip. That
//! holds for a link's frames and for a flow's datagrams.

#![no_main]

use libfuzzer_sys::fuzz_target;
use selvedge_link::datagram::Splitter;
use selvedge_link::wire::{Decoder, Frame, Malformed, Piece};

#[derive(Debug, Default, PartialEq)]
struct Decoded {
    frames: Vec<Frame>,
    /// Each byte of data, with its channel.
    data: Vec<(u32, u8)>,
    error: Option<Malformed>,
}

fn decode(bytes: &[u8], chunk_length: usize) -> Decoded {
    let (mut decoder, mut decoded) = (Decoder::default(), Decoded::default());
    decoder.allow_pages();
    for mut chunk in bytes.chunks(chunk_length) {
        loop {
            match decoder.next(&mut chunk) {
                Ok(Some(Piece::Frame(frame))) => decoded.frames.push(frame),
                Ok(Some(Piece::Data { channel, bytes })) => {
                    decoded.data.extend(bytes.iter().map(|byte| (channel, *byte)));
                }
                Ok(None) => break,
                Err(error) => return Decoded { error: Some(error), ..decoded },
            }
        }
        assert!(chunk.is_empty());
    }
    decoded
}

/// Each datagram with its length before it, as it was in `bytes`.
fn split(bytes: &[u8], chunk_length: usize) -> Vec<u8> {
    let (mut splitter, mut framed) = (Splitter::default(), Vec::new());
    for mut chunk in bytes.chunks(chunk_length) {
        while let Some(datagram) = splitter.next(&mut chunk, <[u8]>::to_vec) {
            framed.extend(u16::try_from(datagram.len()).expect("a length fits").to_be_bytes());
            framed.extend(datagram);
        }
        assert!(chunk.is_empty());
    }
    framed
}

fuzz_target!(|input: &[u8]| {
    let Some((cut, bytes)) = input.split_first() else { return };
    let framed = split(bytes, usize::from(*cut) + 1);
    assert_eq!(split(bytes, usize::MAX), framed);
    let rest = bytes.strip_prefix(&framed[..]).expect("datagrams come whole and in order");
    if let [high, low, beginning @ ..] = rest {
        assert!(beginning.len() < usize::from(u16::from_be_bytes([*high, *low])), "one is held");
    }

    let whole = decode(bytes, usize::MAX);
    assert_eq!(decode(bytes, usize::from(*cut) + 1), whole);

    let mut encoded = Vec::new();
    whole.frames.iter().for_each(|frame| frame.encode(&mut encoded));
    assert_eq!(
        decode(&encoded, usize::MAX),
        Decoded { frames: whole.frames, ..Decoded::default() }
    );
});
