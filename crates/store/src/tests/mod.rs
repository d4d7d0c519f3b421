mod backup_file;
mod engines;
mod libpq;
mod postgres;
mod sqlite;
mod urls;

use std::path::PathBuf;

use selvedge_testkit::Postgres;
use tempfile::TempDir;

use super::*;

/// An empty database, and a place for its key.
struct Site {
    location: Location,
    directory: TempDir,
}

impl Site {
    fn sqlite() -> Self {
        let directory = TempDir::with_prefix("odd ?#% name").unwrap();
        Self { location: Location::Sqlite(directory.path().join("db")), directory }
    }

    fn postgres(server: &Postgres) -> Self {
        Self::at(&server.new_database().unwrap())
    }

    fn at(url: &str) -> Self {
        Self { location: Location::Postgres(url.parse().unwrap()), ..Self::sqlite() }
    }

    fn key_file(&self) -> PathBuf {
        self.directory.path().join("key")
    }

    async fn try_open(&self) -> Result<Store, Error> {
        Store::open(&self.location, &self.key_file()).await
    }

    async fn open(&self) -> Store {
        self.try_open().await.unwrap()
    }

    async fn restore(&self, backup: &Backup, replace: bool) -> Result<PlanVersion, Error> {
        Store::restore(&self.location, &self.key_file(), backup, replace).await
    }
}

fn record(name: &str, json: &str) -> Record {
    Record { kind: "thing".into(), name: name.into(), json: json.into() }
}

fn put(name: &str, json: &str) -> Write {
    Write::Put(record(name, json))
}

fn sealed(name: &str, json: &str) -> Write {
    Write::PutSealed(record(name, json))
}

fn delete(name: &str) -> Write {
    Write::Delete { kind: "thing".into(), name: name.into() }
}

fn small_backup() -> Backup {
    let records = vec![put("a", "1"), sealed("b", "2")];
    let version = PlanVersion { epoch: 3, revision: 7 };
    Backup { taken_at: jiff::Timestamp::UNIX_EPOCH, version, records }
}

async fn try_commit(store: &Store, writes: &[Write]) -> Result<Position, Error> {
    let writing = store.write().await?;
    let base = writing.latest;
    writing.commit(base, base.version.epoch, writes).await
}

async fn commit(store: &Store, writes: &[Write]) -> Position {
    try_commit(store, writes).await.unwrap()
}

async fn contents(store: &Store) -> Vec<Write> {
    store.load().await.unwrap().writes
}

/// Runs on the connection that writes.
async fn execute(store: &Store, sql: &str) {
    let mut session = store.writer.begin("SELECT 1").await.unwrap();
    session.connection.execute(sql).await.unwrap();
    session.release();
}
