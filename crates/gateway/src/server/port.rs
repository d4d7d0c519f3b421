//! Binding a port for the gateway's clients: one of its own, or a hub's shared port.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use selvedge_handover::Listener;
use selvedge_model::status::ListenerStatus;
use selvedge_router::explain_bind;
use socket2::{Domain, Socket, TcpKeepalive, Type};
use tokio::net::TcpListener;
use tokio::time::sleep;

use crate::limits;

const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(limits::KEEPALIVE_IDLE)
    .with_interval(limits::KEEPALIVE_INTERVAL)
    .with_retries(limits::KEEPALIVE_PROBES);

pub struct Port {
    pub name: &'static str,
    /// Every address of both families if absent.
    pub host: Option<IpAddr>,
    pub number: u16,
}

impl Port {
    /// Makes the first attempt before it returns, since a predecessor's listener can be had only
    /// now, and then one each `retry`. `report` hears of every change. Call it inside the runtime that
    /// will accept.
    pub fn listen<Report: FnMut(ListenerStatus)>(
        self,
        retry: Duration,
        mut report: Report,
    ) -> impl Future<Output = Listener> + use<Report> {
        let mut reported = None;
        let mut attempt = move || {
            let outcome = self.inherit_or_bind();
            let status = self.status(outcome.as_ref().map(|(_, port)| *port).map_err(explain_bind));
            if reported.replace(status.clone()).as_ref() != Some(&status) {
                let (name, address) = (self.name, SocketAddr::new(self.ip(), status.port));
                match &status.error {
                    None => tracing::info!(%name, %address, "listening"),
                    Some(error) => tracing::warn!(%name, %address, "cannot bind: {error}"),
                }
                report(status);
            }
            outcome.map(|(listener, _)| listener)
        };
        let mut outcome = attempt();
        async move {
            loop {
                match outcome {
                    Ok(listener) => return listener,
                    Err(_) => sleep(retry).await,
                }
                outcome = attempt();
            }
        }
    }

    /// `bound` is the number that it got, or why it got none.
    pub(crate) fn status(&self, bound: Result<u16, String>) -> ListenerStatus {
        ListenerStatus {
            name: self.name.into(),
            host: self.ip().to_string(),
            port: *bound.as_ref().unwrap_or(&self.number),
            bound: bound.is_ok(),
            address: None,
            routed: false,
            error: bound.err(),
        }
    }

    fn ip(&self) -> IpAddr {
        self.host.unwrap_or(Ipv4Addr::UNSPECIFIED.into())
    }

    fn inherit_or_bind(&self) -> io::Result<(Listener, u16)> {
        let name = format!("{} {}", self.name, SocketAddr::new(self.ip(), self.number));
        let listener = match Listener::inherited(&name) {
            Some(listener) => listener,
            None => Listener::new(&name, self.bind()?),
        };
        let port = listener.local_addr()?.port();
        Ok((listener, port))
    }

    fn bind(&self) -> io::Result<TcpListener> {
        let open = |host: IpAddr| {
            let address = SocketAddr::new(host, self.number);
            Socket::new(Domain::for_address(address), Type::STREAM, None).map(|s| (s, address))
        };
        let (socket, address) = match self.host {
            Some(host) => open(host)?,
            // A kernel without IPv6 refuses the socket itself.
            None => open(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| open(self.ip()))?,
        };
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        // Accepted sockets inherit these two.
        socket.set_tcp_nodelay(true)?;
        socket.set_tcp_keepalive(&KEEPALIVE)?;
        socket.bind(&address.into())?;
        socket.listen(limits::BACKLOG)?;
        TcpListener::from_std(socket.into())
    }
}
