//! Tenants and the gateway, with a controller, a hub and tenants' nodes as processes.

mod changes;
mod handover;
pub mod http;
mod isolation;
mod process;
mod requests;
mod socket_io;

use std::net::SocketAddr;

use selvedge_testkit::{Fleet, Result, free_address};
use serde_json::{Value, json};

use crate::BIN;

/// A hub with a gateway, and the node `plant-T` for each tenant `tenant-T`.
struct Site {
    fleet: Fleet,
    gateway: SocketAddr,
}

impl Site {
    fn start(tenants: &[&str]) -> Result<Self> {
        Self::on(Fleet::start(BIN)?, tenants)
    }

    fn on(fleet: Fleet, tenants: &[&str]) -> Result<Self> {
        let mut site = Self { gateway: free_address(fleet.ip("hub"))?, fleet };
        let mut yaml = site.fleet.hub_yaml("hub") + &site.cluster(json!({}));
        for letter in tenants {
            let name = format!("tenant-{letter}");
            yaml += &(tenant(&name, json!({})) + &site.node(&format!("plant-{letter}"), &name));
        }
        site.fleet.apply(&yaml)?;
        site.fleet.join("hub")?;
        for letter in tenants {
            site.fleet.join(&format!("plant-{letter}"))?;
        }
        site.fleet.settle()?;
        Ok(site)
    }

    fn cluster(&self, mut ingress: Value) -> String {
        ingress["port"] = self.gateway.port().into();
        document(
            "selvedge.dev/v1",
            "TFRCluster",
            json!({"name": "main"}),
            json!({"ingress": ingress}),
        )
    }

    /// A tenant's node that asks for every Service.
    fn node(&self, name: &str, tenant: &str) -> String {
        let metadata = json!({"name": name, "tags": ["service.iofog.org/tag: all"]});
        let spec = json!({"host": self.fleet.ip(name), "tenant": tenant});
        document("iofog.org/v3", "Agent", metadata, spec)
    }
}

fn tenant(name: &str, spec: Value) -> String {
    document("selvedge.dev/v1", "TFRTenant", json!({"name": name}), spec)
}

/// A Service of `tenant-LETTER`, served by `plant-LETTER`.
fn service(name: &str, letter: &str, backend: SocketAddr) -> String {
    document("iofog.org/v3", "Service", json!({"name": name}), service_spec(letter, backend))
}

fn service_spec(letter: &str, backend: SocketAddr) -> Value {
    json!({
        "tenant": format!("tenant-{letter}"),
        "type": "agent",
        "resource": format!("plant-{letter}"),
        "targetHost": backend.ip(),
        "targetPort": backend.port(),
    })
}

fn document(api_version: &str, kind: &str, metadata: Value, spec: Value) -> String {
    format!("apiVersion: {api_version}\nkind: {kind}\nmetadata: {metadata}\nspec: {spec}\n---\n")
}
