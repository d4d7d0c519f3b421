//! Certificates from a real ACME server.

use std::net::SocketAddr;

use selvedge_testkit::{Context, Fleet, Postgres, Result, ensure, free_address, retry};
use serde_json::{Value, json};

use super::pebble::Pebble;
use super::{Https, application, document, echoes, tenant};
use crate::BIN;

const DAYS_90: u32 = 90 * 24 * 3600;

/// Gateways on `hub` and `door`, with no port but that for HTTPS.
fn cluster(pebble: &Pebble, port: u16) -> String {
    let ingress = json!({
        "hosts": ["{tenant}.plant.test", "www.example.test"], "agents": ["hub", "door"],
        "plainHttp": "off", "tls": {"port": port, "acme": pebble.settings()},
    });
    let routing = json!({"rules": [{"pathPrefix": "/", "target": "web"}]});
    pebble.secret()
        + &document("TFRCluster", "main", json!({"ingress": ingress, "routing": routing}))
}

/// Returns the hub's HTTPS address, which is the one that the CA asks.
fn start(fleet: &mut Fleet, seconds: u32) -> Result<(Pebble, SocketAddr)> {
    let gateway = free_address(fleet.ip("hub"))?;
    let pebble = Pebble::start(fleet.ip("ca"), gateway, seconds)?;
    let nodes = fleet.hub_yaml("hub") + &fleet.edge_yaml("door", &[]);
    fleet.apply(&(nodes + &cluster(&pebble, gateway.port())))?;
    Ok((pebble, gateway))
}

fn problem(fleet: &Fleet, words: &[&str]) -> Result<Value> {
    retry(&format!("a problem with {words:?}"), || {
        let list: Value = serde_json::from_str(&fleet.cli(&["problems", "-o", "json"])?.stdout)?;
        let all = list["problems"].as_array().into_iter().flatten();
        let mut own = all.filter(|it| it["kind"] == "certificateNotIssued");
        let found = own.find(|it| words.iter().all(|word| it.to_string().contains(word)));
        found.cloned().with_context(|| format!("there are {list}"))
    })
}

#[test]
#[ignore = "needs Debian's pebble"]
fn a_new_tenant_gets_https_by_apply_alone_and_renewal_drops_no_connection() -> Result<()> {
    let mut fleet = Fleet::start(BIN)?;
    let (pebble, address) = start(&mut fleet, 24)?;
    ["hub", "door"].iter().try_for_each(|node| fleet.join(node))?;
    let backend = application(fleet.ip("backend"), "acme's page")?;
    fleet.apply(&tenant("acme", &backend))?;

    let at = |node, host| Https {
        address: (fleet.ip(node), address.port()).into(),
        host,
        root: &pebble.root,
    };
    for site in [at("hub", "acme.plant.test"), at("door", "acme.plant.test")] {
        assert!(retry("the tenant's page", || site.get("/", None, 200))?.contains("acme's page"));
    }
    retry("the shared host", || at("door", "www.example.test").get("/?namespace=acme", None, 200))?;
    assert!(at("hub", "stranger.plant.test").connect().is_err());

    let site = at("door", "acme.plant.test");
    let (first, mut socket) = (site.serial()?, site.websocket(None)?);
    // A failure ends the wait, so that none goes unseen.
    retry("a renewal", || {
        let round =
            echoes(&mut socket).and_then(|()| site.get("/", None, 200)).and_then(|_| site.serial());
        ensure!(round.as_ref().ok() != Some(&first), "it is the first still");
        Ok(round)
    })??;
    echoes(&mut socket)?;
    assert_eq!(pebble.process.lines_with(&["stranger"]), [""; 0]);
    Ok(())
}

#[test]
#[ignore = "needs Debian's pebble"]
fn a_failed_order_keeps_the_last_certificate_and_names_its_cause() -> Result<()> {
    let mut fleet = Fleet::start(BIN)?;
    let (pebble, address) = start(&mut fleet, DAYS_90)?;
    let (host, name) = ("www.example.test", "gateway-acme-www.example.test");
    problem(&fleet, &[host, "has no certificate", "needs a gateway node"])?;
    assert_eq!(pebble.orders(), 0, "an order that nobody could answer was placed");

    // The CA asks the hub, which is not there yet.
    fleet.join("door")?;
    let refusal = problem(&fleet, &[host, "Failed to connect", &format!("selvedge renew {name}")])?;
    assert_eq!(refusal["severity"], "error");
    fleet.join("hub")?;
    fleet.cli(&["renew", name])?.ok()?;
    let site = Https { address, host, root: &pebble.root };
    let serial = retry("a certificate", || site.serial())?;
    assert_eq!(fleet.get("secret", name)?["type"], "tls");
    assert!(fleet.cli(&["get", "certificates"])?.ok()?.stdout.contains(name));

    pebble.process.kill()?;
    fleet.cli(&["renew", name])?.ok()?;
    assert_eq!(problem(&fleet, &[host, "is not renewed", "refused"])?["severity"], "warning");
    assert_eq!(site.serial()?, serial);
    fleet.kill_controller()?;
    fleet.stop("hub")?;
    fleet.start_agent("hub")?;
    assert_eq!(retry("the hub", || site.serial())?, serial);
    Ok(())
}

#[test]
#[ignore = "needs root, postgresql and Debian's pebble"]
fn two_replicas_order_each_certificate_once_and_a_shared_port_answers() -> Result<()> {
    let (server, mut fleet) = (Postgres::start()?, Fleet::prepare(BIN)?);
    let key = fleet.dir("key").display().to_string();
    for name in ["controller", "second"] {
        fleet.begin_replica(name, &["--database", &server.url(), "--key-file", &key])?;
        fleet.wait_for_controller(name)?;
    }
    let (pebble, address) = start(&mut fleet, DAYS_90)?;
    let shared = format!("spec: {{sharedPort: {}, ", address.port());
    fleet.apply(&fleet.hub_yaml("hub").replace("spec: {", &shared))?;
    fleet.join("hub")?;
    let names: Vec<_> = (0..12).map(|number| format!("t{number}")).collect();
    fleet.apply(
        &names.iter().map(|name| document("TFRTenant", name, json!({}))).collect::<String>(),
    )?;
    for host in
        names.iter().map(|name| format!("{name}.plant.test")).chain(["www.example.test".into()])
    {
        retry(&host, || Https { address, host: &host, root: &pebble.root }.serial())?;
    }
    assert_eq!(pebble.orders(), names.len() + 1);
    fleet.process("second").wait_for_line(&["certificate issued"]).map(drop)
}
