//! The order in which a link's channels send.

use std::collections::VecDeque;

/// Flows together get every second turn. A sender of datagrams cannot be slowed and has a flow for
/// each port that it uses, so with a turn for each it could starve all connections.
#[derive(Debug, Default)]
pub(super) struct Turns {
    /// Connections, then flows.
    pub queues: [VecDeque<u32>; 2],
    is_flows_turn: bool,
}

impl Turns {
    pub fn push(&mut self, channel: u32, is_flow: bool) {
        self.queues[usize::from(is_flow)].push_back(channel);
    }

    pub fn pop(&mut self) -> Option<u32> {
        let is_flow = match self.queues.each_ref().map(VecDeque::is_empty) {
            [false, false] => self.is_flows_turn,
            [has_no_connection, _] => has_no_connection,
        };
        self.is_flows_turn = !is_flow;
        self.queues[usize::from(is_flow)].pop_front()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thousand_flows_hold_a_connection_up_for_one_turn() {
        let mut turns = Turns::default();
        (1..=1000).for_each(|channel| turns.push(channel, true));
        turns.push(0, false);
        let order = [(); 6].map(|()| {
            let channel = turns.pop().unwrap();
            turns.push(channel, channel > 0);
            channel
        });
        assert_eq!(order, [0, 1, 0, 2, 0, 3]);
    }
}
