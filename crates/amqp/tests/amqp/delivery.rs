//! Who gets a message, and what its sender is told.

use selvedge_amqp::Mechanism;
use selvedge_amqp::codec::{Attach, Disposition, Source, Transfer, Value};

use crate::client::*;
use crate::fabric::Fabric;

#[test]
fn the_sender_learns_the_receivers_own_outcome_and_not_before() {
    let not_here: &[u8] = &[0x00, 0x53, 0x27, 0xc0, 0x03, 0x02, 0x42, 0x41];
    for far in [0, 1] {
        let mut fabric = Fabric::new(2);
        let (receiver, sender) = (fabric.receiver(far, "q", 10), fabric.sender(0, Some("q")));
        for state in [ACCEPTED, RELEASED, REJECTED, not_here, &[]] {
            let delivery = fabric[sender].send(0, b"not AMQP, and never decoded");
            fabric.run();
            assert!(!fabric[sender].outcomes.contains_key(&delivery));
            let (id, message) = fabric[receiver].links[0].inbox.pop_front().unwrap();
            assert_eq!(message.unwrap(), b"not AMQP, and never decoded");
            fabric[receiver].settle(id, state);
            fabric.run();
            assert_eq!(fabric[sender].outcomes[&delivery], state);
        }
    }
}

#[test]
fn a_receiver_that_settles_second_is_answered() {
    let mut fabric = Fabric::new(1);
    let (receiver, sender) = (fabric.receiver(0, "q", 1), fabric.sender(0, Some("q")));
    fabric[sender].send(0, b"m");
    fabric.run();
    let state = Value::take(&mut &*ACCEPTED).ok();
    fabric[receiver].say(Disposition { is_receiver: true, state, ..Disposition::default() });
    fabric.run();
    assert_eq!(
        (&fabric[sender].outcomes[&0][..], &fabric[receiver].outcomes[&0][..]),
        (ACCEPTED, ACCEPTED)
    );
}

#[test]
fn a_receiver_that_asks_for_settled_deliveries_gets_them() {
    let mut fabric = Fabric::new(2);
    let receiver = fabric.connect(1);
    let source = Some(Source { address: Some("q"), ..Source::default() });
    fabric[receiver].attach(Attach {
        is_receiver: true,
        snd_settle_mode: Some(1),
        source,
        ..Attach::default()
    });
    fabric[receiver].flow(0, 1, false);
    let sender = fabric.sender(0, Some("q"));
    fabric[sender].send(0, b"m");
    fabric.run();
    assert!(fabric[receiver].links[0].settled);
    assert_eq!(fabric[sender].outcomes[&0], ACCEPTED);
}

#[test]
fn equal_receivers_share_the_messages() {
    let mut fabric = Fabric::new(3);
    let receivers = [0, 1, 2].map(|router| fabric.receiver(router, "q", 100));
    let sender = fabric.sender(0, Some("q"));
    for _ in 0..30 {
        fabric[sender].send(0, b"m");
    }
    fabric.run();
    assert_eq!(receivers.map(|it| fabric[it].links[0].inbox.len()), [10; 3]);
}

#[test]
fn a_prefix_is_whole_words_and_the_longest_decides() {
    for (address, copies) in
        [("mc", 3), ("mc.a", 3), ("mc/a", 3), ("mcx", 1), ("a/mc", 1), ("mc.one.a", 1)]
    {
        let mut fabric = Fabric::new(2);
        let receivers = [0, 1, 1].map(|router| fabric.receiver(router, address, 1));
        let sender = fabric.sender(0, Some(address));
        fabric[sender].send(0, b"m");
        fabric.run();
        let received = receivers.map(|it| fabric[it].links[0].inbox.len());
        assert_eq!(received.iter().sum::<usize>(), copies, "{address}");
    }
}

#[test]
fn a_multicast_message_is_accepted_only_if_every_receiver_accepted_it() {
    let mut fabric = Fabric::new(2);
    let receivers = [0, 1].map(|router| fabric.receiver(router, "mc/a", 10));
    let sender = fabric.sender(0, Some("mc/a"));
    for (states, combined) in [
        ([ACCEPTED, ACCEPTED], ACCEPTED),
        ([RELEASED, RELEASED], RELEASED),
        ([ACCEPTED, REJECTED], REJECTED),
        ([ACCEPTED, RELEASED], FAILED),
    ] {
        let delivery = fabric[sender].send(0, b"m");
        for (receiver, state) in receivers.into_iter().zip(states) {
            fabric.run();
            assert!(!fabric[sender].outcomes.contains_key(&delivery));
            fabric[receiver].settle(delivery, state);
        }
        fabric.run();
        assert_eq!(fabric[sender].outcomes[&delivery], combined);
    }
}

#[test]
fn namespaces_do_not_meet() {
    let mut fabric = Fabric::new(1);
    let receiver = fabric.receiver(0, "mc/a", 10);
    let other = fabric.add(0, "tenant", Mechanism::Anonymous, Client::new(512, 100, None));
    let (named, relay) = (fabric[other].sender(Some("mc/a")), fabric[other].sender(None));
    fabric.run();
    fabric[other].send(relay, &addressed("mc/a", 1));
    fabric.wait(5);
    assert_eq!((fabric[other].credit(named), &fabric[other].outcomes[&0][..]), (0, RELEASED));
    assert!(fabric[receiver].links[0].inbox.is_empty());
}

#[test]
fn the_relay_reaches_a_dynamic_address_past_one_that_is_stuck() {
    let mut fabric = Fabric::new(2);
    fabric.receiver(1, "stuck", 0);
    let receiver = fabric.connect(1);
    let source = Some(Source { dynamic: true, ..Source::default() });
    fabric[receiver].attach(Attach { is_receiver: true, source, ..Attach::default() });
    fabric[receiver].flow(0, 1, false);
    let sender = fabric.sender(0, None);
    let reply = addressed(fabric[receiver].links[0].address.as_ref().unwrap(), 300_000);
    fabric[sender].send(0, &addressed("stuck", 1));
    fabric[sender].send(0, &reply);
    fabric.run();
    assert_eq!(fabric[receiver].accept_all(0), [reply]);
}

#[test]
fn the_relay_rejects_what_it_cannot_address_and_carries_on() {
    let mut fabric = Fabric::new(1);
    let (receiver, sender) = (fabric.receiver(0, "q", 1), fabric.sender(0, None));
    let endless_header = [&[0x00, 0x53, 0x72, 0xd1, 0x7f, 0, 0, 0][..], &[0; 200_000]].concat();
    for message in
        [b"junk".to_vec(), endless_header, addressed("$management", 1), addressed("q", 1)]
    {
        fabric[sender].send(0, &message);
    }
    fabric.run();
    assert!((0..3).all(|delivery| fabric[sender].outcomes[&delivery].starts_with(&REJECTED[..3])));
    assert_eq!(fabric[receiver].accept_all(0), [addressed("q", 1)]);
}

#[test]
fn an_abort_reaches_a_receiver_only_if_the_message_had_begun_to() {
    let mut fabric = Fabric::new(2);
    let (receiver, sender) = (fabric.receiver(1, "q", 10), fabric.sender(0, Some("q")));
    for size in [100, 500_000] {
        let delivery = fabric[sender].begin(0);
        fabric[sender].send_part(
            0,
            delivery,
            &vec![1; size],
            Transfer { more: true, ..Default::default() },
        );
        fabric.run();
        fabric[sender].send_part(
            0,
            delivery,
            &[],
            Transfer { aborted: Some(true), ..Default::default() },
        );
    }
    fabric[sender].send(0, b"whole");
    fabric.run();
    assert_eq!(fabric[receiver].links[0].inbox, [(0, None), (1, Some(b"whole".to_vec()))]);
    fabric[receiver].accept_all(0);
    fabric.run();
    assert_eq!(fabric[sender].outcomes.keys().collect::<Vec<_>>(), [&2]);
}
