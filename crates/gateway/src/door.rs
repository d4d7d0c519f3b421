//! The gateway's part in a hub's shared port: it is handed the clients that are for it, and hands
//! back the connections that come inside WebSockets.

use std::net::{IpAddr, TcpStream};
use std::sync::Arc;

use crate::gateway::Shared;
use crate::server::{Scheme, take_in};
use crate::worker::Workers;

/// A TLS connection that a WebSocket holds.
pub struct Carried {
    pub socket: TcpStream,
    pub from: IpAddr,
}

pub struct Door {
    pub(crate) shared: Arc<Shared>,
    pub(crate) workers: Arc<Workers>,
}

impl Door {
    /// Whether a client of the shared port that names `host` is the gateway's.
    pub fn serves(&self, host: &str) -> bool {
        let config = self.shared.config.load();
        config.shares_port && config.routes.serves(host)
    }

    /// The client's TLS hello is still unread.
    pub async fn admit(&self, socket: TcpStream, from: IpAddr) {
        take_in(socket, from, Scheme::Https, &self.shared, &self.workers).await;
    }
}
