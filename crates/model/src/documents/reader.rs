//! Reads typed values from the tree as people write them: quoted numbers, fixed words in any
//! letter case, and null or blank for "not set".

use std::fmt;

use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, Visitor};

use super::tree::{Remark, Value, Yaml, join, printable};
use crate::error::quoted;

/// The value at `path`; its default if it is absent or null.
pub fn read<T: DeserializeOwned + Default>(root: &Yaml, path: &str) -> Result<T, Remark> {
    let Some(node) = root.given(path) else { return Ok(T::default()) };
    T::deserialize(node).map_err(|remark| remark.within(path, node))
}

impl Remark {
    pub fn at(root: &Yaml, path: &str, message: impl Into<String>) -> Self {
        let line = root.at(path).unwrap_or(root).line;
        Self { line: Some(line), path: path.into(), message: message.into() }
    }

    fn within(self, step: &str, node: &Yaml) -> Self {
        Self { line: self.line.or(Some(node.line)), path: join(step, &self.path), ..self }
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Remark {}

impl de::Error for Remark {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self { message: message.to_string(), ..Self::default() }
    }

    fn missing_field(field: &'static str) -> Self {
        Self { line: None, path: field.into(), message: "is required".into() }
    }
}

impl Yaml {
    fn mismatch(&self, expected: &str) -> Remark {
        let found = match &self.value {
            Value::Null => "nothing".into(),
            Value::Text(text) => quoted(text),
            Value::List(_) => "a list".into(),
            Value::Map(_) => "keys and values".into(),
        };
        de::Error::custom(format!("expected {expected}, found {found}"))
    }

    fn number<T: std::str::FromStr>(&self, expected: &str) -> Result<T, Remark> {
        let text = if self.is_deferred() { Some("0") } else { self.text() };
        let number = text.and_then(|text| text.trim().parse().ok());
        number.ok_or_else(|| self.mismatch(expected))
    }

    fn entries(&self) -> Result<impl Iterator<Item = (&str, &Yaml)>, Remark> {
        let entries: Result<&[_], _> = match &self.value {
            Value::Map(map) => Ok(&map.entries),
            _ if self.is_deferred() => Ok(&[]),
            // The text is not shown: it may be a secret under the wrong key.
            Value::Text(_) => Err(de::Error::custom(
                "expected keys and values, found text; check the indentation and the space after each colon",
            )),
            _ => Err(self.mismatch("keys and values")),
        };
        Ok(entries?.iter().map(|(key, node)| (key.as_str(), node)))
    }
}

macro_rules! unsigned {
    ($($method:ident: $type:ty),+) => {
        $(fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Remark> {
            let expected = format!("a whole number from 0 to {}", <$type>::MAX);
            visitor.visit_u64(self.number::<$type>(&expected)?.into())
        })+
    };
}

impl<'de> de::Deserializer<'de> for &Yaml {
    type Error = Remark;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Remark> {
        match &self.value {
            Value::Null => visitor.visit_unit(),
            Value::Text(text) => visitor.visit_str(text),
            Value::List(_) => self.deserialize_seq(visitor),
            Value::Map(_) => self.deserialize_map(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Remark> {
        if self.is_null() || self.is_deferred() || self.text() == Some("") {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Remark> {
        match self.text().map(|text| text.trim().to_ascii_lowercase()).as_deref() {
            Some("true" | "yes" | "on") => visitor.visit_bool(true),
            Some("false" | "no" | "off") => visitor.visit_bool(false),
            _ if self.is_deferred() => visitor.visit_bool(false),
            _ => Err(self.mismatch("true or false")),
        }
    }

    unsigned!(deserialize_u8: u8, deserialize_u16: u16, deserialize_u32: u32, deserialize_u64: u64);

    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Remark> {
        visitor.visit_i64(self.number("a whole number")?)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Remark> {
        visitor.visit_f64(self.number("a number")?)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Remark> {
        visitor.visit_str(self.text().ok_or_else(|| self.mismatch("text"))?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Remark> {
        self.deserialize_str(visitor)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Remark> {
        let items: &[_] = match &self.value {
            Value::List(items) => items,
            _ if self.is_deferred() => &[],
            _ => return Err(self.mismatch("a list, such as [a, b]")),
        };
        visitor.visit_seq(Items(items.iter().enumerate().filter(|(_, item)| !item.is_deferred())))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Remark> {
        visitor.visit_map(Entries { rest: self.entries()?, pending: None })
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Remark> {
        self.understand(fields);
        let rest = self.entries()?.filter(|(_, node)| !node.is_null());
        visitor.visit_map(Entries { rest, pending: None })
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Remark> {
        let typed = self.text().unwrap_or_default().trim();
        match variants.iter().find(|variant| variant.eq_ignore_ascii_case(typed)) {
            Some(variant) => visitor.visit_enum(variant.into_deserializer()),
            None => Err(self.mismatch(&format!("one of {}", variants.join(", ")))),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Remark> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Remark> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 f32 char bytes byte_buf unit unit_struct tuple tuple_struct identifier
    }
}

struct Items<I>(I);

impl<'de, 'a, I: Iterator<Item = (usize, &'a Yaml)>> de::SeqAccess<'de> for Items<I> {
    type Error = Remark;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Remark> {
        let Some((index, node)) = self.0.next() else { return Ok(None) };
        seed.deserialize(node)
            .map(Some)
            .map_err(|remark| remark.within(&format!("[{index}]"), node))
    }
}

struct Entries<'a, I> {
    rest: I,
    pending: Option<(&'a str, &'a Yaml)>,
}

impl<'de, 'a, I: Iterator<Item = (&'a str, &'a Yaml)>> de::MapAccess<'de> for Entries<'a, I> {
    type Error = Remark;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Remark> {
        self.pending = self.rest.next();
        self.pending.map(|(key, _)| seed.deserialize(key.into_deserializer())).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Remark> {
        let (key, node) =
            self.pending.take().ok_or_else(|| de::Error::custom("a value has no key"))?;
        seed.deserialize(node).map_err(|remark: Remark| remark.within(&printable(key), node))
    }
}
