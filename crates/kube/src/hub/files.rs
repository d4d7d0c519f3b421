//! Copying the hub's ConfigMap and Secrets into the files that its router follows.
//!
//! The kubelet would do that for a volume, but a minute or two late, and the policy may carry a
//! revocation.

use std::convert::Infallible;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use selvedge_monitor::{Page, Subject};
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::SECRET_NAMES;
use super::objects::{CONFIG_FILE, CONFIG_NAME, POLICY_FILE, SECRET_FILES};
use crate::api::{CONFIG_MAP, Cluster, Kind, Mirror, SECRET, Selector};

/// How soon a write that failed is tried again.
const LONGEST_REST: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Files(Vec<Source>);

/// An object, and where its keys go.
#[derive(Clone)]
struct Source {
    kind: &'static Kind,
    name: &'static str,
    keys: &'static [&'static str],
    directory: PathBuf,
}

impl Files {
    pub fn new(config_dir: &Path, certificate_dir: &Path) -> Self {
        let secrets = SECRET_NAMES.map(|name| Source {
            kind: &SECRET,
            name,
            keys: &SECRET_FILES,
            directory: certificate_dir.join(name),
        });
        let config = Source {
            kind: &CONFIG_MAP,
            name: CONFIG_NAME,
            keys: &[POLICY_FILE, CONFIG_FILE],
            directory: config_dir.into(),
        };
        Self(secrets.into_iter().chain([config]).collect())
    }

    /// While an object is missing, or the API server is away, its files stay as they are.
    pub async fn follow(&self, cluster: &Cluster) -> Infallible {
        let (wake, namespace) = (Arc::new(Notify::new()), cluster.namespace());
        let watch = |source: &Source| {
            Mirror::start(cluster, source.kind, namespace, Selector::Name(source.name), &wake)
        };
        let mirrors: Vec<_> = self.0.iter().map(watch).collect();
        let mut last_faults = Vec::new();
        loop {
            let faults = self.0.iter().zip(&mirrors).filter_map(|(source, mirror)| {
                let object = mirror.get(namespace, source.name)?;
                let cause = source.copy(&object).err()?;
                Some(format!("cannot write to {}: {cause}", source.directory.display()))
            });
            let faults: Vec<_> = faults.collect();
            for error in faults.iter().filter(|fault| !last_faults.contains(*fault)) {
                tracing::error!(error, "the router keeps its last files; trying again");
            }
            last_faults = faults;
            let _ = timeout(LONGEST_REST, wake.notified()).await;
        }
    }
}

impl Source {
    fn copy(&self, object: &Value) -> io::Result<()> {
        fs::create_dir_all(&self.directory)?;
        for key in self.keys {
            let Some(text) = object["data"][key].as_str() else { continue };
            let content = match self.kind == &SECRET {
                true => BASE64_STANDARD.decode(text).map_err(io::Error::other)?,
                false => text.into(),
            };
            let path = self.directory.join(key);
            if fs::read(&path).is_ok_and(|held| held == content) {
                continue;
            }
            let (draft, mut options) = (self.directory.join(".draft"), OpenOptions::new());
            options.write(true).create(true).truncate(true).mode(0o600);
            options.open(&draft)?.write_all(&content)?;
            fs::rename(draft, &path)?;
            tracing::info!(file = %path.display(), "written");
        }
        Ok(())
    }
}

impl Subject for Files {
    /// Files of an earlier run count, so a restart needs no API server.
    async fn ready(&self) -> Result<(), String> {
        let is_missing =
            |source: &&Source| source.keys.iter().any(|key| !source.directory.join(key).exists());
        match self.0.iter().find(is_missing) {
            Some(Source { kind, name, .. }) => {
                Err(format!("waiting for the controller to write the {} {name}", kind.name))
            }
            None => Ok(()),
        }
    }

    async fn measure(&self, _: &mut Page) {}
}
