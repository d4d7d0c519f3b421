//! Flows on their way to another process.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use mio::Interest;
use mio::net::UdpSocket;
use selvedge_link::datagram::Splitter;
use selvedge_link::{ClientAddresses, StreamKey};
use selvedge_model::router_config::BridgeConnector;
use serde::{Deserialize, Serialize};

use super::Flows;
use super::backend::Backend;
use super::flow::{Flow, Peer, Tally};
use crate::backend::UdpTarget;
use crate::plane::core::{Core, Source};
use crate::plane::handover::{Inherited, Sockets};
use crate::plane::listeners::Listeners;

#[derive(Debug, Serialize, Deserialize)]
pub(in crate::plane) struct FlowRecord {
    key: usize,
    peer: PeerRecord,
    splitter: Splitter,
    is_ending: bool,
}

#[derive(Debug, Serialize, Deserialize)]
enum PeerRecord {
    /// `listener` is a place among [`Listeners::udp_keys`].
    Client {
        listener: usize,
        addresses: ClientAddresses,
        tally: Tally,
    },
    Locating,
    Backend {
        socket: usize,
        dials: Dials,
    },
}

/// A connector's host and port, and whether it writes PROXY headers.
type Dials = (String, u16, bool);

fn dials_of(connector: &BridgeConnector) -> Dials {
    (connector.host.clone(), connector.port, connector.proxy_protocol)
}

impl Flows {
    pub(in crate::plane) fn records<'a>(
        &'a self,
        listeners: &Listeners,
        sockets: &mut Sockets<'a>,
    ) -> Vec<FlowRecord> {
        let ports = listeners.udp_keys();
        let records = self.all.iter().filter_map(|(key, flow)| {
            let peer = match &flow.peer {
                Peer::Client { socket, .. } if socket.strong_count() == 0 => return None,
                &Peer::Client { id: (listener, addresses), tally, .. } => PeerRecord::Client {
                    listener: ports.binary_search(&listener).ok()?,
                    addresses,
                    tally,
                },
                Peer::Locating { .. } => PeerRecord::Locating,
                Peer::Backend(backend) => PeerRecord::Backend {
                    socket: sockets.add(backend.as_fd()),
                    dials: dials_of(backend.connector()),
                },
            };
            let (splitter, is_ending) = (flow.splitter.clone(), flow.is_ending);
            Some(FlowRecord { key: key.0, peer, splitter, is_ending })
        });
        records.collect()
    }

    /// Reads and writes nothing. A flow whose backend is no longer the config's is left out.
    pub(in crate::plane) fn restore(
        &mut self,
        core: &mut Core,
        records: Vec<FlowRecord>,
        listeners: &Listeners,
        sockets: &mut Inherited,
    ) -> io::Result<()> {
        let streams = core.node.streams().map(|(key, address)| (key, address.clone()));
        let mut streams: foldhash::HashMap<_, _> = streams.collect();
        let ports = listeners.udp_keys();
        let damaged = || io::Error::other("a flow has no stream or no listener");
        for FlowRecord { key, peer, splitter, is_ending } in records {
            let (key, address) = streams.remove_entry(&StreamKey(key)).ok_or_else(damaged)?;
            let peer = match peer {
                PeerRecord::Client { listener, addresses, tally } => {
                    let listener = *ports.get(listener).ok_or_else(damaged)?;
                    let (_, socket) = listeners.udp(listener).ok_or_else(damaged)?;
                    self.clients.extend((!is_ending).then_some(((listener, addresses), key)));
                    Peer::Client {
                        id: (listener, addresses),
                        socket: Arc::downgrade(socket),
                        tally,
                    }
                }
                PeerRecord::Locating => {
                    self.locate_backend(core, key, address);
                    continue;
                }
                PeerRecord::Backend { socket, dials } => {
                    let mut socket = UdpSocket::from_std(sockets.take(socket)?.into());
                    let Some(backends) = core.shared.backends(&address) else { continue };
                    let is_it =
                        |it: &BridgeConnector| !it.protocol.is_tcp() && dials_of(it) == dials;
                    let Some(index) = backends.connectors().iter().position(is_it) else {
                        continue;
                    };
                    core.register(&mut socket, Source::Flow(key), Interest::READABLE)?;
                    let target = UdpTarget { backends, index, addresses: Vec::new() };
                    Peer::Backend(Backend::new(core, key, socket, target))
                }
            };
            self.insert(key, Flow { splitter, is_ending, ..Flow::new(address, peer, core.now) });
        }
        Ok(())
    }
}
