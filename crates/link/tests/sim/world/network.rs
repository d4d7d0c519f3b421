//! Connectors, and the TCP connections that they make.

use std::collections::VecDeque;
use std::time::Duration;

use selvedge_link::wire::Decoder;
use selvedge_link::{LinkKey, LinkSetup, Node};

use super::router::Port;
use super::{Wake, World, millis};

/// Directions are from the dialler, then to it.
pub const BOTH_WAYS: [bool; 2] = [true; 2];
pub const NEITHER_WAY: [bool; 2] = [false; 2];

#[derive(Clone, Copy, Debug)]
pub struct Line {
    /// One way.
    pub delay: Duration,
    pub bytes_per_second: usize,
    /// What the two sockets hold, beyond the bytes in flight.
    pub buffer: usize,
    pub cost: u16,
    /// Of a hundred segments, so many come a round trip late, and hold up those behind them.
    pub loss: u8,
}

impl Line {
    pub const LAN: Self = Self {
        delay: millis(1),
        bytes_per_second: 100_000_000,
        buffer: 128 * 1024,
        cost: 1,
        loss: 0,
    };

    fn capacity(&self) -> usize {
        self.buffer + self.bytes_per_second * self.delay.as_millis() as usize / 1000
    }
}

/// One router's connector to another. It dials again whenever it has no link.
pub struct Cable {
    /// The dialler, then the acceptor.
    routers: [usize; 2],
    line: Line,
    blocked: [bool; 2],
    connection: Option<usize>,
    lanes: Vec<usize>,
    /// If they share the line's speed: when each direction is free again.
    shared_queue: Option<[Duration; 2]>,
    lanes_wanted: usize,
    refuses_lanes: bool,
    lanes_dialled: usize,
}

pub struct Connection {
    cable: usize,
    /// Each is written by the side of the same position.
    pipes: [Pipe; 2],
}

#[derive(Default)]
struct Pipe {
    /// Each with its time of arrival. `None` is the writer's close.
    segments: VecDeque<(Duration, Option<Vec<u8>>)>,
    buffered: usize,
    busy_until: Duration,
    lost: bool,
    tap: Decoder,
}

impl World {
    pub fn link(&mut self, dialler: usize, acceptor: usize) -> usize {
        self.link_over(dialler, acceptor, Line::LAN)
    }

    pub fn link_over(&mut self, dialler: usize, acceptor: usize, line: Line) -> usize {
        let routers = [dialler, acceptor];
        self.cables.push(Cable {
            routers,
            line,
            blocked: NEITHER_WAY,
            connection: None,
            lanes: Vec::new(),
            shared_queue: None,
            lanes_wanted: 0,
            refuses_lanes: false,
            lanes_dialled: 0,
        });
        self.wake(self.clock, Wake::Dial(self.cables.len() - 1));
        self.cables.len() - 1
    }

    pub fn cable_count(&self) -> usize {
        self.cables.len()
    }

    pub fn ends_of(&self, cable: usize) -> [usize; 2] {
        self.cables[cable].routers
    }

    /// Holds bytes back, and fails dials, until it is called again. They then arrive late.
    pub fn block(&mut self, cable: usize, ways: [bool; 2]) {
        self.cables[cable].blocked = ways;
        for router in self.cables[cable].routers {
            self.wake(self.clock, Wake::Router(router));
        }
    }

    /// The present connection never delivers again, as when a NAT forgets it. New ones work.
    pub fn lose(&mut self, cable: usize, ways: [bool; 2]) {
        self.cables[cable].connection.into_iter().for_each(|it| self.lose_connection(it, ways));
    }

    /// The same for the lane at this place, counted round, if there is any.
    pub fn lose_lane(&mut self, cable: usize, place: usize, ways: [bool; 2]) {
        self.lane(cable, place).into_iter().for_each(|it| self.lose_connection(it, ways));
    }

    /// Resets the present connection. What was in flight is lost, and both sides learn it at once.
    pub fn reset(&mut self, cable: usize) {
        self.cables[cable].connection.into_iter().for_each(|it| self.reset_connection(it));
    }

    pub fn reset_lane(&mut self, cable: usize, place: usize) {
        self.lane(cable, place).into_iter().for_each(|it| self.reset_connection(it));
    }

    /// As a firewall that allows one connection would.
    pub fn refuse_lanes(&mut self, cable: usize) {
        self.cables[cable].refuses_lanes = true;
    }

    /// All its connections wait in one queue. Otherwise each has the line's whole speed.
    pub fn share_speed(&mut self, cable: usize) {
        self.cables[cable].shared_queue = Some([self.clock; 2]);
    }

    pub fn lanes_dialled(&self, cable: usize) -> usize {
        self.cables[cable].lanes_dialled
    }

    fn lane(&self, cable: usize, place: usize) -> Option<usize> {
        self.cables[cable].lanes.iter().cycle().nth(place).copied()
    }

    fn lose_connection(&mut self, connection: usize, ways: [bool; 2]) {
        for (pipe, lost) in self.connections[connection].pipes.iter_mut().zip(ways) {
            pipe.lost |= lost;
        }
    }

    fn reset_connection(&mut self, connection: usize) {
        let Connection { cable, ref mut pipes } = self.connections[connection];
        for pipe in pipes {
            pipe.segments = VecDeque::from([(self.clock, None)]);
        }
        for router in self.cables[cable].routers {
            self.wake(self.clock, Wake::Router(router));
        }
    }

    pub(super) fn dial(&mut self, index: usize) {
        let Cable { line, connection: None, .. } = self.cables[index] else { return };
        let setup = LinkSetup::Dialled { connector: index as u16, cost: line.cost };
        self.cables[index].connection = self.connect_cable(index, setup);
        if self.cables[index].connection.is_none() {
            self.dial_later(index);
        }
    }

    pub(super) fn want_lanes(&mut self, connection: usize, count: usize) {
        let index = self.connections[connection].cable;
        self.cables[index].lanes_wanted = count;
        self.wake(self.clock + 4 * self.cables[index].line.delay, Wake::DialLanes(index));
    }

    /// The link may have gone, or been replaced, while they shook hands.
    pub(super) fn dial_lanes(&mut self, index: usize) {
        for _ in 0..std::mem::take(&mut self.cables[index].lanes_wanted) {
            self.cables[index].lanes_dialled += 1;
            if !self.cables[index].refuses_lanes {
                let lane = self.connect_cable(index, LinkSetup::Lane { connector: index as u16 });
                self.cables[index].lanes.extend(lane);
            }
        }
    }

    fn connect_cable(&mut self, index: usize, setup: LinkSetup) -> Option<usize> {
        let Cable { routers, blocked, .. } = self.cables[index];
        if blocked != NEITHER_WAY || !routers.iter().all(|router| self.routers[*router].is_awake())
        {
            return None;
        }
        let connection = self.connections.len();
        self.connections.push(Connection { cable: index, pipes: Default::default() });
        let setups = [setup, LinkSetup::Accepted(self.routers[routers[0]].settings.role)];
        for (side, setup) in setups.into_iter().enumerate() {
            let certified = self.routers[routers[1 - side]].certificate.clone();
            self.plug(routers[side], setup, certified, Port::Socket { connection, side });
        }
        Some(connection)
    }

    /// Hands `node` what has arrived. Returns false once the far side has closed.
    pub(super) fn read_socket(
        &mut self,
        node: &mut Node,
        key: LinkKey,
        connection: usize,
        side: usize,
    ) -> bool {
        let (clock, now) = (self.clock, self.now());
        let Connection { cable, pipes } = &mut self.connections[connection];
        let (cable, pipe) = (&self.cables[*cable], &mut pipes[1 - side]);
        if pipe.lost || cable.blocked[1 - side] {
            return true;
        }
        while let Some((_, segment)) = pipe.segments.pop_front_if(|(at, _)| *at <= clock) {
            let Some(bytes) = segment else { return false };
            if pipe.buffered >= cable.line.capacity() {
                self.agenda.insert((clock, Wake::Router(cable.routers[1 - side])));
            }
            pipe.buffered -= bytes.len();
            node.receive(key, &bytes, now);
        }
        true
    }

    /// Sends what `node` has for the link. Returns false if the socket filled up first.
    pub(super) fn write_socket(
        &mut self,
        node: &mut Node,
        key: LinkKey,
        connection: usize,
        side: usize,
    ) -> bool {
        let Cable { routers, line, .. } = self.cables[self.connections[connection].cable];
        let (from, to) = (routers[side], routers[1 - side]);
        loop {
            let (mut bytes, now) = (Vec::new(), self.now());
            let pipe = &mut self.connections[connection].pipes[side];
            let room = line.capacity().saturating_sub(pipe.buffered);
            if room == 0 {
                return false;
            }
            node.transmit(key, now, room.min(256 * 1024), &mut bytes);
            if bytes.is_empty() {
                return true;
            }
            self.tap.watch(&mut pipe.tap, &self.routers, from, to, &bytes);
            pipe.buffered += bytes.len();
            let cut = if self.random.u8(..3) == 0 { self.random.usize(..bytes.len()) } else { 0 };
            let (head, tail) = bytes.split_at(cut);
            let longest = line.bytes_per_second / 10;
            for segment in head.chunks(longest).chain(tail.chunks(longest)) {
                self.send_segment(connection, side, Some(segment.to_vec()));
            }
        }
    }

    /// A `silent` close is a machine losing power: its peer is told nothing.
    pub(super) fn close_socket(&mut self, connection: usize, side: usize, silent: bool) {
        self.send_segment(connection, side, None);
        self.connections[connection].pipes[side].lost |= silent;
        let cable = self.connections[connection].cable;
        self.cables[cable].lanes.retain(|lane| *lane != connection);
        if side == 0 && self.cables[cable].connection.take_if(|it| *it == connection).is_some() {
            self.dial_later(cable);
        }
    }

    fn send_segment(&mut self, connection: usize, side: usize, segment: Option<Vec<u8>>) {
        let Connection { cable, pipes } = &mut self.connections[connection];
        let Cable { routers, line, ref mut shared_queue, .. } = self.cables[*cable];
        let pipe = &mut pipes[side];
        let nanos = segment.as_ref().map_or(0, Vec::len) * 1_000_000_000 / line.bytes_per_second;
        let busy_until = shared_queue.as_mut().map_or(&mut pipe.busy_until, |it| &mut it[side]);
        *busy_until = self.clock.max(*busy_until) + Duration::from_nanos(nanos as u64);
        let is_lost = line.loss > 0 && self.random.u8(..100) < line.loss;
        let delay = line.delay * if is_lost { 3 } else { 1 };
        let arrival = millis((*busy_until + delay).as_millis() as u64);
        pipe.segments.push_back((arrival, segment));
        self.wake(arrival, Wake::Router(routers[1 - side]));
    }

    fn dial_later(&mut self, cable: usize) {
        let pause = millis(self.random.u64(50..1000));
        self.wake(self.clock + pause, Wake::Dial(cable));
    }
}
