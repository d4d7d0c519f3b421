//! One link's state, and the legs of the streams that cross it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use selvedge_model::api::Sighting;
use selvedge_model::ids::Address;
use selvedge_model::policy::{Denial, Role};

use super::lanes::{Activity, Lane, Lanes, Move};
use super::shares::Charge;
use super::transit::Transit;
use super::turns::Turns;
use crate::limits::{
    MAX_EDGE_LINK_STREAMS, MAX_INTERIOR_LINK_STREAMS, OPENING_WINDOW, SUSPECT_COST,
};
use crate::liveness::Liveness;
use crate::queue::ByteQueue;
use crate::topology::PageKey;
use crate::window::Window;
use crate::wire::{Decoder, Frame, Instance};
use crate::{Certified, LinkError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Leg {
    pub link: usize,
    pub channel: u32,
}

/// Where a leg's bytes go.
#[derive(Clone, Copy, Debug)]
pub(super) enum Partner {
    End(usize),
    Leg(Leg),
}

#[derive(Debug)]
pub(super) struct Channel {
    pub partner: Partner,
    pub window: Window,
    /// What we may still send.
    pub credit: usize,
    /// Bytes from the partner leg. They count against that leg's window.
    pub queue: ByteQueue,
    pub finish_due: bool,
    pub ack_due: Option<u64>,
    pub peer_finished: bool,
    pub sent_since_sweep: bool,
    pub is_flow: bool,
    pub in_turns: bool,
    pub in_signals: bool,
    pub activity: Activity,
    pub moving: Option<Move>,
    /// On the leg by which a crossing stream leaves towards its backend.
    pub transit: Option<Box<Transit>>,
    /// At an interior, on the legs of a tenant's stream.
    pub charge: Option<Charge>,
    /// On the leg by which a person's stream comes in.
    pub visit: Option<Box<Sighting>>,
}

impl Channel {
    /// `held` is what an end still has from its last path, if this one resumes it.
    pub fn new(partner: Partner, held: Option<usize>, now: Instant) -> Self {
        Self {
            partner,
            window: held.map_or_else(|| Window::opening(now), |held| Window::resumed(held, now)),
            credit: if held.is_some() { 0 } else { OPENING_WINDOW },
            queue: ByteQueue::default(),
            finish_due: false,
            ack_due: None,
            peer_finished: false,
            sent_since_sweep: true,
            is_flow: false,
            in_turns: false,
            in_signals: false,
            activity: Activity::default(),
            moving: None,
            transit: None,
            charge: None,
            visit: None,
        }
    }
}

#[derive(Debug)]
pub(super) struct Link {
    pub dialled: bool,
    pub connector: u16,
    pub cost: u16,
    /// It was dialled as a lane, or its hello says so.
    pub is_lane: bool,
    /// While it is up as one.
    pub lane: Option<Lane>,
    /// When a lane whose link has said goodbye is closed.
    pub finishes_by: Option<Instant>,
    pub lanes: Lanes,
    /// At the dialler, the channels that have lately carried something.
    pub active: Vec<u32>,
    pub peer_role: Role,
    /// `None` on the pair that a node has to itself.
    pub certified: Option<Certified>,
    /// Known once the hello is in.
    pub peer: Option<Instance>,
    pub closing: bool,
    pub liveness: Liveness,
    pub decoder: Decoder,
    pub channels: HashMap<u32, Channel>,
    pub stream_limit: usize,
    last_channel: u32,
    /// The growth of all windows on this link.
    pub spent: usize,
    /// When a stream that sends little last had a message passed on, here or on a lane.
    pub last_message: Option<Instant>,
    pub listed_writable: bool,

    /// Encoded frames that go before everything else.
    pub control: Vec<u8>,
    // The rest name what is due and are encoded only when sent, so repeats cost no memory.
    pub ping_due: bool,
    pub pong_due: Option<u64>,
    pub offers_due: BTreeSet<Address>,
    pub wants_due: BTreeSet<Address>,
    pub routes_due: BTreeSet<Address>,
    pub pages_due: BTreeSet<PageKey>,
    /// Channels with credit or an acknowledgement to send.
    pub signals: VecDeque<u32>,
    /// Channels with data to send.
    pub turns: Turns,

    /// What the edge at the far end serves, whether or not the policy allows it yet.
    pub offers: BTreeSet<Address>,
    /// What it follows, and the rule that denies it if one does.
    pub wants: BTreeMap<Address, Option<Denial>>,
}

impl Link {
    pub fn new(
        dialled: bool,
        peer_role: Role,
        own_role: Role,
        max_age: Duration,
        now: Instant,
    ) -> Self {
        let between_interiors = peer_role == Role::Interior && own_role == Role::Interior;
        Self {
            dialled,
            connector: 0,
            cost: 0,
            is_lane: false,
            lane: None,
            finishes_by: None,
            lanes: Lanes::default(),
            active: Vec::new(),
            peer_role,
            certified: None,
            peer: None,
            closing: false,
            liveness: Liveness::new(now, max_age, dialled),
            decoder: Decoder::default(),
            channels: HashMap::default(),
            stream_limit: if between_interiors {
                MAX_INTERIOR_LINK_STREAMS
            } else {
                MAX_EDGE_LINK_STREAMS
            },
            last_channel: u32::from(dialled),
            spent: 0,
            last_message: None,
            listed_writable: false,
            control: Vec::new(),
            ping_due: false,
            pong_due: None,
            offers_due: BTreeSet::new(),
            wants_due: BTreeSet::new(),
            routes_due: BTreeSet::new(),
            pages_due: BTreeSet::new(),
            signals: VecDeque::new(),
            turns: Turns::default(),
            offers: BTreeSet::new(),
            wants: BTreeMap::new(),
        }
    }

    pub fn looped(me: &Instance, dialled: bool, now: Instant) -> Self {
        Self {
            peer: Some(me.clone()),
            ..Self::new(dialled, Role::Interior, Role::Interior, Duration::ZERO, now)
        }
    }

    /// Leads to another router and is not closing.
    pub fn is_live(&self) -> bool {
        self.certified.is_some() && !self.closing
    }

    pub fn is_up(&self) -> bool {
        self.is_live() && self.peer.is_some()
    }

    pub fn current_cost(&self) -> u32 {
        u32::from(self.cost) + if self.liveness.is_suspect() { SUSPECT_COST } else { 0 }
    }

    /// The dialler's channels are odd and the acceptor's even.
    pub fn check_peer_may_use(&self, channel: u32) -> Result<(), LinkError> {
        match (channel % 2 == 1) == self.dialled || self.channels.contains_key(&channel) {
            true => Err(LinkError::Violation("an open on a channel that is not its to use")),
            false => Ok(()),
        }
    }

    /// Numbers come round again only after 2^31 streams, so a late frame never meets a new stream.
    pub fn next_channel(&mut self) -> u32 {
        loop {
            self.last_channel = self.last_channel.wrapping_add(2);
            if !self.channels.contains_key(&self.last_channel) {
                return self.last_channel;
            }
        }
    }

    pub fn insert(&mut self, number: u32, channel: Channel, now: Instant) {
        self.spent += channel.window.growth();
        self.liveness.stream_opened(now);
        self.channels.insert(number, channel);
        self.signal_if_due(number);
    }

    pub fn remove(&mut self, number: u32) -> Option<Channel> {
        let channel = self.channels.remove(&number)?;
        self.spent -= channel.window.growth();
        for queue in self.turns.queues.iter_mut().chain([&mut self.signals]) {
            if queue.len() > 2 * self.channels.len() + 1024 {
                queue.retain(|number| self.channels.contains_key(number));
            }
        }
        if self.channels.capacity() > 8 * self.channels.len() + 256 {
            self.channels.shrink_to(2 * self.channels.len());
        }
        Some(channel)
    }

    /// In order, so that a run can be repeated exactly.
    pub fn channel_numbers(&self) -> Vec<u32> {
        let mut numbers: Vec<u32> = self.channels.keys().copied().collect();
        numbers.sort_unstable();
        numbers
    }

    /// Changes a channel's window and keeps the budget in step. Returns whether a signal is due.
    pub fn change_window(&mut self, number: u32, change: impl FnOnce(&mut Window)) -> bool {
        let Some(channel) = self.channels.get_mut(&number) else { return false };
        let before = channel.window.growth();
        change(&mut channel.window);
        self.spent = self.spent - before + channel.window.growth();
        self.signal_if_due(number)
    }

    pub fn signal_if_due(&mut self, number: u32) -> bool {
        let Some(channel) = self.channels.get_mut(&number) else { return false };
        let due = channel.ack_due.is_some() || channel.window.is_grant_due();
        if due && !std::mem::replace(&mut channel.in_signals, true) {
            self.signals.push_back(number);
        }
        due
    }

    pub fn push(&mut self, frame: &Frame) {
        frame.encode(&mut self.control);
    }
}
