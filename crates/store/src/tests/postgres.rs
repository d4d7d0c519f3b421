use std::io::{Read, Write as _};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex};

use selvedge_testkit::Backend;
use selvedge_testkit::postgres::{PASSWORD, sql};

use super::*;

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

#[tokio::test]
#[ignore = "needs root and postgresql"]
async fn connections_are_checked_encrypted_and_made_again() {
    let mut server = Postgres::start().unwrap();
    let refusal = async |url: String| Site::at(&url).try_open().await.err().unwrap().to_string();
    let wrong = refusal(server.url().replace(PASSWORD, "hush")).await;
    assert!(wrong.contains("password authentication failed") && !wrong.contains("hush"), "{wrong}");
    let unknown_ca = server.url().split("&sslrootcert").next().unwrap().to_owned();
    assert!(refusal(unknown_ca).await.contains("certificate"));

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
