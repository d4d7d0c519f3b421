//! Who reaches whose Services, by the plan and against it.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use selvedge_testkit::net::{expect_reset, expect_reset_on_connect, read_line};
use selvedge_testkit::{
    Backend, Fleet, Pattern, Process, Result, connect, ensure, free_address, retry,
};
use serde_json::{Value, json};

use super::http::{get, mirror};
use super::{Site, document, service, service_spec, tenant};

const NODES: [&str; 5] = ["hub", "plant-a", "office-a", "plant-b", "plant-c"];
const SERVICES: [&str; 4] = ["db.tenant-a", "db.tenant-b", "db.tenant-c", "shared"];

/// Waits until exactly these nodes reach these Services.
fn expect_matrix(fleet: &Fleet, cells: &[(&str, &str)]) -> Result<()> {
    let expected: BTreeSet<_> = cells.iter().copied().collect();
    let ports = SERVICES.map(|service| fleet.bridge_port(service));
    let ports = ports.into_iter().collect::<Result<Vec<_>>>()?;
    retry("the expected matrix", || {
        let mut reached = BTreeSet::new();
        for node in NODES {
            for (service, port) in SERVICES.into_iter().zip(&ports) {
                if let Ok(stream) = connect(SocketAddr::new(fleet.ip(node), *port)) {
                    ensure!(read_line(&stream)? == service, "another backend answered");
                    reached.insert((node, service));
                }
            }
        }
        ensure!(reached == expected, "it is {reached:?}");
        Ok(())
    })
}

#[test]
fn allowing_a_namespace_opens_only_its_cells_and_withdrawing_it_resets_its_streams() -> Result<()> {
    let mut site = Site::start(&["a", "b", "c"])?;
    let ip = site.fleet.ip("backends");
    let backends = SERVICES.map(|name| Backend::named(ip, name));
    let backends = backends.into_iter().collect::<Result<Vec<_>>>()?;
    let feed = Backend::endless(ip, 7)?;
    let mut yaml = site.node("office-a", "tenant-a") + &service("feed", "a", feed.address());
    for (letter, backend) in ["a", "b", "c"].iter().zip(&backends) {
        yaml += &service("db", letter, backend.address());
    }
    site.fleet.apply(&(yaml + &site.fleet.service_yaml("shared", "hub", backends[3].address())))?;
    site.fleet.join("office-a")?;
    let fleet = &site.fleet;

    let own = [
        ("hub", "shared"),
        ("plant-a", "db.tenant-a"),
        ("office-a", "db.tenant-a"),
        ("plant-b", "db.tenant-b"),
        ("plant-c", "db.tenant-c"),
    ];
    expect_matrix(fleet, &own)?;
    let mut exposed = service_spec("a", backends[0].address());
    exposed["expose"] =
        json!([{"agent": "plant-b", "address": fleet.ip("plant-b"), "port": 15432}]);
    let exposed = document("iofog.org/v3", "Service", json!({"name": "db"}), exposed);
    fleet.cli_with_input(&["apply", "-f", "-"], &exposed)?.refused(&["extraAllowedNamespaces"])?;

    fleet.apply(&tenant("tenant-a", json!({"extraAllowedNamespaces": ["tenant-c"]})))?;
    expect_matrix(fleet, &[&own[..], &[("plant-c", "db.tenant-a")]].concat())?;
    let guest = connect(fleet.front("plant-c", "feed.tenant-a")?)?;
    let owner = connect(fleet.front("office-a", "feed.tenant-a")?)?;
    Pattern::new(7).expect(&guest, 1 << 20)?;

    fleet.apply(&tenant("tenant-a", json!({})))?;
    expect_reset(&guest)?;
    Pattern::new(7).expect(&owner, 32 << 20)?;
    expect_matrix(fleet, &own)
}

/// `plant-b`'s own config and certificate, run by hand with no policy after `edit` has changed the
/// config's entries.
fn run_edited(fleet: &Fleet, edit: impl FnOnce(&mut Vec<Value>)) -> Result<Process> {
    let dir = fleet.dir("edited");
    fleet.cli(&["export-router", "plant-b", "--dir", &dir.to_string_lossy()])?.ok()?;
    let path = dir.join("skrouterd.json");
    let mut entries: Vec<Value> = serde_json::from_slice(&std::fs::read(&path)?)?;
    entries.retain(|entry| entry[0] != "tcpListener" && entry[0] != "listener");
    edit(&mut entries);
    std::fs::write(&path, serde_json::to_vec(&entries)?)?;
    Process::spawn("edited", &mut fleet.command(&["router", "--config", &path.to_string_lossy()]))
}

fn bridge(kind: &str, address: &str, at: SocketAddr) -> Value {
    let name = format!("{kind}-{address}");
    json!([kind, {"name": name, "address": address, "host": at.ip(), "port": at.port().to_string()}])
}

fn set(entries: &mut [Value], kind: &str, key: &str, value: Value) {
    for entry in entries.iter_mut().filter(|entry| entry[0] == kind) {
        entry[1][key] = value.clone();
    }
}

#[test]
fn a_tenants_node_gains_nothing_by_editing_its_config() -> Result<()> {
    let site = Site::start(&["a", "b"])?;
    let (fleet, ip) = (&site.fleet, site.fleet.ip("backends"));
    let (api, impostor) = (mirror(ip, "a")?, mirror(ip, "impostor")?);
    let (db, own_db) = (Backend::named(ip, "a")?, Backend::named(ip, "b")?);
    fleet.apply(
        &(service("tfrobot-http", "a", api.address())
            + &service("db", "a", db.address())
            + &service("db", "b", own_db.address())
            + &fleet.service_yaml("shared", "hub", db.address())
            + &tenant("tenant-b", json!({"extraAllowedNamespaces": ["default"]}))),
    )?;
    fleet.stop("plant-b")?;
    let hub = fleet.process("hub");

    let mut fronts = Vec::new();
    let mut grabs = vec![bridge("tcpConnector", "tfrobot-http.tenant-a", impostor.address())];
    for address in ["db.tenant-a", "shared"] {
        let front = free_address(fleet.ip("plant-b"))?;
        grabs.push(bridge("tcpListener", address, front));
        fronts.push(front);
    }
    let edited = run_edited(fleet, |entries| entries.extend(grabs.clone()))?;
    edited.wait_for_line(&["link up peer="])?;
    let own_front = fleet.front("hub", "db.tenant-b")?;
    assert_eq!(retry("the node's own Service", || read_line(&connect(own_front)?))?, "b");
    fronts.iter().try_for_each(|front| expect_reset_on_connect(*front))?;
    edited.wait_for_line(&["db.tenant-a", "rule 3"])?;
    edited.wait_for_line(&["shared", "rule 2"])?;

    // With the real backend's node gone, the impostor is the only one that offers the address.
    get(site.gateway, "/?namespace=tenant-a", &[])?.came_from("a")?;
    fleet.stop("plant-a")?;
    get(site.gateway, "/?namespace=tenant-a", &[])?.refused(503, "backend_unavailable")?;
    drop(edited);

    let as_interior = run_edited(fleet, |entries| {
        set(entries, "router", "mode", "interior".into());
        set(entries, "connector", "role", "inter-router".into());
        set(entries, "connector", "port", "55671".into());
        entries.extend(grabs.clone());
    })?;
    hub.wait_for_line(&["rule 1", "interior"])?;
    drop(as_interior);

    let victim = fleet.get("agent", "plant-a")?["uuid"].take();
    let as_victim = run_edited(fleet, |entries| {
        set(entries, "router", "id", victim);
        entries.extend(grabs.clone());
    })?;
    as_victim.wait_for_line(&["link"])?;
    expect_reset_on_connect(fronts[0])?;
    get(site.gateway, "/?namespace=tenant-a", &[])?.refused(503, "backend_unavailable")?;

    assert_eq!((db.accepted(), impostor.accepted()), (0, 0));
    Ok(())
}
