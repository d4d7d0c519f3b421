//! What senders and receivers see while all is well.

use fe2o3_amqp::link::delivery::Delivery;
use fe2o3_amqp::link::receiver::CreditMode;
use fe2o3_amqp::types::definitions::{AmqpError, Error};
use fe2o3_amqp::types::messaging::{Data, Message, Modified, Outcome, Properties, Source};
use fe2o3_amqp::types::primitives::Binary;
use selvedge_testkit::{Context, Mesh, Result};
use tokio::try_join;

use super::client::*;
use super::{Star, run};

#[test]
fn messages_keep_their_order_across_two_interiors() -> Result<()> {
    let mut mesh = Mesh::with_policy(crate::BIN)?;
    mesh.interior("west", &[])?;
    let east = mesh.interior("east", &["west"])?.listen_amqp()?;
    let near = mesh.edge("near", &["west"])?.listen_amqp()?;
    let far = mesh.edge("far", &["east"])?.listen_amqp()?;
    mesh.start()?;
    run(async {
        for (from, to, address) in
            [(near, far, "a"), (east, near, "b"), (near, east, "c"), (far, far, "d")]
        {
            let (mut from, mut to) = (Client::plain(from).await?, Client::plain(to).await?);
            let (mut sender, mut receiver) =
                (from.sender(address).await?, to.receiver(address).await?);
            let (outcomes, ()) =
                try_join!(send_numbers(&mut sender, 2000), expect_numbers(&mut receiver, 0..2000))?;
            assert!(outcomes.iter().all(Outcome::is_accepted));
        }
        Ok(())
    })
}

#[test]
fn each_outcome_reaches_the_sender_with_its_fields() -> Result<()> {
    let star = Star::start()?;
    run(async {
        let (mut near, mut far) = (Client::plain(star.near).await?, Client::plain(star.far).await?);
        let (mut sender, mut receiver) = (near.sender("q").await?, far.receiver("q").await?);
        let error = Error::new(AmqpError::NotAllowed, Some("not today".to_owned()), None);
        let modified = Modified {
            delivery_failed: None,
            undeliverable_here: Some(true),
            message_annotations: None,
        };
        let (outcomes, ()) = try_join!(send_numbers(&mut sender, 4), async {
            let mut deliveries = Vec::new();
            for _ in 0..4 {
                deliveries.push(receiver.recv::<u32>().await?);
            }
            receiver.modify(&deliveries[3], modified).await?;
            receiver.release(&deliveries[2]).await?;
            receiver.reject(&deliveries[1], error.clone()).await?;
            Ok(receiver.accept(&deliveries[0]).await?)
        })?;
        assert!(outcomes[0].is_accepted() && outcomes[2].is_released());
        assert!(matches!(&outcomes[1], Outcome::Rejected(it) if it.error == Some(error)));
        assert!(
            matches!(&outcomes[3], Outcome::Modified(it) if it.undeliverable_here == Some(true))
        );
        Ok(())
    })
}

#[test]
fn a_hundred_megabytes_pass_through_routers_that_stay_small() -> Result<()> {
    let star = Star::start()?;
    let mut block = vec![0; 1_000_000];
    fastrand::Rng::with_seed(1).fill(&mut block);
    let body = block.repeat(100);
    run(async {
        let (mut near, mut far) = (Client::plain(star.near).await?, Client::plain(star.far).await?);
        let (mut sender, mut receiver) = (near.sender("q").await?, far.receiver("q").await?);
        pass(&mut sender, &mut receiver, 0).await?;
        let peaks = || ["near", "hub", "far"].map(|name| star.mesh[name].process().peak_rss());
        let before = peaks();
        let message = Message::builder().data(Binary::from(body.clone())).build();
        let (outcome, ()) = try_join!(async { anyhow::Ok(sender.send(message).await?) }, async {
            let delivery: Delivery<Data> = receiver.recv().await?;
            assert!(delivery.body().0[..] == body[..]);
            Ok(receiver.accept(&delivery).await?)
        })?;
        assert!(outcome.is_accepted());
        for (before, after) in before.into_iter().zip(peaks()) {
            let growth = after? - before?;
            assert!(growth < 50_000_000, "a router grew by {growth} bytes");
        }
        Ok(())
    })
}

#[test]
fn multicast_reaches_every_receiver_on_every_router() -> Result<()> {
    let star = Star::start()?;
    run(async {
        let mut near = Client::plain(star.near).await?;
        let mut sender = near.sender("mc/news").await?;
        let mut listeners = Vec::new();
        for port in [star.near, star.hub, star.far, star.far, star.other] {
            let mut client = Client::plain(port).await?;
            let mut receiver = client.receiver("mc/news").await?;
            near.hear_from(&mut client).await?;
            listeners.push(tokio::spawn(async move {
                expect_numbers(&mut receiver, 0..500).await.map(|()| (receiver, client))
            }));
        }
        assert!(send_numbers(&mut sender, 500).await?.iter().all(Outcome::is_accepted));
        for listener in listeners {
            listener.await??;
        }
        Ok(())
    })
}

#[test]
fn a_request_is_answered_at_a_dynamic_address() -> Result<()> {
    let star = Star::start()?;
    run(async {
        let mut far = Client::plain(star.far).await?;
        let (mut requests, mut relay) = (far.receiver("double").await?, far.relay().await?);
        for (number, port) in (1..).zip([star.near, star.other, star.far, star.near]) {
            let mut client = Client::plain(port).await?;
            let source = Source::builder().dynamic(true).build();
            let mut replies = client.receiver_of(source, CreditMode::Auto(1)).await?;
            let address =
                replies.source().clone().and_then(|it| it.address).context("no address")?;
            let properties = Properties::builder().reply_to(address).build();
            let request = Message::builder().properties(properties).value(number).build();
            let mut sender = client.sender("double").await?;
            let _outcome = sender.send_batchable(request).await?;

            let request: Delivery<u32> = requests.recv().await?;
            requests.accept(&request).await?;
            let to = request
                .message()
                .properties
                .clone()
                .and_then(|it| it.reply_to)
                .context("no reply-to")?;
            let (outcome, reply) =
                try_join!(send_to(&mut relay, &to, request.body() * 2), take(&mut replies))?;
            assert_eq!((outcome.is_accepted(), reply), (true, number * 2));
        }
        Ok(())
    })
}

#[test]
fn a_slow_receiver_holds_up_only_what_it_has_asked_for() -> Result<()> {
    let star = Star::start()?;
    run(async {
        let (mut near, mut far) = (Client::plain(star.near).await?, Client::plain(star.far).await?);
        let mut other = Client::plain(star.other).await?;
        let (mut slow, mut sender) =
            (other.limited_receiver("q", 1).await?, near.sender("q").await?);
        let held = sender.send_batchable(7u32).await?;
        let unsettled: Delivery<u32> = slow.recv().await?;

        let mut fast = far.receiver("q").await?;
        let (outcomes, ()) =
            try_join!(send_numbers(&mut sender, 1000), expect_numbers(&mut fast, 0..1000))?;
        assert!(outcomes.iter().all(Outcome::is_accepted));
        slow.accept(&unsettled).await?;
        assert!(held.await?.is_accepted());
        Ok(())
    })
}
