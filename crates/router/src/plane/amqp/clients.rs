//! AMQP clients' sockets, plain or TLS, and who each client is.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr};

use mio::Interest;
use mio::event::Event;
use mio::net::TcpStream;
use rustls::ServerConnection;
use selvedge_amqp::{ClientId, Exchange, Fault, Mechanism};
use selvedge_link::Certified;
use selvedge_model::ids::{TenantName, namespace_of};
use tracing::{debug, warn};

use super::Amqp;
use crate::plane::core::{Core, Source};
use crate::shared::Shared;

/// One client's turn at being read, and the most that TLS is given at once.
const TURN: usize = 64 * 1024;

/// A connection that is ready to speak AMQP.
#[derive(Debug)]
pub(crate) struct NewClient {
    pub socket: TcpStream,
    pub remote: SocketAddr,
    pub tls: Option<Box<ServerConnection>>,
    pub certified: Option<Certified>,
}

pub(super) struct ClientSocket {
    client: NewClient,
    /// Absent if it was refused.
    namespace: Option<TenantName>,
    readable: bool,
    hung_up: bool,
    blocked: bool,
    /// Its last byte has been sent. It is still read, or that byte could be lost to a reset.
    pub shut: bool,
    is_queued: bool,
}

fn namespace(shared: &Shared, client: &NewClient) -> Result<TenantName, Fault> {
    let tenant = shared.tenant_of_client(client.certified.as_ref()).map_err(Fault::unauthorized)?;
    Ok(namespace_of(tenant.as_ref()).into())
}

impl ClientSocket {
    fn decrypt(&mut self, records: &[u8], mut take: impl FnMut(&[u8])) -> io::Result<()> {
        let Some(tls) = &mut self.client.tls else {
            take(records);
            return Ok(());
        };
        crate::tls::decrypt(tls, records, take)
    }

    fn flush(&mut self) -> io::Result<()> {
        while let Some(tls) = self.client.tls.as_mut().filter(|tls| tls.wants_write()) {
            tls.write_tls(&mut self.client.socket)?;
        }
        Ok(())
    }

    fn write(
        &mut self,
        exchange: &mut Exchange,
        id: ClientId,
        now: std::time::Instant,
    ) -> io::Result<()> {
        loop {
            self.flush()?;
            let count = match (exchange.output(id), &mut self.client.tls) {
                ([], _) => break,
                (bytes, Some(tls)) => tls.writer().write(&bytes[..bytes.len().min(TURN)])?,
                (bytes, None) => self.client.socket.write(bytes)?,
            };
            exchange.sent(id, count, now);
        }
        if exchange.is_closed(id) && !self.shut {
            self.client.tls.iter_mut().for_each(|tls| tls.send_close_notify());
            self.flush()?;
            self.shut = true;
            self.client.socket.shutdown(Shutdown::Write)?;
        }
        Ok(())
    }
}

impl Amqp {
    pub(in crate::plane) fn add_client(&mut self, core: &mut Core, mut client: NewClient) {
        let namespace = namespace(&core.shared, &client);
        let mechanism =
            if client.certified.is_some() { Mechanism::External } else { Mechanism::Anonymous };
        let id = self.exchange.connect(namespace.clone(), mechanism, core.now);
        let interest = Interest::READABLE | Interest::WRITABLE;
        let registered = core.register(&mut client.socket, Source::Client(id), interest);
        let mut socket = ClientSocket {
            client,
            namespace: namespace.ok(),
            readable: false,
            hung_up: false,
            blocked: false,
            shut: false,
            is_queued: false,
        };
        // The client's first words may have come in with the end of the handshake.
        let early = socket.decrypt(&[], |bytes| self.exchange.receive(id, bytes, core.now));
        self.clients.insert(id, Box::new(socket));
        if registered.and(early).is_err() {
            self.drop_client(core, id);
        }
    }

    /// Closes the connections that a new policy would refuse, or would give another tenant.
    pub(in crate::plane) fn judge_clients(&mut self, core: &mut Core) {
        for (id, socket) in &self.clients {
            let fault = match namespace(&core.shared, &socket.client) {
                Ok(namespace) if socket.namespace.as_ref().is_none_or(|old| *old == namespace) => {
                    continue;
                }
                Ok(_) => Fault::unauthorized("the node's tenant has changed; connect again"),
                Err(fault) => fault,
            };
            self.exchange.close(*id, fault);
        }
    }

    pub(in crate::plane) fn client_ready(&mut self, core: &mut Core, id: ClientId, event: &Event) {
        let Some(socket) = self.clients.get_mut(&id) else { return };
        socket.hung_up |= event.is_read_closed() || event.is_error();
        socket.readable |= event.is_readable() || socket.hung_up;
        let unblocked =
            (event.is_writable() || event.is_error()) && std::mem::take(&mut socket.blocked);
        if !socket.is_queued {
            self.read_client(core, id);
        }
        if unblocked {
            self.write_client(core, id);
        }
    }

    pub(in crate::plane) fn continue_client(&mut self, core: &mut Core, id: ClientId) {
        if let Some(socket) = self.clients.get_mut(&id) {
            socket.is_queued = false;
            self.read_client(core, id);
        }
    }

    pub(super) fn write_client(&mut self, core: &mut Core, id: ClientId) {
        let Some(socket) = self.clients.get_mut(&id).filter(|it| !it.blocked) else { return };
        match socket.write(&mut self.exchange, id, core.now) {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => socket.blocked = true,
            // What the client said before it went may be still to read: its last outcomes, perhaps.
            Err(_) if self.exchange.wants_input(id) => {
                (socket.readable, socket.hung_up) = (true, true);
            }
            Err(_) => return self.drop_client(core, id),
        }
        self.come_back_if_readable(core, id);
    }

    pub(super) fn drop_client(&mut self, core: &mut Core, id: ClientId) {
        let fault = self.exchange.remove_client(id);
        let (Some(socket), Some(fault)) = (self.clients.remove(&id), fault) else { return };
        let from = socket.client.remote;
        if !core.is_draining() && core.shared.refusals.allows() {
            warn!(%from, "AMQP connection closed: {fault}");
        } else {
            debug!(%from, "AMQP connection closed: {fault}");
        }
    }

    fn read_client(&mut self, core: &mut Core, id: ClientId) {
        let Some(socket) = self.clients.get_mut(&id) else { return };
        if !socket.readable || !self.exchange.wants_input(id) {
            return;
        }
        let buffer = &mut core.read_buffer[..TURN];
        let outcome = match socket.client.socket.read(buffer) {
            Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
            Ok(count) => {
                // A short read has emptied the socket, and saves the call that would say so.
                socket.readable = count == TURN || socket.hung_up;
                let take = |bytes: &[u8]| self.exchange.receive(id, bytes, core.now);
                socket.decrypt(&buffer[..count], take)
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock && !socket.hung_up => {
                socket.readable = false;
                Ok(())
            }
            Err(error) => Err(error),
        };
        if outcome.is_ok() {
            self.come_back_if_readable(core, id)
        } else {
            self.drop_client(core, id)
        }
    }

    fn come_back_if_readable(&mut self, core: &mut Core, id: ClientId) {
        if let Some(socket) = self.clients.get_mut(&id)
            && socket.readable
            && self.exchange.wants_input(id)
            && !std::mem::replace(&mut socket.is_queued, true)
        {
            core.unfinished.push(Source::Client(id));
        }
    }
}
