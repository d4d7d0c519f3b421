//! What the gateway shares with the rest of its process: death, descriptors and the log.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc;

use rustix::process::{Pid, Signal, kill_process};
use selvedge_testkit::net::read_line;
use selvedge_testkit::{
    Backend, Context, PATIENCE, Process, Result, connect, free_address, retry, wait_until,
};
use serde_json::json;

use super::http::{ask, get, mirror};
use super::{Site, service};

const TARGET: &str = "/?namespace=tenant-a";

/// A child whose standard error is a pipe, which the testkit's processes never have.
struct Piped(Child);

impl Drop for Piped {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A site whose hub has been stopped, and the arguments that start it again.
fn without_hub() -> Result<(Site, Backend, [String; 5])> {
    let site = Site::start(&["a"])?;
    let api = mirror(site.fleet.ip("backends"), "a")?;
    let logged = site.cluster(json!({"accessLog": true}));
    site.fleet.apply(&(logged + &service("tfrobot-http", "a", api.address())))?;
    site.fleet.stop("hub")?;
    let (dir, ip) = (site.fleet.dir("hub").display().to_string(), site.fleet.ip("hub").to_string());
    Ok((site, api, ["agent".into(), "--data-dir".into(), dir, "--bind".into(), ip]))
}

#[test]
fn a_killed_gateway_resets_a_partial_answer() -> Result<()> {
    let site = Site::start(&["a"])?;
    let api = Backend::serve(free_address(site.fleet.ip("backends"))?, |mut stream| {
        while !read_line(stream)?.is_empty() {}
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\npart\n")?;
        Ok(stream.read_to_end(&mut Vec::new()).map(drop)?)
    })?;
    site.fleet.apply(&service("tfrobot-http", "a", api.address()))?;
    // To HTTP/1.0, only the end of the connection tells the end of the body.
    let mut client = connect(site.gateway)?;
    client.write_all(format!("GET {TARGET} HTTP/1.0\r\n\r\n").as_bytes())?;
    while read_line(&client)? != "part" {}
    site.fleet.kill("hub")?;
    assert_eq!(client.read(&mut [0]).map_err(|e| e.kind()), Err(ErrorKind::ConnectionReset));
    Ok(())
}

#[test]
fn idle_clients_leave_descriptors_for_links_plans_and_other_clients() -> Result<()> {
    let (mut site, _api, arguments) = without_hub()?;
    let agent = site.fleet.command(&[]);
    let mut command = std::process::Command::new("sh");
    command.args(["-c", "ulimit -n 128 && exec \"$@\"", "sh"]).arg(agent.get_program());
    command.env_clear().envs(agent.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let hub = Process::spawn("hub", command.args(arguments).arg("--gateway-threads=2"))?;
    retry("the gateway", || get(site.gateway, TARGET, &[])?.came_from("a"))?;

    let mut idle = Vec::new();
    for _ in 0..200 {
        let client = connect(site.gateway)?;
        ask(&client, "GET", "/", &[])?;
        idle.push(client);
    }
    let api = mirror(site.fleet.ip("backends"), "b")?;
    let tenant_b = super::tenant("tenant-b", json!({}))
        + &site.node("plant-b", "tenant-b")
        + &service("tfrobot-http", "b", api.address());
    site.fleet.apply(&tenant_b)?;
    site.fleet.join("plant-b")?;
    retry("the new tenant", || get(site.gateway, "/?namespace=tenant-b", &[])?.came_from("b"))?;
    get(site.gateway, TARGET, &[])?.came_from("a")?;
    assert_eq!(hub.lines_with(&["open files"]), [""; 0]);
    Ok(())
}

#[test]
fn an_unread_log_holds_up_neither_requests_nor_the_exit() -> Result<()> {
    let (site, _api, arguments) = without_hub()?;
    for is_read_later in [true, false] {
        let mut command = site.fleet.command(&[]);
        command.args(&arguments).env("SELVEDGE_LOG", "info").stdin(Stdio::null());
        let mut hub = Piped(command.stderr(Stdio::piped()).spawn()?);
        retry("the gateway", || get(site.gateway, TARGET, &[])?.came_from("a"))?;
        // More lines than the pipe and the queue hold together.
        let mut client = connect(site.gateway)?;
        let mut answers = BufReader::new(client.try_clone()?).lines();
        for _ in 0..60 {
            client.write_all(&b"GET / HTTP/1.1\r\nHost: h\r\n\r\n".repeat(100))?;
            for _ in 0..100 {
                while !answers.next().context("the gateway closed")??.contains("missing_") {}
            }
        }
        get(site.gateway, TARGET, &[])?.came_from("a")?;

        if is_read_later {
            let log = BufReader::new(hub.0.stderr.take().context("no pipe")?);
            let (found, report) = mpsc::channel();
            std::thread::spawn(move || {
                let lines = log.lines().map_while(Result::ok);
                lines.filter(|line| line.contains("dropped")).try_for_each(|line| found.send(line))
            });
            assert!(report.recv_timeout(PATIENCE)?.contains("lines="));
        }
        drop((client, answers));
        kill_process(Pid::from_child(&hub.0), Signal::TERM)?;
        wait_until("the hub to exit", || matches!(hub.0.try_wait(), Ok(Some(_))))?;
    }
    Ok(())
}
