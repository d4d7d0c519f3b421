//! A hub's shared port, as the only address that its controller gives out.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::sync::Arc;

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use selvedge_agent::identity::Identity;

use selvedge_testkit::fleet::Output;
use selvedge_testkit::mesh::wait_for_echo;
use selvedge_testkit::net::join;
use selvedge_testkit::{
    Backend, Context, Fleet, Flow, Relay, Result, connect, ensure, free_address, retry,
};
use serde_json::Value;
use tokio_rustls::rustls::{self, ClientConfig, ClientConnection, RootCertStore};

use crate::BIN;

/// The hub's host is a relay, which has no port but the shared one.
struct Site {
    fleet: Fleet,
    relay: Relay,
    /// The shared port itself.
    port: SocketAddr,
    front: SocketAddr,
    _echo: Backend,
}

impl Site {
    fn start() -> Result<Self> {
        let mut fleet = Fleet::prepare(BIN)?;
        let relay = Relay::start(fleet.ip("public"), fleet.controller_address())?;
        let (public, echo) = (relay.address(), Backend::echo(fleet.ip("backend"))?);
        let port = SocketAddr::new(fleet.ip("hub"), public.port());
        relay.retarget(port);
        fleet.start_controller_with(&["--public-url", &format!("https://{public}")])?;
        let hub = format!("spec: {{host: {}, sharedPort: {}}}", public.ip(), public.port());
        let yaml = [
            format!("kind: Agent\nmetadata: {{name: hub}}\n{hub}\n---\n"),
            fleet.edge_yaml("plant", &[]),
            fleet.edge_yaml("office", &["echo"]),
            fleet.service_yaml("echo", "plant", echo.address()),
        ];
        let applied = fleet.apply(&yaml.concat())?;
        ensure!(applied.stdout.contains("links and the controller"), "{applied:?}");
        ["hub", "plant", "office"].iter().try_for_each(|node| fleet.join(node))?;
        let front = fleet.front("office", "echo")?;
        wait_for_echo(front)?;
        Ok(Self { fleet, relay, port, front, _echo: echo })
    }

    fn as_person(&self, args: &[&str]) -> Command {
        let mut command = self.fleet.command(args);
        command.env_remove("SELVEDGE_CONFIG");
        command
    }
}

#[test]
fn nodes_hubs_and_people_share_it_and_links_need_no_controller() -> Result<()> {
    let mut site = Site::start()?;
    let (public, fleet) = (site.relay.address(), &mut site.fleet);
    let described = fleet.cli(&["describe", "agent", "plant"])?.ok()?.stdout;
    assert_eq!(described.matches(&format!("{public} (shared port)")).count(), 2, "{described}");

    let interior = "routerMode: interior, edgeRouterPort: 45671, interRouterPort: 55671";
    fleet.apply(&fleet.hub_yaml("region").replace("spec: {", &format!("spec: {{{interior}, ")))?;
    fleet.join("region")?;
    fleet.settle()?;
    let links = fleet.get("agent", "hub")?["live"]["links"].take();
    let roles: Vec<_> = links.as_array().into_iter().flatten().map(|it| &it["peerRole"]).collect();
    assert_eq!(roles, ["interior", "edge", "edge"]);

    let create = ["user", "create", "vera", "--role", "admin", "--password-stdin"];
    fleet.cli_with_input(&create, "a long password\n")?.ok()?;
    let ca = fleet.dir("controller/ca.crt").to_string_lossy().into_owned();
    let login = ["login", &public.to_string(), "-u", "vera", "--password-stdin", "--ca", &ca];
    Output::of(&mut site.as_person(&login), "a long password\n")?.ok()?;
    let echoed = Output::of(&mut site.as_person(&["connect", "echo", "--stdio"]), "hello")?;
    assert_eq!(echoed.ok()?.stdout, "hello");

    let mut flow = Flow::start(site.front)?;
    site.fleet.process("hub").hand_over()?;
    flow.wait_for_progress()?;
    retry("the controller", || Output::of(&mut site.as_person(&["whoami"]), "")?.ok())?;
    retry("the old process to end", || {
        ensure!(site.fleet.process("hub").children() == 1, "it is there");
        Ok(())
    })?;

    site.fleet.kill_controller()?;
    site.fleet.kill("hub")?;
    site.fleet.start_agent("hub")?;
    flow.wait_for_progress()?;
    flow.finish().map(drop)
}

#[test]
fn slow_silent_oversized_and_plain_clients_are_dropped_and_harm_nobody() -> Result<()> {
    let site = Site::start()?;
    let mut flow = Flow::start(site.front)?;
    let endless_hello = [&[0x16, 3, 1, 0x40, 0, 1, 0, 0xff, 0][..], &[0; 30_000]].concat();
    let openings: [&[u8]; 5] =
        [b"", &[0x16, 3, 1, 2, 0, 1], &endless_hello, b"GET / HTTP/1.1\r\n\r\n", &[0, 0, 0]];
    let open = |opening: &&[u8]| {
        let mut client = connect(site.port)?;
        // It may be dropped before it has said everything.
        let _ = client.write_all(opening);
        Ok(client)
    };
    let clients: Vec<TcpStream> =
        openings.iter().cycle().take(200).map(open).collect::<Result<_>>()?;

    site.relay.cut();
    flow.wait_for_progress()?;
    site.fleet.apply(&site.fleet.edge_yaml("office", &["echo", "more"]))?;
    for mut client in clients {
        let outcome = client.read(&mut [0]).map_err(|error| error.kind());
        assert!(matches!(outcome, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)), "{outcome:?}");
    }
    flow.finish().map(drop)
}

#[test]
fn clients_that_hold_every_place_shut_nobody_out() -> Result<()> {
    let site = Site::start()?;
    let hub = Pid::from_raw(site.fleet.process("hub").id().try_into()?);
    prlimit(hub, Resource::Nofile, Rlimit { current: Some(256), maximum: Some(256) })?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let tls =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let tls = tls.with_root_certificates(RootCertStore::empty()).with_no_client_auth();
    let mut hello = Vec::new();
    ClientConnection::new(tls.into(), "hub.test".try_into()?)?.write_tls(&mut hello)?;

    let mut holders = Vec::new();
    for _ in 0..150 {
        let mut stalled = connect(site.port)?;
        stalled.write_all(&hello)?;
        // The controller's answer, so it has a place.
        stalled.read_exact(&mut [0])?;
        holders.extend([stalled, connect(site.port)?]);
    }
    site.fleet.process("hub").wait_for_line(&["closes the oldest"])?;
    site.relay.cut();
    wait_for_echo(site.front)?;
    site.fleet.apply(&site.fleet.edge_yaml("office", &["echo", "more"])).map(drop)
}

#[test]
fn only_a_hub_with_one_is_believed_about_a_clients_address() -> Result<()> {
    let Site { fleet, .. } = &Site::start()?;
    let source_by = |node: &str| {
        let file = std::fs::read_to_string(fleet.dir(node).join("identity"))?;
        let identity: Identity =
            serde_json::from_str(file.split_once('\n').context("no header")?.1)?;
        let token =
            identity.signer(Arc::default()).context("no key")?.vouch_for([192, 0, 2, 7].into())?;
        let controller = fleet.controller_address();
        let pass_on = move |client: &TcpStream| {
            let mut server = &connect(controller)?;
            server.write_all(
                &[&[0][..], &(token.len() as u16).to_be_bytes(), token.as_bytes()].concat(),
            )?;
            join(client, server);
            Ok(())
        };
        let front = Backend::serve(free_address(controller.ip())?, pass_on)?;
        let config = std::fs::read_to_string(fleet.dir("controller/admin.yaml"))?;
        std::fs::write(
            fleet.dir("by.yaml"),
            config.replace(&controller.to_string(), &front.address().to_string()),
        )?;
        let mut invite = fleet.command(&["invite", "office"]);
        Output::of(invite.env("SELVEDGE_CONFIG", fleet.dir("by.yaml")), "")?.ok()?;
        anyhow::Ok(fleet.cli(&["audit", "-o", "json"])?.ok()?.stdout.contains("192.0.2.7"))
    };
    assert_eq!([source_by("plant")?, source_by("hub")?], [false, true]);
    Ok(())
}

#[test]
fn only_an_interior_has_one_and_it_can_be_taken_away() -> Result<()> {
    let site = Site::start()?;
    let (fleet, port) = (&site.fleet, site.port.port());
    let with_port = |name, port| {
        fleet.hub_yaml(name).replace("spec: {", &format!("spec: {{sharedPort: {port}, "))
    };
    let refused =
        |yaml: String, words| fleet.cli_with_input(&["apply", "-f", "-"], &yaml)?.refused(words);
    refused(with_port("plant", port), &["only an interior"])?;
    refused(with_port("hub", 45671), &["45671", "is also"])?;
    let exported = fleet.cli(&["get", "agent", "hub", "-o", "yaml"])?.ok()?.stdout;
    assert!(exported.contains(&format!("sharedPort: {port}")), "{exported}");

    let removed = fleet.cli_with_input(&["apply", "-f", "-"], &fleet.hub_yaml("hub"))?.ok()?;
    assert!(removed.stderr.contains("are cut off"), "{removed:?}");
    retry("the port to close", || {
        let listeners: Value = fleet.get("agent", "hub")?["live"]["listeners"].take();
        ensure!(
            connect(site.port).is_err() && !listeners.to_string().contains("shared-port"),
            "{listeners}"
        );
        Ok(())
    })
}
