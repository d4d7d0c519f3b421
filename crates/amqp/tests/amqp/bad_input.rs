//! Each breach closes its own connection or link, with the standard's error for it.

use selvedge_amqp::codec::*;
use selvedge_amqp::limits::{MAX_ADDRESSES, MAX_LINKS};
use selvedge_amqp::{Action, Mechanism};
use selvedge_model::ids::Address;

use crate::client::*;
use crate::fabric::Fabric;

/// Link 0 of the offender sends to a receiver that takes nothing, and link 1 to nobody.
#[track_caller]
fn closes_with(condition: &str, offend: impl FnOnce(&mut Client)) {
    let mut fabric = Fabric::new(1);
    fabric.receiver(0, "stalled", 0);
    let (receiver, sender) = (fabric.receiver(0, "q", 1), fabric.sender(0, Some("q")));
    let offender = fabric.sender(0, Some("stalled"));
    fabric[offender].sender(Some("nobody"));
    offend(&mut fabric[offender]);
    fabric.run();
    assert_eq!(fabric[offender].closed.as_deref(), Some(condition));
    fabric[sender].send(0, b"unharmed");
    fabric.run();
    assert_eq!(fabric[receiver].accept_all(0), [b"unharmed"]);
}

#[test]
fn malformed_frames() {
    let raw = |condition, bytes: &[u8]| closes_with(condition, |it| it.outgoing.extend(bytes));
    raw("amqp:connection:framing-error", &[0xff; 4]);
    raw("amqp:connection:framing-error", &[0, 0, 0, 7]);
    raw("amqp:connection:framing-error", &[0, 0, 0, 8, 9, 0, 0, 0]);
    raw("amqp:decode-error", &[0, 0, 0, 12, 2, 0, 0, 0, 0x00, 0x53, 0x99, 0x45]);
    raw("amqp:decode-error", &[0, 0, 0, 12, 2, 0, 0, 0, 0x00, 0x53, 0x14, 0x45]);
    raw("amqp:decode-error", &[&[0, 0, 0, 108, 2][..], &[0; 103]].concat());
}

#[test]
fn frames_out_of_place() {
    let transfer =
        |handle, id| Transfer { handle, delivery_id: id, more: true, ..Default::default() };
    closes_with("amqp:illegal-state", |it| it.say(Open::default()));
    closes_with("amqp:illegal-state", |it| it.say(Begin::default()));
    closes_with("amqp:illegal-state", |it| Frame::new(3, Flow::default()).encode(&mut it.outgoing));
    closes_with("amqp:connection:framing-error", |it| {
        Frame::new(256, Begin::default()).encode(&mut it.outgoing)
    });
    closes_with("amqp:connection:framing-error", |it| {
        it.say(Attach { handle: MAX_LINKS as u32, ..Default::default() })
    });
    closes_with("amqp:session:handle-in-use", |it| it.say(Attach::default()));
    closes_with("amqp:session:unattached-handle", |it| it.say(transfer(9, Some(0))));
    closes_with("amqp:link:transfer-limit-exceeded", |it| it.say(transfer(1, Some(0))));
    closes_with("amqp:invalid-field", |it| it.say(transfer(0, None)));
    closes_with("amqp:invalid-field", |it| (0..2).for_each(|id| it.say(transfer(0, Some(id)))));
    closes_with("amqp:session:window-violation", |it| {
        let frame = Frame { payload: &[0; 16_000], ..Frame::new(0, transfer(0, Some(0))) };
        (0..600).for_each(|_| frame.encode(&mut it.outgoing));
    });
}

#[test]
fn an_open_that_cannot_be_honoured() {
    for client in [Client::new(511, 1, None), Client::new(512, 1, Some(1))] {
        let mut fabric = Fabric::new(1);
        let client = fabric.add(0, "default", Mechanism::Anonymous, client);
        fabric.run();
        assert_eq!(fabric[client].closed.as_deref(), Some("amqp:invalid-field"));
    }
}

#[test]
fn only_the_listeners_own_mechanism_is_taken() {
    let attempt = |listener, first: &[u8], mechanism| {
        let mut client = Client::silent();
        client.outgoing.extend(first);
        client.say(SaslInit { mechanism: Symbol(mechanism), ..SaslInit::default() });
        client.outgoing.extend(AMQP_HEADER);
        client.say(Open::default());
        let mut fabric = Fabric::new(1);
        let client = fabric.add(0, "default", listener, client);
        fabric.run();
        assert!(fabric[client].raw.starts_with(SASL_HEADER));
        fabric.wait(6);
        fabric.is_connected(client)
    };
    assert!(attempt(Mechanism::External, SASL_HEADER, "EXTERNAL"));
    assert!(attempt(Mechanism::Anonymous, SASL_HEADER, "ANONYMOUS"));
    assert!(!attempt(Mechanism::External, SASL_HEADER, "ANONYMOUS"));
    assert!(!attempt(Mechanism::External, AMQP_HEADER, "EXTERNAL"));
    assert!(!attempt(Mechanism::Anonymous, SASL_HEADER, "PLAIN"));
    assert!(!attempt(Mechanism::Anonymous, b"AMQP\x00\x00\x09\x01", "ANONYMOUS"));
}

#[test]
fn a_refused_link_leaves_its_connection_open() {
    let mut fabric = Fabric::new(1);
    let client = fabric.sender(0, Some("$management"));
    fabric[client].receiver("_topo/0/hub/$management", 1);
    let target = Value::take(&mut &[0x00, 0x53, 0x30, 0x45][..]).ok();
    fabric[client].attach(Attach { target, ..Attach::default() });
    fabric[client].receiver(&"x".repeat(256), 1);
    fabric[client].receiver("", 1);
    fabric[client].receiver(&"x".repeat(255), 1);
    fabric.run();
    let errors: Vec<_> = fabric[client].links.iter().map(|link| link.error.as_deref()).collect();
    let (unoffered, invalid) = (Some("amqp:not-implemented"), Some("amqp:invalid-field"));
    assert_eq!(errors, [unoffered, unoffered, unoffered, invalid, invalid, None]);
    assert_eq!(fabric[client].closed, None);
}

#[test]
fn addresses_are_limited() {
    let mut fabric = Fabric::new(1);
    for first in (0..MAX_ADDRESSES).step_by(MAX_LINKS) {
        let client = fabric.connect(0);
        for number in first..first + MAX_LINKS {
            fabric[client].receiver(&number.to_string(), 0);
        }
    }
    fabric.run();
    let errors = ["one more", "7"].map(|address| {
        let client = fabric.receiver(0, address, 0);
        fabric[client].links[0].error.clone()
    });
    assert_eq!(errors, [Some("amqp:resource-limit-exceeded".to_owned()), None]);
}

#[test]
fn a_router_that_breaks_the_rules_of_a_trunk_loses_it() {
    let message = [1, 0, 0, 6, 0, 0, 0, 0, 0, 0];
    let past_its_credit = [message, message].concat();
    for bytes in [&past_its_credit[..], &[1, 0xff, 0xff, 0xff], &[2, 0, 0, 1, 0], &[99, 0, 0, 0]] {
        let mut fabric = Fabric::new(1);
        fabric.receiver(0, "q", 1);
        let trunk = fabric.routers[0].accept_trunk(&Address::amqp("default", "q")).unwrap();
        fabric.run();
        let router = &mut fabric.routers[0];
        router.trunk_receive(trunk, &[200, 0, 0, 1, 0]);
        assert_eq!(router.next_action(), None, "an optional record is skipped");
        router.trunk_receive(trunk, bytes);
        assert!(std::iter::from_fn(|| router.next_action()).any(|it| it == Action::Reset(trunk)));
    }
}
