//! Acknowledged AMQP messages a second, from edge to hub to edge.

mod client;

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use selvedge_testkit::process::cpu_time_of;

use self::client::Client;
use crate::Settings;
use crate::fabric::chain::{Aim, Chain, Peer, contenders};
use crate::table::Table;

const BODY: usize = 100;

pub fn run(settings: &Settings) -> Result<Table> {
    let mut chains = Vec::new();
    for (name, peer) in contenders(settings) {
        if matches!(peer, None | Some(Peer::Skrouterd)) {
            chains.push((name, Chain::start(settings, peer, Aim::General, &[])?));
        }
    }
    let mut turn = 0;
    Table::interleave("AMQP, 100-byte messages", settings.rounds, &chains, |chain| {
        turn += 1;
        let routers =
            || chain.processes().iter().map(|hop| hop.cpu_time()).sum::<Result<Duration>>();
        let clients = || cpu_time_of(std::process::id());
        let before = (routers()?, clients()?);
        let (count, time) = flood(chain.amqp, &format!("load-{turn}"), settings.seconds)?;
        let micros_each = |time: Duration| time.as_secs_f64() * 1e6 / count;
        Ok(vec![
            ("Accepted messages/s", count / time.as_secs_f64()),
            ("CPU µs a message, three routers together", micros_each(routers()? - before.0)),
            ("CPU µs a message, both clients together", micros_each(clients()? - before.1)),
        ])
    })
}

/// Returns how many messages the sender saw accepted, and in what time from its first credit.
fn flood([near, far]: [SocketAddr; 2], address: &str, seconds: u64) -> Result<(f64, Duration)> {
    let mut receiver = Client::attach(far, address, true)?;
    let stop = receiver.stopper()?;
    let receiving = std::thread::spawn(move || receiver.accept_until_stopped());

    let mut sender = Client::attach(near, address, false)?;
    while sender.room() == 0 {
        sender.exchange()?;
    }
    // One data section.
    let message = [&[0x00, 0x53, 0x75, 0xa0, BODY as u8][..], &[b'x'; BODY]].concat();
    let start = Instant::now();
    while start.elapsed().as_secs() < seconds {
        (0..sender.room()).for_each(|_| sender.send(&message));
        sender.exchange()?;
    }
    while sender.accepted < sender.deliveries {
        sender.exchange()?;
    }
    let time = start.elapsed();
    stop.shutdown(std::net::Shutdown::Read)?;
    let received = receiving.join().map_err(|_| anyhow!("the receiver panicked"))??;
    anyhow::ensure!(received == sender.accepted, "{received} of {} arrived", sender.accepted);
    Ok((received.into(), time))
}
