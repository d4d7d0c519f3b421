//! The AMQP type system, as far as is needed to find where each value ends.

use super::{Field, Malformed, Symbol};
use crate::limits::MAX_DEPTH;

const DESCRIBED: u8 = 0x00;

/// One whole encoded value whose structure has been checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value<'a>(&'a [u8]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Descriptor<'a> {
    Code(u64),
    Name(&'a str),
}

impl Descriptor<'_> {
    pub fn is(self, code: u64, name: &str) -> bool {
        self == Descriptor::Code(code) || self == Descriptor::Name(name)
    }
}

impl<'a> Value<'a> {
    pub const NULL: Value<'static> = Value(&[0x40]);

    /// Takes one value from the front of `input`.
    pub fn take(input: &mut &'a [u8]) -> Result<Self, Malformed> {
        Self::take_at(input, 0, true)
    }

    pub(crate) fn already_checked(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn described(self) -> Result<(Descriptor<'a>, Value<'a>), Malformed> {
        let [DESCRIBED, rest @ ..] = self.0 else {
            return Err(Malformed::Expected("a described value"));
        };
        let mut rest = rest;
        let label = Self::take_at(&mut rest, 0, false)?;
        let descriptor = u64::read(label)
            .map(Descriptor::Code)
            .or_else(|_| Symbol::read(label).map(|name| Descriptor::Name(name.0)))
            .map_err(|_| Malformed::Expected("a ulong or a symbol as descriptor"))?;
        Ok((descriptor, Value(rest)))
    }

    pub fn items(self) -> Result<impl Iterator<Item = Value<'a>>, Malformed> {
        let mut rest = match self.0 {
            [0x45] => &[][..],
            [0xc0, _, _, rest @ ..] | [0xd0, _, _, _, _, _, _, _, _, rest @ ..] => rest,
            _ => return Err(Malformed::Expected("a list")),
        };
        Ok(std::iter::from_fn(move || Self::take_at(&mut rest, 0, false).ok()))
    }

    /// Without `check`, what a list, map or array holds is stepped over.
    fn take_at(input: &mut &'a [u8], depth: usize, check: bool) -> Result<Self, Malformed> {
        let start = *input;
        let (code, depth) = constructor(input, depth, check)?;
        skip_body(code, input, depth, check)?;
        Ok(Self(&start[..start.len() - input.len()]))
    }
}

/// The type code behind any descriptors, each of which counts as a level.
fn constructor(input: &mut &[u8], depth: usize, check: bool) -> Result<(u8, usize), Malformed> {
    for depth in depth..=MAX_DEPTH {
        match bytes(input, 1)?[0] {
            DESCRIBED => Value::take_at(input, depth + 1, check)?,
            code => return Ok((code, depth)),
        };
    }
    Err(Malformed::TooDeep)
}

fn fixed_width(code: u8) -> Option<usize> {
    match code {
        0x40..=0x45 => Some(0),
        0x50..=0x56 => Some(1),
        0x60..=0x61 => Some(2),
        0x70..=0x74 => Some(4),
        0x80..=0x84 => Some(8),
        0x94 | 0x98 => Some(16),
        _ => None,
    }
}

fn skip_body(code: u8, input: &mut &[u8], depth: usize, check: bool) -> Result<(), Malformed> {
    if let Some(width) = fixed_width(code) {
        return bytes(input, width).map(drop);
    }
    let width = match code {
        0xa0 | 0xa1 | 0xa3 | 0xc0 | 0xc1 | 0xe0 => 1,
        0xb0 | 0xb1 | 0xb3 | 0xd0 | 0xd1 | 0xf0 => 4,
        _ => return Err(Malformed::TypeCode(code)),
    };
    let size = number(input, width)?;
    let inside = &mut bytes(input, size)?;
    if code < 0xc0 || !check {
        return Ok(());
    }
    // Every loop below takes at least a byte a turn, so a huge count ends with the input.
    let count = number(inside, width)?;
    if code < 0xe0 {
        if code & 1 == 1 && count % 2 == 1 {
            return Err(Malformed::Expected("a value for each key of a map"));
        }
        (0..count).try_for_each(|_| Value::take_at(inside, depth + 1, true).map(drop))?;
    } else if count > 0 || !inside.is_empty() {
        let (code, depth) = constructor(inside, depth + 1, true)?;
        match fixed_width(code) {
            Some(width) => drop(bytes(inside, width.saturating_mul(count))?),
            None => (0..count).try_for_each(|_| skip_body(code, inside, depth, true))?,
        }
    }
    inside.is_empty().then_some(()).ok_or(Malformed::Expected("a size that matches the count"))
}

fn number(input: &mut &[u8], width: usize) -> Result<usize, Malformed> {
    Ok(bytes(input, width)?.iter().fold(0, |number, byte| number << 8 | usize::from(*byte)))
}

fn bytes<'a>(input: &mut &'a [u8], count: usize) -> Result<&'a [u8], Malformed> {
    input.split_off(..count).ok_or(Malformed::Truncated)
}
