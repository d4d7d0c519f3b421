//! Whatever `fe2o3-amqp-types` writes, the codec reads; and what it writes back, that crate reads.

use fe2o3_amqp_types::definitions::{self as defs, ErrorCondition, Fields, Handle, Role};
use fe2o3_amqp_types::messaging::message::__private::Serializable;
use fe2o3_amqp_types::messaging::{self, DeliveryState, Message};
use fe2o3_amqp_types::performatives::{self as theirs, Performative};
use proptest::collection::vec;
use proptest::option::of as maybe;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use selvedge_amqp::codec::{Body, Frame, Malformed, Value, addressee};
use selvedge_amqp::limits::MAX_DEPTH;
use serde_amqp::Value as Their;
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;
use serde_amqp::primitives::{Array, Symbol, Timestamp};

/// Small ones have encodings of their own.
fn number() -> impl Strategy<Value = u32> {
    prop_oneof![0..3u32, 250..260u32, any::<u32>()]
}

fn text() -> impl Strategy<Value = String> {
    prop_oneof![4 => "\\PC{0,12}", 1 => "[a-z]{250,260}"]
}

fn symbols() -> impl Strategy<Value = Option<Array<Symbol>>> {
    maybe(vec("[a-z:-]{1,12}".prop_map(Symbol::from), 1..4).prop_map(Array::from))
}

fn value() -> impl Strategy<Value = Their> {
    let leaf = prop_oneof![
        Just(Their::Null),
        any::<bool>().prop_map(Their::Bool),
        any::<u8>().prop_map(Their::Ubyte),
        any::<i16>().prop_map(Their::Short),
        number().prop_map(Their::Uint),
        any::<i64>().prop_map(Their::Long),
        any::<char>().prop_map(Their::Char),
        (-1e9..1e9f64).prop_map(|number| Their::Double(number.into())),
        any::<i64>().prop_map(|millis| Their::Timestamp(Timestamp::from_milliseconds(millis))),
        any::<[u8; 16]>().prop_map(|bytes| Their::Uuid(bytes.into())),
        vec(any::<u8>(), 0..300).prop_map(|bytes| Their::Binary(bytes.into())),
        text().prop_map(Their::String),
        vec(any::<i64>().prop_map(Their::Long), 1..4).prop_map(|all| Their::Array(all.into())),
        // ASCII only: in an array, serde_amqp gives a string's length in characters.
        vec("[a-z]{0,9}".prop_map(Their::String), 1..4).prop_map(|all| Their::Array(all.into())),
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        let described = |(code, value): (u32, Their)| {
            Their::Described(Box::new(Described {
                descriptor: Descriptor::Code(code.into()),
                value,
            }))
        };
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Their::List),
            vec((text().prop_map(Their::String), inner), 0..3)
                .prop_map(|pairs| Their::Map(pairs.into_iter().collect())),
            (number(), text().prop_map(Their::String)).prop_map(described),
        ]
    })
}

fn fields() -> impl Strategy<Value = Option<Fields>> {
    let pairs = vec(("[a-z]{1,8}".prop_map(Symbol::from), value()), 0..3);
    maybe(pairs.prop_map(|pairs| pairs.into_iter().collect()))
}

fn error() -> impl Strategy<Value = Option<defs::Error>> {
    maybe(("x:[a-z]{1,8}", maybe(text()), fields()).prop_map(|(name, description, info)| {
        defs::Error::new(ErrorCondition::Custom(name.into()), description, info)
    }))
}

fn state() -> impl Strategy<Value = Option<DeliveryState>> {
    maybe(prop_oneof![
        Just(DeliveryState::Accepted(messaging::Accepted {})),
        Just(DeliveryState::Released(messaging::Released {})),
        error().prop_map(|error| DeliveryState::Rejected(messaging::Rejected { error })),
        (any::<[Option<bool>; 2]>(), fields()).prop_map(|([failed, here], annotations)| {
            DeliveryState::Modified(messaging::Modified {
                delivery_failed: failed,
                undeliverable_here: here,
                message_annotations: annotations,
            })
        }),
    ])
}

fn role(is_receiver: bool) -> Role {
    if is_receiver { Role::Receiver } else { Role::Sender }
}

prop_compose! {
    fn open()(
        container_id in text(), hostname in maybe(text()), size in number(), channels: u16,
        idle_time_out in maybe(number()), offered in symbols(), desired in symbols(), properties in fields(),
    ) -> Performative {
        Performative::Open(theirs::Open {
            container_id, hostname, max_frame_size: size.into(), channel_max: channels.into(),
            idle_time_out, outgoing_locales: None, incoming_locales: None,
            offered_capabilities: offered, desired_capabilities: desired, properties,
        })
    }
}

prop_compose! {
    fn begin()(
        remote_channel: Option<u16>, n in [number(), number(), number(), number()],
        offered in symbols(), properties in fields(),
    ) -> Performative {
        Performative::Begin(theirs::Begin {
            remote_channel, next_outgoing_id: n[0], incoming_window: n[1], outgoing_window: n[2],
            handle_max: Handle(n[3]), offered_capabilities: offered, desired_capabilities: None, properties,
        })
    }
}

prop_compose! {
    fn attach()(
        name in text(), handle in number(), flags: [bool; 6], from in maybe(text()), to in maybe(text()),
        count in maybe(number()), max_message_size: Option<u64>, capabilities in symbols(), properties in fields(),
    ) -> Performative {
        let source = messaging::Source { address: from, dynamic: flags[0], capabilities, ..Default::default() };
        let target = messaging::Target { address: to, dynamic: flags[1], ..Default::default() };
        Performative::Attach(theirs::Attach {
            name, handle: Handle(handle), role: role(flags[2]),
            snd_settle_mode: if flags[3] { defs::SenderSettleMode::Settled } else { Default::default() },
            rcv_settle_mode: if flags[3] { defs::ReceiverSettleMode::Second } else { Default::default() },
            source: flags[4].then(|| Box::new(source)), target: flags[5].then(|| Box::new(target.into())),
            unsettled: None, incomplete_unsettled: false, initial_delivery_count: count, max_message_size,
            offered_capabilities: None, desired_capabilities: None, properties,
        })
    }
}

prop_compose! {
    fn flow()(
        n in [number(), number(), number()], some in vec(maybe(number()), 5), drain: bool, echo: bool,
        properties in fields(),
    ) -> Performative {
        Performative::Flow(theirs::Flow {
            next_incoming_id: some[0], incoming_window: n[0], next_outgoing_id: n[1], outgoing_window: n[2],
            handle: some[1].map(Handle), delivery_count: some[2], link_credit: some[3], available: some[4],
            drain, echo, properties,
        })
    }
}

prop_compose! {
    fn transfer()(
        handle in number(), delivery_id in maybe(number()), tag in maybe(vec(any::<u8>(), 0..32)),
        message_format in maybe(number()), settled: Option<bool>, flags: [bool; 4], state in state(),
    ) -> Performative {
        Performative::Transfer(theirs::Transfer {
            handle: Handle(handle), delivery_id, delivery_tag: tag.map(Into::into), message_format, settled,
            more: flags[0], rcv_settle_mode: None, state, resume: flags[1], aborted: flags[2], batchable: flags[3],
        })
    }
}

fn performative() -> impl Strategy<Value = Performative> {
    let disposition = (number(), maybe(number()), any::<[bool; 3]>(), state());
    let disposition =
        disposition.prop_map(|(first, last, [receiver, settled, batchable], state)| {
            theirs::Disposition { role: role(receiver), first, last, settled, state, batchable }
        });
    let detach = (number(), any::<bool>(), error()).prop_map(|(handle, closed, error)| {
        theirs::Detach { handle: Handle(handle), closed, error }
    });
    prop_oneof![
        open().boxed(),
        begin().boxed(),
        attach().boxed(),
        flow().boxed(),
        transfer().boxed(),
        disposition.prop_map(Performative::Disposition).boxed(),
        detach.prop_map(Performative::Detach).boxed(),
        error().prop_map(|error| Performative::End(theirs::End { error })).boxed(),
        error().prop_map(|error| Performative::Close(theirs::Close { error })).boxed(),
    ]
}

fn framed(performative: &Performative) -> Vec<u8> {
    let body = serde_amqp::to_vec(performative).unwrap();
    [&(body.len() as u32 + 8).to_be_bytes()[..], &[2, 0, 0, 7], &body].concat()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(512)
    })]

    #[test]
    fn performatives_survive_being_read_and_written(performative in performative()) {
        let bytes = framed(&performative);
        let frame = Frame::decode(&bytes).unwrap();
        // Fields in the wrong order would survive the round trip, so the busy ones are compared.
        match (&frame.body, &performative) {
            (Body::Flow(ours), Performative::Flow(theirs)) => prop_assert_eq!(
                (ours.incoming_window, ours.delivery_count, ours.link_credit, ours.drain, ours.echo),
                (theirs.incoming_window, theirs.delivery_count, theirs.link_credit, theirs.drain, theirs.echo)
            ),
            (Body::Transfer(ours), Performative::Transfer(theirs)) => prop_assert_eq!(
                (ours.delivery_id, ours.settled, ours.more, ours.aborted == Some(true)),
                (theirs.delivery_id, theirs.settled, theirs.more, theirs.aborted)
            ),
            _ => {}
        }
        let mut again = Vec::new();
        frame.encode(&mut again);
        prop_assert_eq!(&again[..8], [&(again.len() as u32).to_be_bytes()[..], &bytes[4..8]].concat());
        let back: Performative = serde_amqp::from_slice(&again[8..]).unwrap();
        prop_assert_eq!(format!("{back:?}"), format!("{performative:?}"));
    }

    #[test]
    fn a_value_ends_where_its_writer_ended_it(value in value(), after: [u8; 3]) {
        let bytes = serde_amqp::to_vec(&value).unwrap();
        let followed = [&bytes[..], &after].concat();
        prop_assert_eq!(Value::take(&mut &followed[..]).map(Value::bytes), Ok(&bytes[..]));
        prop_assert_eq!(Value::take(&mut &bytes[..bytes.len() - 1]), Err(Malformed::Truncated));
    }

    #[test]
    fn a_damaged_frame_is_refused_or_means_the_same_when_written_again(
        performative in performative(), damage in vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let mut bytes = framed(&performative);
        damage.into_iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = byte);
        if let Ok(frame) = Frame::decode(&bytes) {
            let mut again = Vec::new();
            frame.encode(&mut again);
            prop_assert_eq!(Frame::decode(&again), Ok(frame));
        }
    }

    #[test]
    fn the_addressee_is_found_or_more_is_asked_for(
        to in maybe(text()), has_header: bool, note in maybe(value()), cut: prop::sample::Index,
    ) {
        let annotations = note.map(|note| messaging::MessageAnnotations::builder().insert("x-a", note).build());
        let message = Message::builder()
            .header(has_header.then(|| messaging::Header::builder().durable(true).build()))
            .message_annotations(annotations)
            .properties(to.clone().map(|to| messaging::Properties::builder().message_id(7u64).to(to).build()))
            .value("body")
            .build();
        let bytes = serde_amqp::to_vec(&Serializable(message)).unwrap();
        prop_assert_eq!(addressee(&bytes), Ok(to.as_deref()));
        let early = addressee(&bytes[..cut.index(bytes.len())]);
        prop_assert!(early == Ok(to.as_deref()) || early == Err(Malformed::Truncated), "{early:?}");
    }
}

#[test]
fn nesting_is_limited() {
    let nested = |depth| (0..depth).fold(Their::Null, |inner, _| Their::List(vec![inner]));
    let take = |depth| Value::take(&mut &serde_amqp::to_vec(&nested(depth)).unwrap()[..]).err();
    assert_eq!(take(MAX_DEPTH), None);
    assert_eq!(take(MAX_DEPTH + 1), Some(Malformed::TooDeep));
    assert_eq!(Value::take(&mut &[0; 16_000][..]), Err(Malformed::TooDeep));
}

#[test]
fn declared_sizes_and_counts_cost_nothing() {
    let huge_binary = [0xb0, 0xff, 0xff, 0xff, 0xff, 1];
    let huge_list = [0xd0, 0, 0, 0, 5, 0xff, 0xff, 0xff, 0xff, 0x40];
    let huge_array_of_nulls = [0xf0, 0, 0, 0, 5, 0xff, 0xff, 0xff, 0xff, 0x40];
    assert_eq!(Value::take(&mut &huge_binary[..]), Err(Malformed::Truncated));
    assert_eq!(Value::take(&mut &huge_list[..]), Err(Malformed::Truncated));
    assert!(Value::take(&mut &huge_array_of_nulls[..]).is_ok());
}

#[test]
fn a_descriptor_may_be_a_symbol() {
    let frame =
        [&[0, 0, 0, 27, 2, 0, 0, 0, 0x00, 0xa3, 15][..], b"amqp:close:list", &[0x45]].concat();
    assert_eq!(Frame::decode(&frame).unwrap().body, Body::Close(Default::default()));
}
