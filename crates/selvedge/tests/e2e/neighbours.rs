//! Traffic waits for no disk, no resolver, no other tenant and no copy of its own node.

use std::fs;
use std::net::{TcpStream, UdpSocket};
use std::process::Command;
use std::sync::Arc;

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use selvedge_model::policy::Role;
use selvedge_testkit::mesh::wait_for_echo;
use selvedge_testkit::net::{connect_echo, echoes, expect_reset, expect_reset_on_connect};
use selvedge_testkit::process::run;
use selvedge_testkit::wait::retry_within;
use selvedge_testkit::{
    Backend, Fleet, Flow, Mesh, Namespace, PATIENCE, Result, Signal, connect, ensure, retry,
};

use crate::BIN;
use crate::health::Operator;

#[test]
fn a_disk_that_hangs_delays_no_connection_and_no_withdrawal() -> Result<()> {
    let mut fleet = Fleet::start(BIN)?;
    let echo = Backend::echo(fleet.ip("backend"))?;
    let [first, second] =
        ["first", "second"].map(|it| fleet.service_yaml(it, "edge", echo.address()));
    fleet.apply(
        &(fleet.hub_yaml("hub") + &fleet.edge_yaml("edge", &["first", "second"]) + &first),
    )?;
    fleet.join("edge")?;
    let held = connect_echo(fleet.front("edge", "first")?)?;

    // Each write of a plan first reads this file, and a pipe without a writer never answers.
    let certificate = fleet.dir("edge").join("certs/router-local-agent-edge/ca.crt");
    let (stored, pipe) = (fs::read(fleet.dir("edge").join("plan"))?, fleet.dir("pipe"));
    run(Command::new("mkfifo").arg(&pipe))?;
    fs::remove_file(&certificate)?;
    fs::hard_link(&pipe, &certificate)?;
    // The same for whatever tends containers, which looks here after the next plan.
    fs::create_dir(fleet.dir("edge").join("workloads"))?;
    run(Command::new("mkfifo").arg(fleet.dir("edge").join("workloads/site")))?;

    fleet.cli_with_input(&["apply", "-f", "-"], &second)?.ok()?;
    wait_for_echo(fleet.front("edge", "second")?)?;
    echoes(&held)?;
    fleet.cli(&["delete", "service", "first"])?.ok()?;
    expect_reset(&held)?;
    assert_eq!(fs::read(fleet.dir("edge").join("plan"))?, stored);

    drop(fs::File::options().write(true).open(pipe)?);
    fleet.settle()?;
    let front = fleet.front("edge", "second")?;
    fleet.kill_controller()?;
    fleet.kill("edge")?;
    fleet.start_agent("edge")?;
    wait_for_echo(front)
}

#[test]
#[ignore = "needs root, for a network namespace"]
fn a_name_that_gets_no_answer_delays_no_other_backend() -> Result<()> {
    let namespace = Arc::new(Namespace::new("dns")?);
    namespace.set_hosts("127.0.0.1 localhost\n")?;
    namespace.use_dns_server("127.0.0.1")?;
    let (loopback, mut mesh) = ([127, 0, 0, 1].into(), Mesh::open(BIN)?);
    namespace.enter(|| {
        let (mute, echo) = (UdpSocket::bind((loopback, 53))?, Backend::echo(loopback)?);
        let hub = mesh.add("hub", Role::Interior, loopback, &[])?;
        hub.namespace = Some(namespace.clone());
        hub.serve("healthy", echo.address()).host = "localhost".into();
        hub.serve("lost", echo.address()).host = "db.branch.test".into();
        let (healthy, lost) = (hub.listen("healthy")?, hub.listen("lost")?);
        mesh.start()?;

        let stuck = (0..100).map(|_| connect(lost)).collect::<Result<Vec<TcpStream>>>()?;
        mute.set_read_timeout(Some(PATIENCE))?;
        mute.recv(&mut [0; 512])?;
        (0..100).try_for_each(|_| connect_echo(healthy).map(drop))?;
        stuck.iter().try_for_each(expect_reset)?;
        let hub = mesh["hub"].process();
        hub.wait_for_line(&["address=lost", "no DNS server answered"])?;
        assert_eq!(hub.lines_with(&["WARN", "healthy"]), [""; 0]);
        Ok(())
    })
}

#[test]
fn clients_leave_descriptors_for_links_and_a_handover() -> Result<()> {
    let mut mesh = Mesh::open(BIN)?;
    mesh.interior("hub", &[])?;
    mesh.edge("near", &["hub"])?;
    let echo = Backend::echo(mesh.spare_ip())?;
    let crowded = mesh.bridge("crowded", "hub", "near", echo.address())?;
    mesh.start()?;
    wait_for_echo(crowded)?;
    let limit = Rlimit { current: Some(256), maximum: Some(256) };
    prlimit(Pid::from_raw(mesh["hub"].process().id().try_into()?), Resource::Nofile, limit)?;

    let held: Vec<_> = std::iter::from_fn(|| connect_echo(crowded).ok()).take(256).collect();
    mesh["hub"].process().wait_for_line(&["address=crowded", "limit on open files"])?;
    mesh.edge("late", &["hub"])?;
    let quiet = mesh.bridge("quiet", "late", "near", echo.address())?;
    mesh.start()?;
    wait_for_echo(quiet)?;
    mesh["hub"].process().hand_over()?;
    assert!((150..256).contains(&held.len()), "{}", held.len());
    held.iter().try_for_each(echoes)
}

#[test]
fn a_tenant_at_its_limit_of_streams_is_told_so_and_its_neighbour_is_served() -> Result<()> {
    let mut fleet = Fleet::start(BIN)?;
    let echo = Backend::echo(fleet.ip("backend"))?;
    let (host, port) = (echo.address().ip(), echo.address().port());
    let mut yaml = fleet.hub_yaml("hub");
    for (tenant, limits) in [("noisy", "{streams: 2, megabitsPerSecond: 100}"), ("quiet", "{}")] {
        yaml += &format!(
            "apiVersion: selvedge.dev/v1\nkind: TFRTenant\nmetadata: {{name: {tenant}}}\n\
             spec: {{limits: {limits}}}\n---\n\
             apiVersion: iofog.org/v3\nkind: Agent\n\
             metadata: {{name: {tenant}, tags: ['service.iofog.org/tag: all']}}\n\
             spec: {{host: {}, tenant: {tenant}}}\n---\n\
             apiVersion: iofog.org/v3\nkind: Service\nmetadata: {{name: echo}}\n\
             spec: {{tenant: {tenant}, type: external, resource: {host}, targetPort: {port}}}\n---\n",
            fleet.ip(tenant)
        );
    }
    fleet.apply(&yaml)?;
    ["hub", "noisy", "quiet"].into_iter().try_for_each(|name| fleet.join(name))?;
    let (noisy, quiet) = (fleet.front("noisy", "echo.noisy")?, fleet.front("quiet", "echo.quiet")?);
    wait_for_echo(quiet)?;

    let mut held = vec![retry("a stream", || connect_echo(noisy))?, connect_echo(noisy)?];
    expect_reset_on_connect(noisy)?;
    (0..10).map(|_| connect_echo(quiet)).collect::<Result<Vec<_>>>()?;
    fleet.wait_for_problem("tenantLimited", &["noisy", "hub", "limits.streams"])?;
    held.iter().try_for_each(echoes)?;
    held.pop();
    wait_for_echo(noisy)
}

#[test]
fn a_copied_directory_is_named_and_the_first_machine_keeps_its_link() -> Result<()> {
    let mut fleet = Fleet::start(BIN)?;
    let echo = Backend::echo(fleet.ip("backend"))?;
    let nodes = fleet.hub_yaml("hub")
        + &fleet.edge_yaml("plant", &[])
        + &fleet.edge_yaml("office", &["echo"]);
    fleet.apply(&(nodes + &fleet.service_yaml("echo", "plant", echo.address())))?;
    ["hub", "plant", "office"].into_iter().try_for_each(|name| fleet.join(name))?;
    let front = fleet.front("office", "echo")?;
    wait_for_echo(front)?;
    fleet.settle()?;
    let flow = Flow::start(front)?;

    run(Command::new("cp").arg("-a").arg(fleet.dir("plant")).arg(fleet.dir("copy")))?;
    fleet.start_agent("copy")?;
    fleet.process("copy").wait_for_line(&["cannot link", "directory is copied"])?;
    retry("the copy to be named, and no firewall blamed", || {
        let problems = serde_json::to_string(&fleet.problems()?)?;
        let causes = ["duplicateNode", "two machines run as plant", "hub is linked"];
        let is_named = causes.iter().all(|words| problems.contains(words));
        ensure!(is_named && !problems.contains("firewalls"), "there are {problems}");
        Ok(())
    })?;
    // At once, since it would rightly win if a busy machine stalled `plant` for a second.
    fleet.stop("copy")?;
    assert_eq!(fleet.process("copy").lines_with(&["link up peer="]), [""; 0]);
    flow.finish()?;
    // The hub remembers a copy for 20 s, and then has a regular report to wait for.
    retry_within(3 * PATIENCE, "the problem to end", || {
        let problems = fleet.problems()?;
        ensure!(problems.is_empty(), "there are {problems:#?}");
        Ok(())
    })?;

    // To the hub, this is a machine that lost power and came back.
    fleet.process("plant").signal(Signal::STOP)?;
    fleet.start_agent("copy")?;
    fleet.process("copy").wait_for_line(&["link up peer="])?;
    wait_for_echo(front)
}
