//! Parties that leave, paths that break, and timers.

use selvedge_amqp::Mechanism;
use selvedge_amqp::codec::Transfer;

use crate::client::*;
use crate::fabric::Fabric;

fn outcomes(client: &Client) -> Vec<&[u8]> {
    client.outcomes.values().map(Vec::as_slice).collect()
}

#[test]
fn a_lost_receiver_leaves_its_own_in_doubt_and_the_rest_released() {
    for router in [0, 1] {
        let mut fabric = Fabric::new(2);
        let (receiver, sender) = (fabric.receiver(router, "q", 1), fabric.sender(0, Some("q")));
        fabric[sender].send(0, b"delivered");
        fabric[sender].send(0, &vec![1; 1_000_000]);
        fabric.run();
        fabric.unplug(receiver);
        fabric.run();
        assert_eq!(outcomes(&fabric[sender]), [FAILED, RELEASED]);
    }
}

#[test]
fn messages_wait_for_a_path_as_long_as_their_stream_does() {
    let mut fabric = Fabric::new(2);
    let (receiver, sender) = (fabric.receiver(1, "q", 10), fabric.sender(0, Some("q")));
    fabric.cut_off.insert(1);
    fabric[sender].send(0, b"held");
    fabric.wait(20);
    assert_eq!((fabric[sender].outcomes.len(), fabric[sender].credit(0)), (0, 0));
    fabric.cut_off.clear();
    fabric.run();
    assert_eq!(fabric[receiver].links[0].inbox.len(), 1);

    fabric.cut_off.insert(1);
    fabric[receiver].accept_all(0);
    fabric[sender].send(0, b"never sent");
    fabric.run();
    fabric.fail_streams();
    assert_eq!(outcomes(&fabric[sender]), [FAILED, RELEASED]);

    fabric.cut_off.clear();
    fabric.run();
    fabric[sender].send(0, b"afterwards");
    fabric.run();
    assert_eq!(fabric[receiver].accept_all(0), [b"afterwards"]);
}

#[test]
fn what_a_departed_sender_finished_is_delivered_and_the_rest_aborted() {
    let mut fabric = Fabric::new(2);
    let (receiver, sender) = (fabric.receiver(1, "q", 0), fabric.sender(0, Some("q")));
    for (message, more) in [(b"whole", false), (b"begun", true)] {
        let delivery = fabric[sender].begin(0);
        fabric[sender].send_part(
            0,
            delivery,
            message,
            Transfer { more, settled: Some(true), ..Default::default() },
        );
    }
    fabric.run();
    fabric.unplug(sender);
    fabric.wait(50);
    fabric[receiver].flow(0, 5, false);
    fabric.run();
    assert_eq!(fabric[receiver].accept_all(0), [b"whole"]);
    assert!(fabric.routers[0].is_empty());
}

#[test]
fn a_departed_senders_messages_are_not_kept_for_ever() {
    let mut fabric = Fabric::new(2);
    fabric.receiver(1, "q", 0);
    let sender = fabric.sender(0, Some("q"));
    fabric[sender].send(0, b"m");
    fabric.run();
    fabric.unplug(sender);
    fabric.wait(121);
    assert!(fabric.routers[0].is_empty());
}

#[test]
fn silence_ends_a_connection_and_heartbeats_keep_one() {
    let mut fabric = Fabric::new(1);
    let mut add = |client| fabric.add(0, "default", Mechanism::Anonymous, client);
    // A client with no window sends no heartbeats.
    let (mute, idle) = (add(Client::silent()), add(Client::new(512, 0, None)));
    let alive = add(Client::new(512, 1, Some(4000)));
    fabric.run();
    fabric.wait(59);
    assert!(!fabric.is_connected(mute) && fabric[idle].closed.is_none());
    fabric.wait(1);
    assert_eq!(fabric[idle].closed.as_deref(), Some("amqp:resource-limit-exceeded"));
    assert_eq!((fabric[alive].heartbeats, &fabric[alive].closed), (30, &None));
}

#[test]
fn a_stopping_router_waits_for_outcomes() {
    let mut fabric = Fabric::new(2);
    let (receiver, sender) = (fabric.receiver(1, "q", 10), fabric.sender(0, Some("q")));
    fabric[sender].send(0, b"m");
    fabric.run();
    fabric.routers.iter_mut().for_each(|router| router.retire());
    fabric.run();
    assert!(fabric[sender].closed.is_none() && fabric[sender].credit(0) == 0);
    fabric[receiver].accept_all(0);
    fabric.run();
    assert_eq!(outcomes(&fabric[sender]), [ACCEPTED]);
    for client in [sender, receiver] {
        assert_eq!(fabric[client].closed.as_deref(), Some("amqp:connection:forced"));
    }
}

#[test]
fn multicast_is_not_accepted_while_a_receiver_is_out_of_reach() {
    let mut fabric = Fabric::new(2);
    let (near, far) = (fabric.receiver(0, "mc/a", 9), fabric.receiver(1, "mc/a", 2));
    let sender = fabric.sender(0, Some("mc/a"));
    fabric.cut_off.insert(1);
    fabric[sender].send(0, b"delayed");
    fabric.run();
    fabric[near].accept_all(0);
    fabric.run();
    assert!(fabric[sender].outcomes.is_empty());
    fabric.cut_off.clear();
    fabric.run();
    assert_eq!(fabric[far].accept_all(0), [b"delayed"]);

    // The first of these goes into the trunk, and the second waits for its credit.
    fabric[sender].send(0, b"lost");
    fabric[sender].send(0, b"never sent");
    fabric.run();
    fabric.cut_off.insert(1);
    fabric.fail_streams();
    assert_eq!(fabric[near].accept_all(0).len(), 2);
    fabric.run();
    assert_eq!(outcomes(&fabric[sender]), [ACCEPTED, FAILED, FAILED]);
}
