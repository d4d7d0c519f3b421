//! Whether the backends on this machine are listening, read from the kernel's table.
//!
//! No connection is made to find out: some devices take one client at a time, and some servers
//! ban a client that leaves without a word.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use selvedge_model::kinds::Protocol;

use crate::shared::Shared;

const PERIOD: Duration = Duration::from_secs(3);
const LISTEN_STATE: &str = "0A";

/// Ends if the tables cannot be read. A backend then counts as ready until a dial fails.
pub(crate) async fn watch(shared: Arc<Shared>) {
    let mut applied = shared.applied.subscribe();
    loop {
        tokio::time::sleep(PERIOD).await;
        applied.mark_unchanged();
        // The table of UDP sockets is read whole, and has a line for each flow.
        let own = shared.clone();
        let looked = tokio::task::spawn_blocking(move || look(&own)).await;
        match looked.map_err(io::Error::other).flatten() {
            Ok(true) => {}
            Ok(false) => drop(applied.changed().await),
            Err(error) => return tracing::debug!(%error, "cannot see which ports are listening"),
        }
    }
}

/// Returns whether there is any backend to watch.
fn look(shared: &Shared) -> io::Result<bool> {
    let (current, mut is_any) = (shared.current.load_full(), false);
    for protocol in [Protocol::Tcp, Protocol::Udp] {
        if current.backends.values().all(|backends| backends.local(protocol).next().is_none()) {
            continue;
        }
        is_any = true;
        let path = format!("/proc/net/{}", protocol.as_str());
        let mut sockets = listeners(File::open(&path)?, protocol)?;
        match File::open(path + "6") {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            table => sockets.append(&mut listeners(table?, protocol)?),
        }
        let is_covered = |address: SocketAddr| {
            let any_v4 = address.is_ipv4().then_some(Ipv4Addr::UNSPECIFIED.into());
            let mut hosts = [address.ip(), Ipv6Addr::UNSPECIFIED.into()].into_iter().chain(any_v4);
            hosts.any(|host| sockets.contains(&SocketAddr::new(host, address.port())))
        };
        for backends in current.backends.values() {
            for (index, mut addresses) in backends.local(protocol) {
                backends.note_listening(index, addresses.any(is_covered));
            }
        }
    }
    Ok(is_any)
}

/// The kernel lists TCP's listening sockets first, so a busy machine's connections are never read.
/// Any UDP socket counts, since a server may connect its own to a client.
fn listeners(table: impl io::Read, protocol: Protocol) -> io::Result<BTreeSet<SocketAddr>> {
    let mut sockets = BTreeSet::new();
    for line in BufReader::new(table).lines().skip(1) {
        match line?.split_whitespace().take(4).collect::<Vec<_>>()[..] {
            [_, local, _, state] if state == LISTEN_STATE || !protocol.is_tcp() => {
                sockets.extend(socket_address(local))
            }
            _ => break,
        }
    }
    Ok(sockets)
}

/// An address is printed as 32-bit words in the machine's own byte order.
fn socket_address(text: &str) -> Option<SocketAddr> {
    let (host, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..host.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(host.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let ip = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(v4) => IpAddr::from(v4),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(&bytes[..]).ok()?).to_canonical(),
    };
    Some(SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
#[cfg(target_endian = "little")]
mod tests {
    use super::*;

    #[test]
    fn listeners_of_both_families_are_read_and_connections_are_not() {
        let table = "  sl  local_address rem_address   st\n\
            0: 0100007F:0016 00000000:0000 0A\n\
            1: 00000000000000000000000001000000:1F90 0:0000 0A\n\
            2: 0000000000000000FFFF00000200007F:0050 0:0000 0A\n\
            3: 0100007F:9C40 0100007F:0016 01\n";
        let found = listeners(table.as_bytes(), Protocol::Tcp).unwrap();
        let found: Vec<_> = found.iter().map(ToString::to_string).collect();
        assert_eq!(found, ["127.0.0.1:22", "127.0.0.2:80", "[::1]:8080"]);
    }
}
