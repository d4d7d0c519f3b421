//! A large JSON document, told as what differs from an earlier one that the receiver holds.
//!
//! A delta rebuilds the very bytes that would have been sent whole, so it means the same to a
//! release that does not know every field, and a digest can vouch for the result.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A smaller document is always sent whole.
pub const WORTHWHILE_BYTES: usize = 16 * 1024;
/// What ends an entry of a table, and so the unit in which documents are compared.
const ENTRY_END: &str = "},";
/// About what a piece costs in JSON, beside its text.
const PIECE_BYTES: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Delta {
    /// Each step makes a document out of the one before it.
    #[schema(value_type = Vec<Vec<Object>>)]
    pub steps: Vec<Vec<Piece>>,
    /// Of the last document, in lower-case hex.
    pub sha256: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Piece {
    /// The offset and the length of bytes of the earlier document.
    Kept(usize, usize),
    New(String),
}

impl Delta {
    /// Absent if the steps do not fit `held`, or make more than `limit` bytes. The caller checks
    /// the digest.
    pub fn apply(&self, held: &[u8], limit: usize) -> Option<Vec<u8>> {
        let (first, later) = self.steps.split_first()?;
        let first = assemble(held, first, limit)?;
        later.iter().try_fold(first, |earlier, step| assemble(&earlier, step, limit))
    }
}

fn assemble(earlier: &[u8], pieces: &[Piece], limit: usize) -> Option<Vec<u8>> {
    let mut document = Vec::with_capacity(earlier.len() + weight(pieces));
    for piece in pieces {
        let bytes = match piece {
            Piece::Kept(offset, length) => earlier.get(*offset..)?.get(..*length)?,
            Piece::New(text) => text.as_bytes(),
        };
        if document.len() + bytes.len() > limit {
            return None;
        }
        document.extend_from_slice(bytes);
    }
    Some(document)
}

/// The step from `old` to `new`. It takes time in proportion to their length, whatever they hold.
pub fn step(old: &str, new: &str) -> Vec<Piece> {
    let mut offsets = HashMap::new();
    let mut offset = 0;
    for entry in old.split_inclusive(ENTRY_END) {
        offsets.entry(entry).or_insert(offset);
        offset += entry.len();
    }
    let mut pieces = Vec::new();
    for entry in new.split_inclusive(ENTRY_END) {
        match (pieces.last_mut(), offsets.get(entry)) {
            (Some(Piece::Kept(offset, length)), _)
                if old[*offset + *length..].starts_with(entry) =>
            {
                *length += entry.len();
            }
            (_, Some(offset)) => pieces.push(Piece::Kept(*offset, entry.len())),
            (Some(Piece::New(text)), None) => text.push_str(entry),
            (_, None) => pieces.push(Piece::New(entry.into())),
        }
    }
    pieces
}

/// About how many bytes a step takes on the wire.
pub fn weight(pieces: &[Piece]) -> usize {
    let text = |piece: &Piece| if let Piece::New(text) = piece { text.len() } else { 0 };
    pieces.iter().map(|piece| PIECE_BYTES + text(piece)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delta(json: &str) -> Delta {
        serde_json::from_str(&format!(r#"{{"steps": {json}, "sha256": ""}}"#)).unwrap()
    }

    #[test]
    fn the_wire_form_is_offsets_and_text() {
        let made = delta(r#"[[[2, 3], "é", [0, 1]], ["<", [3, 3]]]"#).apply(b"abcde", 100);
        assert_eq!(made.unwrap(), "<éa".as_bytes());
    }

    #[test]
    fn steps_that_do_not_fit_make_nothing() {
        let huge = format!("[[[1, {}]]]", usize::MAX);
        for steps in ["[]", "[[[6, 0]]]", "[[[3, 3]]]", &huge, "[[[0, 5], [0, 5], \"!\"]]"] {
            assert_eq!(delta(steps).apply(b"abcde", 10), None, "{steps}");
        }
    }

    #[test]
    fn a_step_weighs_as_much_as_the_entries_that_changed() {
        let table = |keys: &mut dyn Iterator<Item = u32>| -> String {
            keys.map(|key| format!(r#""nœud-{key}":{{"a":{{"b":1}},"c":{{}}}},"#)).collect()
        };
        let old = table(&mut (0..5000));
        let new = table(&mut (1..2000).chain([9999]).chain(2000..4000).chain(4001..5000));
        let pieces = step(&old, &new);
        assert!(weight(&pieces) < 200, "{pieces:?}");
        assert_eq!(assemble(old.as_bytes(), &pieces, usize::MAX).unwrap(), new.as_bytes());
    }
}
