use std::io::{Read, Write as _};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::{Arc, Mutex};

use selvedge_testkit::postgres::{PASSWORD, sql, wait_for_value};
use selvedge_testkit::{Backend, Loopback, PgBouncer, free_address};

use super::*;
use crate::connection::Line;
use crate::postgres::Settings;

/// Why a server on loopback is refused when it is taken for one on another machine.
async fn refusal_as_remote(address: SocketAddr) -> String {
    let mut settings =
        Settings::read(&format!("postgres://me:hush@{address}/f"), |_| None).unwrap();
    settings.hosts[0].is_local = false;
    let line = Line::new(&Location::Postgres(PostgresUrl::new(settings)));
    line.begin("SELECT 1").await.err().unwrap().to_string()
}

#[tokio::test]
async fn a_server_without_tls_is_refused_with_advice() {
    let address = free_address(Loopback::random().ip(1));
    let server = Backend::serve(address.unwrap(), |mut client| {
        client.read_exact(&mut [0; 8])?;
        Ok(client.write_all(b"N")?)
    })
    .unwrap();
    let error = refusal_as_remote(server.address()).await;
    assert!(error.contains("not support TLS") && error.contains("sslrootcert=FILE"), "{error}");
}

#[tokio::test]
async fn a_failed_handshake_is_not_followed_by_a_login_in_clear() {
    let dials = Arc::new(Mutex::new(0));
    let counted = dials.clone();
    let server =
        Backend::serve(free_address(Loopback::random().ip(1)).unwrap(), move |mut client| {
            *counted.lock().unwrap() += 1;
            client.read_exact(&mut [0; 8])?;
            Ok(client.write_all(b"S")?)
        })
        .unwrap();
    let site = Site::at(&format!("postgres://me:hush@{}/f?sslmode=prefer", server.address()));
    let error = site.try_open().await.err().unwrap().to_string();
    assert!(error.contains("TLS handshake"), "{error}");
    assert_eq!(*dials.lock().unwrap(), 1);
}

#[tokio::test]
#[ignore = "needs root and postgresql"]
async fn a_read_only_primary_serves_reads_while_no_other_can_be_ahead() {
    let old = Postgres::start().unwrap();
    let mut new = old.start_standby().unwrap();
    old.replicate_synchronously().unwrap();
    let hosts = format!("{},{}", old.address(), new.address());
    let site = Site::at(&format!("postgres://postgres:{PASSWORD}@{hosts}/postgres"));
    let store = site.open().await;
    commit(&store, &[put("a", "1")]).await;
    let alone = Location::Postgres(old.url().parse().unwrap());
    let on_old = Store::open(&alone, &site.key_file()).await.unwrap();

    old.set("default_transaction_read_only", "on").unwrap();
    assert_eq!(contents(&store).await.len(), 1);
    let refusal = store.write().await.err().unwrap().to_string();
    assert!(refusal.contains("default_transaction_read_only"), "{refusal}");

    // For all that a replica can tell, a host that does not answer has been promoted.
    new.stop().unwrap();
    assert!(matches!(store.load().await, Err(Error::Connect { .. })));
    new.start_again().unwrap();
    new.promote().unwrap();
    commit(&store, &[put("b", "2")]).await;
    let latest = store.load().await.unwrap();
    assert_eq!(latest.writes.len(), 2);
    assert!(matches!(on_old.changes_since(latest.position).await, Err(Error::ReadOnly)));
}

#[tokio::test]
#[ignore = "needs root and postgresql"]
async fn connections_are_checked_encrypted_and_made_again() {
    let mut server = Postgres::start().unwrap();
    let refusal = async |url: String| Site::at(&url).try_open().await.err().unwrap().to_string();
    let wrong = refusal(server.url().replace(PASSWORD, "hush")).await;
    assert!(wrong.contains("password authentication failed") && !wrong.contains("hush"), "{wrong}");
    let unknown_ca = server.url().split("&sslrootcert").next().unwrap().to_owned();
    assert!(refusal(unknown_ca).await.contains("certificate"));
    let unverified = refusal_as_remote(server.address()).await;
    assert!(
        unverified.contains("certificate") && unverified.contains("sslrootcert=FILE"),
        "{unverified}"
    );

    let site = Site::at(&server.url());
    let (store, _, _) = tokio::join!(site.open(), site.open(), site.open());
    commit(&store, &[put("a", "in-clear"), sealed("b", "hush-hush")]).await;
    let plain = "SELECT count(*) FROM pg_stat_ssl WHERE NOT ssl";
    assert_eq!(sql(&server.url(), plain).unwrap(), "0");
    let bodies = sql(&server.url(), "SELECT encode(body, 'escape') FROM records").unwrap();
    assert!(bodies.contains("in-clear") && !bodies.contains("hush-hush"));
    assert_eq!(contents(&store).await.len(), 2);

    server.crash().unwrap();
    assert!(store.load().await.err().unwrap().to_string().contains("refused"));
    server.start_again().unwrap();
    commit(&store, &[delete("a")]).await;
    assert_eq!(contents(&store).await.len(), 1);
}

#[tokio::test]
#[ignore = "needs root and postgresql"]
async fn a_commit_whose_answer_is_lost_is_reported_as_what_it_was() {
    let server = Postgres::start().unwrap();
    // Once, the connection is cut at a COMMIT: after passing it on, or before.
    let (trap, address) = (Arc::new(Mutex::new(None)), server.address());
    let armed = trap.clone();
    let relay = Backend::serve(free_address(address.ip()).unwrap(), move |mut client| {
        let mut upstream = TcpStream::connect(address)?;
        let (mut answers, mut back) = (upstream.try_clone()?, client.try_clone()?);
        std::thread::spawn(move || std::io::copy(&mut answers, &mut back));
        let mut buffer = [0; 16_384];
        while let length @ 1.. = client.read(&mut buffer)? {
            let is_commit = buffer[..length].ends_with(b"\x0bCOMMIT\0");
            let cut: Option<bool> = armed.lock().unwrap().take_if(|_| is_commit);
            if cut.is_some() {
                client.shutdown(Shutdown::Both)?;
            }
            if cut != Some(false) {
                upstream.write_all(&buffer[..length])?;
            }
        }
        Ok(upstream.shutdown(Shutdown::Write)?)
    })
    .unwrap();
    let site = Site::at(&server.url_through(relay.address()));
    let store = site.open().await;

    for arrives in [true, false] {
        *trap.lock().unwrap() = Some(arrives);
        let outcome = try_commit(&store, &[put(&arrives.to_string(), "1")]).await;
        assert_eq!(*trap.lock().unwrap(), None);
        assert!(matches!((arrives, outcome), (true, Ok(_)) | (false, Err(Error::Postgres(_)))));
    }
    assert!(contents(&store).await == [put("true", "1")]);
}

#[tokio::test]
#[ignore = "needs root and postgresql"]
async fn messages_arrive_whole_and_a_listener_keeps_a_restore_out() {
    let server = Postgres::start().unwrap();
    let site = Site::at(&server.url());
    let store = site.open().await;
    let channel = store.channel().unwrap();
    let mut listener = channel.listen().await.unwrap();

    sql(&server.url(), "NOTIFY selvedge, '1:1:Zm9yZ2Vk'; NOTIFY selvedge, '1:2:'").unwrap();
    let (large, small) = (vec![7; 1 << 20], b"small".to_vec());
    for message in [&large, &small, &small] {
        channel.send(message.clone()).await.unwrap();
    }
    for message in [&large, &small, &small] {
        assert!(listener.next().await.unwrap() == *message);
    }

    let backup = Backup::new(store.load().await.unwrap(), jiff::Timestamp::UNIX_EPOCH);
    assert!(matches!(site.restore(&backup, true).await, Err(Error::InUse)));
    drop(listener);
    site.restore(&backup, true).await.unwrap();
}

#[tokio::test]
#[ignore = "needs root and postgresql"]
async fn a_commit_that_the_synchronous_standby_lacks_is_not_acknowledged() {
    let primary = Postgres::start().unwrap();
    let site = Site::at(&primary.url());
    let (store, mut standby) = (site.open().await, primary.start_standby().unwrap());
    primary.replicate_synchronously().unwrap();

    // The first answers with a warning, and the second not at all. The primary keeps both.
    for interruption in ["pg_cancel_backend", "pg_terminate_backend"] {
        standby.stop().unwrap();
        let url = primary.url();
        let interrupt = tokio::task::spawn_blocking(move || {
            let waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
            wait_for_value(&url, &format!("SELECT count(*) {waiting}"), "1")?;
            let first = sql(&url, &format!("SELECT pid {waiting}"))?;
            sql(&url, &format!("SELECT {interruption}({first})"))?;
            wait_for_value(&url, &format!("SELECT pid <> {first} {waiting}"), "t")
        });
        let writes = [put(interruption, "1")];
        let mut committing = std::pin::pin!(try_commit(&store, &writes));
        tokio::select! {
            outcome = &mut committing => panic!("{interruption}: {outcome:?}"),
            waits_again = interrupt => waits_again.unwrap().unwrap(),
        }
        standby.start_again().unwrap();
        committing.await.unwrap();
    }
    primary.crash().unwrap();
    standby.promote().unwrap();
    assert_eq!(sql(&standby.url(), "SELECT count(*) FROM records").unwrap(), "2");
}

#[tokio::test]
#[ignore = "needs root and postgresql"]
async fn hosts_that_are_silent_or_take_no_writes_are_passed_over_and_named() {
    let primary = Postgres::start().unwrap();
    let standby = primary.start_standby().unwrap();
    let silent = std::net::TcpListener::bind((primary.address().ip(), 0)).unwrap();
    let others = format!("{},{}", silent.local_addr().unwrap(), standby.address());
    let site_at = |hosts: &str| {
        Site::at(&format!("postgres://postgres:{PASSWORD}@{hosts}/postgres?connect_timeout=5"))
    };
    let refusal = site_at(&others).try_open().await.err().unwrap().to_string();
    let is_standby = format!("{}: the server is a standby", standby.address());
    assert!(refusal.contains("within 5 s") && refusal.contains(&is_standby), "{refusal}");

    let site = site_at(&format!("{others},{}", primary.address()));
    let store = site.open().await;
    commit(&store, &[put("a", "1")]).await;
    assert_eq!(contents(&store).await.len(), 1);
    // Once for each URL: later connections begin with the host that worked.
    silent.set_nonblocking(true).unwrap();
    assert_eq!(silent.incoming().map_while(Result::ok).count(), 2);
}

#[tokio::test]
#[ignore = "needs root, postgresql and pgbouncer"]
async fn a_pooler_must_be_in_session_mode() {
    let server = Postgres::start().unwrap();
    for settings in [
        "pool_mode = transaction",
        "pool_mode = transaction\nserver_round_robin = 1",
        "pool_mode = statement",
    ] {
        let pooler = PgBouncer::start(&server, settings).unwrap();
        let site = Site::at(&server.url_through(pooler.address()));
        let refusals =
            [site.try_open().await.err(), site.restore(&small_backup(), true).await.err()];
        for refusal in refusals.map(|error| error.unwrap().to_string()) {
            assert!(refusal.contains("pooler in session mode"), "{settings}: {refusal}");
        }
    }

    let pooler = PgBouncer::start(&server, "").unwrap();
    let site = Site::at(&server.url_through(pooler.address()));
    let store = site.open().await;
    commit(&store, &[put("a", "1"), sealed("b", "2")]).await;
    assert_eq!(contents(&store).await.len(), 2);
    let channel = store.channel().unwrap();
    let mut listener = channel.listen().await.unwrap();
    channel.send(b"pooled".into()).await.unwrap();
    assert_eq!(listener.next().await.unwrap(), b"pooled");
    assert!(matches!(site.restore(&small_backup(), true).await, Err(Error::InUse)));
    drop(listener);
    site.restore(&small_backup(), true).await.unwrap();
}
