//! Trunks: bytes between the exchange and the streams that join it to other routers' exchanges.

use selvedge_amqp::TrunkId;
use selvedge_link::{Reason, StreamKey, StreamState};
use selvedge_model::ids::{Address, NodeId};
use tracing::warn;

use super::Amqp;
use crate::plane::core::Core;

pub(super) struct Trunk {
    id: TrunkId,
    input_ended: bool,
    output_ended: bool,
}

impl Amqp {
    pub(super) fn open_trunk(
        &mut self,
        core: &mut Core,
        id: TrunkId,
        address: &Address,
        server: NodeId,
    ) {
        match core.node.open_to(address, server, core.now) {
            Ok(key) => self.add_trunk(core, id, key),
            Err(reason) => {
                note_lost_trunk(core, reason);
                self.exchange.remove_trunk(id);
            }
        }
    }

    pub(in crate::plane) fn accept_trunk(
        &mut self,
        core: &mut Core,
        key: StreamKey,
        address: &Address,
    ) {
        let is_wanted = core.node.state(key) == StreamState::Opening;
        match is_wanted.then(|| self.exchange.accept_trunk(address)).flatten() {
            Some(id) => {
                core.node.accept(key);
                self.add_trunk(core, id, key);
            }
            None => core.node.refuse(key, Reason::NoConnector, core.now),
        }
    }

    pub(in crate::plane) fn pump_trunk(&mut self, core: &mut Core, key: StreamKey) {
        let Some(trunk) = self.trunks.get_mut(&key) else { return };
        let (id, exchange, node) = (trunk.id, &mut self.exchange, &mut core.node);
        while exchange.trunk_wants_input(id) {
            let Some(bytes) = node.readable(key).next() else { break };
            let count = bytes.len();
            exchange.trunk_receive(id, bytes);
            node.consume(key, count, core.now);
        }
        if let StreamState::Failed(reason) = node.state(key) {
            note_lost_trunk(core, reason);
            return self.end_trunk(core, key);
        }
        if node.is_exhausted(key) && !std::mem::replace(&mut trunk.input_ended, true) {
            exchange.trunk_input_ended(id);
        }
        let output = exchange.trunk_output(id);
        let count = output.len().min(node.capacity(key));
        let all_written = count == output.len();
        if count > 0 {
            node.write(key, &output[..count]);
            exchange.trunk_sent(id, count);
        }
        if all_written && !trunk.output_ended && exchange.is_trunk_finished(id) {
            trunk.output_ended = true;
            node.finish(key);
        }
        if trunk.input_ended && trunk.output_ended {
            self.end_trunk(core, key);
        }
    }

    pub(super) fn end_trunk(&mut self, core: &mut Core, key: StreamKey) {
        let Some(trunk) = self.trunks.remove(&key) else { return };
        self.streams.remove(&trunk.id);
        self.exchange.remove_trunk(trunk.id);
        core.node.release(key, core.now);
    }

    fn add_trunk(&mut self, core: &mut Core, id: TrunkId, key: StreamKey) {
        self.trunks.insert(key, Trunk { id, input_ended: false, output_ended: false });
        self.streams.insert(id, key);
        self.pump_trunk(core, key);
    }
}

/// Receivers and senders that come and go are no fault.
fn note_lost_trunk(core: &Core, reason: Reason) {
    let is_routine = matches!(reason, Reason::NoConnector | Reason::Reset | Reason::Withdrawn);
    if !is_routine && core.failures.log.allows() {
        warn!("AMQP messages cannot pass to or from another router: {reason}");
    }
}
