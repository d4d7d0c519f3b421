//! What became of a delivery.

use std::sync::Arc;

use crate::Fault;
use crate::codec::{Field, Malformed, Rejected, Value};

const ACCEPTED: &[u8] = &[0x00, 0x53, 0x24, 0x45];
const REJECTED: &[u8] = &[0x00, 0x53, 0x25, 0x45];
const RELEASED: &[u8] = &[0x00, 0x53, 0x26, 0x45];
/// `modified`, with `delivery-failed` set.
const FAILED: &[u8] = &[0x00, 0x53, 0x27, 0xc0, 0x02, 0x01, 0x41];

/// The two outcomes that have fields keep the receiver's own encoding of them, if they have one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Accepted,
    Released,
    Rejected(Option<Arc<[u8]>>),
    Modified(Option<Arc<[u8]>>),
    /// The receiver settled without saying how.
    Unstated,
    /// No receiver was given it. Its sender sees `released`.
    Unrouted,
}

impl Outcome {
    /// The receiver, or the way to it, went with the delivery unsettled.
    pub const IN_DOUBT: Self = Self::Modified(None);

    /// `None` for a delivery state that is no outcome.
    pub fn of(state: Value<'_>) -> Result<Option<Self>, Malformed> {
        let (descriptor, _) = state.described()?;
        let whole = || Some(state.bytes().into());
        Ok(if descriptor.is(0x24, "amqp:accepted:list") {
            Some(Self::Accepted)
        } else if descriptor.is(0x25, "amqp:rejected:list") {
            Some(Self::Rejected(whole()))
        } else if descriptor.is(0x26, "amqp:released:list") {
            Some(Self::Released)
        } else if descriptor.is(0x27, "amqp:modified:list") {
            Some(Self::Modified(whole()))
        } else {
            None
        })
    }

    pub fn refusal(fault: &Fault) -> Self {
        let mut state = Vec::new();
        Rejected { error: Some(fault.report()) }.write(&mut state);
        Self::Rejected(Some(state.into()))
    }

    pub fn state(&self) -> Option<Value<'_>> {
        Some(Value::already_checked(match self {
            Self::Accepted => ACCEPTED,
            Self::Released | Self::Unrouted => RELEASED,
            Self::Rejected(whole) => whole.as_deref().unwrap_or(REJECTED),
            Self::Modified(whole) => whole.as_deref().unwrap_or(FAILED),
            Self::Unstated => return None,
        }))
    }

    /// The same outcome in at most `room` bytes, without its fields if need be.
    pub fn within(self, room: usize) -> Self {
        match self {
            Self::Rejected(Some(whole)) if whole.len() > room => Self::Rejected(None),
            Self::Modified(Some(whole)) if whole.len() > room => Self::Modified(None),
            fitting => fitting,
        }
    }

    /// The one outcome of a message that two receivers were given.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unrouted, only) | (only, Self::Unrouted) => only,
            (rejected @ Self::Rejected(_), _) | (_, rejected @ Self::Rejected(_)) => rejected,
            (one, other) if one == other => one,
            (Self::Accepted, Self::Unstated) | (Self::Unstated, Self::Accepted) => Self::Unstated,
            _ => Self::IN_DOUBT,
        }
    }
}
