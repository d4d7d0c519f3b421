//! Credit, windows, and what a slow party does to the others.

use selvedge_amqp::Mechanism;
use selvedge_amqp::codec::{Flow, Transfer};
use selvedge_amqp::limits::{MAX_OUTPUT, NAMESPACE_BUDGET, SESSION_BUDGET};

use crate::client::*;
use crate::fabric::Fabric;

#[test]
fn a_sender_has_credit_only_while_a_receiver_exists() {
    let mut fabric = Fabric::new(2);
    let sender = fabric.sender(0, Some("q"));
    assert_eq!(fabric[sender].credit(0), 0);
    let receiver = fabric.receiver(1, "q", 0);
    assert!(fabric[sender].credit(0) > 0);
    fabric[receiver].detach(0);
    fabric.run();
    assert_eq!(fabric[sender].credit(0), 0);

    // It may have been on its way when the credit was taken back.
    fabric[sender].send(0, b"late");
    fabric.run();
    assert_eq!((&fabric[sender].outcomes[&0][..], &fabric[sender].closed), (RELEASED, &None));
}

#[test]
fn a_sender_that_had_to_wait_once_does_not_wait_again() {
    let mut fabric = Fabric::new(2);
    let (receiver, sender) = (fabric.receiver(1, "q", 0), fabric.sender(0, Some("q")));
    fabric[sender].send(0, b"a");
    fabric.run();
    fabric[receiver].flow(0, 2, false);
    fabric.run();
    fabric[sender].send(0, b"b");
    fabric.run();
    assert_eq!(fabric[receiver].accept_all(0), [b"a", b"b"]);
}

#[test]
fn a_stalled_receiver_is_sent_no_more_than_its_credit() {
    let mut fabric = Fabric::new(3);
    let (stalled, sender) = (fabric.receiver(1, "q", 2), fabric.sender(0, Some("q")));
    for _ in 0..20 {
        fabric[sender].send(0, b"m");
    }
    fabric.run();
    let fast = fabric.receiver(2, "q", 100);
    assert_eq!([stalled, fast].map(|it| fabric[it].links[0].inbox.len()), [2, 18]);
}

#[test]
fn a_distant_sender_takes_turns_with_a_near_one() {
    let mut fabric = Fabric::new(2);
    let receiver = fabric.receiver(0, "q", 0);
    for router in [0, 1] {
        let sender = fabric.sender(router, Some("q"));
        for _ in 0..20 {
            fabric[sender].send(0, &[router as u8]);
        }
    }
    for _ in 0..20 {
        fabric[receiver].flow(0, 1, false);
        fabric.run();
    }
    let distant = fabric[receiver].accept_all(0).iter().filter(|message| message[0] == 1).count();
    assert!((6..=10).contains(&distant), "{distant} of 20");
}

#[test]
fn a_drain_takes_what_is_at_hand_and_a_poller_gets_distant_messages() {
    for (router, polls) in [(0, 1), (1, 2)] {
        let mut fabric = Fabric::new(2);
        let (receiver, sender) = (fabric.receiver(router, "q", 0), fabric.sender(0, Some("q")));
        fabric[sender].send(0, b"a");
        fabric[sender].send(0, b"b");
        for _ in 0..polls {
            fabric.run();
            fabric[receiver].flow(0, 5, true);
            fabric.run();
            assert_eq!(fabric[receiver].credit(0), 0);
        }
        assert_eq!(fabric[receiver].accept_all(0), [b"a", b"b"]);
    }
}

#[test]
fn a_long_message_waits_at_its_sender_while_its_receiver_does_not_read() {
    let mut fabric = Fabric::new(2);
    let (receiver, sender) = (fabric.receiver(1, "q", 1), fabric.sender(0, Some("q")));
    fabric[receiver].reads = false;
    let message = vec![5; 3 * SESSION_BUDGET];
    fabric[sender].send(0, &message);
    fabric.run();
    let taken = message.len() - fabric[sender].frames_held_back() * 16_000;
    assert!(taken < SESSION_BUDGET + (2 << 20), "the routers took {taken} bytes");
    fabric[receiver].reads = true;
    fabric.run();
    assert!(fabric[receiver].accept_all(0) == [message]);
}

#[test]
fn many_unfinished_messages_cannot_fill_a_session_and_wedge_it() {
    const LINKS: usize = 100;
    let mut fabric = Fabric::new(1);
    let (receiver, sender) = (fabric.connect(0), fabric.connect(0));
    for link in 0..LINKS {
        fabric[receiver].receiver(&link.to_string(), 1);
        fabric[sender].sender(Some(&link.to_string()));
    }
    fabric.run();
    for more in [true, false] {
        for link in 0..LINKS {
            let delivery = if more { fabric[sender].begin(link) } else { link as u32 };
            fabric[sender].send_part(
                link,
                delivery,
                &[1; 120_000],
                Transfer { more, ..Default::default() },
            );
        }
    }
    fabric.run();
    assert!(fabric[receiver].links.iter().all(|link| link.inbox.len() == 1));
}

#[test]
fn the_smallest_frames_and_window_are_respected() {
    let mut fabric = Fabric::new(1);
    let receiver = fabric.add(0, "default", Mechanism::Anonymous, Client::new(512, 1, None));
    fabric[receiver].receiver("q", 2);
    let sender = fabric.sender(0, Some("q"));
    let messages = [vec![1; 5_000], vec![2; 200_000]];
    for message in &messages {
        fabric[sender].send(0, message);
    }
    for _ in 0..500 {
        fabric.run();
        fabric[receiver].reopen_window();
    }
    assert!(fabric[receiver].accept_all(0) == messages);
}

#[test]
fn two_long_multicast_messages_do_not_hold_each_other_up() {
    let mut fabric = Fabric::new(2);
    let receivers = [0, 1].map(|router| fabric.receiver(router, "mc/a", 2));
    let senders = [0, 1].map(|router| fabric.sender(router, Some("mc/a")));
    for sender in senders {
        fabric[sender].send(0, &vec![1; 2_000_000]);
    }
    fabric.run();
    assert_eq!(receivers.map(|it| fabric[it].links[0].inbox.len()), [2, 2]);
}

#[test]
fn a_client_that_asks_and_does_not_read_is_not_read() {
    let mut fabric = Fabric::new(1);
    let client = fabric.connect(0);
    fabric[client].reads = false;
    for _ in 0..MAX_OUTPUT / 20 {
        fabric[client].say(Flow { echo: true, ..Flow::default() });
    }
    fabric.run();
    assert!(!fabric[client].outgoing.is_empty());
    fabric[client].reads = true;
    fabric.run();
    assert!(fabric[client].outgoing.is_empty() && fabric[client].closed.is_none());
}

#[test]
fn delivery_ids_leave_in_order_through_a_narrow_window() {
    let mut fabric = Fabric::new(1);
    let receiver = fabric.add(0, "default", Mechanism::Anonymous, Client::new(512, 1, None));
    for _ in 0..8 {
        fabric[receiver].receiver("mc/a", 1);
    }
    let sender = fabric.sender(0, Some("mc/a"));
    fabric[sender].send(0, b"m");
    for _ in 0..8 {
        fabric.run();
        fabric[receiver].reopen_window();
    }
    assert!((0..8).all(|link| fabric[receiver].accept_all(link) == [b"m"]));
    fabric.run();
    assert_eq!(fabric[sender].outcomes[&0], ACCEPTED);
}

#[test]
fn a_message_whose_rest_is_stuck_behind_another_gives_up_its_receiver() {
    for router in [0, 1] {
        let mut fabric = Fabric::new(2);
        let (receiver, sender) = (fabric.receiver(router, "q", 5), fabric.sender(0, Some("q")));
        fabric[sender].sender(Some("q"));
        let first = fabric[sender].begin(0);
        fabric[sender].send_part(
            0,
            first,
            &vec![1; 200_000],
            Transfer { more: true, ..Default::default() },
        );
        fabric.run();
        let second = fabric[sender].send(1, &vec![2; 2 * SESSION_BUDGET]);
        fabric[sender].send_part(0, first, b"rest", Transfer::default());
        fabric.wait(121);
        assert!(fabric[receiver].links[0].inbox[0].1.is_none(), "it was not aborted");
        assert_eq!(fabric[receiver].accept_all(0).len(), 1);
        fabric.run();
        assert!(fabric[sender].outcomes[&first].starts_with(&REJECTED[..3]));
        assert_eq!(fabric[sender].outcomes[&second], ACCEPTED);
    }
}

#[test]
fn a_namespace_has_a_budget_that_costs_the_others_nothing() {
    const SESSIONS: usize = NAMESPACE_BUDGET / SESSION_BUDGET;
    let mut fabric = Fabric::new(1);
    fabric.receiver(0, "stalled", 0);
    let senders: Vec<_> =
        (0..2 * SESSIONS + 1).map(|_| fabric.sender(0, Some("stalled"))).collect();
    let message = vec![1; SESSION_BUDGET - 400_000];
    for sender in &senders {
        fabric[*sender].send(0, &message);
        fabric.run();
    }
    assert_eq!(
        fabric[senders[2 * SESSIONS]].closed.as_deref(),
        Some("amqp:resource-limit-exceeded")
    );

    let [late, foreign] = ["default", "tenant"].map(|namespace| {
        let client = fabric.add(0, namespace, Mechanism::Anonymous, Client::new(512, 9, None));
        fabric[client].sender(Some("stalled"));
        fabric[client].receiver("stalled", 0);
        fabric.run();
        fabric[client].send(0, &message[..1_000_000]);
        fabric.run();
        client
    });
    assert!(fabric[late].frames_held_back() > 0 && fabric[late].closed.is_none());
    assert_eq!(fabric[foreign].frames_held_back(), 0);
    senders.into_iter().for_each(|sender| fabric.unplug(sender));
    fabric.run();
    assert_eq!(fabric[late].frames_held_back(), 0);
}
