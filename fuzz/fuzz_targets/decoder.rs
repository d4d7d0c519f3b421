//! Any bytes decode the same wherever they are cut, and what decodes survives a round trip.

#![no_main]

use libfuzzer_sys::fuzz_target;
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

fuzz_target!(|input: &[u8]| {
    let Some((cut, bytes)) = input.split_first() else { return };
    let whole = decode(bytes, usize::MAX);
    assert_eq!(decode(bytes, usize::from(*cut) + 1), whole);

    let mut encoded = Vec::new();
    whole.frames.iter().for_each(|frame| frame.encode(&mut encoded));
    assert_eq!(
        decode(&encoded, usize::MAX),
        Decoded { frames: whole.frames, ..Decoded::default() }
    );
});
