use std::fmt;

use selvedge_model::tenancy::{MAX_LABEL_LENGTH, is_dns_label};

/// A checked DNS label, held without allocating. It is safe in a header, a log line and JSON.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Label {
    bytes: [u8; MAX_LABEL_LENGTH],
    length: u8,
}

impl Label {
    pub fn new(text: &str) -> Option<Self> {
        Self::join(&[text])
    }

    pub(super) fn join(parts: &[&str]) -> Option<Self> {
        let mut bytes = [0; MAX_LABEL_LENGTH];
        let mut length = 0;
        for part in parts {
            bytes.get_mut(length..length + part.len())?.copy_from_slice(part.as_bytes());
            length += part.len();
        }
        Some(Self { bytes, length: length as u8 }).filter(|label| is_dns_label(label.as_str()))
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.bytes[..self.length.into()]).expect("made of whole strings")
    }
}

impl fmt::Debug for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}
