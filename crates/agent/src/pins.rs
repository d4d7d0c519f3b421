//! The roots that the controller's certificate may lead to: the invite's, until the controller
//! names others over a connection that one of them vouched for.

use std::convert::Infallible;

use tokio::sync::watch;

use crate::directory::Directory;

const MAX_PINS: usize = 8;
const SHA256_DIGITS: usize = 64;

/// Fingerprints. There are none for plain HTTP and for the system's roots, and then never will be.
#[derive(Clone, Debug)]
pub struct Pins(watch::Sender<Vec<String>>);

impl Pins {
    pub fn new(fingerprint: Option<&str>) -> Self {
        Self(watch::Sender::new(fingerprint.map(String::from).into_iter().collect()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    pub fn contains(&self, fingerprint: &str) -> bool {
        self.0.borrow().iter().any(|pin| pin == fingerprint)
    }

    /// A list that is empty or malformed changes nothing, since it could only lock the node out.
    pub fn learn<'a>(&self, fingerprints: impl IntoIterator<Item = &'a str>) {
        let new: Vec<_> = fingerprints.into_iter().take(MAX_PINS).map(String::from).collect();
        let is_sha256 = |pin: &String| {
            pin.len() == SHA256_DIGITS
                && pin.bytes().all(|digit| b"0123456789abcdef".contains(&digit))
        };
        if !self.is_empty() && !new.is_empty() && new.iter().all(is_sha256) {
            self.0.send_if_modified(|pins| std::mem::replace(pins, new) != *pins);
        }
    }

    /// Writes each change from now on to disk.
    pub fn keep<'a>(&self, directory: &'a Directory) -> impl Future<Output = Infallible> + use<'a> {
        let mut changes = self.0.subscribe();
        async move {
            while changes.changed().await.is_ok() {
                let pins = changes.borrow_and_update().clone();
                let roots = pins.join(" ");
                match directory.in_background(move |it| it.keep_authorities(&pins)).await {
                    Ok(()) => tracing::info!(roots, "the controller's roots changed"),
                    Err(error) => {
                        tracing::warn!("a restart would forget the controller's new roots: {error}")
                    }
                }
            }
            std::future::pending().await
        }
    }
}
