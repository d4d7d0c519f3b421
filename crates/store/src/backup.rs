//! The backup file: a line of JSON with the format and a checksum, then one line for each record.
//!
//! Sealed records are in clear, so that the file alone is enough to restore from.

use aws_lc_rs::digest::{Context, SHA256};
use jiff::Timestamp;
use selvedge_model::node_plan::PlanVersion;
use serde::{Deserialize, Serialize};

use crate::{Changes, Record, Write};

const FORMAT: u64 = 2;
/// Leaves room to count on in the database's signed integers.
const MAX_VERSION: u64 = 1 << 62;

pub struct Backup {
    pub taken_at: Timestamp,
    pub version: PlanVersion,
    /// None of them is a deletion.
    pub records: Vec<Write>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BackupError {
    #[error("it is not a file from `selvedge backup`; if it was compressed, unpack it first")]
    NotABackup,
    #[error("it has format {0}, and this release reads formats up to {FORMAT}; upgrade selvedge")]
    Newer(u64),
    #[error("it is cut short or damaged; use another copy")]
    Damaged,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    selvedge_backup: u64,
    /// Of the lines that follow, each ended by LF.
    #[serde(default)]
    sha256: String,
}

/// The second line.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Origin {
    taken_at: Timestamp,
    version: PlanVersion,
    /// For people.
    release: String,
}

#[derive(Serialize, Deserialize)]
struct Entry<Text> {
    kind: Text,
    name: Text,
    sealed: bool,
    json: Text,
}

impl Backup {
    /// `whole` is what [`crate::Store::load`] gave.
    pub fn new(whole: Changes, taken_at: Timestamp) -> Self {
        Self { taken_at, version: whole.position.version, records: whole.writes }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let release = env!("CARGO_PKG_VERSION").into();
        let mut content = line(Origin { taken_at: self.taken_at, version: self.version, release });
        for write in &self.records {
            if let Write::Put(record) | Write::PutSealed(record) = write {
                let Record { kind, name, json } = record;
                let sealed = matches!(write, Write::PutSealed(_));
                content += &line(Entry { kind, name, sealed, json });
            }
        }
        let header = Header { selvedge_backup: FORMAT, sha256: checksum(content.lines()) };
        content.insert_str(0, &line(header));
        content.into_bytes()
    }

    pub fn from_bytes(file: &[u8]) -> Result<Self, BackupError> {
        let text = String::from_utf8_lossy(file);
        // A copy may have passed through something that rewrites text.
        let mut lines = text.trim_start_matches('\u{feff}').trim_end().lines();
        let header = lines.next().and_then(|line| serde_json::from_str::<Header>(line).ok());
        let header = header.ok_or(BackupError::NotABackup)?;
        if header.selvedge_backup > FORMAT {
            return Err(BackupError::Newer(header.selvedge_backup));
        }
        if header.selvedge_backup == 0 || header.sha256 != checksum(lines.clone()) {
            return Err(BackupError::Damaged);
        }
        let origin = lines.next().and_then(|line| serde_json::from_str::<Origin>(line).ok());
        let origin = origin.filter(|o| o.version.epoch.max(o.version.revision) < MAX_VERSION);
        let Origin { taken_at, version, .. } = origin.ok_or(BackupError::Damaged)?;
        let records = lines.map(|line| {
            let Entry { kind, name, sealed, json } = serde_json::from_str(line).ok()?;
            let put = if sealed { Write::PutSealed } else { Write::Put };
            Some(put(Record { kind, name, json }))
        });
        let records = records.collect::<Option<_>>().ok_or(BackupError::Damaged)?;
        Ok(Self { taken_at, version, records })
    }
}

fn line(value: impl Serialize) -> String {
    format!("{}\n", serde_json::json!(value))
}

fn checksum<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    let mut digest = Context::new(&SHA256);
    for line in lines {
        digest.update(line.as_bytes());
        digest.update(b"\n");
    }
    hex::encode(digest.finish())
}
