//! Trunks: bytes between the exchange and the streams that join it to other routers' exchanges.

use selvedge_amqp::TrunkId;
use selvedge_link::{Reason, StreamKey, StreamState};
use selvedge_model::ids::{Address, NodeId};
use tracing::warn;

use crate::plane::Plane;

pub(super) struct Trunk {
    id: TrunkId,
    input_ended: bool,
    output_ended: bool,
}

impl Plane {
    pub(super) fn open_trunk(&mut self, id: TrunkId, address: &Address, server: NodeId) {
        match self.node.open_to(address, server, self.now) {
            Ok(key) => self.add_trunk(id, key),
            Err(reason) => {
                self.note_lost_trunk(reason);
                self.amqp.exchange.remove_trunk(id);
            }
        }
    }

    pub(in crate::plane) fn accept_trunk(&mut self, key: StreamKey, address: &Address) {
        let is_wanted = self.node.state(key) == StreamState::Opening;
        match is_wanted.then(|| self.amqp.exchange.accept_trunk(address)).flatten() {
            Some(id) => {
                self.node.accept(key);
                self.add_trunk(id, key);
            }
            None => self.node.refuse(key, Reason::NoConnector, self.now),
        }
    }

    pub(in crate::plane) fn pump_trunk(&mut self, key: StreamKey) {
        let Some(trunk) = self.amqp.trunks.get_mut(&key) else { return };
        let (id, exchange, node) = (trunk.id, &mut self.amqp.exchange, &mut self.node);
        while exchange.trunk_wants_input(id) {
            let Some(bytes) = node.readable(key).next() else { break };
            let count = bytes.len();
            exchange.trunk_receive(id, bytes);
            node.consume(key, count, self.now);
        }
        if let StreamState::Failed(reason) = node.state(key) {
            self.note_lost_trunk(reason);
            return self.end_trunk(key);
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
            self.end_trunk(key);
        }
    }

    pub(super) fn end_trunk(&mut self, key: StreamKey) {
        let Some(trunk) = self.amqp.trunks.remove(&key) else { return };
        self.amqp.streams.remove(&trunk.id);
        self.amqp.exchange.remove_trunk(trunk.id);
        self.node.release(key, self.now);
    }

    fn add_trunk(&mut self, id: TrunkId, key: StreamKey) {
        self.amqp.trunks.insert(key, Trunk { id, input_ended: false, output_ended: false });
        self.amqp.streams.insert(id, key);
        self.pump_trunk(key);
    }

    /// Receivers and senders that come and go are no fault.
    fn note_lost_trunk(&self, reason: Reason) {
        let is_routine = matches!(reason, Reason::NoConnector | Reason::Reset | Reason::Withdrawn);
        if !is_routine && self.failure_log.allows() {
            warn!("AMQP messages cannot pass to or from another router: {reason}");
        }
    }
}
