//! A router whose peers say anything after a valid hello, while its own sockets come and go.
//!
//! It must not panic, spin or send a malformed frame, and must hold nothing once all have left.
//! Beside raw bytes, the input can ask for well-formed frames over a few names and channels,
//! because chance alone rarely gets as far as an open stream.

#![no_main]

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use libfuzzer_sys::fuzz_target;
use selvedge_link::limits::LINK_BUDGET;
use selvedge_link::wire::{Decoder, Frame, Hello, Instance, Intent, Open, Page, Target, VERSION};
use selvedge_link::{
    Access, Caller, Certified, ClientAddresses, Event, LinkKey, LinkSetup, Node, Reason, Settings,
    StreamKey,
};
use selvedge_model::ids::Address;
use selvedge_model::kinds::Protocol;
use selvedge_model::policy::{Denial, Pass, Role, Stamp};

/// The router itself, then its peers.
const NAMES: [&str; 5] = ["me", "a", "b", "c", "d"];
const ADDRESSES: [&str; 2] = ["x", "y"];
const GRACE: Duration = Duration::from_secs(30);
static ZEROS: [u8; 65_535] = [0; 65_535];

struct Rig {
    node: Node,
    settings: Settings,
    now: Instant,
    /// Each with a decoder for what the router sends on it.
    links: [Option<(LinkKey, Decoder)>; 4],
    dialling: Vec<StreamKey>,
    streams: Vec<StreamKey>,
}

impl Rig {
    fn new(role: Role) -> Self {
        let settings = Settings {
            role,
            access: Access::Open,
            serves: BTreeSet::from([ADDRESSES[0].into()]),
            listens: BTreeSet::from([ADDRESSES[1].into()]),
            max_age: Duration::from_secs(3),
            grace: GRACE,
            tenant_streams: 4,
        };
        let now = Instant::now();
        let node = Node::new(NAMES[0].into(), 0, settings.clone(), now);
        let (links, dialling, streams) = Default::default();
        let mut rig = Self { node, settings, now, links, dialling, streams };
        (0..rig.links.len()).for_each(|peer| rig.link(peer, 0));
        rig
    }

    /// An interior has two edges and two interiors for peers, and an edge has four upstreams.
    fn link(&mut self, peer: usize, boot: u64) {
        self.unlink(peer);
        let (setup, role) = match (self.settings.role, peer) {
            (Role::Interior, 0 | 1) => (LinkSetup::Accepted(Role::Edge), Role::Edge),
            _ => (LinkSetup::Dialled { connector: 0, cost: 1 }, Role::Interior),
        };
        let key = self.node.add_link(setup, Certified::of_node(None, "".into()), self.now);
        let mut decoder = Decoder::default();
        decoder.allow_pages();
        self.links[peer] = Some((key, decoder));
        let sender = Instance { node: NAMES[1 + peer].into(), boot };
        let (version, features) = (VERSION, Vec::new());
        let hello =
            Hello { version, features, sender, role, connector: 0, cost: 1, max_age_millis: 3000 };
        self.say(peer, &Frame::Hello(hello));
    }

    fn unlink(&mut self, peer: usize) {
        if let Some((key, _)) = self.links[peer].take() {
            self.node.remove_link(key, self.now);
        }
    }

    fn say(&mut self, peer: usize, frame: &Frame) {
        let mut bytes = Vec::new();
        frame.encode(&mut bytes);
        self.feed(peer, &bytes);
    }

    fn feed(&mut self, peer: usize, bytes: &[u8]) {
        if let Some((key, _)) = self.links[peer] {
            self.node.receive(key, bytes, self.now);
        }
    }

    fn read(&mut self, peer: usize, limit: usize) {
        let Some((key, decoder)) = &mut self.links[peer] else { return };
        let mut bytes = Vec::new();
        self.node.transmit(*key, self.now, limit, &mut bytes);
        let mut rest = &bytes[..];
        while decoder.next(&mut rest).expect("a router sends valid frames").is_some() {}
    }

    fn wait(&mut self, time: Duration) {
        self.now += time;
        self.node.handle_timeout(self.now);
    }

    fn settle(&mut self) {
        while !self.node.is_settled() {
            self.node.settle(self.now);
            while let Some(event) = self.node.next_event() {
                match event {
                    Event::Incoming(key, _) => self.dialling.push(key),
                    Event::LinkClosing(closing, _) => {
                        let is_it =
                            |link: &Option<_>| matches!(link, Some((key, _)) if *key == closing);
                        let peer = self.links.iter().position(is_it).expect("a link that is there");
                        self.read(peer, 1 << 20);
                        self.unlink(peer);
                    }
                    Event::LinkUp(_) | Event::LanesWanted(..) | Event::Stream(_) => {}
                }
            }
            while self.node.next_writable().is_some() {}
        }
        assert!(self.node.census().largest_budget <= LINK_BUDGET);
    }

    fn step(&mut self, input: &mut Unstructured) -> Result<()> {
        let peer = input.choose_index(self.links.len())?;
        match input.int_in_range(0..=13u8)? {
            0 => {
                let length = usize::from(input.arbitrary::<u8>()?).min(input.len());
                self.feed(peer, input.bytes(length)?);
            }
            1..=3 => self.say(peer, &frame(input)?),
            4 => {
                let ([high, low], channel) = (input.arbitrary()?, input.int_in_range(1..=6)?);
                self.feed(peer, &[18, 0, high, low, 0, 0, 0, channel]);
                self.feed(peer, &ZEROS[..usize::from(u16::from_be_bytes([high, low]))]);
            }
            5 => self.read(peer, 1 << input.int_in_range(0..=20)?),
            6 => self.link(peer, input.int_in_range(0..=1)?),
            7 => self.wait(Duration::from_millis(1 << input.int_in_range(0..=16)?)),
            8 => self.streams.extend(self.node.open(&address(input)?, caller(input)?, self.now)),
            9 => match (self.dialling.pop(), input.arbitrary()?) {
                (Some(key), true) => self.node.refuse(key, Reason::BackendRefused, self.now),
                (Some(key), false) => {
                    self.node.accept(key);
                    self.streams.push(key);
                }
                (None, _) => {}
            },
            10 => {
                self.settings.serves = BTreeSet::from([address(input)?]);
                self.settings.access = input.choose(&[Access::Open, Access::Missing])?.clone();
                self.node.configure(self.settings.clone(), self.now);
            }
            _ if self.streams.is_empty() => {}
            _ => self.use_stream(input)?,
        }
        Ok(())
    }

    fn use_stream(&mut self, input: &mut Unstructured) -> Result<()> {
        let index = input.choose_index(self.streams.len())?;
        let (key, most) = (self.streams[index], usize::from(input.arbitrary::<u16>()?));
        match input.int_in_range(0..=3u8)? {
            0 if input.arbitrary()? => _ = self.node.write_datagram(key, &ZEROS[..most]),
            0 => self.node.write(key, &ZEROS[..most.min(self.node.capacity(key))]),
            1 => {
                let readable: usize = self.node.readable(key).map(<[u8]>::len).sum();
                self.node.consume(key, most.min(readable), self.now);
            }
            2 => self.node.finish(key),
            _ => self.node.release(self.streams.swap_remove(index), self.now),
        }
        Ok(())
    }

    fn assert_nothing_is_left(mut self) {
        (0..self.links.len()).for_each(|peer| self.unlink(peer));
        for _ in 0..3 {
            for key in self.dialling.drain(..).chain(self.streams.drain(..)) {
                self.node.release(key, self.now);
            }
            self.settle();
            self.wait(GRACE);
        }
        let left = self.node.census();
        assert_eq!(left.ends + left.legs + left.held + left.retained + left.largest_budget, 0);
    }
}

fn frame(input: &mut Unstructured) -> Result<Frame> {
    let channel = input.int_in_range(1..=6)?;
    Ok(match input.int_in_range(0..=11u8)? {
        0 => Frame::Offer(address(input)?, input.arbitrary()?),
        1 => Frame::Want(address(input)?, input.arbitrary()?),
        2 => Frame::Route(address(input)?, Ok(list(input, target)?)),
        3 => Frame::Page(Page {
            tail: Vec::new(),
            author: instance(input)?,
            number: input.int_in_range(0..=1)?,
            sequence: number(input)?,
            neighbours: list(input, |input| Ok((instance(input)?.node, number(input)? as u32)))?,
            offers: list(input, |input| Ok((address(input)?, target(input)?)))?,
        }),
        4 => Frame::Open { channel, open: open(input)? },
        5 => Frame::Accept { channel, received: number(input)? },
        6 => Frame::Finish { channel },
        7 => Frame::Credit { channel, bytes: number(input)? as u32 },
        8 => Frame::Release { channel, bytes: number(input)? as u32 },
        9 => Frame::Ack { channel, received: number(input)? },
        10 => Frame::Pong(number(input)?),
        _ => {
            use Reason::*;
            let denied = Denied(Denial::NoListener);
            let reasons = [Done, Reset, Broken, Stale, NeverOpened, BackendRefused, denied];
            Frame::Close { channel, reason: *input.choose(&reasons)? }
        }
    })
}

fn open(input: &mut Unstructured) -> Result<Open> {
    Ok(Open {
        caller: caller(input)?,
        tail: list(input, |input| input.arbitrary())?,
        intent: match input.int_in_range(0..=2u8)? {
            0 => Intent::Dial,
            1 => Intent::Resume { epoch: number(input)?, received: number(input)? },
            _ => Intent::Abandon,
        },
        opener: instance(input)?,
        counter: number(input)?,
        address: address(input)?,
        server: instance(input)?,
        stamp: stamp(input)?,
        path: list(input, |input| Ok(instance(input)?.node))?,
    })
}

fn stamp(input: &mut Unstructured) -> Result<Stamp> {
    let pass = Pass {
        admin: input.arbitrary()?,
        grants: list(input, |input| Ok((*input.choose(&["g", "h"])?).into()))?,
    };
    Ok(Stamp {
        tenant: input.choose(&[None, Some("t"), Some("u")])?.map(Into::into),
        gateway: input.arbitrary()?,
        person: input.arbitrary::<bool>()?.then(|| pass.into()),
    })
}

fn caller(input: &mut Unstructured) -> Result<Caller> {
    let protocol = *input.choose(&[Protocol::Tcp, Protocol::Udp])?;
    let addresses: Option<_> = input.arbitrary()?;
    let addresses = addresses.map(|(source, destination)| ClientAddresses { source, destination });
    Ok(Caller { protocol, addresses })
}

fn number(input: &mut Unstructured) -> Result<u64> {
    input.choose(&[0, 1, 2, 3, 16_384, 1 << 24, u64::MAX - 1, u64::MAX]).copied()
}

fn target(input: &mut Unstructured) -> Result<Target> {
    Ok(Target { server: instance(input)?, cost: number(input)? as u32 })
}

fn instance(input: &mut Unstructured) -> Result<Instance> {
    Ok(Instance { node: (*input.choose(&NAMES)?).into(), boot: input.int_in_range(0..=1)? })
}

fn address(input: &mut Unstructured) -> Result<Address> {
    Ok((*input.choose(&ADDRESSES)?).into())
}

fn list<T>(
    input: &mut Unstructured,
    item: impl Fn(&mut Unstructured) -> Result<T>,
) -> Result<Vec<T>> {
    (0..input.int_in_range(0..=2u8)?).map(|_| item(input)).collect()
}

fuzz_target!(|bytes: &[u8]| {
    let Some((first, rest)) = bytes.split_first() else { return };
    let mut rig = Rig::new(if first % 2 == 0 { Role::Interior } else { Role::Edge });
    let mut input = Unstructured::new(rest);
    while !input.is_empty() && rig.step(&mut input).is_ok() {
        rig.settle();
    }
    rig.assert_nothing_is_left();
});
