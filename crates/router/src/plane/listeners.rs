//! Listening sockets: bound as the config says, tried again while a port is taken, and accepted from.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use mio::Interest;
use mio::net::TcpListener;
use selvedge_model::ids::Address;
use selvedge_model::policy::Role;
use selvedge_model::router_config::{PortRole, RouterConfig};
use selvedge_model::status::ListenerStatus;
use slab::Slab;
use socket2::{Domain, SockRef, Socket, Type};
use tracing::{info, warn};

use super::handshakes::Handshakes;
use super::{Command, NewClient, Plane, Source};
use crate::connect::{host_and_port, prepare_bridged, resolve};
use crate::{amqps, inbound};

const RETRY: Duration = Duration::from_secs(1);
const BACKLOG: i32 = 4096;
const ACCEPTS_PER_TURN: usize = 32;

#[derive(Debug)]
pub(crate) struct Port {
    name: String,
    host: String,
    port: u16,
    socket_address: Result<SocketAddr, String>,
    /// From a host of the form `IPV4%INDEX`: the only interface whose connections are taken.
    interface: Option<NonZeroU32>,
    purpose: Purpose,
}

#[derive(Clone, Debug)]
enum Purpose {
    Links {
        role: Role,
        profile: String,
    },
    Bridge(Address),
    /// AMQP clients, over TLS if there is a profile.
    Clients {
        profile: Option<String>,
        mutual: bool,
    },
}

/// The ports that `config` asks for, with their hosts resolved.
pub(crate) async fn ports(config: &RouterConfig) -> Vec<Port> {
    let mut ports = Vec::new();
    for (name, listener) in &config.listeners {
        let profile = listener.ssl_profile.clone();
        let links = |role| Purpose::Links { role, profile: profile.clone().unwrap_or_default() };
        let purpose = match listener.role {
            PortRole::Normal => {
                Purpose::Clients { profile, mutual: amqps::needs_certificate(listener) }
            }
            PortRole::Edge => links(Role::Edge),
            PortRole::InterRouter => links(Role::Interior),
        };
        ports.push(Port::new(name, &listener.host, listener.port, purpose).await);
    }
    for (name, listener) in &config.bridges.tcp_listeners {
        let host = listener.host.as_deref().unwrap_or_default();
        ports.push(
            Port::new(name, host, listener.port, Purpose::Bridge(listener.address.clone())).await,
        );
    }
    ports
}

impl Port {
    async fn new(name: &str, host: &str, port: u16, purpose: Purpose) -> Self {
        let host = if host.is_empty() { "0.0.0.0" } else { host };
        let scoped = host.split_once('%').filter(|(ip, _)| ip.parse::<Ipv4Addr>().is_ok());
        let scoped = scoped.and_then(|(ip, index)| Some((ip, Some(index.parse().ok()?))));
        let (bare_host, interface) = scoped.unwrap_or((host, None));
        let found = resolve(bare_host, port)
            .await
            .map_err(|error| format!("its host did not resolve: {error}"));
        let preferred = |found: Vec<SocketAddr>| {
            found
                .into_iter()
                .min_by_key(SocketAddr::is_ipv6)
                .ok_or("its host has no address".into())
        };
        Self {
            name: name.to_owned(),
            host: host.to_owned(),
            port,
            socket_address: found.and_then(preferred),
            interface,
            purpose,
        }
    }

    /// Two ports with the same key can use the same socket.
    fn key(&self) -> (Option<SocketAddr>, Option<NonZeroU32>, Option<String>, bool) {
        let name = (self.port == 0).then(|| self.name.clone());
        (
            self.socket_address.as_ref().ok().copied(),
            self.interface,
            name,
            matches!(self.purpose, Purpose::Bridge(_)),
        )
    }

    fn bind(&self) -> Result<TcpListener, String> {
        let address = self.socket_address.clone()?;
        let (socket, address) = new_socket(address).map_err(|error| error.to_string())?;
        let listen = || {
            socket.set_reuse_address(true)?;
            socket.set_nonblocking(true)?;
            socket.set_tcp_nodelay(true)?;
            if matches!(self.purpose, Purpose::Bridge(_)) {
                prepare_bridged(SockRef::from(&socket))?;
            }
            if self.interface.is_some() {
                socket.bind_device_by_index_v4(self.interface)?;
            }
            socket.bind(&address.into())?;
            socket.listen(BACKLOG)
        };
        listen().map_err(|error| match error.kind() {
            ErrorKind::AddrInUse => {
                format!("{error}; stop whatever holds the port, and it is bound by itself")
            }
            ErrorKind::AddrNotAvailable => format!("{error}; use an address that this machine has"),
            ErrorKind::PermissionDenied => {
                format!("{error}; grant CAP_NET_BIND_SERVICE, or choose a port above 1023")
            }
            _ => error.to_string(),
        })?;
        Ok(TcpListener::from_std(socket.into()))
    }
}

/// An unspecified address means every address of both families, where the machine has IPv6.
fn new_socket(address: SocketAddr) -> io::Result<(Socket, SocketAddr)> {
    if !address.ip().is_unspecified() {
        return Ok((Socket::new(Domain::for_address(address), Type::STREAM, None)?, address));
    }
    match Socket::new(Domain::IPV6, Type::STREAM, None)
        .and_then(|socket| socket.set_only_v6(false).map(|()| socket))
    {
        Ok(socket) => Ok((socket, (Ipv6Addr::UNSPECIFIED, address.port()).into())),
        Err(_) => Ok((
            Socket::new(Domain::IPV4, Type::STREAM, None)?,
            (Ipv4Addr::UNSPECIFIED, address.port()).into(),
        )),
    }
}

struct Listener {
    port: Port,
    socket: Option<TcpListener>,
    error: Option<String>,
}

#[derive(Default)]
pub(super) struct Listeners {
    all: Slab<Listener>,
    pub retry_at: Option<Instant>,
    handshakes: Handshakes,
    /// Those that accept nothing until the handshakes have caught up.
    held_back: BTreeSet<usize>,
    /// Given up for a moment when descriptors run out, so that a client is refused and not left waiting.
    spare: Option<File>,
}

impl Listeners {
    fn bridge_hosts(&self) -> BTreeMap<Address, Vec<IpAddr>> {
        let mut hosts = BTreeMap::<_, Vec<_>>::new();
        for (_, Listener { port, .. }) in &self.all {
            if let (Purpose::Bridge(address), Ok(bound)) = (&port.purpose, &port.socket_address) {
                hosts.entry(address.clone()).or_default().push(bound.ip());
            }
        }
        hosts
    }
}

impl Plane {
    pub(super) fn set_listeners(&mut self, ports: Vec<Port>) {
        let mut unclaimed = BTreeMap::<_, Vec<usize>>::new();
        for (key, listener) in &self.listeners.all {
            unclaimed.entry(listener.port.key()).or_default().push(key);
        }
        for port in ports {
            match unclaimed
                .get_mut(&port.key())
                .filter(|keys| !keys.is_empty())
                .map(|keys| keys.remove(0))
            {
                Some(key) => self.listeners.all[key].port = port,
                None => {
                    self.listeners.all.insert(Listener { port, socket: None, error: None });
                }
            }
        }
        let removed: Vec<usize> = unclaimed.into_values().flatten().collect();
        removed.iter().for_each(|key| drop(self.listeners.all.remove(*key)));
        if !removed.is_empty() {
            let hosts = self.listeners.bridge_hosts();
            let covers = |host: &IpAddr, ip| host.is_unspecified() || *host == ip;
            self.reset_shut_out_clients(|address, ip| {
                hosts.get(address).into_iter().flatten().any(|host| covers(host, ip))
            });
        }
        self.listeners.retry_at = Some(self.now);
        self.retry_listeners();
    }

    pub(super) fn retry_listeners(&mut self) {
        if self.listeners.retry_at.take_if(|at| self.now >= *at).is_none() {
            return;
        }
        self.listeners.spare = self.listeners.spare.take().or_else(|| File::open("/dev/null").ok());
        for (key, Listener { port, socket, error }) in &mut self.listeners.all {
            if socket.is_some() {
                self.unfinished.push(Source::Listener(key));
                continue;
            }
            let bound = port.bind().and_then(|mut bound| {
                let registered = self.poll.registry().register(
                    &mut bound,
                    Source::Listener(key).into(),
                    Interest::READABLE,
                );
                registered
                    .and_then(|()| Ok((bound.local_addr()?, bound)))
                    .map_err(|error| error.to_string())
            });
            match bound {
                Ok((address, bound)) => {
                    info!(name = %port.name, %address, "listening");
                    (*socket, *error) = (Some(bound), None);
                    self.shared.changed.notify_one();
                }
                Err(problem) => {
                    self.listeners.retry_at = Some(self.now + RETRY);
                    if error.replace(problem.clone()).as_ref() != Some(&problem) {
                        warn!(name = %port.name, address = %host_and_port(&port.host, port.port), "cannot bind: {problem}");
                    }
                }
            }
        }
    }

    pub(super) fn accept(&mut self, key: usize) {
        for _ in 0..ACCEPTS_PER_TURN {
            let Some(Listener { port, socket: Some(socket), .. }) = self.listeners.all.get(key)
            else {
                return;
            };
            let is_tls = matches!(
                port.purpose,
                Purpose::Links { .. } | Purpose::Clients { profile: Some(_), .. }
            );
            if is_tls && !self.listeners.handshakes.has_room() {
                self.listeners.held_back.insert(key);
                return;
            }
            match (socket.accept(), port.purpose.clone()) {
                (Ok((socket, _)), Purpose::Bridge(address)) => self.open_bridge(address, socket),
                (Ok((socket, from)), Purpose::Links { role, profile }) => {
                    let shared = self.shared.clone();
                    self.begin_handshake(inbound::shake_hands(
                        shared,
                        socket.into(),
                        from,
                        role,
                        profile,
                    ))
                }
                (Ok((socket, from)), Purpose::Clients { profile: Some(profile), mutual }) => {
                    let shared = self.shared.clone();
                    self.begin_handshake(amqps::shake_hands(
                        shared,
                        socket.into(),
                        from,
                        profile,
                        mutual,
                    ))
                }
                (Ok((socket, remote)), Purpose::Clients { profile: None, .. }) => {
                    self.add_client(NewClient { socket, remote, tls: None, certified: None })
                }
                (Err(error), _) if error.kind() == ErrorKind::WouldBlock => return,
                (Err(error), _) if error.kind() == ErrorKind::ConnectionAborted => {}
                (Err(error), _) => {
                    if self.failure_log.allows() {
                        warn!(name = %port.name, "refusing a connection: {error}; raise the limit on open files");
                    }
                    self.listeners.spare = None;
                    let refused = socket.accept().map(drop);
                    self.listeners.spare = File::open("/dev/null").ok();
                    if refused.is_err() {
                        self.listeners.retry_at = Some(self.now + RETRY);
                        return;
                    }
                }
            }
        }
        self.unfinished.push(Source::Listener(key));
    }

    pub(super) fn resume_accepting(&mut self) {
        let held_back = std::mem::take(&mut self.listeners.held_back);
        self.unfinished.extend(held_back.into_iter().map(Source::Listener));
    }

    pub(super) fn listener_statuses(&self) -> Vec<ListenerStatus> {
        let status = |Listener { port, socket, error }: &Listener| {
            let address = match &port.purpose {
                Purpose::Bridge(address) => Some(address),
                Purpose::Links { .. } | Purpose::Clients { .. } => None,
            };
            let failure = address.and_then(|address| self.failures.get(address));
            ListenerStatus {
                name: port.name.clone(),
                host: port.host.clone(),
                port: socket
                    .as_ref()
                    .and_then(|socket| socket.local_addr().ok())
                    .map_or(port.port, |bound| bound.port()),
                bound: socket.is_some(),
                address: address.cloned(),
                routed: address.is_some_and(|address| self.node.is_routed(address)),
                error: error.clone().or_else(|| failure.map(ToString::to_string)),
            }
        };
        let mut statuses: Vec<_> =
            self.listeners.all.iter().map(|(_, listener)| status(listener)).collect();
        statuses.sort_by(|a, b| a.name.cmp(&b.name));
        statuses
    }

    fn begin_handshake(&mut self, handshake: impl Future<Output = ()> + Send + 'static) {
        let mailbox = self.shared.mailbox.clone();
        let caught_up = move || mailbox.send(Command::ResumeAccepting);
        self.listeners.handshakes.add(&self.runtime, handshake, caught_up);
    }
}
