//! Bridges on their way to another process.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use mio::net::TcpStream;
use selvedge_link::StreamKey;
use selvedge_model::ids::Address;
use serde::{Deserialize, Serialize};

use super::bridge::{Input, Origin, Output, Peer, Tally};
use super::{Bridges, register};
use crate::loopback::{Loopback, SocketPair};
use crate::pipe::PlaneEnd;
use crate::plane::core::Core;
use crate::plane::flows::Flows;
use crate::plane::handover::{Inherited, Sockets};

#[derive(Debug, Serialize, Deserialize)]
pub(in crate::plane) enum BridgeRecord {
    /// No byte has gone to a backend, so the successor dials afresh.
    Dialling { key: usize, address: Address },
    Connected {
        key: usize,
        socket: usize,
        origin: Origin,
        input: Input,
        output: Output,
        #[serde(default)]
        tally: Tally,
    },
}

impl Bridges {
    /// A pipe cannot leave this process, so each gets a pair of sockets to stand in for it.
    pub(in crate::plane) fn pair_pipes(
        &self,
        loopback: &mut Loopback,
    ) -> io::Result<Vec<(StreamKey, PlaneEnd, SocketPair)>> {
        self.pipes().map(|(key, pipe)| Ok((key, pipe.clone(), loopback.pair()?))).collect()
    }

    pub(in crate::plane) fn pipes(&self) -> impl Iterator<Item = (StreamKey, &PlaneEnd)> {
        self.all.iter().filter_map(|(key, bridge)| match &bridge.peer {
            Peer::Pipe(pipe) | Peer::Orphan(pipe) => Some((*key, pipe)),
            _ => None,
        })
    }

    pub(in crate::plane) fn records<'a>(
        &'a self,
        pairs: &'a [(StreamKey, PlaneEnd, SocketPair)],
        sockets: &mut Sockets<'a>,
    ) -> Vec<BridgeRecord> {
        let stand_ins: foldhash::HashMap<StreamKey, BorrowedFd<'a>> =
            pairs.iter().map(|(key, _, pair)| (*key, pair.far.as_fd())).collect();
        let records = self.all.iter().filter_map(|(key, bridge)| {
            let socket = match &bridge.peer {
                Peer::Dialling { address, .. } => {
                    return Some(BridgeRecord::Dialling { key: key.0, address: address.clone() });
                }
                Peer::Socket(socket) => socket.as_fd(),
                Peer::Pipe(_) | Peer::Orphan(_) => *stand_ins.get(key)?,
            };
            Some(BridgeRecord::Connected {
                key: key.0,
                socket: sockets.add(socket),
                origin: bridge.origin.clone(),
                input: bridge.input,
                output: bridge.output,
                tally: bridge.tally,
            })
        });
        records.collect()
    }

    /// Reads and writes nothing. Returns the backends to dial once the handover is committed.
    pub(in crate::plane) fn restore(
        &mut self,
        core: &mut Core,
        records: Vec<BridgeRecord>,
        sockets: &mut Inherited,
        flows: &Flows,
    ) -> io::Result<Vec<(StreamKey, Address)>> {
        let mut unclaimed: foldhash::HashSet<_> = core.node.streams().map(|(key, _)| key).collect();
        unclaimed.retain(|key| !flows.carries(*key));
        let mut claim = |key| {
            let missing = || io::Error::other("a bridge has no stream");
            unclaimed.take(&StreamKey(key)).ok_or_else(missing)
        };
        let mut dials = Vec::new();
        for record in records {
            match record {
                BridgeRecord::Dialling { key, address } => dials.push((claim(key)?, address)),
                BridgeRecord::Connected { key, socket, origin, input, output, tally } => {
                    let key = claim(key)?;
                    let mut socket = TcpStream::from_std(sockets.take(socket)?.into());
                    // Registering reports whatever the socket is ready for by now.
                    register(core, &mut socket, key)?;
                    let bridge = self.insert(key, Peer::Socket(socket), origin, input);
                    (bridge.output, bridge.tally) = (output, tally);
                }
            }
        }
        // Those of traces and of AMQP, which end with the process that had them.
        unclaimed.into_iter().for_each(|key| core.node.release(key, core.now));
        Ok(dials)
    }
}
