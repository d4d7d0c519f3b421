//! Refusals and warnings, and the object and field that they are about.

use std::fmt;

use crate::kinds::Kind;

/// An object, by its kind and [name](crate::kind::Object::name).
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectRef {
    pub kind: Kind,
    pub name: String,
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, quoted(&self.name))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    pub file: String,
    /// From 1.
    pub line: Option<u64>,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

/// What a message is about. It prints as the message's prefix.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subject {
    pub location: Option<Location>,
    pub object: Option<ObjectRef>,
    /// The JSON field, or its path in the document if there is a location.
    pub field: Option<String>,
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.location.iter().try_for_each(|location| write!(f, "{location}: "))?;
        self.object.iter().try_for_each(|object| write!(f, "{object}: "))?;
        self.field.iter().try_for_each(|field| write!(f, "{field}: "))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Validation,
    NotFound,
    /// The object is still in use.
    Conflict,
    /// It is beyond the caller's role.
    Forbidden,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{subject}{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub subject: Box<Subject>,
    pub message: String,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, subject: Box::default(), message: message.into() }
    }

    pub fn invalid(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Validation, message).in_field(field)
    }

    pub fn forbidden(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Forbidden, message).in_field(field)
    }

    pub fn not_found(object: ObjectRef) -> Self {
        Self::new(ErrorKind::NotFound, "not found").about(object)
    }

    pub fn in_field(mut self, field: impl Into<String>) -> Self {
        self.subject.field = Some(field.into());
        self
    }

    /// Names the object, unless one is named already.
    pub fn about(mut self, object: ObjectRef) -> Self {
        self.subject.object.get_or_insert(object);
        self
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    pub subject: Subject,
    pub message: String,
}

impl Warning {
    pub fn new(object: ObjectRef, field: Option<&str>, message: impl Into<String>) -> Self {
        let subject =
            Subject { location: None, object: Some(object), field: field.map(String::from) };
        Self { subject, message: message.into() }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.subject, self.message)
    }
}

/// A user's text for a message: in quotes, escaped, and cut if it is long.
pub fn quoted(text: &str) -> String {
    const SHOWN: usize = 130;
    match text.char_indices().nth(SHOWN) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// The first few names, and how many more there are.
pub fn listed(names: impl IntoIterator<Item = impl fmt::Display>) -> String {
    const SHOWN: usize = 10;
    let mut names = names.into_iter();
    let shown: Vec<_> = names.by_ref().take(SHOWN).map(|name| name.to_string()).collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// "; did you mean ...?" if one of `known` is a likely spelling of `typed`, else nothing.
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const LONGEST_NAME: usize = 64;
    const LIKELY: f64 = 0.8;
    let typed = typed.chars().take(LONGEST_NAME).collect::<String>().to_lowercase();
    known
        .into_iter()
        .map(|name| (strsim::jaro(&typed, &name.to_lowercase()), name))
        .filter(|(likeness, _)| *likeness >= LIKELY)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map_or_else(String::new, |(_, name)| format!("; did you mean `{name}`?"))
}
