//! `workloads/` in the agent's directory: the files that containers mount, and a note of the
//! engine that has them. It exists only while the node may have containers.
//!
//! The directory itself is private. What is inside is open to all, since a container may run as
//! any user and sees only its own part.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use selvedge_model::ids::NodeId;
use selvedge_model::workload::{FileContent, VolumeSource, Workload};
use serde::{Deserialize, Serialize};

use super::names::hash;
use super::releases::Releases;
use super::volumes::Adopted;
use crate::{envelope, files};

/// Beside `workloads/`, since volumes outlive containers.
const VOLUMES: &str = "volumes";
const SITE: &str = "site";
const CONTAINERS: &str = "containers";
const HOSTS: &str = "hosts";
const RELEASES: &str = "releases";
const CURRENT: &str = "..data";

#[derive(Clone, Debug)]
pub struct Disk {
    root: PathBuf,
}

/// Where this directory's containers are, and under whose label.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Site {
    pub id: String,
    pub node: NodeId,
    pub engine_url: String,
}

impl Disk {
    pub fn new(data_dir: &Path) -> Self {
        // The engine takes only absolute paths.
        let data_dir = data_dir.canonicalize().unwrap_or_else(|_| data_dir.to_owned());
        Self { root: data_dir.join("workloads") }
    }

    pub fn exists(&self) -> bool {
        self.root.exists()
    }

    pub fn site(&self) -> Option<Site> {
        serde_json::from_slice(envelope::open(&fs::read(self.root.join(SITE)).ok()?).ok()?).ok()
    }

    pub fn keep_site(&self, site: &Site) -> io::Result<()> {
        files::create_private_dir(&self.root)?;
        files::write_private(&self.root.join(SITE), &envelope::seal(&serde_json::to_vec(site)?))
    }

    pub fn adopted(&self, node: &NodeId) -> Adopted {
        let file = fs::read(self.root.with_file_name(VOLUMES)).unwrap_or_default();
        let adopted = serde_json::from_slice::<Adopted>(envelope::open(&file).unwrap_or_default());
        let none = || Adopted { node: node.to_string(), ..Adopted::default() };
        adopted.ok().filter(|it| it.node == node.as_str()).unwrap_or_else(none)
    }

    pub fn change_adopted(
        &self,
        node: &NodeId,
        change: impl FnOnce(&mut Adopted),
    ) -> Result<(), String> {
        let (old, path) = (self.adopted(node), self.root.with_file_name(VOLUMES));
        let mut new = old.clone();
        change(&mut new);
        let write = || files::write_private(&path, &envelope::seal(&serde_json::to_vec(&new)?));
        if new == old {
            Ok(())
        } else {
            write().map_err(|it| format!("cannot write {}: {it}", path.display()))
        }
    }

    pub fn releases(&self, workload: &str) -> Releases {
        let file = fs::read(self.of(workload).join(RELEASES)).unwrap_or_default();
        serde_json::from_slice(envelope::open(&file).unwrap_or_default()).unwrap_or_default()
    }

    pub fn keep_releases(&self, workload: &str, releases: &Releases) -> io::Result<()> {
        files::create_private_dir(&self.of(workload))?;
        let sealed = envelope::seal(&serde_json::to_vec(releases)?);
        files::write_private(&self.of(workload).join(RELEASES), &sealed)
    }

    pub fn hosts_path(&self, workload: &str) -> PathBuf {
        self.of(workload).join(HOSTS)
    }

    pub fn volume_path(&self, workload: &str, target: &str) -> PathBuf {
        self.of(workload).join(short_hash(target))
    }

    /// The one place where the router's container may write.
    pub fn status_directory(&self) -> PathBuf {
        self.root.join("router")
    }

    pub fn create_status_directory(&self) -> io::Result<()> {
        files::create_private_dir(&self.status_directory())?;
        fs::set_permissions(self.status_directory(), Permissions::from_mode(0o777))
    }

    /// In place, since a mounted file does not follow a rename, and never empty on the way.
    pub fn write_hosts(&self, workload: &str, text: &str) -> io::Result<()> {
        let path = self.hosts_path(workload);
        if fs::read(&path).is_ok_and(|old| old == text.as_bytes()) {
            return Ok(());
        }
        files::create_private_dir(&self.of(workload))?;
        let mut file = File::options().write(true).create(true).truncate(false).open(path)?;
        file.set_permissions(Permissions::from_mode(0o644))?;
        file.write_all(text.as_bytes())?;
        file.set_len(text.len() as u64)
    }

    pub fn write_volumes(&self, workload: &Workload) -> io::Result<()> {
        workload.volumes.iter().try_for_each(|volume| match &volume.source {
            VolumeSource::Files(files) => {
                project(&self.volume_path(&workload.id, &volume.target), files)
            }
            _ => Ok(()),
        })
    }

    /// Removes the files that only an earlier container of this workload mounted.
    pub fn prune_volumes(&self, workload: &Workload) -> io::Result<()> {
        let used = workload.volumes.iter().map(|volume| short_hash(&volume.target));
        keep_only(&self.of(&workload.id), &used.chain([HOSTS.into(), RELEASES.into()]).collect())
    }

    pub fn prune_workloads<'a>(&self, kept: impl Iterator<Item = &'a String>) -> io::Result<()> {
        keep_only(&self.root.join(CONTAINERS), &kept.map(|id| short_hash(id)).collect())
    }

    pub fn remove(&self) -> io::Result<()> {
        if self.exists() { fs::remove_dir_all(&self.root) } else { Ok(()) }
    }

    fn of(&self, workload: &str) -> PathBuf {
        self.root.join(CONTAINERS).join(short_hash(workload))
    }
}

fn short_hash(text: &str) -> String {
    hash(text)[..16].to_owned()
}

/// Each name links into `..data`, so one rename changes a certificate and its key together.
fn project(path: &Path, files: &BTreeMap<String, FileContent>) -> io::Result<()> {
    let is_bad = |name: &&String| name.contains('/') || name.starts_with("..") || *name == ".";
    if let Some(name) = files.keys().find(is_bad) {
        return Err(io::Error::other(format!("{name:?} cannot be the name of a file")));
    }
    let version = format!("..{}", short_hash(&serde_json::to_string(files)?));
    let current = path.join(CURRENT);
    if fs::read_link(&current).ok().as_deref() != Some(Path::new(&version)) {
        let directory = path.join(&version);
        files::create_private_dir(&directory)?;
        for (name, content) in files {
            files::write_private(&directory.join(name), &content.0)?;
            fs::set_permissions(directory.join(name), Permissions::from_mode(0o644))?;
        }
        for open in [path, &directory] {
            fs::set_permissions(open, Permissions::from_mode(0o755))?;
        }
        let link = tempfile::Builder::new().make_in(path, |link| symlink(&version, link))?;
        link.persist(&current).map_err(|error| error.error)?;
    }
    for name in files.keys().filter(|name| !path.join(name).is_symlink()) {
        symlink(Path::new(CURRENT).join(name), path.join(name))?;
    }
    // Anything else here is the engine's: the mount point of a volume inside this one.
    let is_old = |name: &str, path: &Path| match name.starts_with("..") {
        true => name != CURRENT && name != version,
        false => path.is_symlink() && !files.contains_key(name),
    };
    remove_entries(path, is_old)
}

fn keep_only(directory: &Path, kept: &BTreeSet<String>) -> io::Result<()> {
    remove_entries(directory, |name, _| !kept.contains(name))
}

fn remove_entries(directory: &Path, is_unwanted: impl Fn(&str, &Path) -> bool) -> io::Result<()> {
    let entries = match fs::read_dir(directory) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        entries => entries?,
    };
    for entry in entries {
        let entry = entry?;
        if is_unwanted(&entry.file_name().to_string_lossy(), &entry.path()) {
            match entry.file_type()?.is_dir() {
                true => fs::remove_dir_all(entry.path())?,
                false => fs::remove_file(entry.path())?,
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(entries: &[(&str, &str)]) -> BTreeMap<String, FileContent> {
        entries.iter().map(|(name, text)| (name.to_string(), FileContent((*text).into()))).collect()
    }

    #[test]
    fn a_new_version_of_a_secret_leaves_nothing_of_the_old() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("volume");
        project(&path, &files(&[("kept", "1"), ("dropped", "1")])).unwrap();
        project(&path, &files(&[("kept", "2")])).unwrap();
        assert_eq!(fs::read_to_string(path.join("kept")).unwrap(), "2");
        assert_eq!(fs::read_dir(&path).unwrap().count(), 3, "the file, one version and its link");
    }

    #[test]
    fn a_files_name_cannot_lead_out_of_its_volume() {
        let directory = tempfile::tempdir().unwrap();
        for name in ["../out", "a/b", "..data"] {
            assert!(project(&directory.path().join("volume"), &files(&[(name, "")])).is_err());
        }
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0);
    }
}
