//! A fleet whose agents share one engine, and the documents that give them workloads.

use std::cell::Cell;
use std::net::{IpAddr, SocketAddr};

use selvedge_testkit::wait::retry_within;
use selvedge_testkit::{Context, Fleet, PATIENCE, Result, ensure, free_address, retry};
use serde_json::{Value, json};

use super::engine::{self, Engine, docker};
use super::interposer::{self, Interposer};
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
    pub interposer: Interposer,
    deployments: Cell<u32>,
}

impl Plant {
    /// A running hub. `container_engine` is that of every agent.
    pub fn start(container_engine: &str) -> Result<Self> {
        let mut fleet = Fleet::prepare(BIN)?;
        let front = free_address(fleet.ip("interposer"))?;
        let interposer = Interposer::start(front, fleet.controller_address())?;
        fleet.start_controller_with(&["--plain-http", &format!("--public-url=http://{front}")])?;
        let registry = free_address(fleet.ip("registry"))?;
        let mut engine = Engine::new(&registry.to_string().replace(['.', ':'], "-"))?;
        let busybox = format!("{registry}/busybox:1");
        engine.import_busybox(&busybox, &fleet.dir("busybox"))?;
        engine.start_neighbour(&busybox)?;
        if container_engine != "edgelet" {
            let image = format!("{registry}/selvedge:1");
            engine.build_router(&image, &fleet.dir("router-image"))?;
            interposer.additions.lock().unwrap().router_image = Some(image);
        }
        let hub = Engine::gateway(&engine.lan)?;
        let mut plant =
            Self { fleet, engine, registry, busybox, hub, interposer, deployments: Cell::new(0) };
        plant.add_node("hub", json!({"containerEngine": container_engine}))?;
        Ok(plant)
    }

    /// Declares a node that takes every Service, and joins it. `spec` may override anything.
    pub fn add_node(&mut self, name: &str, spec: Value) -> Result<String> {
        let host = if name == "hub" { self.hub } else { self.fleet.ip(name) }.to_string();
        let spec = merged(json!({"host": host, "containerEngineUrl": engine::url()}), spec);
        let url = serde_json::from_value(spec["containerEngineUrl"].clone())?;
        self.interposer.additions.lock().unwrap().engine_urls.insert(name.into(), url);
        self.fleet.apply(&document("Agent", name, &["service.iofog.org/tag: all"], spec))?;
        let uuid = self.uuid(name)?;
        self.engine.own_node(&uuid);
        self.fleet.join_with(name, &["--bind", &host], &[])?;
        Ok(uuid)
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

    /// Applies the application `orders`, and a Service on port 8080 for each of `published`.
    pub fn deploy(&self, microservices: &[Value], published: &[&str]) -> Result<()> {
        let workloads: Vec<_> = microservices.iter().map(interposer::workload).collect();
        let mut additions = self.interposer.additions.lock().unwrap();
        // A new tag gives each node a new plan.
        let tag = format!(
            "service.iofog.org/tag: t{}",
            self.deployments.replace(self.deployments.get() + 1)
        );
        let tagged = |node: &String| {
            document("Agent", node, &["service.iofog.org/tag: all", &tag], json!({}))
        };
        let mut yaml: String = additions.engine_urls.keys().map(tagged).collect();
        for name in published {
            let (node, _) =
                workloads.iter().find(|(_, w)| w.name == *name).context("it is not listed")?;
            let host = format!("orders.{name}");
            let spec =
                json!({"type": "agent", "resource": node, "targetHost": host, "targetPort": 8080});
            yaml += &document("Service", name, &[], spec);
        }
        additions.workloads = workloads;
        drop(additions);
        self.fleet.apply(&yaml).map(drop)
    }

    /// Waits until a microservice of `orders` has `state`, and returns its status.
    pub fn wait_for_state(&self, name: &str, state: &str) -> Result<Value> {
        retry_within(PATIENCE * 3, &format!("{name} to be {state}"), || {
            let workloads = self.interposer.additions.lock().unwrap().workloads.clone();
            let (node, _) =
                workloads.iter().find(|(_, w)| w.id == name).context("it is not deployed")?;
            let all = self.fleet.get("agent", node)?["live"]["workloads"].take();
            let status = all.as_array().into_iter().flatten().find(|status| status["id"] == name);
            let status = status.context("it is not reported")?.clone();
            ensure!(status["state"] == state, "it is {status}");
            Ok(status)
        })
    }

    /// The id of its container, once that runs.
    pub fn container(&self, name: &str) -> Result<String> {
        let status = self.wait_for_state(name, "RUNNING")?;
        Ok(status["containerId"].as_str().context("it has no container")?.to_owned())
    }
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
    assert!(outcome.as_ref().is_err_and(|error| error.contains("refused")), "{place}: {outcome:?}");
}

fn merged(mut base: Value, more: Value) -> Value {
    for (key, value) in more.as_object().into_iter().flatten() {
        base[key] = value.clone();
    }
    base
}
