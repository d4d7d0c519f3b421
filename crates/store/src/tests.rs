use std::fs;
use std::os::unix::fs::PermissionsExt;

use selvedge_model::node_plan::PlanVersion;
use tempfile::TempDir;

use super::*;

const EMPTY: PlanVersion = PlanVersion { epoch: 1, revision: 0 };

fn directory() -> TempDir {
    TempDir::with_prefix("odd ?#% name").unwrap()
}

async fn open(directory: &TempDir) -> Result<Store, Error> {
    Store::open(&directory.path().join("db"), &directory.path().join("key")).await
}

fn record(name: &str, json: &str) -> Record {
    Record { kind: "thing".into(), name: name.into(), json: json.into() }
}

#[tokio::test]
async fn records_return_and_sealed_ones_never_reach_the_disk_in_clear() {
    let directory = directory();
    let store = open(&directory).await.unwrap();
    let (plain, secret) = (record("a", "\"in-clear\""), record("b", "\"hush-hush\""));
    let writes =
        [Write::Put(plain.clone()), Write::PutSealed(secret.clone()), Write::Put(record("c", "1"))];
    store.commit(EMPTY, &writes).await.unwrap();
    let delete = Write::Delete { kind: "thing".into(), name: "c".into() };
    store.commit(PlanVersion { revision: 1, ..EMPTY }, &[delete]).await.unwrap();

    let mut on_disk = Vec::new();
    for entry in fs::read_dir(directory.path()).unwrap() {
        let path = entry.unwrap().path();
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600, "{path:?}");
        on_disk.extend(fs::read(path).unwrap());
    }
    let on_disk = String::from_utf8_lossy(&on_disk);
    assert!(on_disk.contains("in-clear") && !on_disk.contains("hush-hush"));

    store.close().await;
    let (version, records) = open(&directory).await.unwrap().load().await.unwrap();
    assert_eq!(version, PlanVersion { revision: 2, ..EMPTY });
    assert!(records == [plain, secret]);
}

#[tokio::test]
async fn a_stale_writer_stores_nothing() {
    let directory = directory();
    let (first, second) = (open(&directory).await.unwrap(), open(&directory).await.unwrap());
    first.commit(EMPTY, &[Write::Put(record("a", "1"))]).await.unwrap();
    let late = second.commit(EMPTY, &[Write::Put(record("b", "2"))]).await;
    assert!(matches!(late, Err(Error::Stale)));
    assert!(second.load().await.unwrap().1 == [record("a", "1")]);
}

#[tokio::test]
async fn a_full_database_refuses_the_whole_write_and_recovers() {
    let directory = directory();
    let store = open(&directory).await.unwrap();
    sqlx::query("PRAGMA max_page_count = 20").execute(&store.pool).await.unwrap();
    let writes = [Write::Put(record("a", "1")), Write::Put(record("b", &"2".repeat(1 << 20)))];
    assert!(store.commit(EMPTY, &writes).await.unwrap_err().to_string().contains("full"));
    assert!(store.load().await.unwrap() == (EMPTY, vec![]));
    store.commit(EMPTY, &writes[..1]).await.unwrap();
    store.close().await;
    assert!(open(&directory).await.unwrap().load().await.unwrap().1 == [record("a", "1")]);
}

#[tokio::test]
async fn only_the_right_key_opens_the_database() {
    let directory = directory();
    open(&directory).await.unwrap().close().await;
    let path = directory.path().join("key");
    let right = fs::read_to_string(&path).unwrap();

    fs::remove_file(&path).unwrap();
    assert!(matches!(open(&directory).await, Err(Error::MissingKey(_))));
    assert!(!path.exists());
    fs::write(&path, "ab".repeat(32)).unwrap();
    assert!(matches!(open(&directory).await, Err(Error::WrongKey(_))));
    fs::write(&path, "short").unwrap();
    assert!(matches!(open(&directory).await, Err(Error::MalformedKey(_))));
    fs::write(&path, right.replace('\n', "\r\n")).unwrap();
    assert!(open(&directory).await.is_ok());
}

#[tokio::test]
async fn a_sealed_record_cannot_be_moved_to_another_name() {
    let directory = directory();
    let store = open(&directory).await.unwrap();
    store.commit(EMPTY, &[Write::PutSealed(record("a", "1"))]).await.unwrap();
    sqlx::query("UPDATE records SET name = 'b'").execute(&store.pool).await.unwrap();
    assert!(matches!(store.load().await, Err(Error::Damaged { name, .. }) if name == "b"));
}

#[tokio::test]
async fn a_newer_format_is_refused() {
    let directory = directory();
    let store = open(&directory).await.unwrap();
    let later = "INSERT INTO _sqlx_migrations (version, description, success, checksum, \
        execution_time) VALUES (999, 'later', TRUE, x'00', 0)";
    sqlx::query(later).execute(&store.pool).await.unwrap();
    store.close().await;
    assert!(matches!(open(&directory).await, Err(Error::NewerFormat { found: 999, .. })));
}

#[tokio::test]
async fn a_write_may_span_many_statements() {
    let directory = directory();
    let store = open(&directory).await.unwrap();
    let records: Vec<_> = (1000..1450).map(|n| record(&n.to_string(), &n.to_string())).collect();
    store
        .commit(EMPTY, &records.iter().cloned().map(Write::PutSealed).collect::<Vec<_>>())
        .await
        .unwrap();

    let (gone, kept) = records.split_at(410);
    let delete = |Record { kind, name, .. }| Write::Delete { kind, name };
    let mut writes: Vec<_> = gone.iter().cloned().map(delete).collect();
    writes.push(delete(Record { kind: "other".into(), ..kept[0].clone() }));
    store.commit(PlanVersion { revision: 1, ..EMPTY }, &writes).await.unwrap();
    assert!(store.load().await.unwrap().1 == kept);
}
