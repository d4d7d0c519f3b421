//! One controller and one hub, with thousands of nodes.

mod crowds;
pub mod dense;

use std::fmt::Write;
use std::net::SocketAddr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use selvedge_testkit::net::connect_echo;
use selvedge_testkit::{Backend, Fleet, PATIENCE, Relay, free_address, retry};
use serde_json::Value;

use self::crowds::Crowds;
use crate::Settings;
use crate::crowd::node_name;
use crate::table::{MIB, Readings, Table};

/// The nodes of one site share a tag, and there is a Service for each site.
const SITE: usize = 10;
const CONTROLLER: &str = "controller";
/// These three are real agents, each a process.
const HUB: &str = "hub";
const NEAR: &str = "near";
const FAR: &str = "far";
const DIAL_PERIOD: Duration = Duration::from_millis(2);

/// One round, because each takes minutes.
pub fn run(settings: &Settings) -> Result<Table> {
    let names: Vec<_> = settings.nodes.iter().map(|nodes| format!("{nodes} nodes")).collect();
    let sizes: Vec<_> = names.iter().map(String::as_str).zip(&settings.nodes).collect();
    Table::interleave("One controller and one hub", 1, &sizes, |&&nodes| {
        let mut trial = Trial::new(settings, nodes as usize)?;
        trial.declare()?;
        let crowds = trial.join()?;
        trial.rest(settings.rest_seconds)?;
        let front = trial.add_services(&crowds, settings.changes as usize)?;
        trial.apply_idly(settings.changes as usize)?;
        trial.restart_hub(&crowds, front)?;
        trial.list()?;
        Ok(trial.readings)
    })
}

/// Long enough for every node to poll, report and beat once.
pub const REST_SECONDS: u64 = 100;

struct Trial {
    fleet: Fleet,
    /// Counts the bytes between the hub and the controller.
    relay: Relay,
    backend: Backend,
    nodes: usize,
    readings: Readings,
}

impl Trial {
    fn new(settings: &Settings, nodes: usize) -> Result<Self> {
        let fleet = Fleet::start(&settings.binary)?;
        let relay = Relay::start(fleet.ip(CONTROLLER), fleet.controller_address())?;
        let backend = Backend::echo(fleet.ip(FAR))?;
        Ok(Self { fleet, relay, backend, nodes, readings: Vec::new() })
    }

    fn declare(&mut self) -> Result<()> {
        let (fleet, sites) = (&self.fleet, self.sites());
        let mut yaml = [HUB, NEAR, FAR].map(|name| fleet.edge_yaml(name, &[])).concat();
        for number in 0..self.nodes {
            let (name, site) = (node_name(number), number / SITE);
            writeln!(
                yaml,
                "apiVersion: iofog.org/v3\nkind: Agent\nmetadata:\n  name: {name}\n  \
                 tags: [\"service.iofog.org/tag: site-{site}\"]\nspec:\n  host: {name}.example\n---"
            )?;
        }
        for site in 0..sites {
            let spec = format!("resource: {}, targetPort: 502", node_name(site * SITE));
            yaml += &service_yaml(&format!("plc-{site}"), (site + 1) % sites, &spec);
        }
        let start = Instant::now();
        fleet.cli_with_input(&["apply", "-f", "-"], &yaml)?.ok()?;
        self.note("One `apply` of all nodes and Services, s", start.elapsed().as_secs_f64());
        self.note_memory("Controller's memory before any node joins, MiB", CONTROLLER)
    }

    fn join(&mut self) -> Result<Crowds> {
        let through_relay = format!("https://{}", self.relay.address());
        self.fleet.join_with(HUB, &[], &[("SELVEDGE_CONTROLLER", &through_relay)])?;
        ensure!(self.relay.accepted() > 0, "the hub does not use the relay");
        [NEAR, FAR].iter().try_for_each(|name| self.fleet.join(name))?;
        let start = Instant::now();
        let crowds = Crowds::start(&self.fleet, self.nodes)?;
        crowds.wait_until("every node to join", |tally| tally.ready == self.nodes)?;
        self.note("All nodes invited, joined, linked and routed, s", start.elapsed().as_secs_f64());
        Ok(crowds)
    }

    fn rest(&mut self, seconds: u64) -> Result<()> {
        let before = self.processor_seconds()?;
        sleep(Duration::from_secs(seconds));
        let [controller, hub] = self.processor_seconds_since(before, seconds as f64 / 100.0)?;
        self.note("Controller at rest, % of a core", controller);
        self.note("Hub at rest, % of a core", hub);
        let files = format!("/proc/{}/fd", self.fleet.process(CONTROLLER).id());
        self.note("Controller's open files at rest", std::fs::read_dir(files)?.count() as f64);
        self.note_memory("Controller's memory at rest, MiB", CONTROLLER)?;
        self.note_memory("Hub's memory at rest, MiB", HUB)
    }

    /// Returns where the last of them can be reached.
    fn add_services(&mut self, crowds: &Crowds, count: usize) -> Result<SocketAddr> {
        let (processors, bytes) = (self.processor_seconds()?, self.relay.bytes());
        let tally = crowds.tally()?;
        let (mut echoes, mut rollouts, mut last) = (Vec::new(), Vec::new(), None);
        for number in 0..count {
            let front = *last.insert(free_address(self.fleet.ip(NEAR))?);
            let backend = self.backend.address();
            let spec = format!(
                "resource: {FAR}, targetHost: {}, targetPort: {}, \
                 expose: [{{agent: {NEAR}, address: {}, port: {}}}]",
                backend.ip(),
                backend.port(),
                front.ip(),
                front.port(),
            );
            let yaml = service_yaml(&format!("new-{number}"), number % self.sites(), &spec);
            let start = Instant::now();
            std::thread::scope(|scope| {
                let echo = scope.spawn(|| first_echo(front, start));
                let said = self.fleet.apply(&yaml)?.stderr;
                rollouts.push(start.elapsed().as_secs_f64() * 1000.0);
                ensure!(!said.contains("offline"), "{said}");
                echoes.push(echo.join().ok().context("the client failed")?? * 1000.0);
                Ok(())
            })?;
        }
        self.note("New Service: first echo, median ms", percentile(&mut echoes, 50));
        self.note("New Service: first echo, p99 ms", percentile(&mut echoes, 99));
        self.note("New Service: `apply --wait`, median ms", percentile(&mut rollouts, 50));
        self.note("New Service: `apply --wait`, p99 ms", percentile(&mut rollouts, 99));

        let each = |total: usize| total as f64 / count as f64;
        let [controller, hub] = self.processor_seconds_since(processors, count as f64 / 1000.0)?;
        let to_hub = (self.relay.bytes() - bytes) as usize;

        let plans = crowds.tally()?.plans - tally.plans;
        let whole = std::fs::metadata(self.fleet.dir(HUB).join("plan"))?.len();
        self.note("New Service: controller's processor time, ms", controller);
        self.note("New Service: hub's processor time, ms", hub);

        self.note("New Service: plans sent to the load tool's nodes", each(plans));

        self.note("New Service: to and from the hub's agent, KiB", each(to_hub) / 1024.0);
        self.note("The hub's whole plan, KiB", whole as f64 / 1024.0);
        last.context("no Service was added")
    }

    /// Changes that concern no node.
    fn apply_idly(&mut self, count: usize) -> Result<()> {
        let unchanged = self.fleet.edge_yaml(NEAR, &[]);
        let registry = |number| {
            format!("kind: Registry\nmetadata: {{name: r{number}}}\nspec: {{url: r.example}}")
        };
        let cases: [(_, &dyn Fn(usize) -> String); 2] = [
            ("Unchanged `apply`: controller's processor time, ms", &|_| unchanged.clone()),
            ("Unused Registry: controller's processor time, ms", &registry),
        ];
        for (row, yaml) in cases {
            let before = self.processor_seconds()?;
            for number in 0..count {
                self.fleet.cli_with_input(&["apply", "-f", "-"], &yaml(number))?.ok()?;
            }
            let [controller, _] = self.processor_seconds_since(before, count as f64 / 1000.0)?;
            self.note(row, controller);
        }
        Ok(())
    }

    fn restart_hub(&mut self, crowds: &Crowds, front: SocketAddr) -> Result<()> {
        let peak = self.fleet.process(HUB).peak_rss()?;
        let start = Instant::now();
        self.fleet.kill(HUB)?;
        crowds.wait_until("every link to end", |tally| tally.linked == 0)?;
        self.fleet.start_agent(HUB)?;
        crowds.wait_until("every node to return", |tally| tally.ready == self.nodes)?;
        let back = first_echo(front, start)?;
        self.note("Hub killed, until all nodes are linked and routed, s", back);
        let peak = peak.max(self.fleet.process(HUB).peak_rss()?);
        self.note("Hub's peak memory, MiB", peak as f64 / MIB);
        Ok(())
    }

    /// The controller's own word that every node is connected.
    fn list(&mut self) -> Result<()> {
        retry("every node to be online", || {
            let list = self.fleet.cli(&["get", "agents", "-o", "json"])?.ok()?.stdout;
            let list: Value = serde_json::from_str(&list)?;
            let agents = list["fogs"].as_array().context("no agents are listed")?;
            let online = agents.iter().filter(|agent| agent["live"]["online"] == true).count();
            ensure!(online == agents.len(), "only {online} of {} agents are online", agents.len());
            Ok(())
        })?;
        let peak = self.fleet.process(CONTROLLER).peak_rss()?;
        self.note("Controller's peak memory, MiB", peak as f64 / MIB);
        Ok(())
    }

    fn sites(&self) -> usize {
        self.nodes.div_ceil(SITE)
    }

    /// Of the controller and of the hub.
    fn processor_seconds(&self) -> Result<[f64; 2]> {
        let [controller, hub] = [CONTROLLER, HUB].map(|name| self.fleet.process(name).cpu_time());
        Ok([controller?.as_secs_f64(), hub?.as_secs_f64()])
    }

    fn processor_seconds_since(&self, before: [f64; 2], divisor: f64) -> Result<[f64; 2]> {
        let now = self.processor_seconds()?;
        Ok([0, 1].map(|index| (now[index] - before[index]) / divisor))
    }

    fn note_memory(&mut self, row: &'static str, process: &str) -> Result<()> {
        let bytes = self.fleet.process(process).rss()?;
        self.note(row, bytes as f64 / MIB);
        Ok(())
    }

    fn note(&mut self, row: &'static str, value: f64) {
        eprintln!("{} nodes: {row} = {value:.1}", self.nodes);
        self.readings.push((row, value));
    }
}

fn service_yaml(name: &str, site: usize, spec: &str) -> String {
    format!(
        "apiVersion: iofog.org/v3\nkind: Service\nmetadata: {{name: {name}, tags: [site-{site}]}}\n\
         spec: {{type: agent, {spec}}}\n---\n"
    )
}

/// The seconds from `start` until a new connection to `front` carries bytes both ways.
fn first_echo(front: SocketAddr, start: Instant) -> Result<f64> {
    let deadline = Instant::now() + PATIENCE;
    while let Err(error) = connect_echo(front) {
        ensure!(Instant::now() < deadline, "{front} does not echo: {error:#}");
        sleep(DIAL_PERIOD);
    }
    Ok(start.elapsed().as_secs_f64())
}

/// By nearest rank.
fn percentile(values: &mut [f64], rank: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() * rank).div_ceil(100) - 1]
}
