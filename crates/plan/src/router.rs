//! A node's router config: its identity, TLS profiles, listeners and connectors.

use std::collections::BTreeMap;

use selvedge_model::kinds::{AMQP_PORT, Agent};
use selvedge_model::policy::Role;
use selvedge_model::router_config::{
    AddressRule, Bridges, Connector, Listener, LogRule, Metadata, PortRole, RouterConfig,
    SiteConfig, SslProfile,
};

use crate::Planner;
use crate::certificates::{CERTIFICATE_DIRECTORY, Profile};

/// The name by which an edge's router reaches the node that it runs on.
pub const NODE_HOST: &str = "edgelet.default.svc.bridge.local";
pub(crate) const LOOPBACK: &str = "127.0.0.1";

const EVERY_ADDRESS: &str = "0.0.0.0";
const HELLO_MAX_AGE_SECONDS: u16 = 3;
const SYSTEM_PROFILE: &str = "system-default";
const SYSTEM_BUNDLE: &str = "/etc/pki/tls/certs/ca-bundle.crt";

impl Planner<'_> {
    /// Absent for `routerMode: none`.
    pub fn router_config(&self, agent: &Agent, bridges: Bridges) -> Option<RouterConfig> {
        let mode = agent.role()?;
        let platform =
            if agent.hub_pod().is_some() { "kubernetes" } else { agent.container_engine.as_str() };
        let multicast = AddressRule { prefix: "mc".into(), distribution: "multicast".into() };
        let core_log = LogRule { module: "ROUTER_CORE".into(), enable: "error+".into() };
        Some(RouterConfig {
            metadata: Metadata {
                id: agent.uuid.clone(),
                mode,
                hello_max_age_seconds: HELLO_MAX_AGE_SECONDS,
            },
            site_config: Some(SiteConfig {
                name: agent.uuid.to_string(),
                namespace: self.fleet.environment().namespace.clone(),
                platform: platform.into(),
                version: "iofog".into(),
            }),
            addresses: by_name([multicast], |rule| &rule.prefix),
            log_config: by_name([core_log], |rule| &rule.module),
            ssl_profiles: by_name(ssl_profiles(agent), |profile| &profile.name),
            listeners: by_name(listeners(agent), |listener| &listener.name),
            connectors: by_name(self.connectors(agent, mode), |connector| &connector.name),
            bridges,
        })
    }

    fn connectors(&self, agent: &Agent, mode: Role) -> impl Iterator<Item = Connector> {
        self.fleet.upstreams(agent).into_iter().filter_map(move |upstream| {
            let endpoint = self.fleet.endpoint(&upstream)?;
            let (role, port) = match mode {
                Role::Edge => (PortRole::Edge, endpoint.ports.edge),
                Role::Interior => (PortRole::InterRouter, endpoint.ports.inter_router),
            };
            // Not every load balancer can be reached from behind it.
            let pod =
                agent.hub_pod().and(self.fleet.router_agent(&upstream)).and_then(Agent::hub_pod);
            let in_cluster = pod.map(|pod| self.fleet.environment().in_cluster(pod.service()));
            Some(Connector {
                name: upstream.as_str().into(),
                role,
                host: in_cluster.unwrap_or(endpoint.host),
                port,
                ssl_profile: Some(Profile::SiteServer.name_for(agent)),
                cost: None,
                shared_port: endpoint.ports.shared,
            })
        })
    }
}

pub(crate) fn by_name<T>(
    entries: impl IntoIterator<Item = T>,
    name: impl Fn(&T) -> &String,
) -> BTreeMap<String, T> {
    entries.into_iter().map(|entry| (name(&entry).clone(), entry)).collect()
}

fn ssl_profiles(agent: &Agent) -> impl Iterator<Item = SslProfile> {
    let system = SslProfile {
        name: SYSTEM_PROFILE.into(),
        ca_cert_file: Some(SYSTEM_BUNDLE.into()),
        cert_file: None,
        private_key_file: None,
    };
    let issued = Profile::all_of(agent).map(|profile| {
        let name = profile.name_for(agent);
        let file = |file| Some(format!("{CERTIFICATE_DIRECTORY}/{name}/{file}"));
        SslProfile {
            ca_cert_file: file("ca.crt"),
            cert_file: file("tls.crt"),
            private_key_file: file("tls.key"),
            name,
        }
    });
    issued.chain([system])
}

fn listeners(agent: &Agent) -> Vec<Listener> {
    let name = |suffix: &str, role| match (agent.hub_pod().is_some(), role) {
        (false, _) => format!("{}-{suffix}", agent.uuid),
        (true, PortRole::Normal) => suffix.into(),
        (true, _) => format!("iofog-router-{suffix}"),
    };
    let mutual = |suffix: &str, port, role, profile: Profile| Listener {
        name: name(suffix, role),
        host: EVERY_ADDRESS.into(),
        port,
        role,
        http: false,
        authenticate_peer: true,
        sasl_mechanisms: Some("EXTERNAL".into()),
        ssl_profile: Some(profile.name_for(agent)),
    };
    let amqps = |port| mutual("amqps", port, PortRole::Normal, Profile::LocalServer);
    let mut listeners = Vec::from_iter(agent.amqps_port().map(amqps));
    if agent.has_plain_amqp() {
        // It asks for no credentials, so it must not face the network.
        listeners.push(Listener {
            name: name("amqp", PortRole::Normal),
            host: LOOPBACK.into(),
            port: AMQP_PORT,
            role: PortRole::Normal,
            http: false,
            authenticate_peer: false,
            sasl_mechanisms: None,
            ssl_profile: None,
        });
    }
    if let Some(ports) = agent.interior_ports() {
        let site = Profile::SiteServer;
        listeners.push(mutual("edge", ports.edge, PortRole::Edge, site));
        listeners.push(mutual("inter-router", ports.inter_router, PortRole::InterRouter, site));
    }
    listeners
}
