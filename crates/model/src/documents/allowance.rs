//! How much YAML one apply may hold. Its files share the limits, since a small file can grow a
//! great deal when its aliases are expanded.

use serde_saphyr::budget::{Budget, BudgetBreach};

use super::tree::{Value, Yaml};

const MAX_DOCUMENTS: usize = 200_000;
/// Keys count as values.
const MAX_VALUES: usize = 4_000_000;
const MAX_TEXT_BYTES: usize = 64 << 20;
const MAX_DEPTH: usize = 32;
const MAX_ALIASES: usize = 200_000;
/// Aliases inside anchors multiply, so what anchors may hold is kept small.
const MAX_ANCHORED_VALUES: usize = 50_000;

/// What the files so far have taken.
#[derive(Default)]
pub struct Allowance {
    documents: usize,
    values: usize,
    text_bytes: usize,
}

impl Allowance {
    /// For the next file.
    pub fn budget(&self) -> Option<Budget> {
        serde_saphyr::budget! {
            max_documents: MAX_DOCUMENTS.saturating_sub(self.documents),
            max_nodes: MAX_VALUES.saturating_sub(self.values),
            max_total_scalar_bytes: MAX_TEXT_BYTES.saturating_sub(self.text_bytes),
            max_events: 3 * MAX_VALUES,
            max_depth: MAX_DEPTH,
            max_aliases: MAX_ALIASES,
            max_merge_keys: MAX_ALIASES,
            max_anchors: MAX_ANCHORED_VALUES,
            max_recorded_anchor_events: MAX_ANCHORED_VALUES,
            enforce_alias_anchor_ratio: false,
        }
    }

    pub fn take(&mut self, document: &Yaml) {
        self.documents += 1;
        self.take_values(document);
    }

    fn take_values(&mut self, node: &Yaml) {
        self.values += 1;
        match &node.value {
            Value::Null => {}
            Value::Text(text) => self.text_bytes += text.len(),
            Value::List(items) => items.iter().for_each(|item| self.take_values(item)),
            Value::Map(map) => {
                for (key, value) in &map.entries {
                    self.values += 1;
                    self.text_bytes += key.len();
                    self.take_values(value);
                }
            }
        }
    }
}

/// The limit that the parser stopped at, if that is why it stopped.
pub fn breached(error: &serde_saphyr::Error) -> Option<String> {
    let breach = match error.original_error() {
        serde_saphyr::Error::Budget { breach, .. } => breach,
        serde_saphyr::Error::AliasReplayLimitExceeded {
            max_total_replayed_events: most, ..
        } => {
            return Some(format!("one document's aliases may expand to {most} values at most"));
        }
        // The scanner reads ahead through brackets, and may meet a limit of its own first.
        other if other.to_string().starts_with("recursion limit") => return Some(too_deep()),
        _ => return None,
    };
    Some(match breach {
        BudgetBreach::Depth { .. } => too_deep(),
        BudgetBreach::Documents { .. } => {
            format!("one apply takes {MAX_DOCUMENTS} documents at most; split it")
        }
        BudgetBreach::Nodes { .. } | BudgetBreach::Events { .. } => {
            format!("one apply takes {MAX_VALUES} values at most, with aliases expanded; split it")
        }
        BudgetBreach::ScalarBytes { .. } | BudgetBreach::RecordedAnchorBytes { .. } => format!(
            "one apply takes {} MiB of text at most, with aliases expanded; split it",
            MAX_TEXT_BYTES >> 20
        ),
        BudgetBreach::Aliases { .. } | BudgetBreach::MergeKeys { .. } => {
            format!("one file may use {MAX_ALIASES} aliases at most; split it")
        }
        BudgetBreach::Anchors { .. } | BudgetBreach::RecordedAnchorEvents { .. } => {
            format!("one file's anchors may hold {MAX_ANCHORED_VALUES} values at most; split it")
        }
        _ => return None,
    })
}

fn too_deep() -> String {
    format!("values may nest {MAX_DEPTH} deep at most")
}
