//! The listeners of a config file that have `http`, at which skupper's probes ask for `/healthz`.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::Ipv6Addr;
use std::time::Duration;

use selvedge_handover::Listener;
use selvedge_model::router_config::RouterConfig;
use selvedge_monitor::{Page, Subject};
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpSocket};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use crate::Router;

const BACKLOG: u32 = 128;
const RETRY: Duration = Duration::from_secs(1);

/// A host and a port.
pub(crate) type Place = (String, u16);

#[derive(Default)]
pub(crate) struct HealthPorts(BTreeMap<Place, AbortOnDropHandle<()>>);

/// Such a port usually faces the network, so it shows no metrics.
struct Health(Router);

/// Takes them out of `config`, so that the router never opens them for AMQP.
pub(crate) fn take(config: &mut RouterConfig) -> BTreeSet<Place> {
    let taken = config.listeners.extract_if(.., |_, listener| listener.http);
    taken.map(|(_, listener)| (listener.host, listener.port)).collect()
}

impl HealthPorts {
    pub fn apply(&mut self, wanted: &BTreeSet<Place>, router: &Router) {
        self.0.retain(|place, _| wanted.contains(place));
        for place in wanted {
            self.0.entry(place.clone()).or_insert_with(|| {
                let inherited = Listener::inherited(&name(place));
                AbortOnDropHandle::new(tokio::spawn(serve(
                    place.clone(),
                    inherited,
                    router.clone(),
                )))
            });
        }
    }
}

fn name((host, port): &Place) -> String {
    format!("health {host} {port}")
}

async fn serve(place: Place, inherited: Option<Listener>, router: Router) {
    let listener = match inherited {
        Some(listener) => listener,
        None => Listener::new(&name(&place), keep_binding(place).await),
    };
    let _serving = selvedge_monitor::serve_on(listener, Health(router));
    std::future::pending().await
}

async fn keep_binding((host, port): Place) -> TcpListener {
    let mut has_warned = false;
    let listener = loop {
        match bind(&host, port).await {
            Ok(listener) => break listener,
            Err(error) if !has_warned => {
                warn!(
                    host,
                    port, "cannot bind the health port: {error}; free it, or choose another"
                );
                has_warned = true;
            }
            Err(_) => {}
        }
        sleep(RETRY).await;
    };
    info!(host, port, "listening for health probes");
    listener
}

async fn bind(host: &str, port: u16) -> io::Result<TcpListener> {
    if !["", "0.0.0.0"].contains(&host) {
        return TcpListener::bind((host, port)).await;
    }
    let socket = Socket::new(Domain::IPV6, Type::STREAM, None);
    // A kernel without IPv6 refuses the socket itself.
    let Ok(socket) = socket else { return TcpListener::bind(("0.0.0.0", port)).await };
    socket.set_only_v6(false)?;
    socket.set_nonblocking(true)?;
    let socket = TcpSocket::from_std_stream(socket.into());
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv6Addr::UNSPECIFIED, port).into())?;
    socket.listen(BACKLOG)
}

impl Subject for Health {
    async fn ready(&self) -> Result<(), String> {
        self.0.ready().await
    }

    async fn alive(&self) {
        self.0.alive().await;
    }

    async fn measure(&self, _: &mut Page) {}
}
