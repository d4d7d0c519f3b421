//! A node's streams as plain data, from which another process carries on as the same run.
//!
//! Links are left out. To its peers, a restored node is one whose links all broke at once, so its
//! streams resume as they would after any other loss. A later release reads these records: add
//! only fields that have a default, or raise the handover's format.

use std::time::Instant;

use selvedge_model::ids::{Address, NodeId, TenantName};
use selvedge_model::policy::{Pass, Stamp};
use serde::{Deserialize, Serialize};

use super::acceptor::{Acceptor, ArrivalsRecord};
use super::end::{End, Side};
use super::opener::{Opener, OpenerRecord};
use super::{Node, Settings, StreamKey};
use crate::Caller;
use crate::halves::{Inbound, Outbound};
use crate::limits::MAX_STREAMS;
use crate::wire::{self, Instance};

/// Use it once, and let the node that it came from send nothing new afterwards.
#[derive(Debug, Serialize, Deserialize)]
pub struct Snapshot {
    me: Instance,
    last_counter: u64,
    /// The number and sequence of each of its own link-state pages.
    pages: Vec<(u8, u64)>,
    arrivals: ArrivalsRecord,
    streams: Vec<StreamRecord>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the snapshot of the streams does not fit its bytes")]
pub struct DamagedSnapshot;

#[derive(Debug, Serialize, Deserialize)]
struct StreamRecord {
    key: usize,
    address: Address,
    side: SideRecord,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    caller: Option<Caller>,
    accepted: bool,
    /// A reason's code on the wire.
    outcome: Option<u8>,
    released: bool,
    acknowledged: u64,
    retained: usize,
    output_end: Option<u64>,
    received: u64,
    held: usize,
    input_finished: bool,
}

#[derive(Debug, Serialize, Deserialize)]
enum SideRecord {
    Opener(OpenerRecord),
    Acceptor {
        opener: Instance,
        counter: u64,
        epoch: u64,
        tenant: Option<TenantName>,
        gateway: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        person: Option<Box<Pass>>,
        stamped_here: bool,
    },
}

impl Snapshot {
    pub fn node(&self) -> &NodeId {
        &self.me.node
    }
}

impl Node {
    /// Also returns the bytes that the streams keep. Take every event first, as none is recorded.
    pub fn snapshot(&self) -> (Snapshot, Vec<u8>) {
        let mut bytes = Vec::new();
        let streams = self.ends.iter().map(|(key, end)| record(key, end, &mut bytes)).collect();
        let snapshot = Snapshot {
            me: self.me.clone(),
            last_counter: self.last_counter,
            pages: self.routing.own_pages(),
            arrivals: self.arrivals.record(),
            streams,
        };
        (snapshot, bytes)
    }

    /// Streams keep their keys, and each gets an [`Event::Stream`](super::Event::Stream).
    pub fn restore(
        snapshot: Snapshot,
        mut bytes: &[u8],
        settings: Settings,
        now: Instant,
    ) -> Result<Self, DamagedSnapshot> {
        let Snapshot { me, last_counter, pages, arrivals, streams } = snapshot;
        let mut node = Self::new(me.node, me.boot, settings.clone(), now);
        node.last_counter = last_counter;
        node.arrivals = arrivals.into();
        node.routing.continue_pages(&pages);
        node.routing.outages.note_all();
        let ends =
            streams.into_iter().map(|record| Some((record.key, end(record, &mut bytes, now)?)));
        node.ends = ends.collect::<Option<_>>().ok_or(DamagedSnapshot)?;
        if !bytes.is_empty() {
            return Err(DamagedSnapshot);
        }
        for key in node.ends.iter().map(|(key, _)| key).collect::<Vec<_>>() {
            node.adopt(key, now);
        }
        // The settings may be newer than those under which the streams began.
        node.configure(settings, now);
        Ok(node)
    }

    /// The streams that the driver has yet to release.
    pub fn streams(&self) -> impl Iterator<Item = (StreamKey, &Address)> {
        let held = self.ends.iter().filter(|(_, end)| !end.released);
        held.map(|(key, end)| (StreamKey(key), &end.address))
    }

    fn adopt(&mut self, key: usize, now: Instant) {
        self.wake(key);
        self.retain(key, self.ends[key].outbound.retained());
        let end = &self.ends[key];
        self.stranded += end.inbound.queue.len();
        match &end.side {
            _ if end.outcome.is_some() => {}
            Side::Acceptor(acceptor) => {
                self.arrivals.streams.insert(acceptor.id.clone(), key);
                self.await_path(key, now);
            }
            Side::Opener(opener) => {
                let (address, is_committed) = (end.address.clone(), opener.committed.is_some());
                self.follow(&address);
                if is_committed { self.await_path(key, now) } else { self.keep_seeking(key, now) }
            }
        }
    }
}

fn record(key: usize, end: &End, bytes: &mut Vec<u8>) -> StreamRecord {
    let (acknowledged, retained, output_end) = end.outbound.parts();
    let queues = retained.slices(0).chain(end.inbound.queue.slices(0));
    queues.for_each(|slice| bytes.extend_from_slice(slice));
    let side = match &end.side {
        Side::Opener(opener) => SideRecord::Opener(opener.record()),
        Side::Acceptor(Acceptor { id, stamp, stamped_here, epoch }) => SideRecord::Acceptor {
            opener: id.0.clone(),
            counter: id.1,
            epoch: *epoch,
            tenant: stamp.tenant.clone(),
            gateway: stamp.gateway,
            person: stamp.person.clone(),
            stamped_here: *stamped_here,
        },
    };
    StreamRecord {
        key,
        address: end.address.clone(),
        side,
        caller: Some(end.caller).filter(|it| *it != Caller::default()),
        accepted: end.accepted,
        outcome: end.outcome.map(wire::code),
        released: end.released,
        acknowledged,
        retained: retained.len(),
        output_end,
        received: end.inbound.received,
        held: end.inbound.queue.len(),
        input_finished: end.inbound.finished,
    }
}

fn end(record: StreamRecord, bytes: &mut &[u8], now: Instant) -> Option<Box<End>> {
    let (retained, held) = (bytes.split_off(..record.retained)?, bytes.split_off(..record.held)?);
    let side = match record.side {
        SideRecord::Opener(opener) => Side::Opener(Opener::restored(opener, now)),
        SideRecord::Acceptor { opener, counter, epoch, tenant, gateway, person, stamped_here } => {
            let stamp = Stamp { tenant, gateway, person };
            Side::Acceptor(Acceptor { id: (opener, counter), stamp, stamped_here, epoch })
        }
    };
    let mut end = End::new(record.address, side, record.caller.unwrap_or_default());
    end.outbound = Outbound::from_parts(record.acknowledged, retained, record.output_end);
    end.inbound = Inbound {
        received: record.received,
        finished: record.input_finished,
        ..Inbound::default()
    };
    end.inbound.queue.push(held);
    (end.accepted, end.released) = (record.accepted, record.released);
    end.outcome = record.outcome.map(wire::reason);
    (record.key < MAX_STREAMS).then_some(end)
}
