//! An agent in ioFog's YAML, which may nest its fields in several places.

use serde_json::{Value, json};

use super::{Agent, AgentSpec, Arch, NO_NATS};
use crate::documents::{AGENT_LAYERS, Document, Remark, join, pruned};
use crate::error::quoted;
use crate::fleet::Fleet;
use crate::kind::Object;
use crate::schema::{Definitions, object};

const ROUTER_KEYS: [&str; 5] =
    ["routerMode", "messagingPort", "edgeRouterPort", "interRouterPort", "sharedPort"];

pub fn read(document: &Document<'_>) -> Result<AgentSpec, Remark> {
    let mut spec = AgentSpec::default();
    for path in AGENT_LAYERS {
        spec = spec.or(layer(document, path)?);
    }
    let (name, tags) = document.name_and_tags(spec.name, spec.tags)?;
    Ok(AgentSpec { name, tags, ..spec })
}

pub fn write(agent: &Agent, fleet: &Fleet) -> Value {
    let mut spec = json!(AgentSpec { arch_id: None, ..agent.spec(fleet) });
    let router = ROUTER_KEYS.into_iter().map(|key| (key, spec[key].take())).collect();
    (spec["arch"], spec["routerConfig"]) = (json!(agent.arch), pruned(router));
    // A setting that is false or empty differs from one that is unset.
    let mut spec = pruned(spec);
    for (key, value) in json!(agent.settings).as_object().into_iter().flatten() {
        spec[key] = value.clone();
    }
    spec
}

pub fn schema(definitions: &mut Definitions) -> Value {
    let nested = json!({"$ref": "#/$defs/Agent"});
    let more = json!({
        "arch": {}, "agentType": {}, "config": nested, "routerConfig": nested, "natsConfig": nested,
    });
    object(definitions.of::<AgentSpec>(), more)
}

fn layer(document: &Document<'_>, path: &str) -> Result<AgentSpec, Remark> {
    let mut spec: AgentSpec = document.read(path)?;
    document.understand(path, &["arch", "agentType"])?;
    if path == "spec" {
        document.understand(path, &["config"])?;
    }
    if path == "spec" || path == "spec.config" {
        document.understand(path, &["routerConfig", "natsConfig"])?;
    }
    let system = "cannot be set in YAML; the first agent and standbys are the system agents";
    for (key, message) in [
        ("natsConfig", NO_NATS),
        ("natsMode", NO_NATS),
        ("upstreamNatsServers", NO_NATS),
        ("isSystem", system),
    ] {
        if document.uses(&join(path, key)) {
            document.note(&join(path, key), message);
        }
    }
    spec.is_system = None;
    let named = arch(document, &join(path, "arch"), Arch::Arm)?;
    let named_the_old_way = arch(document, &join(path, "agentType"), Arch::Arm64)?;
    spec.arch_id = named.or(named_the_old_way).map(|arch| arch.id().into()).or(spec.arch_id);
    Ok(spec)
}

/// `arm` once meant the 64-bit architecture, and still does under the old key.
fn arch(document: &Document<'_>, path: &str, arm: Arch) -> Result<Option<Arch>, Remark> {
    let Some(typed) = document.read::<Option<String>>(path)? else { return Ok(None) };
    let found = match typed.trim().to_ascii_lowercase().as_str() {
        "arm" => Some(arm),
        "x86" | "x86_64" | "x86-64" => Some(Arch::Amd64),
        "aarch64" => Some(Arch::Arm64),
        word => Arch::ALL
            .into_iter()
            .find(|arch| arch.as_str() == word || word.parse() == Ok(arch.id())),
    };
    found.map(Some).ok_or_else(|| {
        let words = Arch::ALL.map(Arch::as_str).join(", ");
        document.remark(path, format!("{} is not one of {words}", quoted(&typed)))
    })
}
