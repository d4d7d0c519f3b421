//! A scripted AMQP client with one session, which checks the rules that bind the router.

use std::collections::{BTreeMap, VecDeque};

use selvedge_amqp::codec::*;

pub const ACCEPTED: &[u8] = &[0x00, 0x53, 0x24, 0x45];
pub const RELEASED: &[u8] = &[0x00, 0x53, 0x26, 0x45];
pub const REJECTED: &[u8] = &[0x00, 0x53, 0x25, 0x45];
pub const FAILED: &[u8] = &[0x00, 0x53, 0x27, 0xc0, 0x02, 0x01, 0x41];

#[derive(Default)]
pub struct Link {
    pub address: Option<String>,
    pub error: Option<String>,
    pub count: u32,
    pub limit: u32,
    /// Whole messages with their delivery ids; an aborted one is `None`.
    pub inbox: VecDeque<(u32, Option<Vec<u8>>)>,
    pub partial: Option<Vec<u8>>,
    /// Whether the latest delivery came settled.
    pub settled: bool,
    receives: bool,
}

#[derive(Default)]
pub struct Client {
    pub outgoing: Vec<u8>,
    pub reads: bool,
    pub links: Vec<Link>,
    pub outcomes: BTreeMap<u32, Vec<u8>>,
    /// The router's close, with its error's condition.
    pub closed: Option<String>,
    pub heartbeats: usize,
    pub raw: Vec<u8>,
    /// The incoming window that each flow grants.
    pub window: u32,
    max_frame: usize,
    /// Transfers that wait for the router's window.
    unsent: VecDeque<Vec<u8>>,
    frames_sent: u32,
    frames_allowed: u32,
    frames_received: u32,
    frames_granted: u32,
    next_delivery: u32,
    deliveries_begun: u32,
    read: usize,
}

/// A message whose `to` is set, padded to about `size` bytes.
pub fn addressed(to: &str, size: usize) -> Vec<u8> {
    let mut bytes = vec![0x00, 0x53, 0x73, 0xc0, to.len() as u8 + 5, 3, 0x40, 0x40];
    to.write(&mut bytes);
    bytes.extend([0x00, 0x53, 0x75]);
    (&vec![7; size][..]).write(&mut bytes);
    bytes
}

impl Client {
    pub fn silent() -> Self {
        Self { reads: true, max_frame: usize::MAX, ..Self::default() }
    }

    pub fn new(max_frame: u32, window: u32, idle_time_out: Option<u32>) -> Self {
        let mut client = Self { window, max_frame: max_frame as usize, ..Self::silent() };
        client.outgoing.extend(AMQP_HEADER);
        client.say(Open { max_frame_size: Some(max_frame), idle_time_out, ..Open::default() });
        client.say(Begin { incoming_window: window, ..Begin::default() });
        client.frames_granted = window;
        client
    }

    pub fn say<'a>(&mut self, body: impl Into<Body<'a>>) {
        Frame::new(0, body).encode(&mut self.outgoing);
    }

    pub fn attach(&mut self, attach: Attach<'_>) -> usize {
        let handle = self.links.len();
        self.links.push(Link { receives: attach.is_receiver, ..Link::default() });
        self.say(Attach { handle: handle as u32, ..attach });
        handle
    }

    pub fn sender(&mut self, address: Option<&str>) -> usize {
        let mut target = Vec::new();
        Target { address, ..Target::default() }.write(&mut target);
        self.attach(Attach { target: Value::take(&mut &target[..]).ok(), ..Attach::default() })
    }

    pub fn receiver(&mut self, address: &str, credit: u32) -> usize {
        let source = Some(Source { address: Some(address), ..Source::default() });
        let link = self.attach(Attach { is_receiver: true, source, ..Attach::default() });
        self.flow(link, credit, false);
        link
    }

    pub fn flow(&mut self, link: usize, credit: u32, drain: bool) {
        let count = self.links[link].count;
        self.links[link].limit = self.links[link].limit.max(count + credit);
        let (handle, delivery_count, link_credit) = (Some(link as u32), Some(count), Some(credit));
        let flow = Flow { handle, delivery_count, link_credit, drain, ..self.session_flow() };
        self.say(flow);
    }

    pub fn reopen_window(&mut self) {
        let flow = self.session_flow();
        self.say(flow);
    }

    pub fn credit(&self, link: usize) -> u32 {
        self.links[link].limit.saturating_sub(self.links[link].count)
    }

    pub fn send(&mut self, link: usize, message: &[u8]) -> u32 {
        let delivery = self.begin(link);
        self.send_part(link, delivery, message, Transfer::default());
        delivery
    }

    pub fn begin(&mut self, link: usize) -> u32 {
        self.links[link].count += 1;
        self.next_delivery += 1;
        self.next_delivery - 1
    }

    /// `last` has the flags of the part's last frame.
    pub fn send_part(&mut self, link: usize, delivery: u32, bytes: &[u8], last: Transfer<'_>) {
        let frames = bytes.len().div_ceil(16_000).max(1);
        for index in 0..frames {
            let payload = &bytes[index * 16_000..bytes.len().min((index + 1) * 16_000)];
            let more = last.more || index + 1 < frames;
            let transfer =
                Transfer { handle: link as u32, delivery_id: Some(delivery), more, ..last.clone() };
            let mut frame = Vec::new();
            Frame { payload, ..Frame::new(0, transfer) }.encode(&mut frame);
            self.unsent.push_back(frame);
        }
        self.release_frames();
    }

    pub fn frames_held_back(&self) -> usize {
        self.unsent.len()
    }

    pub fn settle(&mut self, first: u32, state: &[u8]) {
        let state = Value::take(&mut &state[..]).ok();
        self.say(Disposition {
            is_receiver: true,
            first,
            settled: true,
            state,
            ..Default::default()
        });
    }

    /// Accepts and returns what has arrived whole.
    pub fn accept_all(&mut self, link: usize) -> Vec<Vec<u8>> {
        let inbox = std::mem::take(&mut self.links[link].inbox);
        inbox.iter().for_each(|(delivery, _)| self.settle(*delivery, ACCEPTED));
        inbox.into_iter().filter_map(|(_, message)| message).collect()
    }

    pub fn detach(&mut self, link: usize) {
        self.say(Detach { handle: link as u32, closed: true, error: None });
    }

    pub fn hear(&mut self, bytes: &[u8]) {
        let mut raw = std::mem::take(&mut self.raw);
        raw.extend(bytes);
        loop {
            if raw[self.read..].starts_with(b"AMQP") && raw.len() >= self.read + 8 {
                self.read += 8;
            } else if let Ok(Some(length)) = Frame::length(&raw[self.read..]) {
                assert!(length <= self.max_frame, "a frame of {length} bytes");
                self.obey(Frame::decode(&raw[self.read..][..length]).unwrap());
                self.read += length;
            } else {
                break;
            }
        }
        if self.read > 4096 {
            raw.drain(..std::mem::take(&mut self.read));
        }
        self.raw = raw;
        self.release_frames();
    }

    fn session_flow(&mut self) -> Flow<'static> {
        self.frames_granted = self.frames_received + self.window;
        Flow {
            next_incoming_id: Some(self.frames_received),
            incoming_window: self.window,
            next_outgoing_id: self.frames_sent,
            ..Flow::default()
        }
    }

    fn release_frames(&mut self) {
        while let Some(frame) = self.unsent.pop_front_if(|_| self.frames_sent < self.frames_allowed)
        {
            self.frames_sent += 1;
            self.outgoing.extend(frame);
        }
    }

    fn obey(&mut self, frame: Frame<'_>) {
        let condition = |error: Option<ErrorReport<'_>>| error.map(|it| it.condition.0.to_owned());
        match frame.body {
            Body::Empty => self.heartbeats += 1,
            Body::Begin(begin) => self.frames_allowed = begin.incoming_window,
            Body::Close(close) => self.closed = Some(condition(close.error).unwrap_or_default()),
            Body::Detach(it) => self.links[it.handle as usize].error = condition(it.error),
            Body::Attach(attach) if let Some(link) = self.links.get_mut(attach.handle as usize) => {
                link.address = attach.source.and_then(|source| source.address).map(str::to_owned);
            }
            Body::Flow(flow) => {
                self.frames_allowed = flow.next_incoming_id.unwrap() + flow.incoming_window;
                if let Some(link) = flow.handle.map(|handle| &mut self.links[handle as usize]) {
                    let count = flow.delivery_count.unwrap();
                    match link.receives {
                        true => link.count = count,
                        false => link.limit = count + flow.link_credit.unwrap(),
                    }
                }
            }
            Body::Disposition(it) => {
                for delivery in it.first..=it.last.unwrap_or(it.first) {
                    let state = it.state.map_or(vec![], |state| state.bytes().to_vec());
                    assert!(self.outcomes.insert(delivery, state).is_none(), "settled twice");
                }
            }
            Body::Transfer(transfer) => {
                self.frames_received += 1;
                assert!(self.frames_received <= self.frames_granted, "past the session's window");
                let link = &mut self.links[transfer.handle as usize];
                if link.partial.is_none() {
                    assert_eq!(transfer.delivery_id, Some(self.deliveries_begun), "out of order");
                    (link.count, self.deliveries_begun) =
                        (link.count + 1, self.deliveries_begun + 1);
                }
                assert!(link.count <= link.limit, "past the link's credit");
                link.settled = transfer.settled == Some(true);
                link.partial.get_or_insert_default().extend(frame.payload);
                if !transfer.more {
                    let message = link.partial.take().filter(|_| transfer.aborted != Some(true));
                    link.inbox.push_back((transfer.delivery_id.unwrap(), message));
                }
            }
            _ => {}
        }
    }
}
