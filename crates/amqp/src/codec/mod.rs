//! AMQP frames and their bytes.
//!
//! Decoding borrows from its input and allocates nothing, so a declared length can claim no
//! memory. Fields that a router has no use for stay encoded, as a checked [`Value`].

mod field;
mod frame;
mod message;
mod performatives;
mod value;

pub use field::{Field, Symbol};
pub use frame::{AMQP_HEADER, Body, FRAME_HEADER, Frame, SASL_HEADER};
pub use message::addressee;
pub use performatives::*;
pub use value::{Descriptor, Value};

use crate::limits::{MAX_DEPTH, MAX_FRAME};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("a frame of {0} bytes; frames have 8 to {MAX_FRAME}")]
    FrameSize(u32),
    #[error("a frame whose type or data offset is not valid")]
    FrameHeader,
    #[error("a value runs past the end of what holds it")]
    Truncated,
    #[error("{0:#04x} is no AMQP type code")]
    TypeCode(u8),
    #[error("values nest deeper than the limit of {MAX_DEPTH}")]
    TooDeep,
    #[error("expected {0}")]
    Expected(&'static str),
    #[error("the field {0} is missing or has the wrong type")]
    Field(&'static str),
}
