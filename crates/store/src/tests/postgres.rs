use std::io::{Read, Write as _};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::{Arc, Mutex};

use selvedge_testkit::Backend;
use selvedge_testkit::postgres::{PASSWORD, sql};

use super::*;
use crate::connection::Line;

#[test]
fn a_url_is_described_and_refused_without_its_password() {
    let describe = |text: &str| match text.parse() {
        Ok(url) => Location::Postgres(url).to_string(),
        Err::<_, Error>(error) => error.to_string(),
    };
    let place = "the PostgreSQL database fleet at db.example:6432";
    assert_eq!(describe(" postgresql://me:hush@db.example:6432/fleet?sslmode=require\n"), place);
    assert_eq!(describe("postgres://me:hu@sh@db.example:6432/fleet"), place);
    assert_eq!(describe("postgres://db.example:6432/fleet?password=hush"), place);
    for text in [
        "",
        "mysql://me:hush@db/fleet",
        "host=db password=hush",
        "postgres:me:hush",
        "postgres://me:hush/x@db/fleet",
        "postgres://me:12/hush@db/fleet",
        "postgres://me:12?hush@db/fleet",
        "postgres://me:12#hush@db/fleet",
        "postgres://db/fleet?passwd=hush",
        "postgres://db/fleet?sslmode=hush",
    ] {
        let message = describe(text);
        assert!(message.contains("not valid") && !message.contains("hush"), "{text}: {message}");
    }
}

#[test]
fn a_server_on_another_machine_is_verified_unless_a_mode_is_chosen() {
    let is_verified = |text: &str, (set, value): (&str, &str)| {
        let url = crate::PostgresUrl::read(text, |name| (name == set).then(|| value.into()));
        url.map(|url| url.url.as_str().ends_with("sslmode=verify-full")).ok()
    };
    for (text, variable, expected) in [
        ("postgres://db.example/f", ("", ""), Some(true)),
        ("postgres://192.0.2.1/f?sslrootcert=ca.crt", ("", ""), Some(true)),
        ("postgres://localhost/f?host=db.example", ("", ""), Some(true)),
        ("postgres://localhost/f", ("PGHOSTADDR", "192.0.2.1"), Some(true)),
        ("postgres://db.example/f?sslmode=disable", ("", ""), Some(false)),
        ("postgres://db.example/f", ("PGSSLMODE", "require"), Some(false)),
        ("postgres://db.example/f", ("PGSSLMODE", "verify_full"), None),
        ("postgres://localhost/f", ("", ""), Some(false)),
        ("postgres://127.0.0.9/f", ("", ""), Some(false)),
        ("postgres://[::1]/f", ("", ""), Some(false)),
        ("postgres:///f?host=/run/postgresql", ("", ""), Some(false)),
    ] {
        assert_eq!(is_verified(text, variable), expected, "{text} with {variable:?}");
    }
}

/// Why a server on loopback is refused when it is taken for one on another machine.
async fn refusal_as_remote(address: SocketAddr) -> String {
    let elsewhere = |name: &str| (name == "PGHOSTADDR").then(|| "db.example".into());
    let url = crate::PostgresUrl::read(&format!("postgres://me:hush@{address}/f"), elsewhere);
    let line = Line::new(&Location::Postgres(url.unwrap()));
    line.begin("SELECT 1").await.err().unwrap().to_string()
}

#[tokio::test]
async fn a_server_without_tls_is_refused_with_advice() {
    let address = selvedge_testkit::free_address(selvedge_testkit::Loopback::random().ip(1));
    let server = Backend::serve(address.unwrap(), |mut client| {
        client.read_exact(&mut [0; 8])?;
        Ok(client.write_all(b"N")?)
    })
    .unwrap();
    let error = refusal_as_remote(server.address()).await;
    assert!(error.contains("not support TLS") && error.contains("sslrootcert=FILE"), "{error}");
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
    let relay =
        Backend::serve(selvedge_testkit::free_address(address.ip()).unwrap(), move |mut client| {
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
        assert!(matches!((arrives, outcome), (true, Ok(_)) | (false, Err(Error::Database(_)))));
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
