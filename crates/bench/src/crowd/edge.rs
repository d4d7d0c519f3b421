//! An edge router with one link and no ports, as a task. It offers its backends and follows the
//! routes of its listeners, and refuses any stream.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use selvedge_link::{Certified, Event, LinkKey, LinkSetup, Node, Reason};
use selvedge_model::router_config::{BridgeConnector, BridgeListener};
use selvedge_model::status::{BackendStatus, LinkState, LinkStatus, ListenerStatus, RouterStatus};
use selvedge_router::redial::Pauses;
use selvedge_router::{Options, Setup, tls};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, sleep_until, timeout};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::{SharedTally, require_loopback};

const BATCH: usize = 4096;

#[derive(Default)]
pub struct Shown {
    pub status: RefCell<Option<RouterStatus>>,
    pub changed: Notify,
}

pub struct Edge {
    node: Node,
    setups: watch::Receiver<Setup>,
    /// Made once for each setup, as a router's is.
    profile: Option<tls::Profile>,
    /// The link, once it is up, and since when.
    up: Option<(LinkKey, Instant)>,
    last_error: Option<String>,
    shown: Rc<Shown>,
    tally: SharedTally,
    /// Whether the tally counts it as linked, and as ready.
    counted: [bool; 2],
}

impl Edge {
    pub(super) fn new(
        setups: watch::Receiver<Setup>,
        shown: Rc<Shown>,
        tally: SharedTally,
    ) -> Self {
        let setup = setups.borrow().clone();
        let settings = setup.link_settings(&Options::default());
        let node = Node::new(setup.config.metadata.id, fastrand::u64(..), settings, Instant::now());
        Self {
            node,
            setups,
            profile: None,
            up: None,
            last_error: None,
            shown,
            tally,
            counted: [false; 2],
        }
    }

    /// Redials as a router does.
    pub async fn run(mut self) {
        let mut pauses = Pauses::new(Instant::now());
        loop {
            let error = self.link_once().await.err().map(|error| error.to_string());
            let lasted = self.up.take().map(|(_, since)| since.elapsed());
            if error != self.last_error {
                self.last_error = error;
                self.shown.changed.notify_one();
            }
            self.show();
            tokio::select! {
                () = sleep(pauses.after(lasted, Instant::now())) => {}
                Ok(()) = self.setups.changed() => self.configure(),
            }
        }
    }

    async fn link_once(&mut self) -> Result<()> {
        let (mut stream, certified) = timeout(tls::HANDSHAKE_TIMEOUT, self.dial()).await??;
        let setup = LinkSetup::Dialled { connector: 0, cost: 1 };
        let key = self.node.add_link(setup, certified, Instant::now());
        let outcome = self.converse(key, &mut stream).await;
        self.node.remove_link(key, Instant::now());
        outcome
    }

    async fn dial(&mut self) -> Result<(TlsStream<TcpStream>, Certified)> {
        let (host, port, client) = {
            let Setup { config, credentials, .. } = &*self.setups.borrow();
            let upstream = config.connectors.values().next().context("it has no upstream")?;
            let profile = match &mut self.profile {
                Some(profile) => profile,
                none => {
                    let own = upstream.ssl_profile.as_ref().and_then(|name| credentials.get(name));
                    let made = tls::Profile::new(own.context("it has no certificate")?);
                    none.insert(made.map_err(|problem| anyhow!(problem))?)
                }
            };
            (require_loopback(&upstream.host)?, upstream.port, profile.client.clone())
        };
        let socket = TcpStream::connect((host, port)).await?;
        socket.set_nodelay(true)?;
        let stream = TlsConnector::from(client).connect(host.into(), socket).await?;
        let certified = tls::certified(stream.get_ref().1).map_err(|problem| anyhow!(problem))?;
        Ok((stream, certified))
    }

    /// Returns when the link ends.
    async fn converse(&mut self, key: LinkKey, stream: &mut TlsStream<TcpStream>) -> Result<()> {
        let (mut incoming, mut outgoing) = (vec![0; BATCH], Vec::new());
        loop {
            self.settle()?;
            self.show();
            loop {
                outgoing.clear();
                self.node.transmit(key, Instant::now(), BATCH, &mut outgoing);
                if outgoing.is_empty() {
                    break;
                }
                stream.write_all(&outgoing).await?;
                stream.flush().await?;
            }
            tokio::select! {
                biased;
                count = stream.read(&mut incoming) => {
                    let count = count?;
                    ensure!(count > 0, "the peer closed the connection");
                    self.node.receive(key, &incoming[..count], Instant::now());
                }
                Ok(()) = self.setups.changed() => self.configure(),
                () = sleep_until(self.node.deadline().into()) => {
                    self.node.handle_timeout(Instant::now());
                }
            }
        }
    }

    fn settle(&mut self) -> Result<()> {
        let now = Instant::now();
        while !self.node.is_settled() {
            self.node.settle(now);
            while let Some(event) = self.node.next_event() {
                match event {
                    Event::LinkUp(key) => self.up = Some((key, now)),
                    Event::LinkClosing(_, error) => bail!(error),
                    Event::Incoming(key, _) => self.node.refuse(key, Reason::BackendRefused, now),
                    Event::Stream(_) | Event::LanesWanted(..) => {}
                }
            }
            while self.node.next_writable().is_some() {}
        }
        Ok(())
    }

    fn configure(&mut self) {
        let settings = self.setups.borrow_and_update().link_settings(&Options::default());
        self.profile = None;
        self.node.configure(settings, Instant::now());
    }

    fn show(&mut self) {
        let status = self.status();
        let linked = self.up.is_some();
        let mut bridges = status.listeners.iter().filter(|listener| listener.address.is_some());
        let ready = linked && bridges.all(|listener| listener.routed);
        let [was_linked, was_ready] = std::mem::replace(&mut self.counted, [linked, ready]);
        self.tally.edit(|tally| {
            tally.linked = tally.linked + usize::from(linked) - usize::from(was_linked);
            tally.ready = tally.ready + usize::from(ready) - usize::from(was_ready);
        });
        self.shown.status.replace(Some(status));
        if self.node.take_status_changed() || linked != was_linked {
            self.shown.changed.notify_one();
        }
    }

    /// What a real edge with this plan would report, so that the controller holds as much.
    fn status(&self) -> RouterStatus {
        let config = &self.setups.borrow().config;
        let report = self.up.map(|(key, _)| self.node.link_report(key));
        let round_trip = report.as_ref().and_then(|report| report.round_trip);
        let link = LinkStatus {
            connector: config.connectors.keys().next().cloned(),
            state: if report.is_some() { LinkState::Up } else { LinkState::Down },
            error: self.last_error.clone().filter(|_| report.is_none()),
            peer: report.and_then(|report| report.peer),
            round_trip_micros: round_trip.as_ref().map(Duration::as_micros).map(|it| it as u64),
            ..LinkStatus::default()
        };
        let port = |name: &String, port| ListenerStatus {
            name: name.clone(),
            host: "127.0.0.1".into(),
            port,
            bound: true,
            address: None,
            routed: false,
            error: None,
        };
        let bridge = |listener: &BridgeListener| ListenerStatus {
            address: Some(listener.address.clone()),
            routed: self.node.is_routed(&listener.address),
            ..port(&listener.name, listener.port)
        };
        let backend = |connector: &BridgeConnector| BackendStatus {
            name: connector.name.clone(),
            address: connector.address.clone(),
            host: connector.host.clone(),
            port: connector.port,
            error: None,
        };
        let for_clients = config.listeners.values().map(|one| port(&one.name, one.port));
        RouterStatus {
            links: vec![link],
            listeners: for_clients.chain(config.bridges.listeners.values().map(bridge)).collect(),
            backends: config.bridges.connectors.values().map(backend).collect(),
            ..Default::default()
        }
    }
}
