//! What the router runs on, from what the controller has answered.

use std::net::SocketAddr;

use selvedge_model::api::Admission;
use selvedge_model::ids::NodeId;
use selvedge_model::policy::{NodeEntry, Place, Policy, Role, ServiceEntry};
use selvedge_model::router_config::{
    BridgeListener, Connector, Metadata, PortRole, RouterConfig, SslProfile,
};
use selvedge_router::{Access, Setup};

const HELLO_MAX_AGE_SECONDS: u16 = 3;

/// Another `serial` replaces the links, so that they rest on this certificate.
pub fn setup(admission: &Admission, serial: u64, listen: Option<SocketAddr>) -> Setup {
    let Admission { node, service, protocol, hubs, credentials, .. } = admission;
    let profile = format!("person-{serial}");
    let connectors = hubs.iter().map(|hub| Connector {
        name: hub.name.clone(),
        role: PortRole::Edge,
        host: hub.host.clone(),
        port: hub.port,
        ssl_profile: Some(profile.clone()),
        cost: None,
        shared_port: hub.shared_port,
    });
    let files = SslProfile {
        name: profile.clone(),
        ca_cert_file: None,
        cert_file: None,
        private_key_file: None,
    };
    let mut config = RouterConfig {
        metadata: Metadata {
            id: node.clone(),
            mode: Role::Edge,
            hello_max_age_seconds: HELLO_MAX_AGE_SECONDS,
        },
        site_config: None,
        addresses: Default::default(),
        log_config: Default::default(),
        ssl_profiles: [(profile.clone(), files)].into(),
        listeners: Default::default(),
        connectors: connectors.map(|it| (it.name.clone(), it)).collect(),
        bridges: Default::default(),
    };
    config.bridges.listeners.extend(listen.map(|at| {
        let (name, host) = (service.to_string(), Some(at.ip().to_string()));
        let (port, address, protocol) = (at.port(), service.clone(), *protocol);
        (name.clone(), BridgeListener { name, host, port, address, protocol, reach: None })
    }));
    let access = Access::Policy(policy(admission).into());
    Setup { config, credentials: [(profile, credentials.clone())].into(), access }
}

/// It holds the hubs to their keys, since any node has a certificate from their authority. What this
/// person may dial is for them to judge.
fn policy(Admission { node, service, hubs, .. }: &Admission) -> Policy {
    let entry = |id: &NodeId, role, keys| {
        let default_hub = role == Role::Interior;
        (
            id.clone(),
            NodeEntry {
                role,
                tenant: None,
                tags: Default::default(),
                keys,
                default_hub,
                gateway: false,
            },
        )
    };
    let hubs = hubs.iter().map(|hub| entry(&hub.node, Role::Interior, hub.keys.clone()));
    let dialled = ServiceEntry {
        tenant: None,
        tags: Default::default(),
        backend: Place::DefaultHub,
        bridge: Place::Node(node.clone()),
        exposed_on: Default::default(),
        gateway_target: false,
        proxy_protocol: false,
    };
    Policy {
        nodes: hubs.chain([entry(node, Role::Edge, Default::default())]).collect(),
        services: [(service.clone(), dialled)].into(),
        ..Policy::default()
    }
}
