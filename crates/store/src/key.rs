//! The key, kept outside the database, that seals private keys and secrets.

use std::io::ErrorKind;
use std::path::Path;

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::{hmac, rand};

use crate::{Error, write_private};

pub struct Key {
    /// Tells keys apart and reveals nothing about them.
    pub id: String,
    cipher: RandomizedNonceKey,
}

impl Key {
    /// `None` if there is no such file.
    pub fn read(path: &Path) -> Result<Option<Self>, Error> {
        let text = match std::fs::read(path) {
            Ok(text) => text,
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            Err(cause) => return Err(Error::File { path: path.into(), cause }),
        };
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
        let mut bytes = [0; 32];
        hex::decode_to_slice(text.trim_ascii(), &mut bytes)
            .map_err(|_| Error::MalformedKey(path.into()))?;
        Self::new(&bytes).map(Some)
    }

    pub fn read_or_create(path: &Path) -> Result<Self, Error> {
        if let Some(key) = Self::read(path)? {
            return Ok(key);
        }
        let mut bytes = [0; 32];
        rand::fill(&mut bytes)?;
        write_private(path, format!("{}\n", hex::encode(bytes)).as_bytes())
            .map_err(|cause| Error::File { path: path.into(), cause })?;
        Self::new(&bytes)
    }

    fn new(bytes: &[u8; 32]) -> Result<Self, Error> {
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, bytes), b"selvedge key id");
        let id = hex::encode(&tag.as_ref()[..8]);
        Ok(Self { id, cipher: RandomizedNonceKey::new(&AES_256_GCM_SIV, bytes)? })
    }

    /// The nonce, then the ciphertext and its tag.
    pub fn seal(&self, kind: &str, name: &str, mut body: Vec<u8>) -> Result<Vec<u8>, Error> {
        let nonce = self.cipher.seal_in_place_append_tag(identity(kind, name), &mut body)?;
        Ok([&nonce.as_ref()[..], &body].concat())
    }

    pub fn open(&self, kind: &str, name: &str, mut sealed: Vec<u8>) -> Option<Vec<u8>> {
        let (nonce, body) = sealed.split_first_chunk_mut::<NONCE_LEN>()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        Some(self.cipher.open_in_place(nonce, identity(kind, name), body).ok()?.to_vec())
    }
}

/// Binds a ciphertext to its row, so that it cannot be moved to another.
fn identity(kind: &str, name: &str) -> Aad<String> {
    Aad::from(format!("{kind}/{name}"))
}
