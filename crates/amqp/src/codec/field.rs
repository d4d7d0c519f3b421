//! The Rust types of performatives' fields, and the lists that hold them.

use bytes::BufMut;

use super::{Malformed, Value};

pub trait Field<'a>: Sized {
    fn read(value: Value<'a>) -> Result<Self, Malformed>;
    fn write(&self, out: &mut Vec<u8>);
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Symbol<'a>(pub &'a str);

impl Symbol<'_> {
    /// The encoding of an array of symbols, each under 256 bytes long.
    pub fn array(names: &[&str]) -> Vec<u8> {
        let mut out = vec![0xf0];
        out.put_u32(names.iter().map(|name| 1 + name.len() as u32).sum::<u32>() + 5);
        out.put_u32(names.len() as u32);
        out.put_u8(0xa3);
        for name in names {
            out.put_u8(name.len() as u8);
            out.put_slice(name.as_bytes());
        }
        out
    }
}

impl<'a, T: Field<'a>> Field<'a> for Option<T> {
    fn read(value: Value<'a>) -> Result<Self, Malformed> {
        (value != Value::NULL).then(|| T::read(value)).transpose()
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Some(present) => present.write(out),
            None => Value::NULL.write(out),
        }
    }
}

impl<'a> Field<'a> for Value<'a> {
    fn read(value: Value<'a>) -> Result<Self, Malformed> {
        Ok(value)
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.put_slice(self.bytes());
    }
}

/// Every flag of the standard is false when absent.
impl Field<'_> for bool {
    fn read(value: Value<'_>) -> Result<Self, Malformed> {
        match value.bytes() {
            [0x41] | [0x56, 1] => Ok(true),
            [0x40 | 0x42] | [0x56, 0] => Ok(false),
            _ => Err(Malformed::Expected("a boolean")),
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.put_u8(if *self { 0x41 } else { 0x42 });
    }
}

macro_rules! unsigned {
    ($type:ty, $name:literal, $full:literal $(, $small:literal, $zero:literal)?) => {
        impl Field<'_> for $type {
            fn read(value: Value<'_>) -> Result<Self, Malformed> {
                let number = match value.bytes() {
                    [$full, rest @ ..] => rest.try_into().ok().map(Self::from_be_bytes),
                    $([$small, byte] => Some(Self::from(*byte)), [$zero] => Some(0),)?
                    _ => None,
                };
                number.ok_or(Malformed::Expected($name))
            }

            fn write(&self, out: &mut Vec<u8>) {
                $(match u8::try_from(*self) {
                    Ok(0) => return out.put_u8($zero),
                    Ok(byte) => return out.put_slice(&[$small, byte]),
                    Err(_) => {}
                })?
                out.put_u8($full);
                out.put_slice(&self.to_be_bytes());
            }
        }
    };
}

unsigned!(u8, "a ubyte", 0x50);
unsigned!(u16, "a ushort", 0x60);
unsigned!(u32, "a uint", 0x70, 0x52, 0x43);
unsigned!(u64, "a ulong", 0x80, 0x53, 0x44);

impl<'a> Field<'a> for &'a [u8] {
    fn read(value: Value<'a>) -> Result<Self, Malformed> {
        variable(value, 0xa0).ok_or(Malformed::Expected("binary"))
    }

    fn write(&self, out: &mut Vec<u8>) {
        put_variable(out, 0xa0, self);
    }
}

impl<'a> Field<'a> for &'a str {
    fn read(value: Value<'a>) -> Result<Self, Malformed> {
        text(value, 0xa1).ok_or(Malformed::Expected("a UTF-8 string"))
    }

    fn write(&self, out: &mut Vec<u8>) {
        put_variable(out, 0xa1, self.as_bytes());
    }
}

impl<'a> Field<'a> for Symbol<'a> {
    fn read(value: Value<'a>) -> Result<Self, Malformed> {
        text(value, 0xa3).map(Self).ok_or(Malformed::Expected("a symbol"))
    }

    fn write(&self, out: &mut Vec<u8>) {
        put_variable(out, 0xa3, self.0.as_bytes());
    }
}

/// The long form of each variable-width type has the short form's code plus this.
const LONG: u8 = 0x10;

fn variable(value: Value<'_>, short: u8) -> Option<&[u8]> {
    match value.bytes() {
        [code, _, rest @ ..] if *code == short => Some(rest),
        [code, _, _, _, _, rest @ ..] if *code == short + LONG => Some(rest),
        _ => None,
    }
}

fn text(value: Value<'_>, short: u8) -> Option<&str> {
    str::from_utf8(variable(value, short)?).ok()
}

fn put_variable(out: &mut Vec<u8>, short: u8, bytes: &[u8]) {
    match u8::try_from(bytes.len()) {
        Ok(length) => out.put_slice(&[short, length]),
        Err(_) => {
            out.put_u8(short + LONG);
            out.put_u32(bytes.len() as u32);
        }
    }
    out.put_slice(bytes);
}

type Writer<'a> = &'a dyn Fn(&mut Vec<u8>);

/// Writes a described list, leaving off the nulls at its end.
pub(super) fn put_composite<const N: usize>(out: &mut Vec<u8>, code: u8, fields: [Writer<'_>; N]) {
    out.put_slice(&[0x00, 0x53, code, 0xc0, 0, 0]);
    let start = out.len();
    let (mut count, mut end) = (0, start);
    for (index, field) in fields.into_iter().enumerate() {
        let before = out.len();
        field(out);
        if out[before..] != *Value::NULL.bytes() {
            (count, end) = (index + 1, out.len());
        }
    }
    out.truncate(end);
    match u8::try_from(end - start + 1) {
        Ok(size) => out[start - 2..start].copy_from_slice(&[size, count as u8]),
        Err(_) => {
            let (size, count) = ((end - start + 4) as u32, count as u32);
            let head = [0xd0].into_iter().chain(size.to_be_bytes()).chain(count.to_be_bytes());
            out.splice(start - 3..start, head);
        }
    }
}

/// Declares a described list. Fields that it does not name, at the end, are passed over.
macro_rules! composite {
    ($(#[$doc:meta])* $type:ident $(<$life:lifetime>)? = $code:literal $name:literal {
        $($field:ident: $kind:ty,)+
    }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        pub struct $type $(<$life>)? {
            $(pub $field: $kind,)+
        }

        impl $(<$life>)? $type $(<$life>)? {
            pub fn is_described_by(descriptor: Descriptor<'_>) -> bool {
                descriptor.is($code, concat!("amqp:", $name, ":list"))
            }
        }

        impl<'a> Field<'a> for $type $(<$life>)? {
            fn read(value: Value<'a>) -> Result<Self, Malformed> {
                let (descriptor, list) = value.described()?;
                if !Self::is_described_by(descriptor) {
                    return Err(Malformed::Expected($name));
                }
                let mut items = list.items()?;
                Ok(Self {
                    $($field: Field::read(items.next().unwrap_or(Value::NULL))
                        .map_err(|_| Malformed::Field(concat!($name, ".", stringify!($field))))?,)+
                })
            }

            fn write(&self, out: &mut Vec<u8>) {
                put_composite(out, $code, [$(&|out| self.$field.write(out),)+]);
            }
        }
    };
}

pub(super) use composite;
