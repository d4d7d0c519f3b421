//! Keys that would be dropped unseen: unknown ones, and blank ones whose absence opens something.

use super::tree::{Remark, Value, Yaml, join, printable, says_something};
use crate::kinds::Kind;
use crate::schema::unknown_key;

/// What an unset variable leaves of these would widen access, or give an object to the operator.
const NEVER_BLANK: [&str; 14] = [
    "accessMode",
    "port",
    "tenant",
    "private",
    "tls",
    "plainHttp",
    "hosts",
    "agents",
    "rules",
    "require",
    "limits",
    "tenantLimits",
    "readOnlyRootFilesystem",
    "isActivated",
];

/// The same, but ioFog's tools write `""` for these when they are not in use.
const NEVER_NULL: [&str; 5] = ["runAsUser", "runAsGroup", "capDrop", "memoryLimit", "cpus"];

/// Adds a note for each key that is known and ignored; with `lenient`, for unknown keys too.
pub fn check(
    root: &Yaml,
    kind: Kind,
    lenient: bool,
    notes: &mut Vec<Remark>,
) -> Result<(), Remark> {
    root.visit_keys("", &mut |path, key, value, known| {
        let remark = |message: String| Remark {
            line: Some(value.line),
            path: join(path, &printable(key)),
            message,
        };
        let is_blank = matches!(value.value, Value::Null)
            || value.text().is_some_and(|it| it.trim().is_empty());
        if known.contains(&key) {
            let matters =
                NEVER_BLANK.contains(&key) || (value.is_null() && NEVER_NULL.contains(&key));
            return if is_blank && matters && kind != Kind::Certificate {
                Err(remark("is empty; give it a value, or leave it out".into()))
            } else {
                Ok(())
            };
        }
        match kind.about().ignored.iter().find(|(keys, _)| keys.contains(&key)) {
            Some((_, message)) if message.is_empty() || !says_something(value) => {}
            Some((_, message)) => notes.push(remark((*message).into())),
            None if lenient => notes.push(remark(format!("ignored: {}", unknown_key(key, known)))),
            None => return Err(remark(unknown_key(key, known))),
        }
        Ok(())
    })
}
