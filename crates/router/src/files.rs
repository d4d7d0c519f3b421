//! A router's config file, its certificates and perhaps a policy file, and their changes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use selvedge_link::Access;
use selvedge_model::node_plan::Credentials;
use selvedge_model::router_config::{RouterConfig, SslProfile};
use tokio::time::sleep;
use tracing::{info, warn};

use crate::health_ports::{self, Place};
use crate::setup::{self, Error, Setup};

/// Polling sees an overwrite, a rename and a swapped symlink alike, on any file system.
const POLL: Duration = Duration::from_millis(500);
/// Files must hold still for this long, so that a set of them is not read half replaced.
const SETTLE: Duration = Duration::from_millis(100);
/// The policy that applies unasked, if it lies beside the config.
const POLICY_FILE: &str = "policy.json";
pub(crate) const MAX_FILE: u64 = 64 * 1024 * 1024;

/// Device, inode, size and change time; `None` for a file that is not there.
pub(crate) type Stamp = Option<(u64, u64, u64, i64, i64)>;

pub(crate) struct Files {
    config: PathBuf,
    /// Once there is one, no link is accepted while it is missing or damaged.
    pub policy: Option<PathBuf>,
    /// Of the last good config.
    pub health: BTreeSet<Place>,
    seen: BTreeMap<PathBuf, Stamp>,
}

impl Files {
    pub fn new(config: PathBuf, policy: Option<PathBuf>) -> Self {
        Self { config, policy, health: BTreeSet::new(), seen: BTreeMap::new() }
    }

    pub fn read_all(&mut self) -> Result<Setup, Error> {
        let (config, access) = (self.read_config()?, self.read_access());
        Ok(Setup { credentials: self.read_credentials(&config)?, config, access })
    }

    /// Each part that cannot be read stays as it was, so none can hold up a new policy.
    pub fn update(&mut self, setup: &mut Setup) {
        self.seen.clear();
        setup.access = self.read_access();
        self.read_config().map_or_else(keep_last, |config| setup.config = config);
        self.read_credentials(&setup.config).map_or_else(keep_last, |it| setup.credentials = it);
    }

    pub async fn changed(&self) {
        let stamps = || self.seen.keys().map(|path| stamp(path)).collect::<Vec<_>>();
        let mut last = stamps();
        while last.iter().eq(self.seen.values()) {
            sleep(POLL).await;
            last = stamps();
        }
        // A file that never holds still is read all the same.
        for _ in 0..20 {
            sleep(SETTLE).await;
            if std::mem::replace(&mut last, stamps()) == last {
                break;
            }
        }
    }

    fn read_config(&mut self) -> Result<RouterConfig, Error> {
        let path = self.config.clone();
        let skipped = |entry| warn!("{}: {entry}", path.display());
        let mut config = RouterConfig::from_json(&self.read(&path)?, skipped)
            .map_err(|error| problem(&path, error))?;
        let health = health_ports::take(&mut config);
        setup::check(&config).map_err(|error| problem(&path, error))?;
        self.health = health;
        Ok(config)
    }

    fn read_access(&mut self) -> Access {
        if self.policy.is_none() {
            self.policy = self.policy_beside_config();
        }
        let Some(path) = self.policy.clone() else { return Access::Open };
        let policy = self
            .read(&path)
            .and_then(|text| serde_json::from_str(&text).map_err(|error| problem(&path, error)));
        policy.map(Arc::new).map(Access::Policy).unwrap_or_else(|error| {
            warn!(
                "a policy is required and is missing or damaged, so no link is accepted: {error}"
            );
            Access::Missing
        })
    }

    /// A dangling link counts as one, and so does a name that cannot be looked up.
    fn policy_beside_config(&mut self) -> Option<PathBuf> {
        let path = self.config.with_file_name(POLICY_FILE);
        self.seen.insert(path.clone(), stamp(&path));
        if path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            return None;
        }
        info!(path = %path.display(), "using the policy beside the config");
        Some(path)
    }

    fn read_credentials(
        &mut self,
        config: &RouterConfig,
    ) -> Result<BTreeMap<String, Credentials>, Error> {
        let profiles = setup::profiles_in_use(config)
            .filter_map(|name| config.ssl_profiles.get_key_value(name));
        let profiles: BTreeMap<&String, &SslProfile> = profiles.collect();
        profiles
            .into_iter()
            .map(|(name, profile)| Ok((name.clone(), self.read_profile(name, profile)?)))
            .collect()
    }

    fn read_profile(&mut self, name: &str, profile: &SslProfile) -> Result<Credentials, Error> {
        let mut read = |file: &Option<String>, field: &str| match file {
            Some(path) => self.read(Path::new(path)),
            None => Err(Error::Credentials {
                profile: name.to_owned(),
                problem: format!("set its {field}"),
            }),
        };
        Ok(Credentials {
            ca: read(&profile.ca_cert_file, "caCertFile")?,
            certificate: read(&profile.cert_file, "certFile")?,
            key: read(&profile.private_key_file, "privateKeyFile")?,
        })
    }

    fn read(&mut self, path: &Path) -> Result<String, Error> {
        self.seen.insert(path.to_owned(), stamp(path));
        let mut text = String::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE + 1).read_to_string(&mut text))
            .map_err(|error| problem(path, error))?;
        if text.len() as u64 > MAX_FILE {
            return Err(problem(path, format!("it is over the limit of {} MiB", MAX_FILE >> 20)));
        }
        Ok(text.trim_start_matches('\u{feff}').to_owned())
    }
}

pub(crate) fn stamp(path: &Path) -> Stamp {
    let file = path.metadata().ok()?;
    Some((file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}

pub(crate) fn keep_last(error: Error) {
    warn!("keeping the last good settings: {error}");
}

pub(crate) fn problem(path: &Path, problem: impl ToString) -> Error {
    Error::File { path: path.to_owned(), problem: problem.to_string() }
}
