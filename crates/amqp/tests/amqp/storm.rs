//! Random traffic among clients that come and go, over streams that fail.

use std::collections::BTreeMap;

use fastrand::Rng;
use selvedge_amqp::codec::Transfer;

use crate::client::*;
use crate::fabric::Fabric;

const ADDRESSES: [&str; 2] = ["q", "mc/q"];

/// Each message ends in its sender and delivery id.
fn label(message: &[u8]) -> (usize, u32) {
    let [sender, id @ ..] = *message.last_chunk::<5>().unwrap();
    (sender.into(), u32::from_be_bytes(id))
}

#[derive(Default)]
struct Storm {
    /// Each with its address, or none for the anonymous relay.
    senders: Vec<(usize, Option<&'static str>)>,
    receivers: Vec<usize>,
    /// Every message that was sent whole: its address, and who has accepted it.
    sent: BTreeMap<(usize, u32), (&'static str, Vec<usize>)>,
}

impl Storm {
    fn send(&mut self, fabric: &mut Fabric, rng: &mut Rng) {
        let Some(&(sender, fixed)) = rng.choice(&self.senders) else { return };
        if fabric[sender].credit(0) == 0 {
            return;
        }
        let (address, delivery) =
            (fixed.unwrap_or(ADDRESSES[rng.usize(..2)]), fabric[sender].begin(0));
        let mut message = addressed(address, [1, 1, 1, 40_000, 400_000][rng.usize(..5)]);
        message.extend([sender as u8].into_iter().chain(delivery.to_be_bytes()));
        let aborts = rng.u8(..10) == 0;
        fabric[sender].send_part(
            0,
            delivery,
            &message,
            Transfer { more: aborts, ..Default::default() },
        );
        if aborts {
            fabric[sender].send_part(
                0,
                delivery,
                &[],
                Transfer { aborted: Some(true), ..Default::default() },
            );
        } else {
            self.sent.insert((sender, delivery), (address, Vec::new()));
        }
    }

    fn receive(&mut self, fabric: &mut Fabric, receiver: usize, credit: u32) {
        for message in fabric[receiver].accept_all(0) {
            let (address, accepted_by) = self.sent.get_mut(&label(&message)).unwrap();
            assert!(!accepted_by.contains(&receiver), "delivered twice to one receiver");
            assert!(accepted_by.is_empty() || address.starts_with("mc"), "delivered to two");
            accepted_by.push(receiver);
        }
        fabric[receiver].flow(0, credit, false);
    }
}

#[test]
fn every_message_gets_one_true_outcome_and_nothing_is_left_behind() {
    let mut accepted = 0;
    for seed in 0..20 {
        let (mut rng, mut fabric, mut storm) =
            (Rng::with_seed(seed), Fabric::new(3), Storm::default());
        for _ in 0..400 {
            let (router, address) = (rng.usize(..3), ADDRESSES[rng.usize(..2)]);
            match rng.u8(..100) {
                0..3 => storm.receivers.push(fabric.receiver(router, address, rng.u32(..4))),
                3..6 => {
                    let address = rng.bool().then_some(address);
                    storm.senders.push((fabric.sender(router, address), address));
                }
                6 if !storm.receivers.is_empty() => fabric.unplug(storm.receivers.remove(0)),
                7 if storm.senders.len() > 1 => fabric.unplug(storm.senders.remove(0).0),
                8 => fabric.fail_streams(),
                9..12 => fabric.wait(1),
                12..40 => storm.send(&mut fabric, &mut rng),
                40..60 if let Some(&receiver) = rng.choice(&storm.receivers) => {
                    storm.receive(&mut fabric, receiver, rng.u32(..8));
                }
                _ => drop(fabric.step()),
            }
        }
        for _ in 0..5 {
            fabric.wait(1);
            storm.receivers.clone().into_iter().for_each(|it| storm.receive(&mut fabric, it, 1000));
        }
        fabric.run();
        for ((sender, delivery), (_, accepted_by)) in &storm.sent {
            let outcome = fabric[*sender].outcomes.get(delivery).map(Vec::as_slice);
            match outcome {
                Some(ACCEPTED) => assert!(!accepted_by.is_empty(), "seed {seed}"),
                Some(RELEASED) => assert!(accepted_by.is_empty(), "seed {seed}"),
                None => assert!(!fabric.is_connected(*sender), "seed {seed}: no outcome"),
                Some(other) => assert_eq!(other, FAILED, "seed {seed}"),
            }
            accepted += usize::from(outcome == Some(ACCEPTED));
        }
        for client in storm.senders.iter().map(|(sender, _)| sender).chain(&storm.receivers) {
            assert_eq!(fabric[*client].closed, None, "seed {seed}");
            fabric.unplug(*client);
        }
        fabric.wait(5);
        assert!(fabric.routers.iter().all(|router| router.is_empty()), "seed {seed}");
    }
    assert!(accepted > 200, "only {accepted} messages got through");
}
