//! The database's format, and bringing an older one up to date.

use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::{AnyConnection, SqlStr};

use crate::{Error, Location};

/// Each format's name, and its statements for SQLite and for PostgreSQL. A change to the JSON of a
/// record that older releases would misread needs a step too.
///
/// They are listed by hand, since `sqlx::migrate!` would build the drivers and SQLite twice.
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

/// PostgreSQL holds a lock meanwhile, so replicas may start together.
pub async fn migrate(connection: &mut AnyConnection, location: &Location) -> Result<(), Error> {
    let steps = (1..).zip(STEPS).map(|(format, (name, sqlite, postgres))| {
        let sql = if matches!(location, Location::Sqlite(_)) { sqlite } else { postgres };
        Migration::new(format, name.into(), MigrationType::Simple, SqlStr::from_static(sql), false)
    });
    let migrator = Migrator::with_migrations(steps.collect());
    migrator.run_direct(None, connection, false).await.map_err(|error| match error {
        MigrateError::VersionMissing(found) => Error::NewerFormat { found, known: FORMAT },
        MigrateError::Execute(cause) | MigrateError::ExecuteMigration(cause, _) => cause.into(),
        other => Error::Migration(other),
    })
}
