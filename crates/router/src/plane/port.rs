//! A port that the config asks for, and how it is bound.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroU32;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use mio::Interest;
use mio::net::TcpListener;
use mio::unix::SourceFd;
use selvedge_model::ids::Address;
use selvedge_model::policy::Role;
use selvedge_model::router_config::{PortRole, RouterConfig};
use serde::{Deserialize, Serialize};
use socket2::{Domain, SockRef, Socket, Type};
use tokio::time::timeout;

use super::core::{Core, Source};
use super::flows::UdpListener;
use crate::amqps;
use crate::connect::prepare_bridged;
use crate::resolver::{Asker, resolve};

const BACKLOG: i32 = 4096;
/// A change of config, with all that it withdraws, waits no longer for its listeners' names.
const LOOKUP_LIMIT: Duration = Duration::from_secs(1);

/// It is a part of a handover's state.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Port {
    pub name: String,
    pub host: String,
    pub port: u16,
    pub socket_address: Result<SocketAddr, String>,
    /// From a host of the form `IPV4%INDEX`: the only interface whose connections are taken.
    interface: Option<NonZeroU32>,
    pub purpose: Purpose,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Purpose {
    Links {
        role: Role,
        profile: String,
    },
    Bridge(Address),
    /// The UDP port of a Service.
    Flows(Address),
    /// AMQP clients, over TLS if there is a profile.
    Clients {
        profile: Option<String>,
        mutual: bool,
    },
}

#[derive(Debug)]
pub(super) enum Bound {
    Tcp(TcpListener),
    /// Its flows reply through it, and do not keep it open.
    Udp(Arc<UdpListener>),
}

/// The ports that `config` asks for, with those hosts resolved that answer in time.
pub(super) async fn ports(config: &RouterConfig) -> Vec<Port> {
    locate_all(declared(config), locate).await
}

async fn locate_all<Lookup: Future<Output = Result<SocketAddr, String>>>(
    mut ports: Vec<Port>,
    locate: impl Fn(String) -> Lookup,
) -> Vec<Port> {
    let hosts: BTreeSet<String> = ports.iter().map(|port| port.bare_host().into()).collect();
    let lookups = hosts.iter().map(|host| timeout(LOOKUP_LIMIT, locate(host.clone())));
    let answers = join_all(lookups).await;
    let answers: BTreeMap<_, _> = hosts.into_iter().zip(answers).collect();
    for port in &mut ports {
        if let Some(Ok(answer)) = answers.get(port.bare_host()) {
            port.place(answer.clone());
        }
    }
    ports
}

/// The address to bind for `host`, with no port.
pub(super) async fn locate(host: String) -> Result<SocketAddr, String> {
    let found = resolve(&Asker::Router, &host, 0).await;
    let found = found.map_err(|error| format!("its host did not resolve: {error}"))?;
    found.into_iter().min_by_key(SocketAddr::is_ipv6).ok_or("its host has no address".into())
}

fn declared(config: &RouterConfig) -> Vec<Port> {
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
        ports.push(Port::new(name, &listener.host, listener.port, purpose));
    }
    for (name, listener) in &config.bridges.listeners {
        let host = listener.host.as_deref().unwrap_or_default();
        let purpose = if listener.protocol.is_tcp() { Purpose::Bridge } else { Purpose::Flows };
        ports.push(Port::new(name, host, listener.port, purpose(listener.address.clone())));
    }
    ports
}

impl Port {
    fn new(name: &str, host: &str, port: u16, purpose: Purpose) -> Self {
        let host = if host.is_empty() { "0.0.0.0" } else { host };
        let scoped = host.split_once('%').filter(|(ip, _)| ip.parse::<Ipv4Addr>().is_ok());
        Self {
            name: name.to_owned(),
            host: host.to_owned(),
            port,
            socket_address: Err("its host did not resolve: no DNS server answered".into()),
            interface: scoped.and_then(|(_, index)| index.parse().ok()),
            purpose,
        }
    }

    /// Without its interface.
    pub fn bare_host(&self) -> &str {
        let scoped = self.interface.and(self.host.split_once('%'));
        scoped.map_or(&self.host, |(ip, _)| ip)
    }

    /// Takes what [`locate`] has answered for its host.
    pub fn place(&mut self, answer: Result<SocketAddr, String>) {
        self.socket_address = answer.map(|mut address| {
            address.set_port(self.port);
            address
        });
    }

    /// Two ports with the same key can use the same socket.
    pub fn key(
        &self,
    ) -> (Option<SocketAddr>, Option<NonZeroU32>, Option<String>, bool, Option<Address>) {
        let name = (self.port == 0).then(|| self.name.clone());
        (
            self.socket_address.as_ref().ok().copied(),
            self.interface,
            name,
            matches!(self.purpose, Purpose::Bridge(_)),
            // A UDP socket holds datagrams that were meant for its Service.
            if let Purpose::Flows(address) = &self.purpose { Some(address.clone()) } else { None },
        )
    }

    pub fn bind(&self) -> Result<Bound, String> {
        let address = self.socket_address.clone()?;
        let kind =
            if matches!(self.purpose, Purpose::Flows(_)) { Type::DGRAM } else { Type::STREAM };
        let (socket, address) = new_socket(address, kind).map_err(|error| error.to_string())?;
        let listen = || {
            socket.set_nonblocking(true)?;
            // With UDP, reuse would let two programs hold the port.
            if kind == Type::STREAM {
                socket.set_reuse_address(true)?;
                socket.set_tcp_nodelay(true)?;
            }
            if matches!(self.purpose, Purpose::Bridge(_)) {
                prepare_bridged(SockRef::from(&socket))?;
            }
            if self.interface.is_some() {
                socket.bind_device_by_index_v4(self.interface)?;
            }
            if kind == Type::DGRAM {
                return UdpListener::bind(socket, address).map(|it| Bound::Udp(it.into()));
            }
            socket.bind(&address.into())?;
            socket.listen(BACKLOG)?;
            self.adopt(socket.into())
        };
        listen().map_err(|error| explain_bind(&error))
    }

    /// Takes a socket that is bound already.
    pub fn adopt(&self, socket: OwnedFd) -> io::Result<Bound> {
        Ok(match self.purpose {
            Purpose::Flows(_) => Bound::Udp(UdpListener::adopt(socket.into())?.into()),
            _ => Bound::Tcp(TcpListener::from_std(socket.into())),
        })
    }
}

impl Bound {
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        match self {
            Self::Tcp(socket) => socket.local_addr(),
            Self::Udp(socket) => Ok(socket.local),
        }
    }

    pub fn register(&self, core: &Core, key: usize) -> io::Result<()> {
        let descriptor = self.as_fd().as_raw_fd();
        core.register(&mut SourceFd(&descriptor), Source::Listener(key), Interest::READABLE)
    }
}

impl AsFd for Bound {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Tcp(socket) => socket.as_fd(),
            Self::Udp(socket) => socket.as_fd(),
        }
    }
}

/// The advice must suit `connect` too, which does not keep trying as a node does.
pub fn explain_bind(error: &io::Error) -> String {
    let advice = match error.kind() {
        ErrorKind::AddrInUse => "stop whatever holds the port, or choose another",
        ErrorKind::AddrNotAvailable => "use an address that this machine has",
        ErrorKind::PermissionDenied => "grant CAP_NET_BIND_SERVICE, or choose a port above 1023",
        _ => return error.to_string(),
    };
    format!("{error}; {advice}")
}

/// An unspecified address means every address of both families, where the machine has IPv6.
fn new_socket(address: SocketAddr, kind: Type) -> io::Result<(Socket, SocketAddr)> {
    if !address.ip().is_unspecified() {
        return Ok((Socket::new(Domain::for_address(address), kind, None)?, address));
    }
    match Socket::new(Domain::IPV6, kind, None)
        .and_then(|socket| socket.set_only_v6(false).map(|()| socket))
    {
        Ok(socket) => Ok((socket, (Ipv6Addr::UNSPECIFIED, address.port()).into())),
        Err(_) => Ok((
            Socket::new(Domain::IPV4, kind, None)?,
            (Ipv4Addr::UNSPECIFIED, address.port()).into(),
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_name_that_gets_no_answer_fails_only_its_own_port() {
        let port = |host| Port::new("a", host, 7, Purpose::Bridge("a".into()));
        let mute = async |host: String| match host.as_str() {
            "mute" => std::future::pending().await,
            _ => locate(host).await,
        };
        let ports = locate_all(vec![port("mute"), port("127.0.0.9%1")], mute).await;
        assert!(ports[0].bind().unwrap_err().contains("no DNS server answered"));
        assert_eq!(ports[1].socket_address, Ok(([127, 0, 0, 9], 7).into()));
    }
}
