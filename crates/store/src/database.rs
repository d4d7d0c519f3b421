//! Opening, reading and writing the database. The queries keep to what SQLite and PostgreSQL share.

use std::fs::OpenOptions;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use selvedge_model::node_plan::PlanVersion;
use sqlx::any::AnyPoolOptions;
use sqlx::migrate::{MigrateError, Migrator};
use sqlx::{AnyPool, Executor};

use crate::key::Key;
use crate::{Error, Record, Write};

/// A database's format is the number of the last migration applied to it. A change to the JSON
/// of a record that older releases would misread needs a migration too.
static MIGRATIONS: Migrator = sqlx::migrate!("migrations/sqlite");

/// `FULL` syncs the log at each commit, so an acknowledged write outlives a power cut too.
const SQLITE_SETTINGS: &str =
    "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON";

const UPSERT: &str = "INSERT INTO records (kind, name, key_id, body, revision) \
    VALUES ($1, $2, $3, $4, $5) ON CONFLICT (kind, name) DO UPDATE \
    SET key_id = excluded.key_id, body = excluded.body, revision = excluded.revision";

pub struct Store {
    pub(crate) pool: AnyPool,
    key: Key,
}

impl Store {
    /// Opens or creates an SQLite database. The key file is made only for a new database.
    pub async fn open(database: &Path, key_file: &Path) -> Result<Self, Error> {
        let pool = connect(database).await?;
        MIGRATIONS.run(&pool).await.map_err(|error| match error {
            MigrateError::VersionMissing(found) => {
                let known = MIGRATIONS.iter().map(|step| step.version).max().unwrap_or(0);
                Error::NewerFormat { found, known }
            }
            other => Error::Migration(other),
        })?;

        let needed: Option<String> =
            sqlx::query_scalar("SELECT key_id FROM revision").fetch_optional(&pool).await?;
        let key = match (Key::read(key_file)?, &needed) {
            (Some(key), Some(id)) if key.id != *id => return Err(Error::WrongKey(key_file.into())),
            (Some(key), _) => key,
            (None, Some(_)) => return Err(Error::MissingKey(key_file.into())),
            (None, None) => Key::create(key_file)?,
        };
        if needed.is_none() {
            sqlx::query("INSERT INTO revision (id, epoch, revision, key_id) VALUES (1, 1, 0, $1)")
                .bind(&key.id)
                .execute(&pool)
                .await?;
        }
        Ok(Self { pool, key })
    }

    /// Every record, decrypted, as of one version.
    pub async fn load(&self) -> Result<(PlanVersion, Vec<Record>), Error> {
        let mut transaction = self.pool.begin().await?;
        let (epoch, revision): (i64, i64) = sqlx::query_as("SELECT epoch, revision FROM revision")
            .fetch_one(&mut *transaction)
            .await?;
        let rows: Vec<(String, String, Option<String>, Vec<u8>)> =
            sqlx::query_as("SELECT kind, name, key_id, body FROM records ORDER BY kind, name")
                .fetch_all(&mut *transaction)
                .await?;
        transaction.commit().await?;

        let records = rows.into_iter().map(|(kind, name, key_id, body)| {
            let body =
                if key_id.is_some() { self.key.open(&kind, &name, body) } else { Some(body) };
            match body.and_then(|body| String::from_utf8(body).ok()) {
                Some(json) => Ok(Record { kind, name, json }),
                None => Err(Error::Damaged { kind, name }),
            }
        });
        let version =
            PlanVersion { epoch: epoch.cast_unsigned(), revision: revision.cast_unsigned() };
        Ok((version, records.collect::<Result<_, _>>()?))
    }

    /// Stores all of `writes` or none, durably, as the revision after `base`. Fails with
    /// [`Error::Stale`] if the database is no longer at `base`.
    pub async fn commit(&self, base: PlanVersion, writes: &[Write]) -> Result<(), Error> {
        let revision = (base.revision + 1).cast_signed();
        let mut transaction = self.pool.begin().await?;
        // The first statement writes, so it takes the write lock in either engine.
        let moved =
            sqlx::query("UPDATE revision SET revision = $1 WHERE epoch = $2 AND revision = $3")
                .bind(revision)
                .bind(base.epoch.cast_signed())
                .bind(base.revision.cast_signed())
                .execute(&mut *transaction)
                .await?;
        if moved.rows_affected() != 1 {
            return Err(Error::Stale);
        }
        let upsert = |record: &Record, key_id: Option<&str>, body: Vec<u8>| {
            let query = sqlx::query(UPSERT).bind(&record.kind).bind(&record.name);
            query.bind(key_id.map(str::to_owned)).bind(body).bind(revision)
        };
        for write in writes {
            let query = match write {
                Write::Put(record) => upsert(record, None, record.json.clone().into_bytes()),
                Write::PutSealed(record) => {
                    upsert(record, Some(&self.key.id), self.key.seal(record)?)
                }
                Write::Delete { kind, name } => {
                    sqlx::query("DELETE FROM records WHERE kind = $1 AND name = $2")
                        .bind(kind)
                        .bind(name)
                }
            };
            query.execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }
}

async fn connect(database: &Path) -> Result<AnyPool, Error> {
    // SQLite would create the file readable by all, and gives its log the same mode.
    match OpenOptions::new().write(true).create_new(true).mode(0o600).open(database) {
        Err(cause) if cause.kind() != std::io::ErrorKind::AlreadyExists => {
            return Err(Error::File { path: database.into(), cause });
        }
        _ => {}
    }
    sqlx::any::install_default_drivers();
    let path = percent_encode(database.as_os_str().as_bytes(), NON_ALPHANUMERIC);
    let options = AnyPoolOptions::new().max_connections(1).idle_timeout(None).max_lifetime(None);
    let options = options.after_connect(|connection, _| {
        Box::pin(async move { connection.execute(SQLITE_SETTINGS).await.map(drop) })
    });
    Ok(options.connect(&format!("sqlite:{path}")).await?)
}
