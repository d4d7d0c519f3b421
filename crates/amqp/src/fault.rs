//! The errors that a client is told of, by the standard's names for them.

use crate::codec::{ErrorReport, Malformed, Symbol};

pub(crate) const DECODE_ERROR: &str = "amqp:decode-error";
pub(crate) const FORCED: &str = "amqp:connection:forced";
pub(crate) const FRAME_SIZE_TOO_SMALL: &str = "amqp:frame-size-too-small";
pub(crate) const FRAMING_ERROR: &str = "amqp:connection:framing-error";
pub(crate) const HANDLE_IN_USE: &str = "amqp:session:handle-in-use";
pub(crate) const ILLEGAL_STATE: &str = "amqp:illegal-state";
pub(crate) const INVALID_FIELD: &str = "amqp:invalid-field";
pub(crate) const NOT_IMPLEMENTED: &str = "amqp:not-implemented";
pub(crate) const RESOURCE_LIMIT: &str = "amqp:resource-limit-exceeded";
pub(crate) const TRANSFER_LIMIT: &str = "amqp:link:transfer-limit-exceeded";
pub(crate) const UNATTACHED_HANDLE: &str = "amqp:session:unattached-handle";
pub(crate) const UNAUTHORIZED: &str = "amqp:unauthorized-access";
pub(crate) const WINDOW_VIOLATION: &str = "amqp:session:window-violation";

/// Its description never quotes the client, so it fits the smallest frame and is safe to log.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{condition}: {description}")]
pub struct Fault {
    pub condition: &'static str,
    pub description: String,
}

impl Fault {
    pub(crate) fn new(condition: &'static str, description: impl ToString) -> Self {
        Self { condition, description: description.to_string() }
    }

    pub fn unauthorized(why: impl ToString) -> Self {
        Self::new(UNAUTHORIZED, why)
    }

    pub(crate) fn limit(count: impl std::fmt::Display, what: &str) -> Self {
        Self::new(RESOURCE_LIMIT, format!("the limit of {count} {what} was reached"))
    }

    pub(crate) fn report(&self) -> ErrorReport<'_> {
        let description = Some(self.description.as_str());
        ErrorReport { condition: Symbol(self.condition), description, info: None }
    }
}

impl From<Malformed> for Fault {
    fn from(malformed: Malformed) -> Self {
        let condition = match malformed {
            Malformed::FrameSize(_) | Malformed::FrameHeader => FRAMING_ERROR,
            _ => DECODE_ERROR,
        };
        Self::new(condition, malformed)
    }
}
