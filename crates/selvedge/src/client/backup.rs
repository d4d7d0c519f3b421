//! `selvedge backup` and `selvedge restore`

use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use reqwest::Method;
use selvedge_agent::files::write_private;
use selvedge_controller::{Access, Backup as Contents, restore};

use super::api::Api;
use crate::output::say;
use crate::progress::Progress;
use crate::serve::controller::Storage;

/// Several times the backup of 10,000 nodes with full secrets of their own.
const MAX_FILE_BYTES: usize = 2 << 30;

const BACKUP_START: &[u8] = b"{\"selvedgeBackup\":";

const CARRIED_OVER: &str =
    "Revocations, keys, users, tokens and used bridge ports are as the replaced database had them.";

#[derive(clap::Args)]
pub struct Backup {
    /// Where to write it, or - for stdout. It holds every key and secret in clear
    file: PathBuf,
}

#[derive(clap::Args)]
pub struct Restore {
    /// A file from `selvedge backup`, or - for stdin
    file: PathBuf,
    #[command(flatten)]
    storage: Storage,
    /// Replace what the database declares now. Its revocations, users and tokens are kept
    #[arg(long)]
    replace: bool,
}

impl Backup {
    pub async fn run(self) -> anyhow::Result<()> {
        let api = Api::from_environment()?;
        let taking = api.send_within(api.request(Method::POST, &["backup"])?, MAX_FILE_BYTES);
        let file = Progress::during("Taking the backup", taking).await?;
        // Before it takes the place of an earlier backup.
        let contents =
            Contents::from_bytes(&file).context("the controller's answer is unusable")?;
        if is_standard(&self.file) {
            let mut stdout = std::io::stdout().lock();
            stdout.write_all(&file).and_then(|()| stdout.flush())?;
        } else {
            let name = self.file.display();
            // Renaming over a device or a pipe would destroy it.
            let is_special = self.file.metadata().is_ok_and(|found| !found.is_file());
            ensure!(!is_special, "{name} is not a file; give a file's name, or - for stdout");
            ensure!(
                !holds_something_else(&self.file).with_context(|| format!("cannot read {name}"))?,
                "{name} exists and is not a backup; choose another name, or remove it"
            );
            write_private(&self.file, &file).with_context(|| format!("cannot write {name}"))?;
        }
        eprintln!(
            "Backed up revision {} ({} records). The backup holds every key and secret: keep it private.",
            contents.version.revision,
            contents.records.len()
        );
        Ok(())
    }
}

impl Restore {
    pub async fn run(self) -> anyhow::Result<()> {
        let options = self.storage.options()?;
        let name = self.file.display();
        let file = read(&self.file).with_context(|| format!("cannot read {name}"))?;
        let backup =
            Contents::from_bytes(&file).with_context(|| format!("cannot restore {name}"))?;
        let (taken_at, revision) = (backup.taken_at, backup.version.revision);
        let restored =
            Progress::during("Restoring", restore(&options, backup, self.replace)).await?;
        let access = match restored.access {
            Access::CarriedOver { revoked } if revoked.is_empty() => CARRIED_OVER.into(),
            Access::CarriedOver { revoked } => format!(
                "{CARRIED_OVER}\nThese nodes had been deleted or given to another tenant, and need a new invite: {}.",
                revoked.join(", ")
            ),
            Access::Unknown { cause } => format!(
                "{cause}, so access is as in the backup. Repeat, for all since then:\n  \
                 - `selvedge revoke` for each node that was revoked, deleted or replaced\n  \
                 - `selvedge token revoke`, `user delete`, `user role` and `user password`\n  \
                 - `selvedge ca roll` and `ca retire`\n  \
                 - `selvedge invite` for each node that joined\n\
                 New Services skip 1,000 bridge ports."
            ),
        };
        say(format!(
            "Restored revision {revision} into {} as epoch {} (agents: {}, Services: {}).\n\
             Start the controller with the same --data-dir, --database and --key-file; nodes will follow it.\n\
             All that was declared after {taken_at:.0} is undone, tags and `expose` included: apply your files again.\n{access}",
            restored.place, restored.epoch, restored.agents, restored.services,
        ))?;
        Ok(())
    }
}

fn holds_something_else(file: &Path) -> std::io::Result<bool> {
    let mut start = Vec::new();
    if file.exists() {
        std::fs::File::open(file)?.take(BACKUP_START.len() as u64).read_to_end(&mut start)?;
    }
    Ok(!BACKUP_START.starts_with(&start))
}

fn is_standard(file: &Path) -> bool {
    file == Path::new("-")
}

fn read(file: &Path) -> anyhow::Result<Vec<u8>> {
    let source: Box<dyn Read> = match is_standard(file) {
        true => Box::new(std::io::stdin()),
        false => Box::new(std::fs::File::open(file)?),
    };
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_FILE_BYTES, "a backup is {} GiB at most", MAX_FILE_BYTES >> 30);
    Ok(bytes)
}
