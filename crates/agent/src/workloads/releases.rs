//! What a node knows of one workload's releases. It is kept on disk, so that a restart of the agent
//! neither trusts a release that never worked nor tries a failed one again.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::decide::Found;

/// A release is a container's digest. One that is not named here has worked, or was adopted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Releases {
    pub unproven: BTreeSet<String>,
    pub rejected: Option<Rejection>,
}

/// The release that gave way to the one before it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rejection {
    pub digest: String,
    /// A hash of the files that it mounted, which may have been the cause.
    pub files: String,
    pub reason: String,
}

impl Releases {
    /// The container to go back to if the release `digest` fails: the last that worked.
    pub fn fallback<'a>(&self, digest: &str, found: &'a [Found]) -> Option<&'a Found> {
        let others = found.iter().filter(|it| it.digest != digest && !it.dead);
        let proven = others.filter(|it| !self.unproven.contains(&it.digest));
        proven.max_by_key(|it| (it.running, it.start_time))
    }

    /// Forgets what no longer applies, now that `digest` is wanted with these `files`.
    pub fn update(&mut self, digest: &str, files: &str, found: &[Found]) {
        let exists = |digest: &str| found.iter().any(|it| it.digest == digest && !it.dead);
        self.unproven.retain(|it| exists(it));
        if !exists(digest) {
            self.unproven.insert(digest.into());
        }
        let can_go_back = self.fallback(digest, found).is_some();
        self.rejected.take_if(|it| it.digest != digest || it.files != files || !can_go_back);
    }

    pub fn reject(&mut self, rejection: Rejection) {
        self.unproven.insert(rejection.digest.clone());
        self.rejected = Some(rejection);
    }
}
