//! Earlier processes of this node, whose gateways still have connections.
//!
//! Each has a socket of packets to the plane. It sends an address with a TCP socket for each stream
//! that it wants opened, and is sent the addresses whose local backends it may no longer use.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use mio::Interest;
use mio::net::TcpStream;
use mio::unix::SourceFd;
use rustix::net::SendFlags;
use selvedge_handover::descriptors;
use selvedge_link::limits::MAX_TEXT;
use selvedge_model::ids::Address;
use serde::{Deserialize, Serialize};
use slab::Slab;

use super::bridges::Bridges;
use super::core::{Core, Source};
use super::handover::{Inherited, Sockets};

const OPENS_PER_TURN: usize = 32;

#[derive(Default)]
pub(super) struct Predecessors(Slab<Predecessor>);

struct Predecessor {
    socket: OwnedFd,
    local: BTreeSet<Address>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct PredecessorRecord {
    pub socket: usize,
    /// The addresses whose backends it dials by itself.
    pub local: BTreeSet<Address>,
}

impl Predecessors {
    pub fn receive(&mut self, core: &mut Core, key: usize, bridges: &mut Bridges) {
        let mut buffer = [0; MAX_TEXT];
        for _ in 0..OPENS_PER_TURN {
            let Some(predecessor) = self.0.get(key) else { return };
            match descriptors::receive(&predecessor.socket, &mut buffer) {
                Ok((count @ 1.., mut sockets)) => {
                    if let (Ok(address), Some(socket)) =
                        (str::from_utf8(&buffer[..count]), sockets.pop())
                    {
                        let socket = TcpStream::from_std(socket.into());
                        bridges.open_for_predecessor(core, &address.into(), socket);
                    }
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                // Only that one stream is lost, for want of a descriptor.
                Err(error) if error.kind() == ErrorKind::QuotaExceeded => {}
                Ok(_) | Err(_) => return drop(self.0.remove(key)),
            }
        }
        core.unfinished.push(Source::Predecessor(key));
    }

    /// One that cannot be told is cut off, and then withdraws everything.
    pub fn withdraw_access(&mut self, core: &Core) {
        self.0.retain(|_, Predecessor { socket, local }| {
            let mut withdrawn = local.extract_if(.., |it| core.shared.local_backends(it).is_err());
            withdrawn.all(|address| {
                rustix::net::send(&*socket, address.as_str().as_bytes(), SendFlags::NOSIGNAL)
                    .is_ok()
            })
        });
    }

    pub fn records<'a>(&'a self, sockets: &mut Sockets<'a>) -> Vec<PredecessorRecord> {
        let record = |Predecessor { socket, local }: &'a Predecessor| PredecessorRecord {
            socket: sockets.add(socket.as_fd()),
            local: local.clone(),
        };
        self.0.iter().map(|(_, predecessor)| predecessor).map(record).collect()
    }

    pub fn restore(
        &mut self,
        core: &Core,
        records: Vec<PredecessorRecord>,
        sockets: &mut Inherited,
    ) -> io::Result<()> {
        for PredecessorRecord { socket, local } in records {
            let (socket, source) =
                (sockets.take(socket)?, Source::Predecessor(self.0.vacant_key()));
            core.register(&mut SourceFd(&socket.as_raw_fd()), source, Interest::READABLE)?;
            self.0.insert(Predecessor { socket, local });
        }
        Ok(())
    }
}
