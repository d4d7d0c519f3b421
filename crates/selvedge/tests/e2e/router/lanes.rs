//! A congested link opens lanes, and its streams stay whole as they move and as lanes are lost.

use std::net::TcpStream;
use std::time::Duration;

use selvedge_testkit::wait::retry;
use selvedge_testkit::{Backend, Flow, Pattern, Result, connect, free_address};

use super::Chain;
use crate::health::metrics::value;

const SEED: u64 = 7;

#[test]
fn downloads_move_to_lanes_beside_a_chatty_stream_and_outlive_them() -> Result<()> {
    let mut chain = Chain::with_policy()?;
    let source = Backend::endless(chain.mesh.spare_ip(), SEED)?;
    let front = chain.bridge("source", source.address())?;
    let relay = chain.mesh.relay("near", "hub")?;
    relay.delay(Duration::from_millis(5));
    relay.throttle(Some(200_000));
    let metrics = free_address(chain.mesh["hub"].ip)?;
    chain.mesh["hub"].args.push(format!("--metrics-listen={metrics}"));
    chain.start()?;

    let mut chatty = Flow::start(chain.echo)?;
    let mut downloads: Vec<(TcpStream, Pattern)> =
        (0..3).map(|_| Ok((connect(front)?, Pattern::new(SEED)))).collect::<Result<_>>()?;
    let mut read_on = || -> Result<()> {
        downloads.iter_mut().try_for_each(|(stream, pattern)| pattern.expect(&*stream, 64 * 1024))
    };
    for round in 1..=2 {
        let mut failure = None;
        retry("a lane for each download", || {
            failure = failure.take().or(read_on().err());
            let lanes = value(metrics, "router_lanes")?;
            anyhow::ensure!(lanes >= 3.0 || failure.is_some(), "there are {lanes}");
            Ok(())
        })?;
        failure.map_or(Ok(()), Err)?;
        (0..5).try_for_each(|_| read_on())?;
        chatty.wait_for_progress()?;
        assert_eq!(chain.mesh["near"].links_lost(), round - 1);
        relay.cut();
        chain.mesh["near"].wait_for_link("hub", round + 1)?;
    }
    chatty.finish().map(drop)
}
