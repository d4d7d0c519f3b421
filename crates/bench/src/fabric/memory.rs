//! Resident memory, on fresh processes.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use selvedge_testkit::backend::ManualBackend;
use selvedge_testkit::net::reset_on_close;
use selvedge_testkit::{Backend, Loopback, Process, connect, wait_until};

use super::chain::{Aim, Chain, contenders};
use crate::Settings;
use crate::table::{MIB, Table};

const IDLE_CONNECTIONS: usize = 5000;
const OPENED_TOGETHER: usize = 50;
const STALLED_READERS: usize = 200;

/// One round, because memory does not drift with the machine's speed.
pub fn run(settings: &Settings) -> Result<Table> {
    let title = "Resident memory of the largest of the three processes, MiB";
    let settle = || sleep(Duration::from_secs(settings.seconds * 2));
    Table::interleave(title, 1, &contenders(settings), |peer| {
        let ip = Loopback::random().ip(1);
        let (quiet, endless) = (ManualBackend::start(ip)?, Backend::endless(ip, 0)?);

        let chain = Chain::start(settings, *peer, Aim::General, &[quiet.address()])?;
        let idle = largest(&chain, Process::rss)?;
        let idle_anonymous = largest(&chain, Process::anonymous_rss)?;
        let connections = open_idle(chain.fronts[0], &quiet)?;
        let with_idle = largest(&chain, Process::rss)?;
        drop((connections, chain));

        let chain = Chain::start(settings, *peer, Aim::General, &[endless.address()])?;
        let readers = (0..STALLED_READERS).map(|_| connect(chain.fronts[0]));
        let readers = readers.collect::<Result<Vec<_>>>()?;
        wait_until("the downloads to start", || endless.accepted() >= STALLED_READERS)?;
        settle();
        let with_stalled = largest(&chain, Process::rss)?;
        drop(readers);
        settle();
        Ok(vec![
            ("Idle", idle),
            ("Idle, without mapped files", idle_anonymous),
            ("5,000 idle connections", with_idle),
            ("200 stalled readers", with_stalled),
            ("After the readers have left", largest(&chain, Process::rss)?),
        ])
    })
}

/// The clients' and the servers' ends of connections that have each carried one byte each way.
pub fn open_idle(front: SocketAddr, backend: &ManualBackend) -> Result<[Vec<TcpStream>; 2]> {
    let (mut near, mut far) = (Vec::new(), Vec::new());
    for _ in 0..IDLE_CONNECTIONS / OPENED_TOGETHER {
        let clients = (0..OPENED_TOGETHER).map(|_| connect(front)).collect::<Result<Vec<_>>>()?;
        clients.iter().try_for_each(|mut client| client.write_all(b"?"))?;
        for _ in &clients {
            let mut server = backend.accept()?;
            server.read_exact(&mut [0])?;
            server.write_all(b"!")?;
            far.push(server);
        }
        clients.iter().try_for_each(|mut client| client.read_exact(&mut [0]))?;
        near.extend(clients);
    }
    // Thousands of ports in TIME_WAIT would slow the next contender.
    near.iter().chain(&far).try_for_each(reset_on_close)?;
    Ok([near, far])
}

fn largest(chain: &Chain, measure: fn(&Process) -> Result<u64>) -> Result<f64> {
    let bytes =
        chain.processes().iter().try_fold(0, |most, hop| measure(hop).map(|rss| rss.max(most)));
    Ok(bytes? as f64 / MIB)
}
