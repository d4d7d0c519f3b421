//! A bridged connection behaves as a direct one would.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::net::{SendFlags, send};
use selvedge_testkit::backend::ManualBackend;
use selvedge_testkit::net::{
    connect_echo, echoes, expect_reset, expect_reset_on_connect, read_line, reset_on_close,
};
use selvedge_testkit::{Backend, Flow, Pattern, Result, connect, ensure, free_address};
use selvedge_testkit::{Signal, retry, wait_until};

use super::Chain;

const MIB: u64 = 1024 * 1024;

/// A running chain in which the test holds both ends of each connection.
struct BothEnds {
    chain: Chain,
    front: SocketAddr,
    backend: ManualBackend,
}

impl BothEnds {
    fn start(mut chain: Chain) -> Result<Self> {
        let backend = ManualBackend::start(chain.mesh.spare_ip())?;
        let front = chain.bridge("manual", backend.address())?;
        chain.start()?;
        Ok(Self { chain, front, backend })
    }

    /// The client's socket and the backend's.
    fn connect(&self) -> Result<[TcpStream; 2]> {
        Ok([connect(self.front)?, self.backend.accept()?])
    }
}

/// Sends `length` bytes and half-closes, to a receiver that reads more slowly than they come.
fn send_and_half_close(from: &TcpStream, to: &TcpStream, length: u64) -> Result<()> {
    std::thread::scope(|scope| {
        let sender = scope.spawn(|| {
            Pattern::new(length).send(from, length)?;
            anyhow::Ok(from.shutdown(Shutdown::Write)?)
        });
        let slowly = |count| sleep(Duration::from_nanos(20 * count as u64));
        let received = Pattern::new(length).check_to_end(to, slowly)?;
        ensure!(received == length, "the end came after {received} of {length} bytes");
        sender.join().expect("the sender panicked")
    })
}

fn exchange(one: &TcpStream, other: &TcpStream, length: u64) -> Result<()> {
    for (from, to) in [(one, other), (other, one)] {
        Pattern::new(length).send(from, length)?;
        Pattern::new(length).expect(to, length)?;
    }
    Ok(())
}

#[test]
fn each_direction_ends_by_itself_after_its_last_byte() -> Result<()> {
    let ends = BothEnds::start(Chain::with_policy()?)?;
    for length in [0, 40_000, 64 * MIB] {
        for client_first in [true, false] {
            let [client, server] = ends.connect()?;
            let (first, second) = if client_first { (client, server) } else { (server, client) };
            send_and_half_close(&first, &second, length)?;
            send_and_half_close(&second, &first, 300_000)?;
        }
    }
    Ok(())
}

#[test]
fn an_abort_at_either_end_resets_the_other() -> Result<()> {
    let ends = BothEnds::start(Chain::with_policy()?)?;
    for client_aborts in [true, false] {
        let [client, server] = ends.connect()?;
        exchange(&client, &server, 10_000)?;
        let (quitter, survivor) = if client_aborts { (client, server) } else { (server, client) };
        Pattern::new(0).send(&quitter, 10_000)?;
        reset_on_close(&quitter)?;
        drop(quitter);
        expect_reset(&survivor)?;
    }
    Ok(())
}

#[test]
fn both_ends_are_reset_when_the_only_hub_stays_down_past_the_grace_period() -> Result<()> {
    let mut chain = Chain::with_policy()?;
    for edge in ["near", "far"] {
        chain.mesh[edge].args = vec!["--grace-seconds=2".into()];
    }
    let ends = BothEnds::start(chain)?;
    let [client, server] = ends.connect()?;
    exchange(&client, &server, 10_000)?;
    let start = Instant::now();
    ends.chain.mesh["hub"].process().kill()?;
    expect_reset(&client)?;
    assert!(start.elapsed() >= Duration::from_secs(2), "reset before the grace period was over");
    expect_reset(&server)
}

#[test]
fn the_death_of_an_edge_is_never_a_clean_end_at_the_other() -> Result<()> {
    let mut ends = BothEnds::start(Chain::with_policy()?)?;
    let [client, server] = ends.connect()?;
    exchange(&client, &server, 10_000)?;
    ends.chain.mesh.launch("far")?;
    expect_reset(&client)
}

#[test]
fn stalled_readers_harm_nobody_and_resume_intact() -> Result<()> {
    const READERS: usize = 200;
    // On one connection's way. Most of them are the kernel's.
    const MORE_THAN_ALL_BUFFERS: u64 = 16 * MIB;
    let mut chain = Chain::with_policy()?;
    let download = Backend::endless(chain.mesh.spare_ip(), 3)?;
    let front = chain.bridge("download", download.address())?;
    let uplink = chain.mesh.relay("far", "hub")?;
    chain.start()?;

    let readers = (0..READERS).map(|_| connect(front)).collect::<Result<Vec<_>>>()?;
    wait_until("the downloads to start", || download.accepted() == READERS)?;
    // The downloads are endless, so the link goes quiet only if every buffer has a bound.
    loop {
        let before = uplink.bytes();
        connect_echo(chain.echo)?;
        sleep(Duration::from_millis(500));
        assert!(uplink.bytes() < READERS as u64 * MORE_THAN_ALL_BUFFERS, "nothing holds them back");
        if uplink.bytes() - before < 16 * 1024 {
            break;
        }
    }
    Flow::start(chain.echo)?.finish()?;

    for reader in readers.iter().step_by(50) {
        Pattern::new(3).expect(reader, MORE_THAN_ALL_BUFFERS)?;
    }
    readers
        .iter()
        .skip(1)
        .step_by(2)
        .try_for_each(|reader| Pattern::new(3).expect(reader, 65_536))?;
    drop(readers);
    wait_until("the backend to see its clients leave", || download.open() == 0)?;
    assert_eq!(chain.links_lost(), 0);
    Ok(())
}

fn survives_silence(chain: Chain, silence: Duration) -> Result<()> {
    let ends = BothEnds::start(chain)?;
    let ([client, server], [half_closed, replier]) = (ends.connect()?, ends.connect()?);
    exchange(&client, &server, 10_000)?;
    send_and_half_close(&half_closed, &replier, MIB)?;
    sleep(silence);
    exchange(&client, &server, 10_000)?;
    send_and_half_close(&replier, &half_closed, MIB)?;
    connect_echo(ends.chain.echo)?;
    assert_eq!(ends.chain.links_lost(), 0);
    Ok(())
}

#[test]
fn a_connection_outlasts_a_silence_longer_than_the_settable_timers() -> Result<()> {
    let mut chain = Chain::with_policy()?;
    for name in ["near", "hub", "far"] {
        chain.mesh[name].args = vec!["--grace-seconds=2".into()];
        chain.mesh[name].config.metadata.hello_max_age_seconds = 1;
    }
    survives_silence(chain, Duration::from_secs(4))
}

#[test]
#[ignore = "needs two minutes"]
fn a_connection_outlasts_a_silence_longer_than_every_timer() -> Result<()> {
    // The slowest timer is a sweep each minute, which may take two passes.
    survives_silence(Chain::with_policy()?, Duration::from_secs(125))
}

#[test]
fn a_backend_can_speak_first() -> Result<()> {
    let mut chain = Chain::with_policy()?;
    let backend = Backend::named(chain.mesh.spare_ip(), "220 ready")?;
    let front = chain.bridge("mail", backend.address())?;
    chain.start()?;
    let client = connect(front)?;
    assert_eq!(read_line(&client)?, "220 ready");
    echoes(&client)
}

#[test]
fn no_connector_and_a_refusing_backend_are_reset_and_told_apart() -> Result<()> {
    let mut chain = Chain::with_policy()?;
    let unserved = chain.mesh["near"].listen("unserved")?;
    let closed = chain.bridge("closed-port", free_address(chain.mesh.spare_ip())?)?;
    chain.start()?;
    let cases = [(unserved, ["unserved", "no connector"]), (closed, ["closed-port", "refused"])];
    for (front, words) in cases {
        // The best of a few, so that a loaded machine cannot fail it but waiting for a timer does.
        retry("a reset within a second", || {
            let start = Instant::now();
            expect_reset_on_connect(front).expect("the client must be reset");
            ensure!(start.elapsed() < Duration::from_secs(1), "it took {:?}", start.elapsed());
            Ok(())
        })?;
        chain.mesh["near"].process().wait_for_line(&words)?;
    }
    Ok(())
}

#[test]
fn with_one_of_two_backends_down_every_connection_succeeds() -> Result<()> {
    let mut chain = Chain::open()?;
    let ip = chain.mesh.spare_ip();
    let (one, two) = (Backend::named(ip, "one")?, Backend::named(ip, "two")?);
    let front = chain.bridge("pair", one.address())?;
    chain.mesh.edge("other", &["hub"])?.serve("pair", two.address());
    chain.start()?;
    retry("both backends to take turns", || {
        connect(front)?.read_exact(&mut [0])?;
        ensure!(one.accepted() > 0 && two.accepted() > 0, "one of them has had no connection");
        Ok(())
    })?;

    drop(one);
    for _ in 0..40 {
        // Bytes sent before the first backend refuses must reach the second.
        let client = connect(front)?;
        Pattern::new(1).send(&client, 1000)?;
        assert_eq!(read_line(&client)?, "two");
        Pattern::new(1).expect(&client, 1000)?;
    }
    Ok(())
}

#[test]
fn bytes_behind_urgent_data_do_not_wait_for_more() -> Result<()> {
    let ends = BothEnds::start(Chain::with_policy()?)?;
    let [mut client, mut backend] = ends.connect()?;
    // Paused, the router finds all three writes waiting together.
    let near = ends.chain.mesh["near"].process();
    near.signal(Signal::STOP)?;
    client.write_all(b"abc")?;
    send(&client, b"!", SendFlags::OOB)?;
    client.write_all(b"def")?;
    near.signal(Signal::CONT)?;
    let mut received = [0; 6];
    backend.read_exact(&mut received)?;
    assert_eq!(&received, b"abcdef");
    Ok(())
}

#[test]
fn a_listener_that_leaves_an_address_resets_only_the_clients_that_came_in_by_it() -> Result<()> {
    let mut chain = Chain::with_policy()?;
    let echo = Backend::echo(chain.mesh.spare_ip())?;
    let staying = chain.bridge("twice", echo.address())?;
    let leaving = free_address(chain.mesh.spare_ip())?;
    let listeners = &mut chain.mesh["near"].config.bridges.listeners;
    let mut second =
        listeners.values().find(|listener| listener.port == staying.port()).unwrap().clone();
    (second.name, second.host, second.port) =
        ("second".into(), Some(leaving.ip().to_string()), leaving.port());
    listeners.insert("second".into(), second);
    chain.start()?;
    let connect = |front| retry("an echo", || connect_echo(front));
    let (kept, shut_out) = (connect(staying)?, connect(leaving)?);

    chain.mesh["near"].config.bridges.listeners.remove("second");
    chain.mesh.write()?;
    expect_reset(&shut_out)?;
    echoes(&kept)
}
