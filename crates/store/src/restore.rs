//! Putting a backup into a database, whatever that holds now.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use selvedge_model::node_plan::PlanVersion;

use crate::connection::{LENGTHY, Line, PROMPT, within};
use crate::database::{lock, migrate};
use crate::key::Key;
use crate::writing::{position, stage};
use crate::{Backup, Changes, Error, Location, Position, Store, channel, next_epoch, reading};

impl Store {
    /// What a database holds now, read without changing it or bringing it up to date.
    pub async fn inspect(location: &Location, key_file: &Path) -> Result<Changes, Error> {
        let key = Key::read(key_file)?.ok_or_else(|| Error::MissingKey(key_file.into()))?;
        let line = Line::new(location);
        let read = async {
            let mut session = lock(&line).await?;
            let head = within(PROMPT, reading::head(&mut session.connection)).await?;
            let head = head.filter(|head| head.key_id == key.id);
            let latest = head.ok_or_else(|| Error::WrongKey(key_file.into()))?.position;
            let all = reading::changes(&mut session.connection, &key, Position::default(), latest);
            let all = within(LENGTHY, all).await;
            session.roll_back().await;
            all
        };
        let outcome = read.await;
        line.close().await;
        outcome
    }

    /// Makes the database hold exactly what `backup` does, or leaves it as it was. The secrets are
    /// sealed with the key in `key_file`, which is made if it is missing.
    pub async fn restore(
        location: &Location,
        key_file: &Path,
        backup: &Backup,
        replace: bool,
    ) -> Result<PlanVersion, Error> {
        match overwrite(location, key_file, backup, replace).await {
            Err(error) if is_unreadable(&error) => match location {
                Location::Sqlite(path) if replace => supplant(path, key_file, backup).await,
                Location::Sqlite(_) => Err(Error::NotEmpty),
                // Nothing tells another release's tables from those of other programs.
                Location::Postgres(_) => Err(Error::NotReplaceable),
            },
            outcome => outcome,
        }
    }
}

/// Damage and a failed upgrade are the usual reasons for a restore.
fn is_unreadable(error: &Error) -> bool {
    match error {
        Error::Connect { cause, .. } => is_unreadable(cause),
        other => matches!(other, Error::Corrupt | Error::NewerFormat { .. } | Error::Migration(_)),
    }
}

async fn overwrite(
    location: &Location,
    key_file: &Path,
    backup: &Backup,
    replace: bool,
) -> Result<PlanVersion, Error> {
    let writer = Line::new(location);
    writer.check_sessions().await?;
    let mut session = writer.begin("SELECT 1").await?;
    if matches!(location, Location::Postgres(_)) {
        channel::shut_out_replicas(&mut session.connection).await?;
    }
    session.release();
    migrate(&writer).await?;
    let mut session = lock(&writer).await?;
    let connection = &mut session.connection;
    let replaced = within(PROMPT, reading::head(connection)).await?;
    let replaced = replaced.map(|head| head.position.version).unwrap_or_default();
    if replaced.revision > 0 && !replace {
        return Err(Error::NotEmpty);
    }
    let key = Key::read_or_create(key_file)?;
    let epoch = next_epoch(backup.version.epoch.max(replaced.epoch));
    let restored = position(PlanVersion { epoch, ..backup.version })?;
    let clear = "DELETE FROM records; DELETE FROM commits; DELETE FROM removals";
    within(LENGTHY, connection.execute(clear)).await?;
    within(LENGTHY, stage(connection, &key, restored, &backup.records)).await?;
    within(LENGTHY, connection.commit()).await?;
    session.release();
    writer.close().await;
    Ok(restored.version)
}

/// Makes a new SQLite file, which takes the place of the old one only once it is whole.
async fn supplant(path: &Path, key_file: &Path, backup: &Backup) -> Result<PlanVersion, Error> {
    let unusable = |cause| Error::File { path: path.into(), cause };
    let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    let directory = directory.unwrap_or(Path::new("."));
    let scratch = tempfile::tempdir_in(directory).map_err(unusable)?;
    let new = scratch.path().join("restored");
    let version = overwrite(&Location::Sqlite(new.clone()), key_file, backup, false).await?;
    // Closing moves the log into the file, unless there is no room for that.
    if beside(&new, "-wal").exists() {
        return Err(Error::Full);
    }
    let swap = || -> io::Result<()> {
        // SQLite would replay the old log into the new file.
        for suffix in ["-wal", "-shm"] {
            match fs::remove_file(beside(path, suffix)) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        fs::rename(&new, path)?;
        File::open(directory)?.sync_all()
    };
    swap().map_err(unusable)?;
    Ok(version)
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
