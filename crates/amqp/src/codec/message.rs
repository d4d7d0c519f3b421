//! The one thing that is ever read from a message: its `to` address, for the anonymous relay.

use super::{Field, Malformed, Value};

/// The `to` address of a message that starts with `bytes`. Nothing past its properties is read.
/// [`Malformed::Truncated`] means that more of the message is needed.
pub fn addressee(mut bytes: &[u8]) -> Result<Option<&str>, Malformed> {
    loop {
        // A body may be huge, so a section is told by its descriptor before it is taken.
        let mut label = match bytes {
            [] => return Err(Malformed::Truncated),
            [0x00, rest @ ..] => rest,
            _ => return Err(Malformed::Expected("a message section")),
        };
        Value::take(&mut label)?;
        let (descriptor, _) =
            Value::already_checked(&bytes[..bytes.len() - label.len()]).described()?;
        let comes_before = descriptor.is(0x70, "amqp:header:list")
            || descriptor.is(0x71, "amqp:delivery-annotations:map")
            || descriptor.is(0x72, "amqp:message-annotations:map");
        if comes_before {
            Value::take(&mut bytes)?;
        } else if descriptor.is(0x73, "amqp:properties:list") {
            let (_, properties) = Value::take(&mut bytes)?.described()?;
            return Field::read(properties.items()?.nth(2).unwrap_or(Value::NULL));
        } else {
            return Ok(None);
        }
    }
}
