//! Flattens an `Agent`, `LocalAgent` or `AgentConfig` into the JSON fields of an agent.

use super::reader::read;
use super::tree::{Node, Remark, join};
use crate::fleet::{AgentInput, Arch, quoted};

/// Where an agent's fields may be. The first to give a field decides it.
pub const LAYERS: [&str; 6] = [
    "spec.config.routerConfig",
    "spec.config.natsConfig",
    "spec.config",
    "spec.routerConfig",
    "spec.natsConfig",
    "spec",
];

/// Notes that one line for a whole apply is enough for.
pub const SAID_ONCE: [&str; 2] = [NO_INSTALL, NO_NATS];

const NO_INSTALL: &str = "Selvedge installs nothing over SSH; run `selvedge invite`, then `selvedge agent --join` on the node";
const NO_NATS: &str = "NATS settings are stored, but Selvedge runs no NATS";
const INSTALL_KEYS: &[&str] = &["ssh", "package", "scripts", "airgap", "container"];
const OLD_TLS_KEYS: &[&str] = &[
    "sslProfile",
    "caCert",
    "tlsCert",
    "tlsKey",
    "saslMechanisms",
    "requireSsl",
    "authenticatePeer",
];

pub fn parse(root: &Node, notes: &mut Vec<Remark>) -> Result<AgentInput, Remark> {
    let mut input = AgentInput::default();
    for path in LAYERS {
        if let Some(node) = root.given(path) {
            input = input.or(layer(root, path, node, notes)?);
        }
    }
    Ok(input)
}

fn layer(
    root: &Node,
    path: &str,
    node: &Node,
    notes: &mut Vec<Remark>,
) -> Result<AgentInput, Remark> {
    let mut input: AgentInput = read(root, path)?;
    node.understand(&["arch", "agentType"]);
    if path == "spec" {
        node.understand(&["config", "uuid", "created"]);
        node.understand(INSTALL_KEYS);
    }
    if path == "spec" || path == "spec.config" {
        node.understand(&["routerConfig", "natsConfig"]);
    } else {
        node.understand(OLD_TLS_KEYS);
    }
    for (keys, message) in [
        (INSTALL_KEYS, NO_INSTALL),
        (&["natsConfig", "natsMode", "upstreamNatsServers"], NO_NATS),
        (OLD_TLS_KEYS, "is ignored: every link has mutual TLS, with the controller's certificates"),
        (
            &["isSystem"],
            "cannot be set in YAML; the first agent and standbys are the system agents",
        ),
    ] {
        let first_given = keys.iter().find(|key| node.given(key).is_some());
        notes.extend(first_given.map(|key| Remark::at(root, &join(path, key), message)));
    }
    input.is_system = None;
    if node.at("tenant").and_then(Node::text) == Some("") {
        input.tenant = Some(String::new());
    }
    let named = arch(root, &join(path, "arch"), Arch::Arm)?;
    let named_the_old_way = arch(root, &join(path, "agentType"), Arch::Arm64)?;
    input.arch_id = named.or(named_the_old_way).map(|arch| arch.id().into()).or(input.arch_id);
    Ok(input)
}

/// `arm` once meant the 64-bit architecture, and still does under the old key.
fn arch(root: &Node, path: &str, arm: Arch) -> Result<Option<Arch>, Remark> {
    let Some(typed) = read::<Option<String>>(root, path)? else { return Ok(None) };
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
        Remark::at(root, path, format!("{} is not one of {words}", quoted(&typed)))
    })
}
