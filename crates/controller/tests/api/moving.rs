//! A fleet's move between SQLite and PostgreSQL, in one data directory.

use selvedge_controller::{Backup, Controller, Error, Options, restore};
use selvedge_testkit::Postgres;

use crate::harness::Api;

#[tokio::test]
#[ignore = "needs root and postgresql"]
async fn only_a_restore_changes_the_database_that_a_directory_starts_on() {
    let (mut api, server) = (Api::with_fleet().await, Postgres::start().unwrap());
    let taking = api.anonymous("POST", "/backup").bearer_auth(&api.config.token);
    let file = taking.send().await.unwrap().bytes().await.unwrap();
    let backup = || Backup::from_bytes(&file).unwrap();
    api.stop().await;
    let sqlite = api.options.clone();
    let postgres = Options { database: Some(server.url().parse().unwrap()), ..sqlite.clone() };

    assert!(matches!(Controller::start(postgres.clone()).await, Err(Error::UsesSqlite(_))));
    restore(&postgres, backup(), false).await.unwrap();
    assert!(matches!(Controller::start(sqlite.clone()).await, Err(Error::UsesPostgres(_))));
    api.options = postgres;
    api.restart().await;
    api.get("/iofog/a").await;
    api.stop().await;

    restore(&sqlite, backup(), true).await.unwrap();
    api.options = sqlite;
    api.restart().await;
    api.get("/iofog/a").await;
}
