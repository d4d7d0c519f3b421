//! An exchange that hears anything at all from two clients and from another router.
//!
//! Whatever the codec reads must mean the same when written again, whatever the exchange says must
//! be well formed, a bystander must stay connected, and nothing may be left once all have gone.

#![no_main]

use std::time::{Duration, Instant};

use libfuzzer_sys::fuzz_target;
use selvedge_amqp::codec::*;
use selvedge_amqp::{Action, ClientId, Exchange, Mechanism, TrunkId};
use selvedge_model::ids::Address;
use selvedge_model::router_config::AddressRule;

const ADDRESSES: [&str; 2] = ["q", "mc"];

/// Open, with handles 0-1 receiving, 2-3 sending and 4 on the anonymous relay.
fn connect(exchange: &mut Exchange, addresses: [&str; 2], now: Instant) -> ClientId {
    let mut bytes = AMQP_HEADER.to_vec();
    let mut say = |body: Body<'_>| Frame::new(0, body).encode(&mut bytes);
    say(Open { max_frame_size: Some(512), ..Open::default() }.into());
    say(Begin { incoming_window: 4, ..Begin::default() }.into());
    for handle in 0..5 {
        let address = (handle < 4).then(|| addresses[handle as usize % 2]);
        let mut target = Vec::new();
        Target { address, ..Target::default() }.write(&mut target);
        let source = Some(Source { address, ..Source::default() });
        let (is_receiver, target) = (handle < 2, Value::take(&mut &target[..]).ok());
        say(Attach { handle, is_receiver, source, target, ..Attach::default() }.into());
        let (handle, link_credit) = (Some(handle), Some(3));
        say(Flow { handle, link_credit, incoming_window: 4, ..Flow::default() }.into());
    }
    let id = exchange.connect(Ok("default".into()), Mechanism::Anonymous, now);
    exchange.receive(id, &bytes, now);
    exchange.settle(now);
    let greeting = exchange.output(id).len();
    exchange.sent(id, greeting, now);
    id
}

/// A performative whose fields are the values at the front of `rest`. This spares the fuzzer
/// finding the framing.
fn frame(code: u8, mut rest: &[u8]) -> Vec<u8> {
    let start = rest;
    let limit = usize::from(code / 9 % 12);
    let (mut ahead, mut count) = (rest, 0);
    while count < limit && Value::take(&mut ahead).is_ok() {
        (rest, count) = (ahead, count + 1);
    }
    let size = (start.len() - rest.len() + 1) as u8;
    let head = [2, 0, 0, 0, 0x00, 0x53, 0x10 + code % 9, 0xc0, size, count as u8];
    [&(start.len() as u32 + 14).to_be_bytes()[..], &head, start].concat()
}

fn check_round_trip(bytes: &[u8]) {
    if let Ok(frame) = Frame::decode(bytes) {
        let mut again = Vec::new();
        frame.encode(&mut again);
        assert_eq!(Frame::decode(&again), Ok(frame));
    }
}

fn settle(exchange: &mut Exchange, trunks: &mut Vec<TrunkId>, now: Instant) {
    exchange.settle(now);
    while let Some(action) = exchange.next_action() {
        match action {
            Action::Open(trunk, ..) => trunks.push(trunk),
            Action::Trunk(trunk) => {
                let count = exchange.trunk_output(trunk).len();
                exchange.trunk_sent(trunk, count);
            }
            _ => {}
        }
    }
}

fuzz_target!(|steps: Vec<(u8, u8, &[u8])>| {
    let mut now = Instant::now();
    let mut exchange = Exchange::new("me".into(), 0, now);
    exchange.set_rules(vec![AddressRule { prefix: "mc".into(), distribution: "multicast".into() }]);
    let bystander = connect(&mut exchange, ["own-1", "own-2"], now);
    let fresh = exchange.connect(Ok("default".into()), Mechanism::Anonymous, now);
    let clients =
        [connect(&mut exchange, ADDRESSES, now), connect(&mut exchange, ADDRESSES, now), fresh];
    let mut trunks = Vec::new();

    for (kind, code, bytes) in steps {
        let choice = usize::from(kind / 16);
        let (client, trunk) = (clients[choice % 3], trunks.get(choice).copied());
        let address = Address::amqp("default", ADDRESSES[choice % 2]);
        match (kind % 16, trunk) {
            (0, _) => exchange.receive(client, bytes, now),
            (1, _) => {
                check_round_trip(bytes);
                let _ = addressee(bytes);
            }
            (2, _) => trunks.extend(exchange.accept_trunk(&address)),
            (3, _) => exchange
                .set_servers(&address, (0..code % 3).map(|n| n.to_string().into()).collect()),
            (4, Some(trunk)) => exchange.trunk_receive(trunk, bytes),
            (5 | 6, Some(trunk)) => exchange
                .trunk_receive(trunk, &[&[code % 6, 0, 0, bytes.len() as u8], bytes].concat()),
            (7, Some(trunk)) if code % 2 == 0 => exchange.trunk_input_ended(trunk),
            (7, Some(trunk)) => exchange.remove_trunk(trunk),
            (8, _) => {
                now += Duration::from_secs(u64::from(code % 50));
                exchange.receive(bystander, &[0, 0, 0, 8, 2, 0, 0, 0], now);
            }
            (9 | 10, _) => {
                // Enough of these make a message that is passed on in chunks.
                let (handle, delivery_id) = (2 + u32::from(code % 3), Some(0));
                let (more, aborted) = (code & 4 != 0, Some(code & 24 == 24));
                let transfer =
                    Transfer { handle, delivery_id, more, aborted, ..Transfer::default() };
                let payload = if code < 128 { bytes } else { &[0; 16_000] };
                let mut frame = Vec::new();
                Frame { payload, ..Frame::new(0, transfer) }.encode(&mut frame);
                exchange.receive(client, &frame, now);
            }
            _ => {
                let frame = frame(code, bytes);
                check_round_trip(&frame);
                exchange.receive(client, &frame, now);
            }
        }
        settle(&mut exchange, &mut trunks, now);
        for client in &clients[..2] {
            let mut said = exchange.output(*client);
            let count = said.len();
            while let Some(length) = Frame::length(said).unwrap() {
                assert!(length <= 512);
                Frame::decode(said.split_off(..length).unwrap()).unwrap();
            }
            assert!(said.is_empty());
            exchange.sent(*client, count, now);
        }
    }

    assert!(!exchange.is_closed(bystander));
    clients.into_iter().chain([bystander]).for_each(|client| drop(exchange.remove_client(client)));
    for name in ADDRESSES {
        exchange.set_servers(&Address::amqp("default", name), Vec::new());
    }
    for _ in 0..3 {
        settle(&mut exchange, &mut trunks, now);
        trunks.drain(..).for_each(|trunk| exchange.remove_trunk(trunk));
        now += Duration::from_secs(61);
    }
    exchange.settle(now);
    assert!(exchange.is_empty());
});
