//! Metrics, health endpoints, JSON logs and the example alerts.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::process::Command;

use selvedge_testkit::mesh::wait_for_echo;
use selvedge_testkit::process::run;
use selvedge_testkit::{
    Backend, Context, Fleet, Mesh, Process, Result, connect, ensure, free_address, retry,
};
use serde_json::{Value, json};

use super::Operator;
use crate::BIN;
use crate::gateway::http::{get, mirror};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// A controller, a hub with a gateway, and an edge, each with a port for metrics.
struct Watched {
    fleet: Fleet,
    ports: [SocketAddr; 3],
    gateway: SocketAddr,
    _backends: [Backend; 2],
}

impl Watched {
    fn start() -> Result<Self> {
        let mut fleet = Fleet::prepare(BIN)?;
        let port = |name| free_address(fleet.ip(name));
        let (ports, gateway) = ([port("controller")?, port("hub")?, port("office")?], port("hub")?);
        let flags = ports.map(|port| format!("--metrics-listen={port}"));
        fleet.start_controller_with(&[&flags[0], "--log-format=json"])?;
        let backends = [Backend::echo(fleet.ip("backend"))?, mirror(fleet.ip("backend"), "page")?];
        let page = fleet.service_yaml("tf-robot-one", "hub", backends[1].address());
        let yaml = format!(
            "{}{}{}{}apiVersion: selvedge.dev/v1\nkind: TFRTenant\nmetadata: {{name: acme}}\nspec: {{}}\n---\n\
             apiVersion: selvedge.dev/v1\nkind: TFRCluster\nmetadata: {{name: main}}\n\
             spec: {{ingress: {{port: {}}}}}\n",
            fleet.hub_yaml("hub"),
            fleet.edge_yaml("office", &["echo"]),
            fleet.service_yaml("echo", "hub", backends[0].address()),
            page.replace("spec: {", "spec: {tenant: acme, ").replace("[tf-robot-one]", "[]"),
            gateway.port(),
        );
        fleet.apply(&yaml)?;
        fleet.join_with("hub", &[&flags[1]], &[("SELVEDGE_LOG_FORMAT", "json")])?;
        fleet.join_with("office", &[&flags[2]], &[])?;
        fleet.wait_for_only(&[])?;
        Ok(Self { fleet, ports, gateway, _backends: backends })
    }
}

pub fn value(port: SocketAddr, series: &str) -> Result<f64> {
    let (page, start) = (get(port, "/metrics", &[])?.body, format!("selvedge_{series} "));
    let found = page.lines().find_map(|line| line.strip_prefix(&start));
    Ok(found.with_context(|| format!("{series} is not in {page}"))?.parse()?)
}

fn wait_for(port: SocketAddr, series: &str, wanted: f64) -> Result<()> {
    retry(&format!("{series} to be {wanted}"), || {
        let found = value(port, series)?;
        ensure!(found == wanted, "it is {found}");
        Ok(())
    })
}

fn wait_for_answer(port: SocketAddr, path: &str, status: &str, words: &str) -> Result<()> {
    retry(&format!("{path} to give {status}"), || {
        let answer = get(port, path, &[])?;
        ensure!(answer.status() == status && answer.body.contains(words), "{answer:?}");
        Ok(())
    })
}

fn names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !(c.is_ascii_lowercase() || c == '_'));
    let names = words.filter_map(|word| word.strip_prefix("selvedge_"));
    let suffixes = ["_total", "_bucket", "_sum", "_count"];
    names
        .map(|name| suffixes.iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name))
        .collect()
}

#[test]
fn counters_follow_traffic_and_readiness_follows_links() -> Result<()> {
    let Watched { fleet, ports, gateway, _backends } = &Watched::start()?;
    let [controller, hub, office] = *ports;
    let idle: Vec<_> = (0..100).map(|_| connect(office)).collect::<Result<_>>()?;
    for port in *ports {
        wait_for_answer(port, "/readyz", "200", "ok")?;
        wait_for_answer(port, "/healthz", "200", "ok")?;
        wait_for_answer(port, "/", "404", "/metrics")?;
    }
    drop(idle);
    wait_for(controller, "controller_nodes{state=\"online\"}", 2.0)?;
    wait_for(hub, "router_links{role=\"edge\",state=\"up\"}", 1.0)?;

    let sent = || value(office, "router_link_bytes_total{direction=\"sent\"}");
    let before = sent()?;
    wait_for_echo(fleet.front("office", "echo")?)?;
    wait_for(office, "router_connections_total{outcome=\"ok\"}", 1.0)?;
    assert!(sent()? > before);
    get(*gateway, "/socket.io/", &["X-TF-Namespace: acme", "X-TF-RobotId: one"])?
        .came_from("page")?;
    get(*gateway, "/", &[])?.refused(401, "missing_namespace")?;
    wait_for(hub, "gateway_requests_total{class=\"2xx\"}", 1.0)?;
    wait_for(hub, "gateway_refusals_total{error=\"missing_namespace\"}", 1.0)?;
    wait_for(hub, "gateway_request_duration_seconds_count", 2.0)?;
    assert_eq!(
        fleet.trace("tf-robot-one.acme", "hub", "ok", &[])?["hops"][0]["address"],
        "gateway"
    );

    let pages = ports.iter().map(|port| Ok(get(*port, "/metrics", &[])?.body));
    let pages = pages.collect::<Result<String>>()?;
    let read = |path| std::fs::read_to_string(format!("{ROOT}/{path}"));
    let manual = read("docs/reference/metrics.md")?;
    let (of_metrics, _) = manual.split_once("## Logs").context("no section on logs")?;
    assert_eq!(names(&pages), names(of_metrics));
    assert!(names(&read("packaging/prometheus/alerts.yml")?).is_subset(&names(&pages)));

    fleet.kill("hub")?;
    wait_for_answer(office, "/readyz", "503", "no link to an upstream")?;
    wait_for_answer(office, "/healthz", "200", "ok")?;
    wait_for(office, "router_links_lost_total", 1.0)?;
    wait_for(controller, "controller_nodes{state=\"offline\"}", 1.0)?;
    fleet.cli(&["revoke", "hub"])?.ok()?;
    wait_for(controller, "controller_problems{kind=\"agentRevoked\",severity=\"error\"}", 1.0)?;
    for name in ["controller", "hub"] {
        fleet.process(name).wait_for_line(&["metrics"])?;
        let log = fleet.process(name).log();
        // The last line may be half written.
        for line in log.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
            let entry: Value = serde_json::from_str(line).context(line.to_owned())?;
            assert!(["timestamp", "level", "message"].iter().all(|key| entry[key].is_string()));
        }
    }
    fleet.kill_controller()?;
    wait_for(office, "agent_controller_up", 0.0)
}

#[test]
fn a_router_alone_is_ready_only_with_its_policy_and_a_taken_port_is_named() -> Result<()> {
    let mut mesh = Mesh::with_policy(BIN)?;
    let port = free_address(mesh.spare_ip())?;
    let flag = format!("--metrics-listen={port}");
    mesh.interior("hub", &[])?.args = vec![flag.clone()];
    mesh.start()?;
    wait_for_answer(port, "/readyz", "200", "ok")?;
    assert!(value(port, "certificate_expiry_timestamp_seconds{name=\"site\"}")? > 1e9);
    std::fs::remove_file(mesh["hub"].policy_path())?;
    wait_for_answer(port, "/readyz", "503", "policy")?;

    let fleet = Fleet::prepare(BIN)?;
    let second = fleet.cli(&["agent", &flag, "--log-format", "json"])?;
    let last: Value = serde_json::from_str(second.refused(&["--metrics-listen"])?.stderr.trim())?;
    assert_eq!(last["level"], "ERROR");
    Ok(())
}

#[test]
#[ignore = "needs prometheus"]
fn prometheus_scrapes_every_server_and_the_alerts_fire_when_they_should() -> Result<()> {
    let rules = format!("{ROOT}/packaging/prometheus");
    let promtool = |args: &[&str]| run(Command::new("promtool").args(args).current_dir(&rules));
    promtool(&["check", "rules", "--lint-fatal", "alerts.yml"])?;
    promtool(&["test", "rules", "alerts.test.yml"])?;

    let Watched { fleet, ports, _backends, .. } = &Watched::start()?;
    let config = json!({
        "global": {"scrape_interval": "2s"},
        "scrape_configs": [{"job_name": "selvedge", "static_configs": [{"targets": ports}]}],
    });
    std::fs::write(fleet.dir("prometheus.yml"), config.to_string())?;
    let web = free_address(fleet.ip("prometheus"))?;
    let mut command = Command::new("prometheus");
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]);
    command.arg(format!("--web.listen-address={web}")).current_dir(fleet.dir(""));
    let _prometheus = Process::spawn("prometheus", &mut command)?;
    let query = "/api/v1/query?query=count(selvedge_build_info)*sum(up)";
    wait_for_answer(web, query, "200", "\"9\"")
}
