//! The format of the agent's files: a line of JSON with a version and a checksum, then the content.

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is damaged")]
    Damaged,
    #[error("it has format {0}, from a newer release; run that release again")]
    Newer(u32),
}

#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
    #[serde(default)]
    sha256: String,
}

pub fn seal(content: &[u8]) -> Vec<u8> {
    let header = serde_json::json!(Header { format: FORMAT, sha256: sha256(content) });
    [format!("{header}\n").as_bytes(), content].concat()
}

pub fn open(file: &[u8]) -> Result<&[u8], Unreadable> {
    let end = file.iter().position(|&byte| byte == b'\n').ok_or(Unreadable::Damaged)?;
    let header: Header = serde_json::from_slice(&file[..end]).map_err(|_| Unreadable::Damaged)?;
    let content = &file[end + 1..];
    match header.format {
        FORMAT if header.sha256 == sha256(content) => Ok(content),
        format if format > FORMAT => Err(Unreadable::Newer(format)),
        _ => Err(Unreadable::Damaged),
    }
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_the_first_format_still_opens() {
        let file = "{\"format\":1,\"sha256\":\
            \"ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad\"}\nabc";
        assert_eq!(open(file.as_bytes()), Ok(&b"abc"[..]));
    }

    #[test]
    fn every_truncation_and_every_changed_byte_is_noticed() {
        let file = seal(b"{\"port\":10024}\n");
        assert!(open(&file).is_ok());
        for at in 0..file.len() {
            assert!(open(&file[..at]).is_err(), "cut at {at}");
            let mut changed = file.clone();
            changed[at] ^= 1;
            assert!(open(&changed).is_err(), "changed at {at}");
        }
    }

    #[test]
    fn a_newer_format_is_told_apart_from_damage() {
        assert_eq!(open(b"{\"format\":2}\n..."), Err(Unreadable::Newer(2)));
    }
}
