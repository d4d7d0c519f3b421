//! Keys that would be dropped unseen: unknown ones, and blank ones whose absence opens something.

use super::tree::{Remark, Value, Yaml, join, printable, says_something};
use crate::kinds::Kind;
use crate::schema::{NEVER_BLANK, unknown_key};

/// As [`NEVER_BLANK`], but ioFog's tools write `""` for these when they are not in use.
const NEVER_NULL: [&str; 6] =
    ["runAsUser", "runAsGroup", "capDrop", "memoryLimit", "cpus", "runtime"];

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
        let is_blank = match &value.value {
            Value::Null => true,
            Value::Text(text) => text.trim().is_empty(),
            // It would mean every system hub.
            Value::List(items) => items.is_empty() && key == "agents",
            Value::Map(_) => false,
        };
        if known.contains(&key) {
            let matters = NEVER_BLANK.contains(&key)
                || (value.is_null() && NEVER_NULL.contains(&key))
                || (kind, key) == (Kind::Cluster, "spec");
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

/// A key that is said to be missing may be there, misspelt.
pub fn with_cause(root: &Yaml, remark: Remark) -> Remark {
    let mut path = String::new();
    for step in remark.path.split('.').filter(|_| remark.message.starts_with("is required")) {
        if let Some(Value::Map(map)) = root.at(&path).map(|node| &node.value)
            && root.at(&join(&path, step)).is_none()
            && let Some((key, node)) =
                map.entries.iter().find(|(it, _)| strsim::osa_distance(&printable(it), step) == 1)
        {
            let message = unknown_key(key, &[step]);
            return Remark { line: Some(node.line), path: join(&path, &printable(key)), message };
        }
        path = join(&path, step);
    }
    remark
}
