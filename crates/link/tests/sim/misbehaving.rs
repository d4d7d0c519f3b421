//! A peer that breaks the rules loses its own link or stream. Each test runs beside an honest
//! stream through the same hub, which must not notice.

use selvedge_link::limits::{
    DEAD_AFTER, MAX_ADDRESSES, MAX_EDGE_LINK_STREAMS, MAX_FRAME, MAX_LINKS_PER_PEER,
    MAX_PAGE_ENTRIES, MAX_RETAINED, OPENING_WINDOW,
};
use selvedge_link::wire::{Frame, Hello, Instance, Intent, Malformed, Open, Page};
use selvedge_link::{LinkError, Reason};
use selvedge_model::policy::{Role, Stamp};

use crate::fixtures::{Sites, WEB, flowing, sites};
use crate::wire::raw_frame;
use crate::world::{Outcome, Puppet, Script, World, millis, seconds};

/// Served by the puppet `sink`, which takes streams and does nothing with them.
const SINK: &str = "sink";

struct Scene {
    world: World,
    sites: Sites,
    hub: usize,
    honest: [usize; 2],
    rogue: usize,
    sink: usize,
}

impl Scene {
    fn new(role: Role) -> Self {
        let (mut world, sites) = sites(1, Script::steady(2));
        let client = world.connect(sites.opener, WEB, Script::steady(2));
        world.run(millis(200));
        let honest = [client, world.backend_of(client)];
        let hub = sites.hubs[0];
        let (rogue, sink) = (world.puppet(hub, "rogue", role), world.puppet(hub, SINK, Role::Edge));
        world.say(sink, [Frame::Offer(SINK.into(), true)]);
        Self { world, sites, hub, honest, rogue, sink }
    }

    fn say(&mut self, frames: impl IntoIterator<Item = Frame>) {
        self.world.say(self.rogue, frames);
    }

    fn closed(&self) -> Option<&LinkError> {
        self.world.puppets[self.rogue].closed.as_ref()
    }

    fn last_heard(&self, puppet: usize) -> &Frame {
        self.world.puppets[puppet].heard.last().expect("it has heard a hello")
    }

    #[track_caller]
    fn assert_nobody_else_suffered(mut self) {
        for party in self.honest {
            assert_eq!(self.world.outcome(party, seconds(3)), Outcome::Clean);
            assert!(self.world.parties[party].longest_pause <= millis(110));
        }
        self.world.assert_nothing_left();
    }
}

fn dial(counter: u64) -> Open {
    Open {
        caller: Default::default(),
        tail: Vec::new(),
        intent: Intent::Dial,
        opener: Puppet::instance("rogue"),
        counter,
        address: SINK.into(),
        server: Puppet::instance(SINK),
        stamp: Stamp::default(),
        path: Vec::new(),
    }
}

fn open(channel: u32) -> Frame {
    Frame::Open { channel, open: dial(channel.into()) }
}

fn data(channel: u32, length: usize) -> Vec<u8> {
    raw_frame(18, channel, &vec![0; length])
}

fn bytes(frames: impl IntoIterator<Item = Frame>) -> Vec<u8> {
    let mut bytes = Vec::new();
    frames.into_iter().for_each(|frame| frame.encode(&mut bytes));
    bytes
}

fn page(author: &str, sequence: u64) -> Page {
    let author = Puppet::instance(author);
    Page {
        tail: Vec::new(),
        author,
        number: 0,
        sequence,
        neighbours: Vec::new(),
        offers: Vec::new(),
    }
}

#[test]
fn a_violation_closes_the_link_and_says_why() {
    let finish = || Frame::Finish { channel: 1 };
    let violations = [
        ("beyond its credit", [data(1, OPENING_WINDOW), data(1, 1)].concat()),
        ("after end of input", [bytes([finish()]), data(1, 1)].concat()),
        ("second end of input", bytes([finish(), finish()])),
        ("not its to use", bytes([open(1)])),
        ("not its to use", bytes([open(2)])),
        ("did not have", bytes([Frame::Release { channel: 1, bytes: u32::MAX }])),
        ("second hello", bytes([Frame::Hello(Puppet::hello("rogue", Role::Edge))])),
        ("role may not send", bytes([Frame::Page(page("rogue", 1))])),
        ("role may not send", bytes([Frame::Route(WEB.into(), Ok(Vec::new()))])),
        ("kind 99 is unknown", raw_frame(99, 0, &[])),
        ("over the limit", data(1, MAX_FRAME + 1)),
        ("ends early", raw_frame(3, 0, &[0])),
    ];
    for (words, violation) in violations {
        let mut scene = Scene::new(Role::Edge);
        scene.say([open(1)]);
        scene.world.say_bytes(scene.rogue, &violation);
        let goodbye = scene.last_heard(scene.rogue);
        assert!(matches!(goodbye, Frame::Goodbye(text) if text.contains(words)), "{goodbye:?}");
        assert!(scene.closed().is_some());
        scene.assert_nobody_else_suffered();
    }
}

#[test]
fn a_link_must_begin_with_a_fitting_hello_and_soon() {
    let mut scene = Scene::new(Role::Edge);
    let hello = |name, role| Frame::Hello(Puppet::hello(name, role));
    let version_0 = Hello { version: 0, ..Puppet::hello("new", Role::Edge) };
    for (first, error) in [
        (bytes([Frame::Ping(1)]), LinkError::Violation("a frame came before the hello")),
        (bytes([Frame::Hello(version_0)]), LinkError::Violation("there is no version 0")),
        (bytes([hello("new", Role::Interior)]), LinkError::WrongPort),
        (bytes([hello("hub-0", Role::Edge)]), LinkError::OwnId),
        (b"GET / HTTP/1.1\r\n".to_vec(), Malformed::UnknownKind(b'G').into()),
    ] {
        let puppet = scene.world.mute_puppet(scene.hub, "new", Role::Edge);
        scene.world.say_bytes(puppet, &first);
        assert_eq!(scene.world.puppets[puppet].closed, Some(error));
    }
    let dribbler = scene.world.mute_puppet(scene.hub, "new", Role::Edge);
    for byte in &bytes([hello("new", Role::Edge)])[..=DEAD_AFTER.as_secs() as usize] {
        scene.world.say_bytes(dribbler, &[*byte]);
        scene.world.run(seconds(1));
    }
    assert_eq!(scene.world.puppets[dribbler].closed, Some(LinkError::Silent));
    scene.assert_nobody_else_suffered();
}

#[test]
fn a_later_release_s_version_features_and_optional_frames_are_borne() {
    let mut scene = Scene::new(Role::Edge);
    scene.rogue = scene.world.mute_puppet(scene.hub, "later", Role::Edge);
    let hello = Puppet::hello("later", Role::Edge);
    scene.say([Frame::Hello(Hello { version: 7, features: vec!["novel".into()], ..hello })]);
    scene.world.say_bytes(scene.rogue, &raw_frame(200, 0, b"news"));
    scene.say([Frame::Ping(5)]);
    assert_eq!(scene.last_heard(scene.rogue), &Frame::Pong(5));
}

#[test]
fn the_late_hello_of_an_earlier_run_does_not_replace_the_present_one() {
    let (mut world, sites, _) = flowing(1);
    let ghost = world.mute_puppet(sites.hubs[0], "opener", Role::Edge);
    world.reset(sites.near[0]);
    world.run(seconds(2));
    world.say(ghost, [Frame::Hello(Puppet::hello("opener", Role::Edge))]);
    assert_eq!(world.puppets[ghost].closed, Some(LinkError::Replaced));
    world.assert_all_complete();
}

#[test]
fn frames_for_channels_that_are_not_there_are_dropped() {
    let mut scene = Scene::new(Role::Edge);
    // The honest stream has channel 3 on the opener's link, and 2 on the server's.
    for channel in [0, 2, 3, u32::MAX] {
        scene.world.say_bytes(scene.rogue, &data(channel, MAX_FRAME));
        scene.say([
            Frame::Accept { channel, received: 1 },
            Frame::Finish { channel },
            Frame::Credit { channel, bytes: u32::MAX },
            Frame::Release { channel, bytes: u32::MAX },
            Frame::Ack { channel, received: u64::MAX },
            Frame::Close { channel, reason: Reason::Reset },
        ]);
    }
    assert_eq!(scene.closed(), None);
    scene.assert_nobody_else_suffered();
}

#[test]
fn an_edge_cannot_resume_or_abandon_another_s_stream() {
    let mut scene = Scene::new(Role::Edge);
    let victim = scene.world.tap.opens[0].clone();
    for (channel, intent) in [(1, Intent::Resume { epoch: 9, received: 0 }), (3, Intent::Abandon)] {
        scene.say([Frame::Open { channel, open: Open { intent, ..victim.clone() } }]);
    }
    scene.world.run(millis(10));
    let refusal = Frame::Close { channel: 1, reason: Reason::NeverOpened };
    assert!(scene.world.puppets[scene.rogue].heard.contains(&refusal));
    scene.assert_nobody_else_suffered();
}

#[test]
fn a_server_s_lies_reset_its_stream_and_no_link_on_the_way() {
    let accept = |received| Frame::Accept { channel: 2, received };
    for lie in [
        bytes([accept(1 << 40)]),
        bytes([accept(0), accept(0)]),
        bytes([accept(0), Frame::Ack { channel: 2, received: u64::MAX }]),
        bytes([accept(0), Frame::Close { channel: 2, reason: Reason::Done }]),
        data(2, 10),
    ] {
        let mut scene = Scene::new(Role::Edge);
        let client = scene.world.connect(scene.sites.opener, SINK, Script::BRIEF);
        scene.world.run(millis(20));
        scene.world.say_bytes(scene.sink, &lie);
        assert_eq!(scene.world.outcome(client, millis(20)), Outcome::Failed(Reason::Reset));
        scene.assert_nobody_else_suffered();
    }
}

#[test]
fn a_server_that_gives_credit_and_never_acknowledges_stops_its_sender() {
    let mut scene = Scene::new(Role::Edge);
    let client = scene.world.connect(scene.sites.opener, SINK, Script::sending(1 << 40));
    scene.world.run(millis(20));
    let (accept, channel) = (Frame::Accept { channel: 2, received: 0 }, 2);
    scene.world.say(scene.sink, [accept, Frame::Credit { channel, bytes: u32::MAX }]);
    scene.world.run(seconds(2));
    assert_eq!(scene.world.parties[client].sent, MAX_RETAINED);
    scene.assert_nobody_else_suffered();
}

#[test]
fn an_open_that_has_been_here_before_is_refused() {
    let mut scene = Scene::new(Role::Interior);
    scene.say([Frame::Open { channel: 1, open: Open { path: vec!["hub-0".into()], ..dial(1) } }]);
    let refusal = Frame::Close { channel: 1, reason: Reason::NoRoute };
    assert_eq!(scene.last_heard(scene.rogue), &refusal);
}

#[test]
fn opens_past_the_limit_are_refused() {
    let mut scene = Scene::new(Role::Edge);
    let limit = MAX_EDGE_LINK_STREAMS as u32;
    scene.say((0..=limit).map(|index| open(2 * index + 1)));
    let refusal = Frame::Close { channel: 2 * limit + 1, reason: Reason::Busy };
    assert_eq!(scene.last_heard(scene.rogue), &refusal);
    assert_eq!(scene.world.routers[scene.hub].census().transits, 1 + MAX_EDGE_LINK_STREAMS);
    scene.say([Frame::Goodbye(String::new())]);
    scene.assert_nobody_else_suffered();
}

#[test]
#[ignore = "needs a quarter of a minute, for two million frames"]
fn a_peer_that_keeps_asking_and_reads_no_refusal_is_dropped() {
    let mut scene = Scene::new(Role::Edge);
    scene.world.puppets[scene.rogue].reads = false;
    let open = Open { address: "unserved".into(), ..dial(1) };
    let flood = bytes([Frame::Open { channel: 1, open }]).repeat(100_000);
    for _ in 0..20 {
        scene.world.say_bytes(scene.rogue, &flood);
    }
    assert_eq!(scene.closed(), Some(&LinkError::Limit("unread control frames")));
    scene.assert_nobody_else_suffered();
}

#[test]
fn repeated_questions_from_a_peer_that_does_not_read_cost_no_memory() {
    let mut scene = Scene::new(Role::Edge);
    scene.say([open(1)]);
    scene.world.puppets[scene.rogue].reads = false;
    let heard = scene.world.puppets[scene.rogue].heard.len();
    for round in 0..1000 {
        scene.say([Frame::Ping(round), Frame::Want(WEB.into(), true)]);
        scene.world.say(scene.sink, [Frame::Ack { channel: 2, received: round }]);
    }
    scene.world.puppets[scene.rogue].reads = true;
    scene.say([]);
    assert_eq!(scene.world.puppets[scene.rogue].heard.len(), heard + 3);
}

#[test]
fn too_many_addresses_close_the_link_and_leave_none_behind() {
    for frame in [Frame::Offer, Frame::Want] {
        let mut scene = Scene::new(Role::Edge);
        let before = scene.world.routers[scene.hub].census().addresses;
        scene.say((0..=MAX_ADDRESSES).map(|index| frame(index.to_string().into(), true)));
        assert_eq!(scene.closed(), Some(&LinkError::Limit("addresses on one link")));
        assert_eq!(scene.world.routers[scene.hub].census().addresses, before);
        scene.assert_nobody_else_suffered();
    }
}

#[test]
fn too_many_links_are_refused() {
    let mut scene = Scene::new(Role::Edge);
    for connector in 1..=MAX_LINKS_PER_PEER as u16 {
        assert_eq!(scene.closed(), None);
        scene.rogue = scene.world.mute_puppet(scene.hub, "rogue", Role::Edge);
        scene.say([Frame::Hello(Hello { connector, ..Puppet::hello("rogue", Role::Edge) })]);
    }
    assert_eq!(scene.closed(), Some(&LinkError::Limit("links between two routers")));
}

#[test]
fn too_much_link_state_closes_the_link() {
    let mut scene = Scene::new(Role::Interior);
    scene.world.puppets[scene.rogue].reads = false;
    let neighbours = vec![("n".into(), 1); MAX_PAGE_ENTRIES];
    let mut page = bytes([Frame::Page(Page { neighbours, ..page("000", 1) })]);
    for author in 0..520 {
        page[9..12].copy_from_slice(format!("{author:03}").as_bytes());
        scene.world.say_bytes(scene.rogue, &page);
    }
    assert_eq!(scene.closed(), Some(&LinkError::Limit("link-state entries")));
    scene.assert_nobody_else_suffered();
}

#[test]
fn a_page_in_the_router_s_name_is_outbid_unless_that_would_never_end() {
    let mut scene = Scene::new(Role::Interior);
    let forged = |sequence| {
        let author = Instance { node: "hub-0".into(), boot: u64::MAX };
        Frame::Page(Page { author, ..page("hub-0", sequence) })
    };
    scene.say([forged(50)]);
    let answer = scene.last_heard(scene.rogue).clone();
    assert!(matches!(&answer, Frame::Page(page) if page.sequence == 51), "{answer:?}");
    scene.say([forged(u64::MAX)]);
    assert_eq!(scene.last_heard(scene.rogue), &answer);
}
