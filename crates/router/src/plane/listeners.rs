//! Listening sockets: bound as the config says, tried again while a port is taken, and accepted from.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use selvedge_link::Reason;
use selvedge_model::ids::Address;
use selvedge_model::kinds::Protocol;
use selvedge_model::status::ListenerStatus;
use serde::{Deserialize, Serialize};
use slab::Slab;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use super::amqp::Amqp;
use super::bridges::Bridges;
use super::core::{Core, Source};
use super::flows::UdpListener;
use super::handover::{Inherited, Sockets};
use super::handshakes::Handshakes;
use super::port::{Bound, Port, Purpose, locate};
use super::{Command, NewClient};
use crate::connect::host_and_port;
use crate::open_files::is_from_reserve;
use crate::record::Client;
use crate::{amqps, inbound};

const RETRY: Duration = Duration::from_secs(1);
const LOOKUP_RETRY: Duration = Duration::from_secs(5);
const ACCEPTS_PER_TURN: usize = 32;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct ListenerRecord {
    port: Port,
    socket: usize,
}

struct Listener {
    port: Port,
    socket: Option<Bound>,
    error: Option<String>,
}

#[derive(Default)]
pub(super) struct Listeners {
    all: Slab<Listener>,
    retry_at: Option<Instant>,
    /// One for each host that has yet to resolve.
    lookups: Vec<AbortOnDropHandle<()>>,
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

    pub fn set_ports(&mut self, core: &mut Core, mut ports: Vec<Port>, bridges: &mut Bridges) {
        self.follow_unresolved(core, &mut ports);
        let mut unclaimed = BTreeMap::<_, Vec<usize>>::new();
        for (key, listener) in &self.all {
            unclaimed.entry(listener.port.key()).or_default().push(key);
        }
        for port in ports {
            match unclaimed
                .get_mut(&port.key())
                .filter(|keys| !keys.is_empty())
                .map(|keys| keys.remove(0))
            {
                Some(key) => self.all[key].port = port,
                None => {
                    self.all.insert(Listener { port, socket: None, error: None });
                }
            }
        }
        let removed: Vec<usize> = unclaimed.into_values().flatten().collect();
        removed.iter().for_each(|key| drop(self.all.remove(*key)));
        if !removed.is_empty() {
            let hosts = self.bridge_hosts();
            let covers = |host: &IpAddr, ip| host.is_unspecified() || *host == ip;
            bridges.reset_shut_out(core, |address, ip| {
                hosts.get(address).into_iter().flatten().any(|host| covers(host, ip))
            });
        }
        self.retry_at = Some(core.now);
        self.retry(core);
    }

    /// A host that does not resolve keeps the address that it had, so that a lost DNS server
    /// closes no port. One that had none is asked for until there is an answer.
    fn follow_unresolved(&mut self, core: &Core, ports: &mut [Port]) {
        let known: BTreeMap<_, _> = (self.all.iter())
            .filter_map(|(_, it)| Some((it.port.bare_host(), it.port.socket_address.clone().ok()?)))
            .collect();
        let mut hosts = BTreeSet::new();
        for port in ports.iter_mut().filter(|port| port.socket_address.is_err()) {
            match known.get(port.bare_host()) {
                Some(address) => port.place(Ok(*address)),
                None => drop(hosts.insert(port.bare_host().to_owned())),
            }
        }
        let look_up = |host: String| {
            let mailbox = core.shared.mailbox.clone();
            AbortOnDropHandle::new(core.shared.runtime.spawn(async move {
                loop {
                    match locate(host.clone()).await {
                        Ok(address) => return mailbox.send(Command::Located { host, address }),
                        Err(_) => tokio::time::sleep(LOOKUP_RETRY).await,
                    }
                }
            }))
        };
        self.lookups = hosts.into_iter().map(look_up).collect();
    }

    pub fn located(&mut self, core: &Core, host: &str, address: SocketAddr) {
        for (_, Listener { port, .. }) in &mut self.all {
            if port.socket_address.is_err() && port.bare_host() == host {
                port.place(Ok(address));
                self.retry_at = Some(core.now);
            }
        }
    }

    pub fn retry(&mut self, core: &mut Core) {
        if self.retry_at.take_if(|at| core.now >= *at).is_none() {
            return;
        }
        self.spare = self.spare.take().or_else(|| File::open("/dev/null").ok());
        for (key, Listener { port, socket, error }) in &mut self.all {
            if socket.is_some() {
                core.unfinished.push(Source::Listener(key));
                continue;
            }
            let bound = port.bind().and_then(|bound| {
                bound
                    .register(core, key)
                    .and_then(|()| Ok((bound.local_addr()?, bound)))
                    .map_err(|error| error.to_string())
            });
            match bound {
                Ok((address, bound)) => {
                    info!(name = %port.name, %address, "listening");
                    (*socket, *error) = (Some(bound), None);
                    core.shared.changed.notify_one();
                }
                Err(problem) => {
                    self.retry_at = Some(core.now + RETRY);
                    if error.replace(problem.clone()).as_ref() != Some(&problem) {
                        warn!(name = %port.name, address = %host_and_port(&port.host, port.port), "cannot bind: {problem}");
                    }
                }
            }
        }
    }

    pub fn accept(&mut self, core: &mut Core, key: usize, bridges: &mut Bridges, amqp: &mut Amqp) {
        for _ in 0..ACCEPTS_PER_TURN {
            let Some(Listener { port, socket: Some(Bound::Tcp(socket)), .. }) = self.all.get(key)
            else {
                return;
            };
            let is_tls = matches!(
                port.purpose,
                Purpose::Links { .. } | Purpose::Clients { profile: Some(_), .. }
            );
            if is_tls && !self.handshakes.has_room() {
                self.held_back.insert(key);
                return;
            }
            match (socket.accept(), port.purpose.clone()) {
                (Ok((socket, from)), purpose @ (Purpose::Bridge(_) | Purpose::Clients { .. }))
                    if is_from_reserve(&socket) =>
                {
                    core.failures.note_out_of_files(core.now);
                    if let Purpose::Bridge(address) = purpose {
                        let client = Client::new(from.ip(), core.date);
                        core.count_connection(&address, Some(client), Some(Reason::OutOfFiles));
                    }
                }
                (Ok((socket, from)), Purpose::Bridge(address)) => {
                    bridges.open_for_client(core, address, socket, from)
                }
                (Ok(_), Purpose::Flows(_)) => {}
                (Ok((socket, from)), Purpose::Links { role, profile }) => {
                    let shared = core.shared.clone();
                    self.begin_handshake(
                        core,
                        inbound::shake_hands(shared, socket.into(), from, Some(role), profile),
                    )
                }
                (Ok((socket, from)), Purpose::Clients { profile: Some(profile), mutual }) => {
                    let shared = core.shared.clone();
                    self.begin_handshake(
                        core,
                        amqps::shake_hands(shared, socket.into(), from, profile, mutual),
                    )
                }
                (Ok((socket, remote)), Purpose::Clients { profile: None, .. }) => {
                    amqp.add_client(core, NewClient { socket, remote, tls: None, certified: None })
                }
                (Err(error), _) if error.kind() == ErrorKind::WouldBlock => return,
                (Err(error), _) if error.kind() == ErrorKind::ConnectionAborted => {}
                (Err(error), _) => {
                    if core.failures.log.allows() {
                        warn!(name = %port.name, "refusing a connection: {error}; raise the limit on open files");
                    }
                    self.spare = None;
                    let refused = socket.accept().map(drop);
                    self.spare = File::open("/dev/null").ok();
                    if refused.is_err() {
                        self.retry_at = Some(core.now + RETRY);
                        return;
                    }
                }
            }
        }
        core.unfinished.push(Source::Listener(key));
    }

    pub fn udp(&self, key: usize) -> Option<(&Address, &Arc<UdpListener>)> {
        let Listener { port, socket, .. } = self.all.get(key)?;
        match (&port.purpose, socket) {
            (Purpose::Flows(address), Some(Bound::Udp(socket))) => Some((address, socket)),
            _ => None,
        }
    }

    /// The keys of the UDP ports that are bound, in an order that a handover keeps.
    pub fn udp_keys(&self) -> Vec<usize> {
        self.all.iter().map(|(key, _)| key).filter(|key| self.udp(*key).is_some()).collect()
    }

    pub fn protocol_of(&self, address: &Address) -> Protocol {
        let is_udp = |port: &Port| matches!(&port.purpose, Purpose::Flows(it) if it == address);
        if self.all.iter().any(|(_, it)| is_udp(&it.port)) { Protocol::Udp } else { Protocol::Tcp }
    }

    pub fn resume_accepting(&mut self, core: &mut Core) {
        let held_back = std::mem::take(&mut self.held_back);
        core.unfinished.extend(held_back.into_iter().map(Source::Listener));
    }

    pub fn statuses(&self, core: &Core) -> Vec<ListenerStatus> {
        let status = |Listener { port, socket, error }: &Listener| {
            let address = match &port.purpose {
                Purpose::Bridge(address) | Purpose::Flows(address) => Some(address),
                Purpose::Links { .. } | Purpose::Clients { .. } => None,
            };
            let failure = address.and_then(|address| core.failures.get(address));
            ListenerStatus {
                name: port.name.clone(),
                host: port.host.clone(),
                port: socket
                    .as_ref()
                    .and_then(|socket| socket.local_addr().ok())
                    .map_or(port.port, |bound| bound.port()),
                bound: socket.is_some(),
                address: address.cloned(),
                routed: address.is_some_and(|address| core.node.is_routed(address)),
                error: error.clone().or_else(|| failure.map(|it| it.to_string())),
            }
        };
        let mut statuses: Vec<_> = self.all.iter().map(|(_, listener)| status(listener)).collect();
        statuses.sort_by(|a, b| a.name.cmp(&b.name));
        statuses
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.retry_at
    }

    pub fn records<'a>(&'a self, sockets: &mut Sockets<'a>) -> Vec<ListenerRecord> {
        let bound = self.all.iter().filter_map(|(_, it)| Some((&it.port, it.socket.as_ref()?)));
        let record = |(port, socket): (&Port, &'a Bound)| ListenerRecord {
            port: port.clone(),
            socket: sockets.add(socket.as_fd()),
        };
        bound.map(record).collect()
    }

    /// [`Listeners::set_ports`] then keeps those that are still wanted.
    pub fn restore(
        &mut self,
        core: &Core,
        records: Vec<ListenerRecord>,
        sockets: &mut Inherited,
    ) -> io::Result<()> {
        for ListenerRecord { port, socket } in records {
            let socket = port.adopt(sockets.take(socket)?)?;
            socket.register(core, self.all.vacant_key())?;
            self.all.insert(Listener { port, socket: Some(socket), error: None });
        }
        Ok(())
    }

    fn begin_handshake(
        &mut self,
        core: &mut Core,
        handshake: impl Future<Output = ()> + Send + 'static,
    ) {
        let mailbox = core.shared.mailbox.clone();
        let caught_up = move || mailbox.send(Command::ResumeAccepting);
        self.handshakes.add(&core.shared.runtime, handshake, caught_up);
    }
}
