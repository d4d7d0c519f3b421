//! A hub restarts under many edges.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use selvedge_model::policy::Role;
use selvedge_model::router_config::PortRole;
use selvedge_router::{Access, Options, Router, Setup};
use selvedge_testkit::mesh::{PROFILE, wait_for_echo};
use selvedge_testkit::net::{raise_file_limit, reset_on_close};
use selvedge_testkit::network::{Network, Uplink};
use selvedge_testkit::{Backend, Mesh, Result, connect, ensure, retry};

use crate::BIN;

const EDGES: usize = 500;
const SLOW_HANDSHAKES: usize = 100;

/// Opens and drops connections as a balancer does, by turns cleanly and with a reset.
fn check_health(port: SocketAddr, done: &AtomicBool) -> Result<usize> {
    let mut checks = 0;
    while checks < 200 || (checks < 6000 && !done.load(Ordering::SeqCst)) {
        let socket = connect(port)?;
        if checks % 2 == 0 {
            reset_on_close(&socket)?;
        }
        drop(socket);
        checks += 1;
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(checks)
}

/// Sends the start of a TLS record and no more.
fn start_slow_handshake(port: SocketAddr) -> Result<TcpStream> {
    let mut socket = connect(port)?;
    socket.write_all(&[22, 3, 1, 2, 0, 1])?;
    Ok(socket)
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn five_hundred_edges_return_to_a_restarted_hub_past_health_checks_and_slow_handshakes()
-> Result<()> {
    raise_file_limit()?;
    let network = Network::new()?;
    let (hub, sites) = (network.host("hub", Uplink::DIRECT)?, network.host("edges", Uplink::NAT)?);
    let mut mesh = Mesh::with_policy(BIN)?;
    mesh.add("hub", Role::Interior, hub.ip, &[])?.namespace = Some(hub.namespace.clone());
    let names: Vec<_> = (0..EDGES).map(|index| format!("edge-{index}")).collect();
    for name in &names {
        mesh.add(name, Role::Edge, sites.ip, &["hub"])?;
    }
    let echo = sites.namespace.enter(|| Backend::echo(sites.ip))?;
    let front = mesh.bridge("echo", &names[0], &names[EDGES - 1], echo.address())?;
    std::fs::write(mesh["hub"].policy_path(), serde_json::to_vec(&mesh.policy()?)?)?;
    mesh["hub"].write_config()?;
    mesh.launch("hub")?;
    let port = mesh["hub"].port(PortRole::Edge);
    let all_linked = |mesh: &Mesh| {
        retry("every edge to link", || {
            let count = |words| mesh["hub"].process().lines_with(&[words]).len();
            let linked = count("link up ").saturating_sub(count("link down"));
            ensure!(linked == EDGES, "{linked} have");
            Ok(())
        })
    };

    // The edges are routers inside this process, whose threads stay in the namespace.
    sites.namespace.enter(|| {
        let runtime = tokio::runtime::Runtime::new()?;
        let start = |name: &String| {
            let credentials = [(PROFILE.into(), mesh[name].credentials().clone())].into();
            let setup =
                Setup { config: mesh[name].config.clone(), credentials, access: Access::Open };
            runtime.block_on(Router::start(Options::default(), setup))
        };
        let _edges = names.iter().map(start).collect::<Result<Vec<_>, _>>()?;
        all_linked(&mesh)?;

        mesh.launch("hub")?;
        let (restarted, done) = (Instant::now(), AtomicBool::new(false));
        let slow = (0..SLOW_HANDSHAKES).map(|_| start_slow_handshake(port));
        let _slow = slow.collect::<Result<Vec<_>>>()?;
        let checks = std::thread::scope(|scope| {
            let balancer = scope.spawn(|| check_health(port, &done));
            let linked = all_linked(&mesh);
            println!("{EDGES} edges were back after {:?}", restarted.elapsed());
            done.store(true, Ordering::SeqCst);
            linked.and(balancer.join().unwrap())
        })?;
        wait_for_echo(front)?;

        let log = mesh["hub"].process().log();
        let noise: Vec<_> = log.lines().filter(|line| !line.contains("link up ")).collect();
        assert!(noise.len() < 20, "{checks} health checks left these lines: {noise:#?}");
        Ok(())
    })
}
