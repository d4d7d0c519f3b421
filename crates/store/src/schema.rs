//! The database's format, and bringing an older one up to date.

use sqlx::SqlStr;
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};

use crate::Error;
use crate::sql::{Connection, query};

/// Each format's name, and its statements for SQLite and for PostgreSQL. A change to the JSON of a
/// record that older releases would misread needs a step too.
///
/// They are listed by hand, since `sqlx::migrate!` would build SQLite twice.
const STEPS: [(&str, &str, &str); 2] = [
    (
        "records",
        include_str!("../migrations/sqlite/0001_records.sql"),
        include_str!("../migrations/postgres/0001_records.sql"),
    ),
    // Records change too, and the controller migrates those. SQLite has a file for connections.
    (
        "owned objects and connections",
        "SELECT 1",
        include_str!("../migrations/postgres/0002_connections.sql"),
    ),
];

/// A database's format is the number of the last step applied to it.
pub const FORMAT: i64 = STEPS.len() as i64;

/// The table that sqlx keeps, which earlier releases had it keep in PostgreSQL too.
const POSTGRES_STEPS_TAKEN: &str = "CREATE TABLE IF NOT EXISTS _sqlx_migrations (\
    version BIGINT PRIMARY KEY, description TEXT NOT NULL, \
    installed_on TIMESTAMPTZ NOT NULL DEFAULT now(), success BOOLEAN NOT NULL, \
    checksum BYTEA NOT NULL, execution_time BIGINT NOT NULL)";

/// With PostgreSQL, this ends the caller's transaction.
pub async fn migrate(connection: &mut Connection) -> Result<(), Error> {
    let is_sqlite = matches!(connection, Connection::Sqlite(_));
    let steps = (1..).zip(STEPS).map(|(format, (name, sqlite, postgres))| {
        let sql = SqlStr::from_static(if is_sqlite { sqlite } else { postgres });
        Migration::new(format, name.into(), MigrationType::Simple, sql, false)
    });
    let steps: Vec<_> = steps.collect();
    let Connection::Sqlite(sqlite) = connection else {
        return migrate_postgres(connection, &steps).await;
    };
    let migrator = Migrator::with_migrations(steps);
    migrator.run_direct(None, sqlite, false).await.map_err(|error| match error {
        MigrateError::VersionMissing(found) => Error::NewerFormat { found, known: FORMAT },
        MigrateError::Execute(cause) | MigrateError::ExecuteMigration(cause, _) => cause.into(),
        other => Error::Migration(other),
    })
}

async fn migrate_postgres(connection: &mut Connection, steps: &[Migration]) -> Result<(), Error> {
    connection.execute(POSTGRES_STEPS_TAKEN).await?;
    let taken = query("SELECT version, checksum FROM _sqlx_migrations ORDER BY version");
    let taken: Vec<(i64, Vec<u8>)> = taken.fetch_all(connection).await?;
    if let Some(&(found, _)) = taken.last().filter(|(version, _)| *version > FORMAT) {
        return Err(Error::NewerFormat { found, known: FORMAT });
    }
    for step in steps {
        match taken.iter().find(|(version, _)| *version == step.version) {
            Some((_, checksum)) if *checksum == *step.checksum => {}
            Some(_) => return Err(Error::Migration(MigrateError::VersionMismatch(step.version))),
            None => {
                connection.execute(step.sql.as_str()).await?;
                let sql = "INSERT INTO _sqlx_migrations \
                    (version, description, success, checksum, execution_time) \
                    VALUES ($1, $2, true, $3, 0)";
                let note = query(sql).bind(step.version).bind(step.description.to_string());
                note.bind(step.checksum.to_vec()).execute(connection).await?;
            }
        }
    }
    connection.commit().await
}
