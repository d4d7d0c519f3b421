//! The bytes of each frame. Released routers speak them, so nothing here may change.

use selvedge_link::Reason;
use selvedge_link::limits::{
    MAX_FEATURES, MAX_FRAME, MAX_HOPS, MAX_NODE_ID, MAX_PAGE_ENTRIES, MAX_PAGE_FRAME, MAX_TARGETS,
    MAX_TEXT,
};
use selvedge_link::wire::{
    Decoder, Frame, HEADER, Hello, Instance, Intent, Malformed, Open, Page, Piece, Target,
};
use selvedge_model::ids::Address;
use selvedge_model::policy::{Denial, Role, Stamp};

pub fn raw_frame(kind: u8, channel: u32, body: &[u8]) -> Vec<u8> {
    [&[kind], &(body.len() as u32).to_be_bytes()[1..], &channel.to_be_bytes(), body].concat()
}

fn instance(node: &str, boot: u64) -> Instance {
    Instance { node: node.into(), boot }
}

fn hello() -> Hello {
    Hello {
        version: 1,
        features: vec!["f".into()],
        sender: instance("a", 2),
        role: Role::Interior,
        connector: 3,
        cost: 4,
        max_age_millis: 3000,
    }
}

fn open(intent: Intent) -> Open {
    Open {
        caller: Default::default(),
        tail: Vec::new(),
        intent,
        opener: instance("a", 2),
        counter: 3,
        address: "web".into(),
        server: instance("b", 4),
        stamp: Stamp { tenant: Some("t".into()), gateway: true, person: None },
        path: vec!["h".into()],
    }
}

fn target() -> Target {
    Target { server: instance("b", 4), cost: 5 }
}

fn page() -> Page {
    Page {
        tail: Vec::new(),
        author: instance("h", 1),
        number: 2,
        sequence: 3,
        neighbours: vec![("i".into(), 6)],
        offers: vec![("web".into(), target())],
    }
}

/// Each frame beside its bytes in hex, field by field.
fn golden() -> Vec<(Frame, Vec<u8>)> {
    let (channel, web) = (7, || "web".into());
    let after_intent = "0161 0000000000000002 0000000000000003 00 03776562 \
                        0162 0000000000000004 0174 01 0001 0168";
    let resume = Intent::Resume { epoch: 8, received: 9 };
    let rows: [(Frame, &str); 21] = [
        (
            Frame::Hello(hello()),
            "01 000019 00000000 0001 0001 0166 0161 0000000000000002 01 0003 0004 00000bb8",
        ),
        (Frame::Goodbye("bye".into()), "02 000004 00000000 03627965"),
        (Frame::Ping(258), "03 000008 00000000 0000000000000102"),
        (Frame::Pong(258), "04 000008 00000000 0000000000000102"),
        (Frame::Offer(web(), true), "05 000006 00000000 00 03776562 01"),
        (Frame::Want(web(), false), "06 000006 00000000 00 03776562 00"),
        (
            Frame::Route(web(), Ok(vec![target()])),
            "07 000016 00000000 00 03776562 00 0001 0162 0000000000000004 00000005",
        ),
        (Frame::Route(web(), Err(Denial::NoListener)), "07 000008 00000000 00 03776562 85 0000"),
        (
            Frame::Page(page()),
            "08 000030 00000000 0168 0000000000000001 02 0000000000000003 0001 0169 00000006 \
             0001 00 03776562 0162 0000000000000004 00000005",
        ),
        (
            Frame::Open { channel, open: open(Intent::Dial) },
            &format!("10 000029 00000007 00 {after_intent}"),
        ),
        (
            Frame::Open { channel, open: open(resume) },
            &format!("10 000039 00000007 01 0000000000000008 0000000000000009 {after_intent}"),
        ),
        (
            Frame::Open { channel, open: open(Intent::Abandon) },
            &format!("10 000029 00000007 02 {after_intent}"),
        ),
        (Frame::Accept { channel, received: 9 }, "11 000008 00000007 0000000000000009"),
        (Frame::Finish { channel }, "13 000000 00000007"),
        (Frame::Credit { channel, bytes: 258 }, "14 000004 00000007 00000102"),
        (Frame::Release { channel, bytes: 258 }, "15 000004 00000007 00000102"),
        (Frame::Ack { channel, received: 9 }, "16 000008 00000007 0000000000000009"),
        (Frame::Close { channel, reason: Reason::Broken }, "17 000001 00000007 02"),
        (Frame::Leave { channel }, "18 000000 00000007"),
        (Frame::Left { channel, ticket: 9 }, "19 000008 00000007 0000000000000009"),
        (Frame::Enter { channel, ticket: 9 }, "1a 000008 00000007 0000000000000009"),
    ];
    rows.map(|(frame, text)| (frame, hex::decode(text.replace(' ', "")).expect("hex"))).into()
}

#[test]
fn a_caller_follows_the_person_and_is_read_whole_or_not_at_all() {
    use selvedge_link::{Caller, ClientAddresses};
    let [source, destination] = ["10.0.0.1:258", "[::2]:53"].map(|it| it.parse().unwrap());
    let addresses = Some(ClientAddresses { source, destination });
    let caller = Caller { protocol: selvedge_model::kinds::Protocol::Udp, addresses };
    let frame = |caller| Frame::Open { channel: 7, open: Open { caller, ..open(Intent::Dial) } };
    let (plain, full) = (encoded(&frame(Caller::default())), encoded(&frame(caller)));
    let added = "00 01 01 00 0a000001 0102 01 00000000000000000000000000000002 0035";
    assert_eq!(hex::encode(&full[plain.len()..]), added.replace(' ', ""));
    assert_eq!(one(&full), Ok(frame(caller)));
    for length in plain.len() + 2..full.len() {
        assert_eq!(one(&raw_frame(16, 7, &full[HEADER..length])), Err(Malformed::Truncated));
    }
}

fn encoded(frame: &Frame) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame.encode(&mut bytes);
    bytes
}

/// The frames, and the data of channel 7.
fn decoded<'a>(
    chunks: impl IntoIterator<Item = &'a [u8]>,
) -> Result<(Vec<Frame>, Vec<u8>), Malformed> {
    let (mut decoder, mut frames, mut data) = (Decoder::default(), Vec::new(), Vec::new());
    decoder.allow_pages();
    for mut chunk in chunks {
        while let Some(piece) = decoder.next(&mut chunk)? {
            match piece {
                Piece::Frame(frame) => frames.push(frame),
                Piece::Data { channel, bytes } => {
                    assert_eq!(channel, 7);
                    data.extend(bytes);
                }
            }
        }
        assert!(chunk.is_empty());
    }
    Ok((frames, data))
}

fn one(bytes: &[u8]) -> Result<Frame, Malformed> {
    decoded([bytes]).map(|(mut frames, _)| frames.pop().expect("a whole frame"))
}

#[test]
fn every_frame_has_its_released_bytes() {
    for (frame, bytes) in golden() {
        assert_eq!(hex::encode(encoded(&frame)), hex::encode(&bytes), "{frame:?}");
        assert_eq!(one(&bytes), Ok(frame));
    }
}

#[test]
fn every_reason_has_its_released_code() {
    use Denial::*;
    use Reason::*;
    #[rustfmt::skip]
    let reasons = [
        Done, Reset, Broken, Stale, NeverOpened, Forgotten, NoRoute, Busy, NoConnector,
        BackendRefused, NameNotResolved, TimedOut, NoLink, GraceExpired, Restarted, Withdrawn,
        TenantLimit, OutOfFiles, OtherProtocol,
    ];
    #[rustfmt::skip]
    let denials = [
        UnknownNode, RetiredKey, NotInterior, UnknownService, NotBackend, NoListener,
        NamespaceNotAllowed, NoPolicy, OtherTenant, NotClient, NoGrant, LoginEnded, NotNode,
    ];
    for (code, reason) in (0..).zip(reasons).chain((128..).zip(denials.map(Denied))) {
        let (frame, bytes) = (Frame::Close { channel: 7, reason }, raw_frame(23, 7, &[code]));
        assert_eq!(encoded(&frame), bytes);
        assert_eq!(one(&bytes), Ok(frame));
    }
    for unknown in [19, 127, 141, 255] {
        let reset = Frame::Close { channel: 7, reason: Reset };
        assert_eq!(one(&raw_frame(23, 7, &[unknown])), Ok(reset));
    }
}

#[test]
fn frames_come_out_the_same_wherever_the_bytes_are_cut() {
    let (mut bytes, mut expected) = (Vec::new(), (Vec::new(), Vec::new()));
    for (index, (frame, golden)) in golden().into_iter().enumerate() {
        let payload = vec![index as u8; index % 4];
        bytes.extend([raw_frame(18, 7, &payload), raw_frame(128, 0, &payload), golden].concat());
        expected.0.push(frame);
        expected.1.extend(payload);
    }
    for at in 1..bytes.len() {
        assert_eq!(decoded(<[_; 2]>::from(bytes.split_at(at))).as_ref(), Ok(&expected));
        assert_eq!(decoded(bytes.chunks(at)).as_ref(), Ok(&expected));
    }
}

#[test]
fn a_body_may_be_longer_than_its_fields_but_not_shorter() {
    for (frame, bytes) in golden() {
        let (kind, body) = (bytes[0], &bytes[HEADER..]);
        for length in 0..body.len() {
            assert_eq!(one(&raw_frame(kind, 7, &body[..length])), Err(Malformed::Truncated));
        }
        // In an open, the flags of a person, of UDP and of a client's addresses come first.
        let more: &[u8] = if matches!(frame, Frame::Open { .. }) { b"\0\0\0more" } else { b"more" };
        let mut longer = frame;
        if let Frame::Open { open: Open { tail, .. }, .. } | Frame::Page(Page { tail, .. }) =
            &mut longer
        {
            tail.extend(b"more");
            assert_eq!(encoded(&longer)[HEADER..], [body, more].concat());
        }
        assert_eq!(one(&raw_frame(kind, 7, &[body, more].concat())), Ok(longer));
    }
}

#[test]
fn a_length_over_the_limit_is_refused_from_the_header_alone() {
    let header = |kind, length| raw_frame(kind, 7, &vec![0; length])[..HEADER].to_vec();
    for (kind, limit) in [(1, MAX_FRAME), (18, MAX_FRAME), (128, MAX_FRAME), (8, MAX_PAGE_FRAME)] {
        assert!(decoded([&header(kind, limit)[..]]).is_ok());
        assert_eq!(decoded([&header(kind, limit + 1)[..]]), Err(Malformed::TooLong(limit + 1)));
    }
    let from_an_edge = Decoder::default().next(&mut &header(8, MAX_FRAME + 1)[..]).map(drop);
    assert_eq!(from_an_edge, Err(Malformed::TooLong(MAX_FRAME + 1)));
}

#[test]
fn the_largest_list_fits_its_frame_and_a_larger_one_is_refused() {
    let (id, text) = (&*"n".repeat(MAX_NODE_ID), &*"t".repeat(MAX_TEXT));
    let target = || Target { server: instance(id, 0), cost: 0 };
    let lists: [(usize, &dyn Fn(usize) -> Frame); 5] = [
        (MAX_FEATURES, &|n| Frame::Hello(Hello { features: vec![text.into(); n], ..hello() })),
        (MAX_TARGETS, &|n| Frame::Route(text.into(), Ok(vec![target(); n]))),
        (MAX_HOPS, &|n| {
            let open = Open { path: vec![id.into(); n], ..open(Intent::Dial) };
            Frame::Open { channel: 7, open }
        }),
        (MAX_PAGE_ENTRIES, &|n| {
            Frame::Page(Page { neighbours: vec![(id.into(), 0); n], ..page() })
        }),
        (MAX_PAGE_ENTRIES, &|n| {
            Frame::Page(Page { offers: vec![(text.into(), target()); n], ..page() })
        }),
    ];
    for (limit, frame) in lists {
        assert!(one(&encoded(&frame(limit))) == Ok(frame(limit)));
        assert_eq!(one(&encoded(&frame(limit + 1))), Err(Malformed::TooMany(limit + 1)));
    }
}

#[test]
fn names_that_are_not_valid_are_refused() {
    for id in ["", "line\nbreak", &"n".repeat(MAX_NODE_ID + 1)] {
        let frame = Frame::Hello(Hello { sender: instance(id, 0), ..hello() });
        assert_eq!(one(&encoded(&frame)), Err(Malformed::Invalid("node id")));
    }
    assert_eq!(one(&raw_frame(5, 0, &[0, 1, 0xff, 1])), Err(Malformed::Invalid("text")));
    assert_eq!(one(&raw_frame(5, 0, &[2, 1, b'a', 1])), Err(Malformed::Invalid("address space")));
    assert_eq!(one(&raw_frame(16, 7, &[3])), Err(Malformed::Invalid("intent")));
}

#[test]
fn no_address_can_pass_for_one_of_another_space_or_namespace() {
    let offer = Frame::Offer(Address::amqp("t", "q"), true);
    let (bytes, mut written) = (raw_frame(5, 0, b"\x01\x01t\x01q\x01"), Vec::new());
    offer.encode(&mut written);
    assert_eq!(written, bytes);
    assert!(one(&bytes).is_ok());
    for body in [&b"\x00\x04\0t\0q\x01"[..], b"\x01\x03t\0u\x01q\x01"] {
        assert_eq!(one(&raw_frame(5, 0, body)), Err(Malformed::Invalid("address space")));
    }
}
