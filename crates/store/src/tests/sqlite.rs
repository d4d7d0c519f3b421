use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::*;

#[tokio::test]
async fn the_files_are_private_and_hold_no_sealed_record_in_clear() {
    let site = Site::sqlite();
    let store = site.open().await;
    commit(&store, &[put("a", "\"in-clear\""), sealed("b", "\"hush-hush\"")]).await;

    let mut on_disk = Vec::new();
    for entry in fs::read_dir(site.directory.path()).unwrap() {
        let path = entry.unwrap().path();
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600, "{path:?}");
        on_disk.extend(fs::read(path).unwrap());
    }
    let on_disk = String::from_utf8_lossy(&on_disk);
    assert!(on_disk.contains("in-clear") && !on_disk.contains("hush-hush"));
}

#[tokio::test]
async fn a_full_database_refuses_the_whole_write_and_recovers() {
    let site = Site::sqlite();
    let store = site.open().await;
    execute(&store, "PRAGMA max_page_count = 30").await;
    let writes = [put("a", "1"), put("b", &"2".repeat(1 << 20))];
    assert!(matches!(try_commit(&store, &writes).await, Err(Error::Full)));
    assert!(contents(&store).await.is_empty());
    assert_eq!(commit(&store, &writes[..1]).await.version.revision, 1);
    store.close().await;
    assert!(contents(&site.open().await).await == writes[..1]);
}

#[tokio::test]
async fn a_restore_replaces_a_damaged_file() {
    const PAGE_BYTES: usize = 4096;
    for intact_pages in [0, 1, 5] {
        let site = Site::sqlite();
        let store = site.open().await;
        commit(&store, &[put("old", &"1".repeat(10 * PAGE_BYTES))]).await;
        store.close().await;
        let path = site.directory.path().join("db");
        let mut damaged = fs::read(&path).unwrap();
        damaged[intact_pages * PAGE_BYTES..].fill(0xaa);
        fs::write(&path, &damaged).unwrap();

        let refusal = async { site.try_open().await?.load().await }.await.err().unwrap();
        assert!(refusal.to_string().contains("restore a backup"), "{refusal}");
        let backup = small_backup();
        assert!(matches!(site.restore(&backup, false).await, Err(Error::NotEmpty)));
        assert!(fs::read(&path).unwrap() == damaged);
        site.restore(&backup, true).await.unwrap();
        assert!(contents(&site.open().await).await == backup.records);
    }
}
