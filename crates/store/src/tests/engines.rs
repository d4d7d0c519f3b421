//! What must hold in either engine.

use std::fs;

use super::*;
use crate::writing::{KEPT_REVISIONS, PRUNE_EVERY};

macro_rules! on_both_engines {
    ($($case:ident),+ $(,)?) => {
        mod on_sqlite {
            $(#[tokio::test]
            async fn $case() {
                super::$case(&super::Site::sqlite()).await;
            })+
        }

        /// One test, so that one server does for all.
        #[tokio::test]
        #[ignore = "needs root and postgresql"]
        async fn on_postgres() {
            let server = Postgres::start().unwrap();
            $(println!("{}", stringify!($case));
            Box::pin($case(&Site::postgres(&server))).await;)+
        }
    };
}

on_both_engines!(
    records_return_after_a_restart,
    a_stale_writer_stores_nothing,
    writers_take_turns_and_each_sees_the_last,
    a_follower_reads_only_what_changed,
    a_follower_from_before_the_kept_history_reads_everything,
    a_database_that_lost_writes_is_noticed,
    a_write_may_span_many_statements,
    only_the_right_key_opens_the_database,
    a_sealed_record_cannot_be_moved_to_another_name,
    a_newer_format_is_refused_even_while_running,
    a_restore_replaces_everything_only_when_told_to,
    a_token_is_spent_once_among_all_and_forgotten_after_it_expires,
    connections_are_replaced_by_id_found_by_owner_and_pruned_by_age_and_number,
);

async fn records_return_after_a_restart(site: &Site) {
    let store = site.open().await;
    let kept = [put("a", "\"é\""), sealed("b", "\"hush\"")];
    commit(&store, &[&kept[..], &[put("c", "1")]].concat()).await;
    let last = commit(&store, &[delete("c")]).await;
    store.close().await;

    let whole = site.open().await.load().await.unwrap();
    assert_eq!((whole.position, last.version), (last, PlanVersion { epoch: 1, revision: 2 }));
    assert!(whole.writes == kept);
}

async fn a_stale_writer_stores_nothing(site: &Site) {
    let (first, second) = (site.open().await, site.open().await);
    let base = second.load().await.unwrap().position;
    commit(&first, &[put("a", "1")]).await;
    let late = second.write().await.unwrap().commit(base, 1, &[put("b", "2")]).await;
    assert!(matches!(late, Err(Error::Stale)));
    assert!(contents(&second).await == [put("a", "1")]);
}

async fn writers_take_turns_and_each_sees_the_last(site: &Site) {
    let (first, second) = (site.open().await, site.open().await);
    let count_up = async |store: &Store| {
        let (mut known, mut count) = (Position::default(), 0);
        for _ in 0..10 {
            let mut writing = store.write().await.unwrap();
            if let Some(changes) = writing.changes_since(known).await.unwrap() {
                known = changes.position;
                if let [Write::Put(counter)] = &changes.writes[..] {
                    count = counter.json.parse().unwrap();
                }
            }
            count += 1;
            known = writing.commit(known, 1, &[put("n", &count.to_string())]).await.unwrap();
        }
    };
    tokio::join!(count_up(&first), count_up(&second));
    assert!(contents(&first).await == [put("n", "20")]);
}

async fn a_follower_reads_only_what_changed(site: &Site) {
    let (leader, follower) = (site.open().await, site.open().await);
    let known = commit(&leader, &["back", "edited", "gone", "same"].map(|n| put(n, "0"))).await;
    assert!(follower.changes_since(known).await.unwrap().is_none());
    commit(&leader, &[delete("back"), delete("gone"), put("edited", "1")]).await;
    let latest = commit(&leader, &[put("back", "2"), sealed("edited", "2")]).await;

    // A writer that holds the lock keeps no reader waiting.
    let writing = leader.write().await.unwrap();
    let changes = follower.changes_since(known).await.unwrap().unwrap();
    writing.abandon().await;
    assert_eq!((changes.position, changes.extent), (latest, Extent::Difference));
    let (deletions, puts) = changes.writes.split_at(2);
    assert!(deletions.contains(&delete("back")) && deletions.contains(&delete("gone")));
    assert!(puts == [put("back", "2"), sealed("edited", "2")]);
}

async fn a_follower_from_before_the_kept_history_reads_everything(site: &Site) {
    let store = site.open().await;
    let old = commit(&store, &[put("a", "1"), put("b", "1")]).await;
    commit(&store, &[delete("a")]).await;
    let much_later = KEPT_REVISIONS + PRUNE_EVERY - 2;
    execute(&store, &format!("UPDATE revision SET revision = {much_later}")).await;
    let recent = commit(&store, &[]).await;
    assert_eq!(store.changes_since(old).await.unwrap().unwrap().extent, Extent::Difference);
    commit(&store, &[]).await;

    let changes = store.changes_since(old).await.unwrap().unwrap();
    assert!(changes.extent == Extent::Whole && changes.writes == [put("b", "1")]);
    assert_eq!(store.changes_since(recent).await.unwrap().unwrap().extent, Extent::Difference);
}

async fn a_database_that_lost_writes_is_noticed(site: &Site) {
    let store = site.open().await;
    let kept = commit(&store, &[put("a", "1")]).await;
    let lost = commit(&store, &[put("b", "1")]).await;
    let rewind = format!(
        "DELETE FROM records WHERE revision = 2; DELETE FROM commits WHERE revision = 2; \
         UPDATE revision SET revision = 1, commit_id = {}",
        kept.commit_id
    );
    execute(&store, &rewind).await;
    assert_eq!(store.changes_since(lost).await.unwrap().unwrap().extent, Extent::Rewound);

    assert_eq!(commit(&store, &[put("c", "1")]).await.version, lost.version);
    let changes = store.changes_since(lost).await.unwrap().unwrap();
    assert!(changes.extent == Extent::Rewound && changes.writes == [put("a", "1"), put("c", "1")]);
}

async fn a_write_may_span_many_statements(site: &Site) {
    let store = site.open().await;
    let names: Vec<_> = (1000..1450).map(|number| number.to_string()).collect();
    let records: Vec<_> = names.iter().map(|name| sealed(name, name)).collect();
    commit(&store, &records).await;

    let mut deletions: Vec<_> = names[..410].iter().map(|name| delete(name)).collect();
    deletions.push(Write::Delete { kind: "other".into(), name: names[410].clone() });
    commit(&store, &deletions).await;
    assert!(contents(&store).await == records[410..]);
}

async fn only_the_right_key_opens_the_database(site: &Site) {
    site.open().await.close().await;
    let path = site.key_file();
    let right = fs::read_to_string(&path).unwrap();

    fs::remove_file(&path).unwrap();
    assert!(matches!(site.try_open().await, Err(Error::MissingKey(_))));
    assert!(!path.exists());
    fs::write(&path, "ab".repeat(32)).unwrap();
    assert!(matches!(site.try_open().await, Err(Error::WrongKey(_))));
    fs::write(&path, "short").unwrap();
    assert!(matches!(site.try_open().await, Err(Error::MalformedKey(_))));
    fs::write(&path, format!("\u{feff}{}", right.replace('\n', "\r\n"))).unwrap();
    site.open().await;
}

async fn a_sealed_record_cannot_be_moved_to_another_name(site: &Site) {
    let store = site.open().await;
    commit(&store, &[sealed("a", "1")]).await;
    execute(&store, "UPDATE records SET name = 'b'").await;
    assert!(matches!(store.load().await, Err(Error::Damaged { name, .. }) if name == "b"));
}

async fn a_newer_format_is_refused_even_while_running(site: &Site) {
    let store = site.open().await;
    let later = "INSERT INTO _sqlx_migrations (version, description, success, checksum, \
        execution_time) SELECT 999, 'later', success, checksum, 0 FROM _sqlx_migrations LIMIT 1";
    execute(&store, later).await;
    assert!(matches!(store.load().await, Err(Error::NewerFormat { found: 999, .. })));
    assert!(matches!(store.write().await, Err(Error::NewerFormat { found: 999, .. })));
    assert!(matches!(site.try_open().await, Err(Error::NewerFormat { found: 999, .. })));

    // The way back from an upgrade.
    store.close().await;
    let (backup, outcome) = (small_backup(), site.restore(&small_backup(), true).await);
    match site.location {
        Location::Sqlite(_) => assert!(contents(&site.open().await).await == backup.records),
        Location::Postgres(_) => assert!(matches!(outcome, Err(Error::NotReplaceable))),
    }
}

async fn a_restore_replaces_everything_only_when_told_to(site: &Site) {
    let backup = small_backup();
    let first = site.restore(&backup, false).await.unwrap();
    assert!(first.epoch > 3 && first.revision == 7);
    let store = site.open().await;
    assert!(contents(&store).await == backup.records);
    let later = commit(&store, &[delete("a"), put("c", "3")]).await;

    assert!(matches!(site.restore(&backup, false).await, Err(Error::NotEmpty)));
    let twice_named = Backup { records: vec![put("x", "1"), delete("y"), delete("y")], ..backup };
    assert!(site.restore(&twice_named, true).await.is_err());
    assert!(store.changes_since(later).await.unwrap().is_none());

    assert!(site.restore(&backup, true).await.unwrap().epoch > first.epoch);
    let changes = store.changes_since(later).await.unwrap().unwrap();
    assert!(changes.extent == Extent::Whole && changes.writes == backup.records);

    fs::remove_file(site.key_file()).unwrap();
    site.restore(&backup, true).await.unwrap();
    assert!(matches!(store.write().await, Err(Error::WrongKey(_))));
    assert!(contents(&site.open().await).await == backup.records);
}

async fn a_token_is_spent_once_among_all_and_forgotten_after_it_expires(site: &Site) {
    let (store, other) = (site.open().await, site.open().await);
    let (here, there) = (store.spent_tokens(), other.spent_tokens());
    let now = jiff::Timestamp::now().as_second();
    // A writer that holds the lock keeps no token waiting.
    let writing = store.write().await.unwrap();
    assert_eq!(here.spend("expired", now - 600).await, Spending::First);
    for id in ["a", "b", "c", "d"] {
        let expiry = now + 600;
        let all =
            tokio::join!(here.spend(id, expiry), there.spend(id, expiry), here.spend(id, expiry));
        let count = |wanted| [all.0, all.1, all.2].iter().filter(|one| **one == wanted).count();
        assert_eq!((count(Spending::First), count(Spending::Repeated)), (1, 2));
    }
    writing.abandon().await;
    let restarted = site.open().await.spent_tokens();
    assert_eq!(restarted.spend("expired", now - 600).await, Spending::First);
    assert_eq!(restarted.spend("a", now + 600).await, Spending::Repeated);
}

async fn connections_are_replaced_by_id_found_by_owner_and_pruned_by_age_and_number(site: &Site) {
    use crate::connections::{Entry, Search, Shelf};
    let (record, now) = (site.open().await.connections(), jiff::Timestamp::now());
    let ago = |hours| now - jiff::SignedDuration::from_hours(hours);
    let entry = |id: &str, shelf, hours, namespace: &str, body: &str| Entry {
        id: id.into(),
        series: id.trim_end_matches(char::is_numeric).into(),
        shelf,
        began: ago(hours),
        seen: ago(hours),
        namespace: namespace.into(),
        service: format!("ssh.{namespace}"),
        person: id.trim_end_matches(char::is_numeric).into(),
        body: body.into(),
    };
    let first = vec![
        entry("a", Shelf::People, 9, "acme", "open"),
        entry("b", Shelf::People, 2, "acme-2", "b"),
        entry("c", Shelf::Refusals, 3, "acme", "c"),
        entry("d", Shelf::Refusals, 4, "acme", "d"),
        entry("e", Shelf::Dropped, 1, "acme-2", "5"),
        entry("f", Shelf::Dropped, 1, "", "1"),
    ];
    record.add(first).await.unwrap();
    record
        .add(vec![
            entry("a", Shelf::People, 5, "acme", "a"),
            entry("f", Shelf::Dropped, 1, "", "1"),
        ])
        .await
        .unwrap();
    let find = async |search| {
        let found = record.find(Search { limit: 10, ..search }).await.unwrap();
        (found.bodies.concat(), found.dropped)
    };
    let all = Search::default;
    assert_eq!(find(all()).await, ("bcda".into(), 7));
    assert_eq!(find(Search { namespaces: vec!["acme".into()], ..all() }).await, ("cda".into(), 2));
    assert_eq!(find(Search { service: "ssh.acme-2".into(), ..all() }).await.0, "b");
    assert_eq!(find(Search { person: "d".into(), ..all() }).await.0, "d");
    assert_eq!(find(Search { since: ago(3), ..all() }).await.0, "bc");

    let flood = (1..=4).map(|n| entry(&format!("c{n}"), Shelf::Refusals, 3 - n / 2, "acme", "+"));
    record.add(flood.collect()).await.unwrap();
    assert_eq!(find(Search { since: ago(1), ..all() }).await.0.len(), 5, "a series comes whole");
    record.prune(ago(6), &[(Shelf::People, 9), (Shelf::Refusals, 3)]).await.unwrap();
    assert_eq!(find(all()).await.0.replace('b', ""), "++da");
    record.prune(ago(4), &[]).await.unwrap();
    assert_eq!(find(all()).await.0.replace('b', ""), "++");
}
