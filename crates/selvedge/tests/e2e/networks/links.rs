//! Links through NAT, and across long, slow, lossy and changing networks.

use std::net::{Ipv4Addr, Shutdown, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use selvedge_model::router_config::PortRole;
use selvedge_testkit::backend::ManualBackend;
use selvedge_testkit::mesh::Sites;
use selvedge_testkit::net::{connect_echo, read_line};
use selvedge_testkit::network::Uplink;
use selvedge_testkit::{Backend, Flow, Pattern, Result, connect, ensure, retry};

use crate::BIN;

const LOCALHOST: Ipv4Addr = Ipv4Addr::LOCALHOST;

/// Starts the routers, with an echo behind `far`.
fn start_with_echo(sites: &mut Sites) -> Result<(SocketAddr, Backend)> {
    let echo = sites.far.namespace.enter(|| Backend::echo(LOCALHOST.into()))?;
    Ok((sites.start(echo.address())?, echo))
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn an_idle_link_outlives_a_forgetful_nat_and_a_swallowed_one_is_redialled() -> Result<()> {
    let mut sites = Sites::new(BIN, Uplink::NAT, Uplink::NAT)?;
    sites.near.forget_idle_flows(Duration::from_secs(30))?;
    let relay = sites.hub.namespace.enter(|| sites.mesh.relay("far", "hub"))?;
    let (front, _echo) = start_with_echo(&mut sites)?;

    let start = Instant::now();
    relay.swallow();
    // No stream is open, so only the beats of an idle link can notice this or keep the NAT awake.
    sleep(Duration::from_secs(30));
    sites.mesh["far"].wait_for_link("hub", 2)?;
    sleep(Duration::from_secs(65).saturating_sub(start.elapsed()));
    sites.near.namespace.enter(|| connect_echo(front))?;
    assert_eq!(sites.mesh["near"].links_lost(), 0);
    assert_eq!(relay.accepted(), 2);
    Ok(())
}

#[test]
#[ignore = "needs root, iproute2, nftables and vde-wirefilter"]
fn windows_grow_to_fill_a_long_link() -> Result<()> {
    const LENGTH: u64 = 48 * 1024 * 1024;
    const ROUND_TRIP: Duration = Duration::from_millis(200);
    let long = Uplink { delay: ROUND_TRIP / 2, ..Uplink::NAT };
    let mut sites = Sites::new(BIN, long, Uplink::NAT)?;
    let backend = sites.far.namespace.enter(|| ManualBackend::start(LOCALHOST.into()))?;
    let front = sites.start(backend.address())?;
    let (client, server) = (sites.near.namespace.enter(|| connect(front))?, backend.accept()?);

    let sender = std::thread::spawn(move || Pattern::new(4).send(client, LENGTH));
    let (mut since, mut bytes, mut best) = (Instant::now(), 0, 0);
    let received = Pattern::new(4).check_to_end(&server, |count| {
        if since.elapsed() > 5 * ROUND_TRIP {
            (since, bytes) = (Instant::now(), 0);
        }
        bytes += count;
        best = best.max(bytes / 5);
    })?;
    sender.join().unwrap()?;
    assert_eq!(received, LENGTH);
    // No more than a window can arrive in a round trip, and one that suits a LAN is 128 KiB.
    assert!(best > 512 * 1024, "at most {best} bytes arrived in a round trip");
    Ok(())
}

#[test]
#[ignore = "needs root, iproute2, nftables and vde-wirefilter"]
fn a_saturated_satellite_link_that_stalls_does_not_flap() -> Result<()> {
    const LENGTH: u64 = 500_000;
    let satellite =
        Uplink { nat: true, delay: Duration::from_secs(1), bytes_per_second: Some(256_000 / 8) };
    let mut sites = Sites::new(BIN, satellite, Uplink::NAT)?;
    let backend = sites.far.namespace.enter(|| ManualBackend::start(LOCALHOST.into()))?;
    let front = sites.start(backend.address())?;
    let (client, server) = (sites.near.namespace.enter(|| connect(front))?, backend.accept()?);

    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let weather = scope.spawn(|| {
            let mut random = fastrand::Rng::with_seed(3);
            for _ in 0..3 {
                sleep(Duration::from_millis(random.u64(6000..12_000)));
                if done.load(Ordering::SeqCst) {
                    break;
                }
                sites.near.lose(100)?;
                sleep(Duration::from_secs(5));
                sites.near.lose(0)?;
            }
            anyhow::Ok(())
        });
        scope.spawn(|| {
            Pattern::new(6).send(&client, LENGTH)?;
            anyhow::Ok(client.shutdown(Shutdown::Write)?)
        });
        let received = Pattern::new(6).check_to_end(&server, |_| {});
        done.store(true, Ordering::SeqCst);
        assert_eq!(received?, LENGTH);
        weather.join().unwrap()
    })?;
    assert_eq!(sites.mesh["near"].links_lost() + sites.mesh["hub"].links_lost(), 0);
    Ok(())
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_stream_survives_loss_a_partition_and_new_addresses_for_its_edges() -> Result<()> {
    let mut sites = Sites::new(BIN, Uplink::NAT, Uplink::DIRECT)?;
    let (front, echo) = start_with_echo(&mut sites)?;
    let mut flow = sites.near.namespace.enter(|| Flow::start(front))?;

    sites.near.lose(5)?;
    (0..20).try_for_each(|_| flow.wait_for_progress())?;
    sites.near.lose(100)?;
    sleep(Duration::from_secs(5));
    sites.near.lose(0)?;
    flow.wait_for_progress()?;
    assert_eq!(sites.mesh["near"].links_lost(), 0);

    // The NAT in front of one edge gets a new address, and then the other edge itself.
    for (edge, host) in [("near", &sites.near), ("far", &sites.far)] {
        host.renumber(77)?;
        flow.wait_for_progress()?;
        sites.mesh[edge].wait_for_link("hub", 2)?;
    }
    assert_eq!(echo.accepted(), 1);
    flow.finish().map(drop)
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn the_next_dial_follows_a_name_that_has_moved() -> Result<()> {
    let mut sites = Sites::new(BIN, Uplink::NAT, Uplink::NAT)?;
    let Sites { mesh, near, hub, far, .. } = &mut sites;
    let backend_at = |last| SocketAddr::from(([127, 0, 0, last], 9000));
    let _old = far.namespace.enter(|| Backend::named_at(backend_at(2), "old"))?;
    let _new = far.namespace.enter(|| Backend::named_at(backend_at(3), "new"))?;
    let publish = |hub_ip, backend: SocketAddr| {
        // The first address of each name is one where nothing listens.
        let hosts = format!(
            "127.0.0.9 hub.test backend.test\n{hub_ip} hub.test\n{} backend.test\n",
            backend.ip()
        );
        [&near, &far].iter().try_for_each(|host| host.namespace.set_hosts(&hosts))
    };
    publish(hub.ip, backend_at(2))?;

    let credentials = mesh.issue("hub", &["hub.test".into()])?;
    mesh["hub"].set_credentials(credentials)?;
    mesh["hub"].config.listeners.values_mut().for_each(|listener| listener.host.clear());
    let port = mesh["hub"].port(PortRole::Edge);
    for edge in ["near", "far"] {
        mesh[edge].dial("hub", port).host = "hub.test".into();
    }
    let front = mesh["near"].listen("named")?;
    mesh["far"].serve("named", backend_at(2)).host = "backend.test".into();
    mesh.start()?;
    let answer = || near.namespace.enter(|| read_line(&connect(front)?));
    retry("the old backend", || {
        ensure!(answer()? == "old");
        Ok(())
    })?;

    publish(hub.ip, backend_at(3))?;
    assert_eq!(answer()?, "new");

    mesh["hub"].process().kill()?;
    publish(hub.renumber(50)?, backend_at(3))?;
    mesh.launch("hub")?;
    retry("the hub at its new address", || {
        ensure!(answer()? == "new");
        Ok(())
    })
}
