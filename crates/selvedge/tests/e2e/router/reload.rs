//! Config and certificate files: how they are read, and changing them under traffic.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use selvedge_model::node_plan::Credentials;
use selvedge_model::router_config::PortRole;
use selvedge_testkit::mesh::{replace_file, wait_for_echo, write_credentials};
use selvedge_testkit::net::{connect_echo, echoes, read_line};
use selvedge_testkit::{Backend, Flow, Mesh, Process, Result, connect, ensure, free_address};
use selvedge_testkit::{retry, wait_until};
use serde_json::json;

use super::Chain;
use super::visitor::{LINK_PROTOCOL, Visitor};
use crate::BIN;

fn profile(dir: &Path) -> serde_json::Value {
    json!({"name": "site", "caCertFile": dir.join("ca.crt"),
           "certFile": dir.join("tls.crt"), "privateKeyFile": dir.join("tls.key")})
}

#[test]
fn routers_on_the_object_form_and_on_the_pairs_form_make_one_fabric() -> Result<()> {
    let mut mesh = Mesh::open(BIN)?;
    let port = mesh.interior("hub", &[])?.port(PortRole::Edge);
    let front = free_address(mesh.edge("edge", &[])?.ip)?;
    let backend = Backend::echo(mesh.spare_ip())?;
    let object = json!({
        "metadata": {"id": "hub", "mode": "interior", "helloMaxAgeSeconds": "3"},
        "siteConfig": {"name": "hub", "namespace": "iofog", "platform": "edgelet", "version": "iofog"},
        "addresses": {"mc": {"prefix": "mc", "distribution": "multicast"}},
        "logConfig": {"ROUTER_CORE": {"module": "ROUTER_CORE", "enable": "error+"}},
        "sslProfiles": {
            "system-default": {"name": "system-default", "caCertFile": "/nowhere/ca-bundle.crt"},
            "site": profile(&mesh["hub"].profile_dir())},
        "listeners": {"edge": {"name": "edge", "host": port.ip(), "port": port.port(), "role": "edge",
            "authenticatePeer": true, "saslMechanisms": "EXTERNAL", "sslProfile": "site"}},
        "connectors": {},
        "bridges": {"tcpListeners": {}, "tcpConnectors": {"echo": {
            "name": "echo", "host": backend.address().ip(), "address": "echo", "siteId": "old",
            "port": backend.address().port().to_string()}}},
    });
    let pairs = json!([
        ["router", {"id": "edge", "mode": "edge", "helloMaxAgeSeconds": "3"}],
        ["sslProfile", profile(&mesh["edge"].profile_dir())],
        ["connector", {"name": "up", "role": "edge", "host": port.ip(), "port": port.port(),
            "sslProfile": "site"}],
        ["tcpListener", {"name": "echo", "host": front.ip(), "port": front.port().to_string(),
            "address": "echo"}],
        ["site", {"name": "edge"}],
    ]);
    std::fs::write(mesh["hub"].config_path(), object.to_string())?;
    // As an editor on Windows would save it.
    let saved = format!("\u{feff}{pairs:#}\n").replace('\n', "\r\n");
    std::fs::write(mesh["edge"].config_path(), saved)?;

    let router = || Command::new(BIN);
    let _hub = Process::spawn(
        "hub",
        router().args(["router", "--config"]).arg(mesh["hub"].config_path()),
    )?;
    let _edge = Process::spawn(
        "edge",
        router().arg("router").env("QDROUTERD_CONF", mesh["edge"].config_path()),
    )?;
    wait_for_echo(front)
}

#[test]
fn a_config_that_cannot_be_read_at_the_start_is_a_failure_that_names_the_file() -> Result<()> {
    let mesh = Mesh::open(BIN)?;
    let path = mesh.dir().join("broken.json");
    std::fs::write(&path, r#"[["router", {"id": "a", "mode": "sideways"}]]"#)?;
    let router =
        Process::spawn("router", Command::new(BIN).args(["router", "--config"]).arg(path))?;
    assert!(!router.wait()?.success());
    router.wait_for_line(&["broken.json", "sideways"]).map(drop)
}

#[test]
fn changes_of_config_take_effect_and_disturb_no_other_connection() -> Result<()> {
    let mut chain = Chain::with_policy()?;
    chain.start()?;
    let mut flow = Flow::start(chain.echo)?;
    let ip = chain.mesh.spare_ip();
    let (old, new) = (Backend::named(ip, "old")?, Backend::named(ip, "new")?);
    let reach = |front, name: &str| {
        retry(&format!("the backend {name}"), || {
            let client = connect(front)?;
            ensure!(read_line(&client)? == name, "another backend answered");
            Ok(client)
        })
    };

    let front = chain.bridge("added", old.address())?;
    chain.mesh.write()?;
    let early = reach(front, "old")?;

    // Written in place this time, and not by a rename.
    chain.mesh["far"].serve("added", new.address());
    let far = &chain.mesh["far"];
    std::fs::write(far.config_path(), serde_json::to_vec(&far.config)?)?;
    reach(front, "new")?;
    echoes(&early)?;

    let near = &chain.mesh["near"];
    replace_file(&near.config_path(), "{\"metadata\": ")?;
    near.process().wait_for_line(&["WARN", "skrouterd.json"])?;
    reach(front, "new")?;

    chain.mesh.interior("second-hub", &["hub"])?;
    chain.mesh.link("near", "second-hub");
    chain.mesh["near"].config.bridges.listeners.remove("added");
    chain.mesh.start()?;
    chain.mesh["near"].wait_for_link("second-hub", 1)?;
    wait_until("the removed listener to close", || connect(front).is_err())?;

    flow.wait_for_progress()?;
    assert_eq!(chain.mesh["far"].links_lost(), 0);
    assert!(chain.mesh["near"].process().lines_with(&["link down", "peer=hub"]).is_empty());
    flow.finish().map(drop)
}

fn by_rename(dir: &Path, credentials: &Credentials) -> Result<()> {
    replace_file(&dir.join("tls.key"), &credentials.key)?;
    replace_file(&dir.join("tls.crt"), &credentials.certificate)
}

/// As Kubernetes updates a mounted secret: the files are links through `..data`, which is swapped.
fn by_symlink_swap(dir: &Path, credentials: &Credentials) -> Result<()> {
    let relink = |target: &Path, name: &str| {
        symlink(target, dir.join("link"))?;
        std::fs::rename(dir.join("link"), dir.join(name))
    };
    let version = dir.join(format!("..{}", dir.read_dir()?.count()));
    write_credentials(&version, credentials)?;
    relink(&version, "..data")?;
    for file in ["ca.crt", "tls.crt", "tls.key"].iter().filter(|file| !dir.join(file).is_symlink())
    {
        relink(&Path::new("..data").join(file), file)?;
    }
    Ok(())
}

#[test]
fn certificates_rotate_under_an_open_stream_and_a_mismatched_pair_is_refused() -> Result<()> {
    let mut chain = Chain::open()?;
    chain.start()?;
    let mut flow = Flow::start(chain.echo)?;
    let (hub, visitor) = (&chain.mesh["hub"], chain.mesh.issue("visitor", &[])?);
    let (dir, fresh) = (hub.profile_dir(), || chain.mesh.issue("hub", &[hub.ip.to_string()]));
    let shows = |credentials: &Credentials| {
        let visit = Visitor::connect(hub.port(PortRole::Edge), &visitor, &[LINK_PROTOCOL])?;
        ensure!(visit.was_shown(credentials)?, "the hub shows another certificate");
        Ok(())
    };

    let complaints = || hub.process().lines_with(&["WARN", "key"]).len();
    let mismatched = Credentials { key: fresh()?.key, ..fresh()? };
    write_credentials(&dir, &mismatched)?;
    wait_until("a complaint about the key", || complaints() > 0)?;
    shows(hub.credentials())?;

    let ways = [write_credentials, by_rename, by_symlink_swap, by_symlink_swap, by_rename];
    for replace in ways {
        let next = fresh()?;
        replace(&dir, &next)?;
        retry("the new certificate", || shows(&next))?;
        flow.wait_for_progress()?;
    }
    connect_echo(chain.echo)?;
    assert_eq!(chain.mesh["near"].links_lost() + chain.mesh["far"].links_lost(), 0);
    assert!(!hub.process().log().contains(mismatched.key.lines().nth(1).unwrap()));
    flow.finish().map(drop)
}
