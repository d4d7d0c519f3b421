//! A fleet whose agents share one engine, and the documents that give them workloads.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use selvedge_model::node_plan::NodePlan;
use selvedge_testkit::wait::retry_within;
use selvedge_testkit::{Context, Fleet, PATIENCE, Result, bail, ensure, free_address, retry};
use serde_json::{Value, json};

use super::engine::{self, Engine, docker};
use crate::BIN;

pub const ROUTER: &str = "router.default.svc.bridge.local";

pub struct Plant {
    // Declared first, so that no agent is left to make again what the engine's cleaning removes.
    pub fleet: Fleet,
    pub engine: Engine,
    /// The images are named after it, and nothing listens there.
    pub registry: SocketAddr,
    pub busybox: String,
    /// The hub's address, which containers can reach too.
    pub hub: IpAddr,
    nodes: Vec<String>,
}

impl Plant {
    /// A running hub. `container_engine` is that of every agent.
    pub fn start(container_engine: &str) -> Result<Self> {
        let mut fleet = Fleet::prepare(BIN)?;
        let registry = free_address(fleet.ip("registry"))?;
        let mut engine = Engine::new(&registry.to_string().replace(['.', ':'], "-"))?;
        let hub = Engine::gateway(&engine.lan)?;
        fleet.start_controller_with(&["--bridge-ports", &own_ports(hub)?])?;
        let busybox = format!("{registry}/busybox:1");
        engine.import_busybox(&busybox, &fleet.dir("busybox"))?;
        engine.start_neighbour(&busybox)?;
        if container_engine != "edgelet" {
            let image = format!("{registry}/selvedge:1");
            engine.build_router(&image, &fleet.dir("router-image"))?;
            let images = json!({"registry": "local", "amd64": image, "arm64": image});
            fleet.apply(&document("CatalogItem", "Router", &[], images))?;
        }
        let mut plant = Self { fleet, engine, registry, busybox, hub, nodes: Vec::new() };
        plant.add_node("hub", json!({"containerEngine": container_engine}))?;
        Ok(plant)
    }

    /// Declares a node that takes every Service, and joins it. `spec` may override anything.
    pub fn add_node(&mut self, name: &str, spec: Value) -> Result<String> {
        let host = if name == "hub" { self.hub } else { self.fleet.ip(name) }.to_string();
        let spec = merged(json!({"host": host, "containerEngineUrl": engine::url()}), spec);
        self.fleet.apply(&document("Agent", name, &["service.iofog.org/tag: all"], spec))?;
        self.join(name, &host, &[])
    }

    /// Starts the agent of a node that is declared, and returns its uuid.
    pub fn join(&mut self, name: &str, host: &str, env: &[(&str, &str)]) -> Result<String> {
        let uuid = self.uuid(name)?;
        self.nodes.push(name.into());
        self.engine.own_node(&uuid);
        self.fleet.join_with(name, &["--bind", host], env)?;
        Ok(uuid)
    }

    /// A hub that binds an address of the engine's keeps its bridge ports on 127.0.0.1.
    pub fn hub_front(&self, service: &str) -> Result<SocketAddr> {
        Ok((Ipv4Addr::LOCALHOST, self.fleet.bridge_port(service)?).into())
    }

    /// Where a container finds the Service on its own node.
    pub fn router_front(&self, service: &str) -> Result<String> {
        Ok(format!("{ROUTER}:{}", self.fleet.bridge_port(service)?))
    }

    pub fn uuid(&self, node: &str) -> Result<String> {
        Ok(serde_json::from_value(self.fleet.get("agent", node)?["uuid"].take())?)
    }

    /// A microservice that runs `script`, and then stays until it is told to stop.
    pub fn microservice(&self, name: &str, node: &str, script: &str, container: Value) -> Value {
        let script = format!("trap exit TERM; {script}; sleep 3600 & wait");
        json!({
            "name": name,
            "agent": {"name": node},
            "images": {"registry": "local", "amd64": self.busybox, "arm64": self.busybox},
            "container": merged(json!({"commands": ["sh", "-c", script]}), container),
        })
    }

    /// It serves `page`, which it is given as a variable, on port 8080.
    pub fn web_server(&self, name: &str, node: &str, page: &str) -> Value {
        let env = json!({"env": [{"key": "PAGE", "value": page}]});
        self.microservice(name, node, "echo $PAGE > /index.html; httpd -p 8080 -h /", env)
    }

    /// Applies the application `orders`, and a Service on port 8080 for each of `published`. It waits
    /// for plans and routes, and not for containers.
    pub fn deploy(&self, microservices: &[Value], published: &[&str]) -> Result<()> {
        let mut yaml = String::new();
        for name in published {
            let resource = format!("orders/{name}");
            let spec = json!({"type": "microservice", "resource": resource, "targetPort": 8080});
            yaml += &document("Service", name, &[], spec);
        }
        self.fleet.cli_with_input(&["apply", "-f", "-"], &(orders(microservices) + &yaml))?.ok()?;
        if yaml.is_empty() { self.fleet.settle() } else { self.fleet.apply(&yaml).map(drop) }
    }

    /// Waits until a microservice of `orders` has `state`, and returns its status.
    pub fn wait_for_state(&self, name: &str, state: &str) -> Result<Value> {
        retry_within(PATIENCE * 3, &format!("{name} to be {state}"), || {
            let status = self.nodes.iter().find_map(|node| self.status_on(node, name).ok());
            let status = status.context("no node reports it")?;
            ensure!(status["state"] == state, "it is {status}");
            Ok(status)
        })
    }

    fn status_on(&self, node: &str, name: &str) -> Result<Value> {
        let stored = std::fs::read_to_string(self.fleet.dir(node).join("plan"))?;
        let plan: NodePlan = serde_json::from_str(stored.split_once('\n').context("a header")?.1)?;
        let workload = plan.workloads.workloads.iter().find(|workload| workload.name == name);
        let id = &workload.context("it is on another node")?.id;
        let all = self.fleet.get("agent", node)?["live"]["workloads"].take();
        let status = all.as_array().into_iter().flatten().find(|status| status["id"] == *id);
        status.cloned().context("it is not reported")
    }

    /// The id of its container, once that runs.
    pub fn container(&self, name: &str) -> Result<String> {
        let status = self.wait_for_state(name, "RUNNING")?;
        Ok(status["containerId"].as_str().context("it has no container")?.to_owned())
    }
}

/// The tests' hubs share 127.0.0.1, so each takes its ports from its subnet, which no other has.
fn own_ports(hub: IpAddr) -> Result<String> {
    let IpAddr::V4(hub) = hub else { bail!("the engine gave the IPv6 gateway {hub}") };
    let [_, second, third, _] = hub.octets().map(u16::from);
    let first = 12_000 + 20 * (second + third);
    Ok(format!("{first}-{}", first + 19))
}

pub fn orders(microservices: &[Value]) -> String {
    document("Application", "orders", &[], json!({"microservices": microservices}))
}

pub fn document(kind: &str, name: &str, tags: &[&str], spec: Value) -> String {
    let metadata =
        if tags.is_empty() { json!({"name": name}) } else { json!({"name": name, "tags": tags}) };
    format!("apiVersion: iofog.org/v3\nkind: {kind}\nmetadata: {metadata}\nspec: {spec}\n---\n")
}

/// What `container` gets from `http://{place}/`.
pub fn fetch(container: &str, place: &str) -> Result<String> {
    // A name that is not there yet would be asked of a resolver outside the test.
    if let Some((name, _)) = place.split_once(':').filter(|(name, _)| name.ends_with(".local")) {
        let hosts = docker(&["exec", container, "cat", "/etc/hosts"])?;
        ensure!(hosts.contains(name), "{name} is not in {hosts}");
    }
    docker(&["exec", container, "timeout", "20", "wget", "-qO-", &format!("http://{place}/")])
}

pub fn wait_for_page(container: &str, place: &str, page: &str) -> Result<()> {
    retry(&format!("{place} to say {page}"), || {
        let got = fetch(container, place)?;
        ensure!(got == page, "it says {got}");
        Ok(())
    })
}

pub fn assert_refused(container: &str, place: &str) {
    let outcome = fetch(container, place).map_err(|error| error.to_string());
    // On a machine with no default route, the kernel refuses before any rule can.
    let is_refusal = |error: &String| error.contains("refused") || error.contains("unreachable");
    assert!(outcome.as_ref().is_err_and(is_refusal), "{place}: {outcome:?}");
}

fn merged(mut base: Value, more: Value) -> Value {
    for (key, value) in more.as_object().into_iter().flatten() {
        base[key] = value.clone();
    }
    base
}
