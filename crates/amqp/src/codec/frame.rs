//! Frames: a header, one performative, and for a transfer the message bytes after it.

use bytes::BufMut;

use super::performatives::*;
use super::{Field, Malformed, Value};
use crate::limits::MAX_FRAME;

pub const AMQP_HEADER: &[u8; 8] = b"AMQP\x00\x01\x00\x00";
pub const SASL_HEADER: &[u8; 8] = b"AMQP\x03\x01\x00\x00";
/// Size (4 bytes), data offset (1), type (1) and channel (2).
pub const FRAME_HEADER: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub channel: u16,
    pub body: Body<'a>,
    pub payload: &'a [u8],
}

macro_rules! bodies {
    ($($name:ident: $frame_type:literal,)+) => {
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum Body<'a> {
            /// A heartbeat.
            Empty,
            $($name($name<'a>),)+
        }

        impl<'a> Body<'a> {
            fn read(value: Value<'a>) -> Result<Self, Malformed> {
                let (descriptor, _) = value.described()?;
                $(if $name::is_described_by(descriptor) {
                    return Field::read(value).map(Self::$name);
                })+
                Err(Malformed::Expected("a performative"))
            }

            fn write(&self, out: &mut Vec<u8>) {
                match self {
                    Self::Empty => {}
                    $(Self::$name(performative) => performative.write(out),)+
                }
            }

            fn frame_type(&self) -> u8 {
                match self {
                    Self::Empty => 0,
                    $(Self::$name(_) => $frame_type,)+
                }
            }
        }

        $(impl<'a> From<$name<'a>> for Body<'a> {
            fn from(performative: $name<'a>) -> Self {
                Self::$name(performative)
            }
        })+
    };
}

bodies! {
    Transfer: 0, Disposition: 0, Flow: 0, Attach: 0, Detach: 0, Begin: 0, End: 0, Open: 0, Close: 0,
    SaslMechanisms: 1, SaslInit: 1, SaslOutcome: 1,
}

impl<'a> Frame<'a> {
    pub fn new(channel: u16, body: impl Into<Body<'a>>) -> Self {
        Self { channel, body: body.into(), payload: &[] }
    }

    /// The length of the frame at the front of `input`, once all of it is there.
    pub fn length(input: &[u8]) -> Result<Option<usize>, Malformed> {
        let Some(size) = input.first_chunk().copied().map(u32::from_be_bytes) else {
            return Ok(None);
        };
        match size as usize {
            length @ FRAME_HEADER..=MAX_FRAME => Ok((length <= input.len()).then_some(length)),
            _ => Err(Malformed::FrameSize(size)),
        }
    }

    /// `bytes` is one whole frame.
    pub fn decode(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let [_, _, _, _, offset @ 2..=u8::MAX, frame_type, high, low, ..] = *bytes else {
            return Err(Malformed::FrameHeader);
        };
        let mut rest = bytes.get(usize::from(offset) * 4..).ok_or(Malformed::FrameHeader)?;
        let body = if rest.is_empty() { Body::Empty } else { Body::read(Value::take(&mut rest)?)? };
        if frame_type != body.frame_type() {
            return Err(Malformed::FrameHeader);
        } else if !rest.is_empty() && !matches!(body, Body::Transfer(_)) {
            return Err(Malformed::Expected("a payload only after a transfer"));
        }
        Ok(Self { channel: u16::from_be_bytes([high, low]), body, payload: rest })
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.put_slice(&[0, 0, 0, 0, 2, self.body.frame_type()]);
        out.put_u16(self.channel);
        self.body.write(out);
        out.put_slice(self.payload);
        let size = (out.len() - start) as u32;
        out[start..start + 4].copy_from_slice(&size.to_be_bytes());
    }
}
