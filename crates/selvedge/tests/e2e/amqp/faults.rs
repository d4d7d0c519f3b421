//! Lost hubs and receivers, bad input, taken ports, and a link that AMQP shares with a bridge.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use fe2o3_amqp::link::delivery::Delivery;
use fe2o3_amqp::types::messaging::{Data, Message, Outcome};
use fe2o3_amqp::types::primitives::Binary;
use fe2o3_amqp::{Receiver, Sender};
use selvedge_testkit::mesh::wait_for_echo;
use selvedge_testkit::{Backend, Pattern, Result, Signal, connect};

use super::client::*;
use super::{Star, run};

/// Sends numbers from `near` to `far`, with `fault` in their midst. All must arrive once, in order.
fn survives(mut star: Star, mut fault: impl FnMut(&mut Star) -> Result<()>) -> Result<()> {
    run(async {
        let (mut near, mut far) = (Client::plain(star.near).await?, Client::plain(star.far).await?);
        let (mut sender, mut receiver) = (near.sender("q").await?, far.receiver("q").await?);
        let sending = tokio::spawn(async move { send_numbers(&mut sender, 4000).await });
        for round in 0..2 {
            expect_numbers(&mut receiver, round * 1000..(round + 1) * 1000).await?;
            fault(&mut star)?;
        }
        expect_numbers(&mut receiver, 2000..4000).await?;
        assert!(sending.await??.iter().all(Outcome::is_accepted));
        Ok(())
    })
}

#[test]
fn nothing_is_lost_when_the_only_hub_is_killed_and_comes_back() -> Result<()> {
    survives(Star::start()?, |star| star.mesh.launch("hub"))
}

#[test]
fn nothing_is_lost_when_the_hub_hands_over() -> Result<()> {
    survives(Star::start()?, |star| star.mesh["hub"].process().hand_over())
}

#[test]
fn a_handover_tells_clients_to_reconnect_and_senders_what_was_not_settled() -> Result<()> {
    let star = Star::start()?;
    run(async {
        let (mut near, mut far) = (Client::plain(star.near).await?, Client::plain(star.far).await?);
        let (mut sender, mut receiver) = (near.sender("q").await?, far.receiver("q").await?);
        let mut idle = Client::plain(star.far).await?;
        let unsettled = sender.send_batchable(0u32).await?;
        receiver.recv::<u32>().await?;
        star.mesh["far"].process().hand_over()?;
        assert!(format!("{:?}", idle.connection.on_close().await).contains("ConnectionForced"));
        assert!(
            matches!(unsettled.await?, Outcome::Modified(it) if it.delivery_failed == Some(true))
        );

        let mut far = Client::plain(star.far).await?;
        pass(&mut sender, &mut far.receiver("q").await?, 1).await
    })
}

#[test]
fn nothing_is_lost_when_each_of_two_hubs_is_killed_in_turn() -> Result<()> {
    let mut star = Star::declare()?;
    star.mesh.interior("spare", &["hub"])?;
    ["near", "far"].into_iter().for_each(|edge| star.mesh.link(edge, "spare"));
    star.mesh.start()?;
    let mut is_first = true;
    survives(star, |star| {
        if std::mem::take(&mut is_first) {
            return star.mesh["hub"].process().kill();
        }
        star.mesh.launch("hub")?;
        ["near", "far"].iter().try_for_each(|edge| star.mesh["hub"].wait_for_link(edge, 1))?;
        star.mesh["spare"].process().kill()
    })
}

#[test]
fn what_a_lost_receiver_had_is_modified_and_the_rest_released() -> Result<()> {
    for victim in [None, Some("far"), Some("hub")] {
        let mut star = Star::declare()?;
        star.mesh["near"].args = vec!["--grace-seconds".into(), "1".into()];
        star.mesh.start()?;
        run(async {
            let (mut near, mut far) =
                (Client::plain(star.near).await?, Client::plain(star.far).await?);
            let (mut sender, mut receiver) =
                (near.sender("q").await?, far.limited_receiver("q", 1).await?);
            let (given, waiting) =
                (sender.send_batchable(0u32).await?, sender.send_batchable(1u32).await?);
            receiver.recv::<u32>().await?;
            match victim {
                Some(name) => star.mesh[name].process().kill()?,
                None => far.connection.close().await?,
            }
            assert!(
                matches!(given.await?, Outcome::Modified(it) if it.delivery_failed == Some(true))
            );
            assert!(waiting.await?.is_released());
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn a_stopping_router_passes_on_the_last_outcome() -> Result<()> {
    let mut star = Star::declare()?;
    star.mesh["far"].args = vec!["--drain-seconds=600".into()];
    star.mesh.start()?;
    run(async {
        let (mut near, mut far) = (Client::plain(star.near).await?, Client::plain(star.far).await?);
        let (mut sender, mut receiver) = (near.sender("q").await?, far.receiver("q").await?);
        let mut idle = Client::plain(star.far).await?;
        let outcome = sender.send_batchable(0u32).await?;
        let delivery: Delivery<u32> = receiver.recv().await?;
        star.mesh["far"].process().signal(Signal::TERM)?;
        assert!(
            format!("{:?}", idle.connection.on_close().await).contains("the router is stopping")
        );
        receiver.accept(&delivery).await?;
        assert!(outcome.await?.is_accepted());
        assert!(star.mesh["far"].process().wait()?.success());
        Ok(())
    })
}

#[test]
fn bad_input_closes_only_its_own_connection() -> Result<()> {
    const OPEN: &[u8] = b"AMQP\0\x01\0\0\0\0\0\x10\x02\0\0\0\0\x53\x10\xc0\x03\x01\xa1\0";
    let star = Star::start()?;
    run(async {
        let (mut near, mut far) = (Client::plain(star.near).await?, Client::plain(star.far).await?);
        let (mut sender, mut receiver) = (near.sender("q").await?, far.receiver("q").await?);
        let deep = [&[0, 0, 0, 108, 2][..], &[0; 103]].concat();
        for (bytes, answer) in [
            (b"GET / HTTP/1.1\r\n\r\n".to_vec(), "AMQP\x03\x01"),
            ([OPEN, &[0x7f; 100_000]].concat(), "amqp:connection:framing-error"),
            ([OPEN, &deep].concat(), "amqp:decode-error"),
        ] {
            let (mut socket, mut said) = (connect(star.near)?, Vec::new());
            socket.write_all(&bytes)?;
            socket.read_to_end(&mut said)?;
            assert!(String::from_utf8_lossy(&said).contains(answer), "{said:?}");
            pass(&mut sender, &mut receiver, 1).await?;
        }
        let refusal = near.sender("$management").await.map(drop).unwrap_err();
        assert!(format!("{refusal:?}").contains("no $management node"), "{refusal:?}");
        pass(&mut sender, &mut receiver, 2).await
    })
}

#[test]
fn a_taken_port_harms_nothing_and_is_bound_once_it_is_free() -> Result<()> {
    let mut star = Star::declare()?;
    let echo = Backend::echo(star.mesh.spare_ip())?;
    let front = star.mesh.bridge("echo", "near", "far", echo.address())?;
    let listener = std::mem::take(&mut star.mesh["near"].config.listeners);
    star.mesh.start()?;
    let squatter = TcpListener::bind(star.near)?;
    star.mesh["near"].config.listeners = listener;
    star.mesh.write()?;
    star.mesh["near"].process().wait_for_line(&["cannot bind", "amqp"])?;
    wait_for_echo(front)?;
    drop(squatter);
    star.mesh["near"].process().wait_for_line(&["listening", "amqp"])?;
    run(async { Client::plain(star.near).await.map(drop) })
}

async fn flood(sender: &mut Sender) -> Result<()> {
    loop {
        let message = Message::builder().data(Binary::from(vec![0; 10_000])).build();
        drop(sender.send_batchable(message).await?);
    }
}

async fn absorb(receiver: &mut Receiver, bytes: &AtomicU64) -> Result<()> {
    loop {
        let delivery: Delivery<Data> = receiver.recv().await?;
        receiver.accept(&delivery).await?;
        bytes.fetch_add(delivery.body().0.len() as u64, Ordering::Relaxed);
    }
}

#[test]
fn a_flood_of_messages_leaves_a_bridge_its_share_of_a_narrow_link() -> Result<()> {
    const BRIDGED: u64 = 2_000_000;
    let mut star = Star::declare()?;
    let source = Backend::endless(star.mesh.spare_ip(), 1)?;
    let front = star.mesh.bridge("bulk", "far", "near", source.address())?;
    let narrow = star.mesh.relay("near", "hub")?;
    star.mesh.start()?;
    narrow.throttle(Some(1_000_000));
    run(async {
        let (mut near, mut far) = (Client::plain(star.near).await?, Client::plain(star.far).await?);
        let (mut sender, mut receiver) = (near.sender("q").await?, far.receiver("q").await?);
        pass(&mut sender, &mut receiver, 0).await?;
        let flooded = Arc::new(AtomicU64::new(0));
        let counter = flooded.clone();
        let bridged = tokio::task::spawn_blocking(move || {
            selvedge_testkit::wait_until("a flood", || counter.load(Ordering::Relaxed) > 500_000)?;
            let before = counter.load(Ordering::Relaxed);
            Pattern::new(1).expect(&connect(front)?, BRIDGED)?;
            anyhow::Ok(counter.load(Ordering::Relaxed) - before)
        });
        let meanwhile = tokio::select! {
            meanwhile = bridged => meanwhile??,
            failed = flood(&mut sender) => return failed,
            failed = absorb(&mut receiver, &flooded) => return failed,
        };
        assert!(meanwhile < 3 * BRIDGED, "{meanwhile} bytes of messages beside {BRIDGED} bridged");
        Ok(())
    })
}
