//! A port that the config asks for, and how it is bound.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroU32;

use mio::net::TcpListener;
use selvedge_model::ids::Address;
use selvedge_model::policy::Role;
use selvedge_model::router_config::{PortRole, RouterConfig};
use serde::{Deserialize, Serialize};
use socket2::{Domain, SockRef, Socket, Type};

use crate::amqps;
use crate::connect::prepare_bridged;
use crate::resolver::{Asker, resolve};

const BACKLOG: i32 = 4096;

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
    /// AMQP clients, over TLS if there is a profile.
    Clients {
        profile: Option<String>,
        mutual: bool,
    },
}

/// The ports that `config` asks for, with their hosts resolved.
pub(super) async fn ports(config: &RouterConfig) -> Vec<Port> {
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
        let found = resolve(&Asker::Router, bare_host, port)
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
    pub fn key(&self) -> (Option<SocketAddr>, Option<NonZeroU32>, Option<String>, bool) {
        let name = (self.port == 0).then(|| self.name.clone());
        (
            self.socket_address.as_ref().ok().copied(),
            self.interface,
            name,
            matches!(self.purpose, Purpose::Bridge(_)),
        )
    }

    pub fn bind(&self) -> Result<TcpListener, String> {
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
