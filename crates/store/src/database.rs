//! Opening, reading and writing the database. The queries keep to what SQLite and PostgreSQL share.

use std::fs::OpenOptions;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use selvedge_model::node_plan::PlanVersion;
use sqlx::any::AnyPoolOptions;
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::{AnyPool, AssertSqlSafe, Executor, SqlStr};

use crate::key::Key;
use crate::{Error, Record, Write};

/// A database's format is the number of the last migration applied to it. A change to the JSON
/// of a record that older releases would misread needs a migration too.
///
/// They are listed by hand, since `sqlx::migrate!` would build the drivers and SQLite twice.
fn migrations() -> Migrator {
    let records = SqlStr::from_static(include_str!("../migrations/sqlite/0001_records.sql"));
    let first = Migration::new(1, "records".into(), MigrationType::Simple, records, false);
    Migrator::with_migrations(vec![first])
}

/// `FULL` syncs the log at each commit, so an acknowledged write outlives a power cut too.
const SQLITE_SETTINGS: &str =
    "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON";

/// A statement is a round trip, so each carries many rows.
const ROWS_PER_STATEMENT: usize = 200;

pub struct Store {
    pub(crate) pool: AnyPool,
    key: Key,
}

impl Store {
    /// Opens or creates an SQLite database. The key file is made only for a new database.
    pub async fn open(database: &Path, key_file: &Path) -> Result<Self, Error> {
        let pool = connect(database).await?;
        migrations().run(&pool).await.map_err(|error| match error {
            MigrateError::VersionMissing(found) => {
                let known = migrations().iter().map(|step| step.version).max().unwrap_or(0);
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
    /// [`Error::Stale`] if the database is no longer at `base`. No record may be named twice.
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
        let (mut puts, mut deletes) = (Vec::new(), Vec::new());
        for write in writes {
            match write {
                Write::Put(record) => puts.push((record, false)),
                Write::PutSealed(record) => puts.push((record, true)),
                Write::Delete { kind, name } => deletes.push((kind, name)),
            }
        }
        for rows in deletes.chunks(ROWS_PER_STATEMENT) {
            let values = placeholders(rows.len(), 2);
            let sql = format!(
                "DELETE FROM records WHERE (kind, name) IN (SELECT * FROM (VALUES {values}) AS gone)"
            );
            let query = sqlx::query(AssertSqlSafe(sql));
            let query =
                rows.iter().fold(query, |query, (kind, name)| query.bind(*kind).bind(*name));
            query.execute(&mut *transaction).await?;
        }
        for rows in puts.chunks(ROWS_PER_STATEMENT) {
            let mut query = sqlx::query(AssertSqlSafe(format!(
                "INSERT INTO records (kind, name, key_id, body, revision) VALUES {} \
                 ON CONFLICT (kind, name) DO UPDATE \
                 SET key_id = excluded.key_id, body = excluded.body, revision = excluded.revision",
                placeholders(rows.len(), 5)
            )));
            for &(record, is_sealed) in rows {
                let body =
                    if is_sealed { self.key.seal(record)? } else { record.json.clone().into() };
                let key_id = is_sealed.then(|| self.key.id.clone());
                query = query
                    .bind(&record.kind)
                    .bind(&record.name)
                    .bind(key_id)
                    .bind(body)
                    .bind(revision);
            }
            query.execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }
}

/// `($1, $2), ($3, $4)` for two rows of two columns.
fn placeholders(rows: usize, columns: usize) -> String {
    let numbers: Vec<_> = (1..=rows * columns).map(|number| format!("${number}")).collect();
    let rows: Vec<_> = numbers.chunks(columns).map(|row| format!("({})", row.join(", "))).collect();
    rows.join(", ")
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
