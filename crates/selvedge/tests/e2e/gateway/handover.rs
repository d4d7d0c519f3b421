//! A gateway's requests and WebSockets through handovers.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};

use selvedge_testkit::backend::{ManualBackend, echo};
use selvedge_testkit::net::{echoes, expect_reset, read_line};
use selvedge_testkit::{
    Backend, Flow, Repeater, Result, connect, ensure, free_address, retry, wait_until,
};
use serde_json::json;

use super::http::{ask, get, mirror};
use super::{Site, document, service};

const API: &str = "/?namespace=tenant-a";
const UPGRADE: [&str; 2] = ["Connection: Upgrade", "Upgrade: websocket"];

/// The gateway parses no frames, so after the upgrade any bytes will do.
fn robot(site: &Site) -> Result<Backend> {
    Backend::serve(free_address(site.fleet.ip("backends"))?, |mut stream| {
        while !read_line(stream)?.is_empty() {}
        write!(stream, "HTTP/1.1 101 Switching Protocols\r\n{}\r\n\r\n", UPGRADE.join("\r\n"))?;
        echo(stream)
    })
}

fn websocket(site: &Site, robot: &str) -> Result<TcpStream> {
    let stream = connect(site.gateway)?;
    let answer = ask(&stream, "GET", &format!("/socket.io{API}&rid={robot}"), &UPGRADE)?;
    ensure!(answer.status() == "101", "{answer:?}");
    Ok(stream)
}

/// A Service of `tenant-a` whose backend the gateway dials by itself.
fn service_on_hub(name: &str, backend: SocketAddr) -> String {
    let spec = json!({
        "tenant": "tenant-a",
        "type": "external",
        "resource": backend.ip(),
        "targetPort": backend.port(),
    });
    document("iofog.org/v3", "Service", json!({"name": name}), spec)
}

#[test]
fn websockets_carry_on_and_no_request_is_refused() -> Result<()> {
    let site = Site::start(&["a"])?;
    let (robot, api) = (robot(&site)?, mirror(site.fleet.ip("backends"), "a")?);
    let far = service("tf-robot-far", "a", robot.address());
    let near = service_on_hub("tf-robot-near", robot.address());
    site.fleet.apply(&(service("tfrobot-http", "a", api.address()) + &far + &near))?;
    let mut flow = Flow::on(retry("a route", || websocket(&site, "far"))?)?;
    retry("a route", || get(site.gateway, API, &[])?.came_from("a"))?;
    let gateway = site.gateway;
    let requests = Repeater::start(move || get(gateway, API, &[])?.came_from("a").map(drop));

    let (mut to_far, mut to_near) = (Vec::new(), Vec::new());
    for round in 0..20 {
        // Each keeps a process alive, so only some rounds have them.
        if round % 5 == 0 {
            to_far.push(websocket(&site, "far")?);
            to_near.push(websocket(&site, "near")?);
        }
        site.fleet.process("hub").hand_over()?;
        to_far.iter().chain(&to_near).try_for_each(echoes)?;
        flow.wait_for_progress()?;
    }
    requests.finish()?;
    flow.finish()?;

    // Earlier processes get no plans, and still lose what is withdrawn.
    for (declared, sockets) in [(near, to_near), (far, to_far)] {
        sockets.iter().try_for_each(echoes)?;
        site.fleet.cli_with_input(&["delete", "-f", "-"], &declared)?.ok()?;
        sockets.iter().try_for_each(expect_reset)?;
    }
    wait_until("the earlier processes to end", || site.fleet.process("hub").children() == 1)
}

#[test]
fn a_request_in_progress_is_answered_and_so_is_one_that_was_yet_to_be_sent() -> Result<()> {
    let site = Site::start(&["a"])?;
    let slow = ManualBackend::start(site.fleet.ip("backends"))?;
    let api = mirror(site.fleet.ip("backends"), "a")?;
    let services = service("tfrobot-http", "a", api.address());
    site.fleet.apply(&(services + &service("tf-robot-slow", "a", slow.address())))?;
    let kept_alive = connect(site.gateway)?;
    retry("a route", || ask(&kept_alive, "GET", API, &[])?.came_from("a"))?;

    let gateway = site.gateway;
    let asking =
        std::thread::spawn(move || get(gateway, &format!("/socket.io{API}&rid=slow"), &[]));
    let mut server = slow.accept()?;
    while !read_line(&server)?.is_empty() {}
    server.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 11\r\n\r\nfirst ")?;

    site.fleet.process("hub").hand_over()?;
    retry("the old process to let the client go", || {
        let answer = ask(&kept_alive, "GET", API, &[])?.came_from("a")?;
        ensure!(answer.header("connection") == ["close"], "{answer:?}");
        Ok(())
    })?;
    site.fleet.process("hub").hand_over()?;
    server.write_all(b"last.")?;
    assert_eq!(asking.join().expect("it does not panic")?.body, "first last.");
    Ok(())
}

#[test]
fn websockets_carry_on_through_handovers_of_the_backends_edge() -> Result<()> {
    let site = Site::start(&["a"])?;
    let robot = robot(&site)?;
    site.fleet.apply(&service("tf-robot-far", "a", robot.address()))?;
    let mut flow = Flow::on(retry("a route", || websocket(&site, "far"))?)?;
    let mut sockets = Vec::new();
    for round in 0..20 {
        sockets.push(websocket(&site, "far")?);
        // From here on, some belong to an earlier process of the gateway.
        if round == 10 {
            site.fleet.process("hub").hand_over()?;
        }
        site.fleet.process("plant-a").hand_over()?;
        sockets.iter().try_for_each(echoes)?;
        flow.wait_for_progress()?;
    }
    flow.finish().map(drop)
}
