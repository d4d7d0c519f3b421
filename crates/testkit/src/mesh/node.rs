//! One standalone router: its files and its process.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::Result;
use selvedge_model::kinds::Protocol;
use selvedge_model::node_plan::Credentials;
use selvedge_model::policy::Role;
use selvedge_model::router_config::{
    BridgeConnector, BridgeListener, Connector, Listener, PortRole, RouterConfig, SslProfile,
};
use serde_json::json;

use crate::namespace::Namespace;
use crate::net::free_address;
use crate::process::Process;

/// The name of every node's one TLS profile, and of the directory that holds its files.
pub const PROFILE: &str = "site";

pub struct Node {
    pub ip: IpAddr,
    pub config: RouterConfig,
    /// Further arguments of `selvedge router`.
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    pub(super) credentials: Credentials,
    process: Option<Process>,
    pub namespace: Option<Arc<Namespace>>,
    dir: PathBuf,
}

impl Node {
    pub(super) fn new(
        name: &str,
        role: Role,
        ip: IpAddr,
        dir: PathBuf,
        credentials: Credentials,
    ) -> Result<Self> {
        let mut config: RouterConfig =
            serde_json::from_value(json!({"metadata": {"id": name, "mode": role}}))?;
        let file = |name| Some(dir.join(PROFILE).join(name).display().to_string());
        let profile = SslProfile {
            name: PROFILE.into(),
            ca_cert_file: file("ca.crt"),
            cert_file: file("tls.crt"),
            private_key_file: file("tls.key"),
        };
        config.ssl_profiles.insert(PROFILE.into(), profile);
        if role == Role::Interior {
            for (name, role) in [("edge", PortRole::Edge), ("inter-router", PortRole::InterRouter)]
            {
                let listener = Listener {
                    name: name.into(),
                    host: ip.to_string(),
                    port: free_address(ip)?.port(),
                    role,
                    http: false,
                    authenticate_peer: true,
                    sasl_mechanisms: Some("EXTERNAL".into()),
                    ssl_profile: Some(PROFILE.into()),
                };
                config.listeners.insert(name.into(), listener);
            }
        }
        write_credentials(&dir.join(PROFILE), &credentials)?;
        let (args, env) = (Vec::new(), Vec::new());
        Ok(Self { ip, config, args, env, credentials, process: None, namespace: None, dir })
    }

    /// Where an interior accepts links of this role.
    pub fn port(&self, role: PortRole) -> SocketAddr {
        let listener = self.config.listeners.values().find(|listener| listener.role == role);
        SocketAddr::new(self.ip, listener.expect("only interiors accept links").port)
    }

    /// Adds or replaces the connector to the node `upstream`.
    pub fn dial(&mut self, upstream: &str, address: SocketAddr) -> &mut Connector {
        let connector = Connector {
            shared_port: None,
            name: upstream.into(),
            role: match self.config.metadata.mode {
                Role::Edge => PortRole::Edge,
                Role::Interior => PortRole::InterRouter,
            },
            host: address.ip().to_string(),
            port: address.port(),
            ssl_profile: Some(PROFILE.into()),
            cost: None,
        };
        self.config.connectors.entry(upstream.into()).insert_entry(connector).into_mut()
    }

    /// Adds a bridge listener named `address`, on a free port.
    pub fn listen(&mut self, address: &str) -> Result<SocketAddr> {
        let at = free_address(self.ip)?;
        let listener = BridgeListener {
            name: address.into(),
            host: Some(at.ip().to_string()),
            port: at.port(),
            address: address.into(),
            protocol: Protocol::Tcp,
            reach: None,
        };
        self.config.bridges.listeners.insert(address.into(), listener);
        Ok(at)
    }

    /// The same for UDP.
    pub fn listen_udp(&mut self, address: &str) -> Result<SocketAddr> {
        let at = self.listen(address)?;
        self.listener(address).protocol = Protocol::Udp;
        Ok(at)
    }

    pub fn listener(&mut self, name: &str) -> &mut BridgeListener {
        self.config.bridges.listeners.get_mut(name).expect("the node has no such listener")
    }

    /// Adds a plain AMQP listener named `amqp` on a free port, and the multicast prefix `mc`.
    pub fn listen_amqp(&mut self) -> Result<SocketAddr> {
        let at = free_address(self.ip)?;
        let listener = json!({"name": "amqp", "host": at.ip(), "port": at.port()});
        self.config.listeners.insert("amqp".into(), serde_json::from_value(listener)?);
        let multicast = json!({"prefix": "mc", "distribution": "multicast"});
        self.config.addresses.insert("mc".into(), serde_json::from_value(multicast)?);
        Ok(at)
    }

    /// Adds or replaces the bridge connector named `address`.
    pub fn serve(&mut self, address: &str, backend: SocketAddr) -> &mut BridgeConnector {
        let connector = BridgeConnector {
            name: address.into(),
            host: backend.ip().to_string(),
            port: backend.port(),
            address: address.into(),
            protocol: Protocol::Tcp,
            proxy_protocol: false,
            either_loopback: false,
            process_id: None,
            down: false,
        };
        self.config.bridges.connectors.entry(address.into()).insert_entry(connector).into_mut()
    }

    pub fn serve_udp(&mut self, address: &str, backend: SocketAddr) -> &mut BridgeConnector {
        let connector = self.serve(address, backend);
        connector.protocol = Protocol::Udp;
        connector
    }

    pub fn credentials(&self) -> &Credentials {
        &self.credentials
    }

    pub fn set_credentials(&mut self, credentials: Credentials) -> Result<()> {
        write_credentials(&self.profile_dir(), &credentials)?;
        self.credentials = credentials;
        Ok(())
    }

    pub fn profile_dir(&self) -> PathBuf {
        self.dir.join(PROFILE)
    }

    pub fn config_path(&self) -> PathBuf {
        self.dir.join("skrouterd.json")
    }

    pub fn policy_path(&self) -> PathBuf {
        self.dir.join("policy.json")
    }

    pub fn write_config(&self) -> Result<()> {
        replace_file(&self.config_path(), serde_json::to_vec_pretty(&self.config.to_pairs())?)
    }

    /// The latest process, whether or not it still runs.
    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("the router has not been started")
    }

    /// Waits until the latest process has logged its `n`th link to `peer`.
    pub fn wait_for_link(&self, peer: &str, n: usize) -> Result<()> {
        self.process().wait_for_nth_line(n, &["link up", &format!("peer={peer}")]).map(drop)
    }

    pub fn wait_for_upstreams(&self) -> Result<()> {
        self.config.connectors.keys().try_for_each(|peer| self.wait_for_link(peer, 1))
    }

    /// How many links the latest process has lost.
    pub fn links_lost(&self) -> usize {
        self.process().lines_with(&["link down"]).len()
    }

    /// A command that runs where this node does.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = match &self.namespace {
            Some(namespace) => namespace.command(program.as_ref()),
            None => Command::new(program.as_ref()),
        };
        command.envs(self.env.iter().cloned());
        command
    }

    pub(super) fn has_started(&self) -> bool {
        self.process.is_some()
    }

    pub(super) fn launch(&mut self, binary: &Path, has_policy: bool) -> Result<()> {
        self.process = None;
        let mut command = self.command(binary);
        command.arg("router").arg("--config").arg(self.config_path()).args(&self.args);
        if has_policy {
            command.arg("--policy").arg(self.policy_path());
        }
        let process = Process::spawn(self.config.metadata.id.as_str(), &mut command)?;
        let ports = self.config.listeners.len() + self.config.bridges.listeners.len();
        if ports > 0 {
            process.wait_for_nth_line(ports, &["listening"])?;
        }
        self.process = Some(process);
        Ok(())
    }
}

/// Writes beside `path` and renames, so that no reader sees half a file.
pub fn replace_file(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let draft = path.with_extension("new");
    std::fs::write(&draft, contents)?;
    Ok(std::fs::rename(draft, path)?)
}

/// Writes `ca.crt`, `tls.crt` and `tls.key` into `dir`, over any that are there.
pub fn write_credentials(dir: &Path, credentials: &Credentials) -> Result<()> {
    std::fs::create_dir_all(dir)?;
    std::fs::write(dir.join("ca.crt"), &credentials.ca)?;
    std::fs::write(dir.join("tls.crt"), &credentials.certificate)?;
    Ok(std::fs::write(dir.join("tls.key"), &credentials.key)?)
}
