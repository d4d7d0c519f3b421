//! Client connections: the driver's side of them, and what their events lead to.

use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use selvedge_model::ids::{Address, TenantName};

use super::addresses::resolve;
use super::senders::Sender;
use super::{Action, ClientId, Exchange, Timer};
use crate::Fault;
use crate::engine::{Budget, Connection, Event, LinkId, Mechanism, Request, Terminus};
use crate::fault::{FORCED, INVALID_FIELD};
use crate::limits::{CLOSE_TIMEOUT, MAX_CONNECTIONS, MAX_OUTPUT};

#[derive(Debug)]
pub(super) struct Client {
    pub connection: Connection,
    pub namespace: TenantName,
    pub senders: HashMap<LinkId, Sender>,
    receivers: HashMap<LinkId, Address>,
    timer: Option<Instant>,
    disconnect_at: Option<Instant>,
    pub stirred: bool,
    pub listed: bool,
}

impl Exchange {
    /// A new connection, whose addresses are those of `namespace`; or one that is only to be told
    /// why it is refused.
    pub fn connect(
        &mut self,
        namespace: Result<TenantName, Fault>,
        mechanism: Mechanism,
        now: Instant,
    ) -> ClientId {
        let (namespace, refusal) = (namespace.clone().unwrap_or("".into()), namespace.err());
        let pool = self.namespace_pools.entry(namespace.clone()).or_default().clone();
        let budget = Budget::new(self.router_pool.clone(), pool);
        let mut connection = Connection::new(self.me.clone(), mechanism, budget, now);
        refusal.into_iter().for_each(|refusal| connection.close(refusal));
        if self.peers.clients.len() >= MAX_CONNECTIONS {
            connection.close(Fault::limit(MAX_CONNECTIONS, "AMQP connections on one router"));
        }
        let client = Client {
            connection,
            namespace,
            senders: HashMap::default(),
            receivers: HashMap::default(),
            timer: None,
            disconnect_at: None,
            stirred: false,
            listed: false,
        };
        let id = ClientId(self.next_id());
        self.peers.clients.insert(id, Box::new(client));
        self.peers.client(id);
        id
    }

    /// False while the client asks for answers and does not read them.
    pub fn wants_input(&self, id: ClientId) -> bool {
        self.connection(id).is_some_and(|connection| connection.backlog() < MAX_OUTPUT)
    }

    pub fn receive(&mut self, id: ClientId, bytes: &[u8], now: Instant) {
        if let Some(client) = self.peers.client(id) {
            client.connection.receive(bytes, now);
        }
    }

    pub fn output(&mut self, id: ClientId) -> &[u8] {
        self.peers.clients.get_mut(&id).map_or(&[], |client| client.connection.output())
    }

    /// The socket took the first `count` bytes of the output.
    pub fn sent(&mut self, id: ClientId, count: usize, now: Instant) {
        let Some(client) = self.peers.clients.get_mut(&id) else { return };
        client.connection.sent(count, now);
        if client.connection.has_events() {
            self.peers.client(id);
        }
    }

    /// Whether its present output is its last.
    pub fn is_closed(&self, id: ClientId) -> bool {
        self.connection(id).is_none_or(Connection::is_closed)
    }

    pub fn close(&mut self, id: ClientId, fault: Fault) {
        if let Some(client) = self.peers.client(id).filter(|it| !it.connection.is_closed()) {
            client.connection.close(fault);
        }
    }

    /// The socket is gone. Returns why the router had closed the connection, if it had.
    pub fn remove_client(&mut self, id: ClientId) -> Option<Fault> {
        self.follow_client(id);
        self.peers.clients.get_mut(&id)?.connection.end(None);
        self.follow_client(id);
        let client = self.peers.clients.remove(&id)?;
        if self.namespace_pools.get(&client.namespace).is_some_and(|it| Arc::strong_count(it) == 2)
        {
            self.namespace_pools.remove(&client.namespace);
        }
        self.timers.remove(&(client.timer?, Timer::Client(id)));
        client.connection.fault().cloned()
    }

    pub(super) fn follow_client(&mut self, id: ClientId) {
        while let Some(client) = self.peers.clients.get_mut(&id)
            && let Some(event) = client.connection.next_event()
        {
            match event {
                Event::Part(link, part) => self.take_part((id, link), part),
                Event::Outcome(ticket, outcome) => self.resolve(ticket, outcome),
                Event::Room(link) => {
                    client.receivers.get(&link).cloned().inspect(|address| self.wake(address));
                }
                Event::Attach(request) => self.attach(id, &request),
                Event::Detached(link) => match client.receivers.remove(&link) {
                    Some(address) => self.remove_receivers(&address, |other| other == (id, link)),
                    None => self.remove_sender((id, link)),
                },
            }
        }
        let Some(client) = self.peers.clients.get_mut(&id) else { return };
        client.stirred = false;
        if !std::mem::replace(&mut client.listed, true) {
            self.peers.actions.push_back(Action::Client(id));
        }
        let due = match client.connection.is_closed() {
            true => *client.disconnect_at.get_or_insert(self.now + CLOSE_TIMEOUT),
            false => client.connection.deadline(),
        };
        // A deadline that has moved away is found out when the earlier one comes.
        if client.timer.is_none_or(|set| due < set) {
            client.timer.replace(due).map(|set| self.timers.remove(&(set, Timer::Client(id))));
            self.timers.insert((due, Timer::Client(id)));
        }
    }

    pub(super) fn client_timeout(&mut self, id: ClientId) {
        let now = self.now;
        let Some(client) = self.peers.clients.get_mut(&id) else { return };
        if client.disconnect_at.is_some_and(|at| now >= at) {
            return self.peers.actions.push_back(Action::Disconnect(id));
        }
        client.timer = None;
        client.connection.handle_timeout(now);
        self.peers.client(id);
    }

    pub(super) fn reopen_windows(&mut self) {
        let clients = self.peers.clients.iter_mut();
        let waiting = clients.filter_map(|(id, it)| it.connection.reopen_windows().then_some(*id));
        for id in waiting.collect::<Vec<_>>() {
            self.peers.client(id);
        }
    }

    pub(super) fn close_finished_clients(&mut self) {
        self.stop_clients(|it| {
            it.connection.owes_nothing() && it.senders.values().all(Sender::is_idle)
        });
    }

    /// Tells every client that the router is stopping, whatever it has unsettled.
    pub fn close_all(&mut self) {
        self.stop_clients(|_| true);
    }

    fn stop_clients(&mut self, chosen: impl Fn(&Client) -> bool) {
        let clients = self.peers.clients.iter();
        let open = clients.filter(|(_, client)| !client.connection.is_closed() && chosen(client));
        for id in open.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.peers.client(id).into_iter().for_each(|it| it.connection.end(Some(stopping())));
        }
    }

    fn connection(&self, id: ClientId) -> Option<&Connection> {
        self.peers.clients.get(&id).map(|client| &client.connection)
    }

    fn attach(&mut self, id: ClientId, request: &Request) {
        let name = match &request.terminus {
            Terminus::Named(name) => Some(name.clone()),
            Terminus::Dynamic => {
                let number = self.next_id();
                Some(format!("_dynamic/{:016x}-{number}", self.seed))
            }
            Terminus::Absent => None,
        };
        let verdict = self.admit_link(id, request, name.as_deref());
        let Some(client) = self.peers.clients.get_mut(&id) else { return };
        match verdict {
            Ok(()) => client.connection.accept(request, name.as_deref()),
            Err(fault) => client.connection.refuse(request, &fault),
        }
        self.top_up((id, request.link));
    }

    fn admit_link(
        &mut self,
        id: ClientId,
        link: &Request,
        name: Option<&str>,
    ) -> Result<(), Fault> {
        let client = self.peers.clients.get(&id).filter(|_| !self.retiring).ok_or_else(stopping)?;
        let address = name.map(|name| resolve(client.namespace.as_str(), name)).transpose()?;
        if !link.client_receives {
            return self.add_sender((id, link.link), address);
        }
        let advice = "a receiver needs a source address, or a dynamic source";
        let address = address.ok_or_else(|| Fault::new(INVALID_FIELD, advice))?;
        self.add_receiver(&address, (id, link.link))?;
        self.peers.client(id).map(|client| client.receivers.insert(link.link, address));
        Ok(())
    }
}

fn stopping() -> Fault {
    Fault::new(FORCED, "the router is stopping")
}
