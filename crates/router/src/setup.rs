//! What a router is started with, and the checks that it must pass.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use selvedge_link::limits::{DEFAULT_GRACE, MAX_ADDRESSES, MAX_NODE_ID, MAX_TEXT};
use selvedge_link::{Access, Settings};
use selvedge_model::node_plan::Credentials;
use selvedge_model::policy::Role;
use selvedge_model::router_config::{PortRole, RouterConfig};

use crate::{Record, open_files};

/// The least that RFC 4787 allows a NAT, which is what applications are built to live with.
const FLOW_IDLE: Duration = Duration::from_secs(120);

#[derive(Clone, Debug)]
pub struct Options {
    /// How long a stream waits for a new path before both of its sockets are reset.
    pub grace: Duration,
    /// How long a UDP flow lasts without a datagram.
    pub flow_idle: Duration,
    /// Share links among cores at any load, as tests need to.
    pub always_spread: bool,
    /// Where connections are noted, for whoever reports them.
    pub record: Record,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            grace: DEFAULT_GRACE,
            flow_idle: FLOW_IDLE,
            always_spread: false,
            record: Record::default(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setup {
    pub config: RouterConfig,
    /// By SSL profile. Only those that listeners and connectors name are needed.
    pub credentials: BTreeMap<String, Credentials>,
    pub access: Access,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Metrics(#[from] selvedge_monitor::Error),
    #[error(transparent)]
    Handover(#[from] selvedge_handover::Error),
    #[error("the router config is not valid: {0}")]
    Config(String),
    #[error("SSL profile {profile:?} cannot be used: {problem}")]
    Credentials { profile: String, problem: String },
    #[error("{}: {problem}", path.display())]
    File { path: PathBuf, problem: String },
    #[error("the router's thread could not be started: {0}")]
    Start(io::Error),
}

/// A day, which keeps every deadline far from overflow.
const MAX_GRACE: Duration = Duration::from_secs(24 * 60 * 60);

impl Setup {
    pub fn link_settings(&self, options: &Options) -> Settings {
        let RouterConfig { metadata, bridges, .. } = &self.config;
        Settings {
            role: metadata.mode,
            access: self.access.clone(),
            serves: bridges
                .connectors
                .values()
                .map(|connector| connector.address.clone())
                .collect(),
            listens: bridges.listeners.values().map(|listener| listener.address.clone()).collect(),
            max_age: Duration::from_secs(metadata.hello_max_age_seconds.into()),
            grace: options.grace.min(MAX_GRACE),
            tenant_streams: open_files::tenant_share(),
        }
    }
}

/// The SSL profiles that listeners and connectors name.
pub(crate) fn profiles_in_use(config: &RouterConfig) -> impl Iterator<Item = &String> {
    let profiles = config.listeners.values().map(|listener| &listener.ssl_profile);
    profiles.chain(config.connectors.values().map(|connector| &connector.ssl_profile)).flatten()
}

pub(crate) fn check(config: &RouterConfig) -> Result<(), Error> {
    let RouterConfig { metadata, listeners, connectors, bridges, .. } = config;
    let require = |holds: bool, place: String, rule: &str| {
        if holds { Ok(()) } else { Err(Error::Config(format!("{place}: {rule}"))) }
    };
    let id = metadata.id.as_str();
    let id_fits = (1..=MAX_NODE_ID).contains(&id.len()) && !id.contains(char::is_control);
    require(
        id_fits,
        "metadata.id".into(),
        &format!("use 1 to {MAX_NODE_ID} bytes of printable text"),
    )?;
    require(
        metadata.hello_max_age_seconds > 0,
        "metadata.helloMaxAgeSeconds".into(),
        "use 1 or more",
    )?;

    let interior = metadata.mode == Role::Interior;
    let has_profile = |name: &Option<String>| {
        name.as_ref().is_some_and(|name| config.ssl_profiles.contains_key(name))
    };
    let needs_profile = "links need mutual TLS; set sslProfile to one of the config's SSL profiles";
    for (name, listener) in
        listeners.iter().filter(|(_, listener)| listener.role != PortRole::Normal)
    {
        require(
            interior,
            format!("listener {name:?}"),
            "an edge accepts no routers; remove it, or use mode interior",
        )?;
        require(has_profile(&listener.ssl_profile), format!("listener {name:?}"), needs_profile)?;
    }
    for (name, listener) in listeners.iter().filter(|(_, it)| it.role == PortRole::Normal) {
        let is_plain = listener.ssl_profile.is_none() && !crate::amqps::needs_certificate(listener);
        require(
            is_plain || has_profile(&listener.ssl_profile),
            format!("listener {name:?}"),
            "AMQP clients authenticate only by certificate; set sslProfile to one of the config's SSL profiles",
        )?;
    }
    let (role, rule) = match metadata.mode {
        Role::Interior => {
            (PortRole::InterRouter, "an interior's connectors need the role inter-router")
        }
        Role::Edge => (PortRole::Edge, "an edge's connectors need the role edge"),
    };
    for (name, connector) in connectors {
        require(connector.role == role, format!("connector {name:?}"), rule)?;
        require(has_profile(&connector.ssl_profile), format!("connector {name:?}"), needs_profile)?;
    }

    let counts = [connectors.len(), bridges.listeners.len(), bridges.connectors.len()];
    let few_enough = counts.iter().all(|count| *count < MAX_ADDRESSES);
    require(
        few_enough,
        "connectors and bridges".into(),
        &format!("use fewer than {MAX_ADDRESSES} of each"),
    )?;
    let listened = bridges.listeners.iter().map(|(name, listener)| (name, &listener.address));
    let served = bridges.connectors.iter().map(|(name, connector)| (name, &connector.address));
    for (name, address) in listened.chain(served) {
        let fits =
            (1..=MAX_TEXT).contains(&address.as_str().len()) && !address.as_str().contains('\0');
        require(
            fits,
            format!("bridge {name:?}"),
            &format!("use an address of 1 to {MAX_TEXT} bytes, without NUL"),
        )?;
    }
    Ok(())
}
