//! YAML as a tree that remembers its lines, and which of its keys somebody has understood.

use std::cell::{Cell, RefCell};
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{NonFiniteFloatPolicy, Spanned, UserMessageFormatter};

use super::allowance::{Allowance, breached};

#[derive(Clone, Debug)]
pub struct Yaml {
    /// In a mapping, the line of the key.
    pub line: u64,
    pub value: Value,
    /// Whether it is a number or a truth value, written without quotes.
    is_literal: bool,
    /// Whether it is a template. It then passes for any type, and is read again once expanded.
    is_deferred: Cell<bool>,
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    /// Any scalar, as it was typed: the field that reads it decides its type.
    Text(String),
    List(Vec<Yaml>),
    Map(Mapping),
}

#[derive(Clone, Debug, Default)]
pub struct Mapping {
    pub entries: Vec<(String, Yaml)>,
    known_keys: RefCell<Vec<&'static [&'static str]>>,
}

/// Something to say about one place in a file.
#[derive(Clone, Debug, Default)]
pub struct Remark {
    pub line: Option<u64>,
    pub path: String,
    pub message: String,
}

/// The documents of one file, without the empty ones.
pub fn parse(text: &str, allowance: &mut Allowance) -> Result<Vec<Yaml>, Remark> {
    let text = text.trim_start_matches('\u{feff}');
    let options = serde_saphyr::options! {
        strict_booleans: true,
        with_snippet: false,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        budget: allowance.budget(),
    };
    let documents: Vec<Spanned<Raw>> = serde_saphyr::from_multiple_with_options(text, options)
        .map_err(|error| syntax_error(&error, text))?;
    let nodes = documents.into_iter().map(|raw| Yaml::new(raw, text));
    Ok(nodes.inspect(|node| allowance.take(node)).filter(|node| !node.is_null()).collect())
}

fn syntax_error(error: &serde_saphyr::Error, text: &str) -> Remark {
    let line = error.location().map(|location| location.line());
    if let Some(message) = breached(error) {
        return Remark { line, path: String::new(), message };
    }
    let mut message =
        format!("invalid YAML: {}", error.render_with_formatter(&UserMessageFormatter));
    // Text copied from a web page often has these, and nobody can see them.
    let mut lines_so_far = (1..=line.unwrap_or(0)).zip(text.lines());
    if let Some((number, _)) = lines_so_far.find(|(_, text)| text.contains('\u{a0}')) {
        message +=
            &format!("; line {number} has a no-break space, which YAML does not count as a space");
    }
    Remark { line, path: String::new(), message }
}

impl Yaml {
    fn new(raw: Spanned<Raw>, source: &str) -> Self {
        let is_literal = matches!(raw.value, Raw::Typed(_));
        let value = match raw.value {
            Raw::Null => Value::Null,
            Raw::Text(text) => Value::Text(text),
            Raw::Typed(printed) => {
                Value::Text(as_typed(raw.defined, source).map_or(printed, String::from))
            }
            Raw::List(items) => {
                Value::List(items.into_iter().map(|item| Yaml::new(item, source)).collect())
            }
            Raw::Map(entries) => {
                let entry = |(key, value): (Spanned<String>, _)| {
                    (key.value, Yaml { line: key.referenced.line(), ..Yaml::new(value, source) })
                };
                let entries = entries.into_iter().map(entry).collect();
                Value::Map(Mapping { entries, ..Mapping::default() })
            }
        };
        Self { line: raw.referenced.line(), value, is_literal, is_deferred: Cell::default() }
    }

    /// It has no lines.
    pub fn from_json(json: &serde_json::Value) -> Self {
        let value = match json {
            serde_json::Value::Null => Value::Null,
            serde_json::Value::String(text) => Value::Text(text.clone()),
            serde_json::Value::Array(items) => {
                Value::List(items.iter().map(Self::from_json).collect())
            }
            serde_json::Value::Object(fields) => {
                let entries = fields.iter().map(|(key, it)| (key.clone(), Self::from_json(it)));
                Value::Map(Mapping { entries: entries.collect(), ..Mapping::default() })
            }
            literal => Value::Text(literal.to_string()),
        };
        let is_literal = json.is_number() || json.is_boolean();
        Self { line: 0, value, is_literal, is_deferred: Cell::default() }
    }

    /// With `is_exact`, a number that JSON would respell, such as the version `1.10`, is text.
    pub fn to_json(&self, is_exact: bool) -> serde_json::Value {
        match &self.value {
            Value::Null => serde_json::Value::Null,
            Value::Text(text) => {
                let literal = self.is_literal.then(|| text.to_ascii_lowercase().parse().ok());
                let is_kept = |it: &serde_json::Value| {
                    !is_exact || it.is_boolean() || it.to_string().as_str() == text
                };
                literal.flatten().filter(is_kept).unwrap_or_else(|| text.as_str().into())
            }
            Value::List(items) => items.iter().map(|it| it.to_json(is_exact)).collect(),
            Value::Map(map) => map
                .entries
                .iter()
                .map(|(key, node)| (key.clone(), node.to_json(is_exact)))
                .collect(),
        }
    }

    /// Defers the texts at or under this node that `is_template` chooses. Returns whether any was.
    pub fn defer(&self, is_template: &dyn Fn(&str) -> bool) -> bool {
        let count = |found, node: &Yaml| node.defer(is_template) | found;
        match &self.value {
            Value::Null => false,
            Value::Text(text) => {
                self.is_deferred.set(is_template(text));
                self.is_deferred()
            }
            Value::List(items) => items.iter().fold(false, count),
            Value::Map(map) => map.entries.iter().map(|(_, node)| node).fold(false, count),
        }
    }

    pub fn is_deferred(&self) -> bool {
        self.is_deferred.get()
    }

    /// Whether a text at or under this node, which is not deferred, passes `test`.
    pub fn has_text(&self, test: fn(&str) -> bool) -> bool {
        match &self.value {
            Value::Null => false,
            Value::Text(text) => !self.is_deferred() && test(text),
            Value::List(items) => items.iter().any(|item| item.has_text(test)),
            Value::Map(map) => map.entries.iter().any(|(_, node)| node.has_text(test)),
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The node at a path such as `spec.expose[1].port`, even if it is null.
    pub fn at(&self, path: &str) -> Option<&Yaml> {
        path.split(['.', '[']).filter(|step| !step.is_empty()).try_fold(self, |node, step| {
            match (&node.value, step.strip_suffix(']')) {
                (Value::List(items), Some(index)) => items.get(index.parse::<usize>().ok()?),
                (Value::Map(map), None) => {
                    map.entries.iter().find(|(key, _)| key == step).map(|(_, node)| node)
                }
                _ => None,
            }
        })
    }

    /// The node at `path`, unless it is null or deferred.
    pub fn given(&self, path: &str) -> Option<&Yaml> {
        self.at(path).filter(|node| !node.is_null() && !node.is_deferred())
    }

    /// Notes that these keys of a mapping have a meaning.
    pub fn understand(&self, keys: &'static [&'static str]) {
        if let Value::Map(map) = &self.value {
            map.known_keys.borrow_mut().push(keys);
        }
    }

    /// Visits each key of the mappings that somebody read: its path, the key, its value, and the
    /// keys that are known there.
    pub fn visit_keys(&self, path: &str, visit: &mut Visit<'_>) -> Result<(), Remark> {
        match &self.value {
            Value::List(items) => (items.iter().enumerate())
                .try_for_each(|(index, item)| item.visit_keys(&format!("{path}[{index}]"), visit)),
            Value::Map(map) if !map.known_keys.borrow().is_empty() => {
                let known = map.known_keys.borrow().concat();
                for (key, node) in &map.entries {
                    visit(path, key, node, &known)?;
                    if matches!(node.value, Value::List(_) | Value::Map(_)) {
                        node.visit_keys(&join(path, key), visit)?;
                    }
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

pub type Visit<'a> = dyn FnMut(&str, &str, &Yaml, &[&str]) -> Result<(), Remark> + 'a;

/// Tools write out every key, with `false`, `''`, `[]` or `{}` for those that are not in use.
pub fn says_something(node: &Yaml) -> bool {
    match &node.value {
        Value::Null => false,
        Value::Text(text) => !["", "false", "{}"].contains(&text.as_str()),
        Value::List(items) => items.iter().any(says_something),
        Value::Map(map) => map.entries.iter().any(|(_, node)| says_something(node)),
    }
}

pub fn join(outer: &str, inner: &str) -> String {
    let is_bare = outer.is_empty() || inner.is_empty() || inner.starts_with('[');
    format!("{outer}{}{inner}", if is_bare { "" } else { "." })
}

/// A key for a message: escaped, and cut if it is long.
pub fn printable(key: &str) -> String {
    key.escape_debug().take(64).collect()
}

/// The source of a number or a truth value, so that a tag `1.10` does not become `1.1`.
fn as_typed(location: serde_saphyr::Location, source: &str) -> Option<&str> {
    let start = usize::try_from(location.span().byte_offset()?).ok()?;
    let length = usize::try_from(location.span().byte_len()?).ok()?;
    source.get(start..start + length).filter(|text| !text.contains(['"', '\'', '\n']))
}

enum Raw {
    Null,
    Text(String),
    Typed(String),
    List(Vec<Spanned<Raw>>),
    Map(Vec<(Spanned<String>, Spanned<Raw>)>),
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RawVisitor)
    }
}

struct RawVisitor;

macro_rules! visit_typed {
    ($($method:ident: $type:ty),+) => {
        $(fn $method<E>(self, value: $type) -> Result<Raw, E> {
            Ok(Raw::Typed(value.to_string()))
        })+
    };
}

impl<'de> Visitor<'de> for RawVisitor {
    type Value = Raw;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    visit_typed!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128, visit_f64: f64);

    fn visit_unit<E>(self) -> Result<Raw, E> {
        Ok(Raw::Null)
    }

    fn visit_none<E>(self) -> Result<Raw, E> {
        Ok(Raw::Null)
    }

    fn visit_str<E>(self, text: &str) -> Result<Raw, E> {
        Ok(Raw::Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Raw, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Raw::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Raw, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Raw::Map)
    }
}
