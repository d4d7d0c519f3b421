//! The records that two routers exchange on a trunk: a kind (1 byte), a length (3) and a body.
//!
//! Messages are numbered from 0 in the order in which they begin.

use bytes::{Buf, BufMut, TryGetError};

use crate::codec::Value;
use crate::engine::Ending;
use crate::limits::MAX_WHOLE_MESSAGE;
use crate::outcome::Outcome;

const HEADER: usize = 4;
const MAX_BODY: usize = MAX_WHOLE_MESSAGE + 16;

const MESSAGE: u8 = 1;
const MORE: u8 = 2;
const CREDIT: u8 = 3;
const OUTCOME: u8 = 4;
const VACANT: u8 = 5;
/// Kinds from here on are skipped by a router that does not know them.
const OPTIONAL: u8 = 128;

/// Codes are positions in this table.
const ENDINGS: [Ending; 3] = [Ending::Complete, Ending::More, Ending::Aborted];

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Record<'a> {
    Message {
        ending: Ending,
        settled: bool,
        format: u32,
        bytes: &'a [u8],
    },
    More {
        ending: Ending,
        bytes: &'a [u8],
    },
    /// `taken` messages have reached a receiver, and those numbered below `limit` may be sent.
    Credit {
        taken: u64,
        limit: u64,
    },
    Outcome {
        first: u64,
        last: u64,
        outcome: Outcome,
    },
    /// The last receiver has left: finish the stream. Whatever still comes is unrouted.
    Vacant,
    Unknown,
}

/// The other router sent what no router would.
#[derive(Debug)]
pub(super) struct Breach;

impl From<TryGetError> for Breach {
    fn from(_: TryGetError) -> Self {
        Self
    }
}

impl<'a> Record<'a> {
    /// Takes a record from the front of `input`, once all of it is there.
    pub fn take(input: &mut &'a [u8]) -> Result<Option<Self>, Breach> {
        let Some(&[kind, high, middle, low]) = input.first_chunk() else { return Ok(None) };
        let length = u32::from_be_bytes([0, high, middle, low]) as usize;
        if length > MAX_BODY {
            return Err(Breach);
        }
        let Some(record) = input.split_off(..HEADER + length) else { return Ok(None) };
        let mut body = &record[HEADER..];
        let ending = |code: u8| ENDINGS.get(usize::from(code)).copied().ok_or(Breach);
        Ok(Some(match kind {
            MESSAGE => Self::Message {
                ending: ending(body.try_get_u8()?)?,
                settled: body.try_get_u8()? != 0,
                format: body.try_get_u32()?,
                bytes: body,
            },
            MORE => Self::More { ending: ending(body.try_get_u8()?)?, bytes: body },
            CREDIT => Self::Credit { taken: body.try_get_u64()?, limit: body.try_get_u64()? },
            OUTCOME => Self::Outcome {
                first: body.try_get_u64()?,
                last: body.try_get_u64()?,
                outcome: read_outcome(body)?,
            },
            VACANT => Self::Vacant,
            OPTIONAL.. => Self::Unknown,
            _ => return Err(Breach),
        }))
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.put_u32(0);
        let code = |ending| ENDINGS.iter().position(|it| it == ending).unwrap_or_default() as u8;
        let kind = match self {
            Self::Message { ending, settled, format, bytes } => {
                out.put_slice(&[code(ending), (*settled).into()]);
                out.put_u32(*format);
                out.put_slice(bytes);
                MESSAGE
            }
            Self::More { ending, bytes } => {
                out.put_u8(code(ending));
                out.put_slice(bytes);
                MORE
            }
            Self::Credit { taken, limit } => {
                out.put_u64(*taken);
                out.put_u64(*limit);
                CREDIT
            }
            Self::Outcome { first, last, outcome } => {
                out.put_u64(*first);
                out.put_u64(*last);
                if *outcome != Outcome::Unrouted {
                    out.put_slice(outcome.state().unwrap_or(Value::NULL).bytes());
                }
                OUTCOME
            }
            Self::Vacant => VACANT,
            Self::Unknown => OPTIONAL,
        };
        let header = u32::from(kind) << 24 | (out.len() - start - HEADER) as u32;
        out[start..start + HEADER].copy_from_slice(&header.to_be_bytes());
    }
}

/// An AMQP outcome; null for a delivery that was settled without one; nothing for an unrouted one.
fn read_outcome(mut body: &[u8]) -> Result<Outcome, Breach> {
    if body.is_empty() {
        return Ok(Outcome::Unrouted);
    }
    match Value::take(&mut body).map_err(|_| Breach)? {
        Value::NULL => Ok(Outcome::Unstated),
        state => Outcome::of(state).ok().flatten().ok_or(Breach),
    }
}
