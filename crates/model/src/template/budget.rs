//! The bound on the time and the memory that templates take.

use std::cell::Cell;

use serde_json::Value;

const MAX_BYTES: usize = 128 << 20;
/// What a value costs beside its text.
pub const VALUE_BYTES: usize = 32;

/// The bytes that the templates of one apply have read and written, all together: a small file can
/// use a large template many times.
#[derive(Default)]
pub struct Budget(Cell<usize>);

impl Budget {
    pub fn spend(&self, bytes: usize) -> Result<(), String> {
        self.0.set(self.0.get().saturating_add(bytes));
        if self.0.get() <= MAX_BYTES {
            return Ok(());
        }
        Err(format!(
            "the templates of one apply may read and write {} MiB at most; split it",
            MAX_BYTES >> 20
        ))
    }

    pub fn spend_on(&self, value: &Value) -> Result<(), String> {
        self.spend(weight(value))
    }
}

/// A node of a B-tree, which is the least that a map with a key takes.
const MAP_BYTES: usize = 640;

fn weight(value: &Value) -> usize {
    let content = match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(weight).sum(),
        Value::Object(fields) => {
            let own = fields.iter().map(|(key, field)| VALUE_BYTES + key.len() + weight(field));
            own.sum::<usize>() + if fields.is_empty() { 0 } else { MAP_BYTES }
        }
        _ => 0,
    };
    VALUE_BYTES + content
}
