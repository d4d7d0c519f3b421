//! Small web servers that stand in for the backends of Services that ask for one.
//!
//! It takes a tag, because a port that is free now may be meant for a real backend, and a real
//! backend may not take kindly to a trial request.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::net::SocketAddr;

use selvedge_model::ids::loopback_address;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::client::views::Service;
use crate::output::note;

const TAG: &str = "selvedge.dev/demo: http";

#[derive(Default)]
pub struct Demos {
    /// By Service and target. There is no task where the port was taken.
    servers: BTreeMap<(String, SocketAddr), Option<AbortOnDropHandle<()>>>,
}

impl Demos {
    pub async fn sync(&mut self, services: &[Service]) {
        let wanted: BTreeMap<_, _> =
            services.iter().filter_map(|service| Some((key(service)?, service))).collect();
        let unwanted = self.servers.extract_if(.., |key, _| !wanted.contains_key(key));
        for server in unwanted.filter_map(|(_, server)| server).collect::<Vec<_>>() {
            server.abort();
            // Once this has failed as cancelled, the port is free for another Service.
            let _ = server.await;
        }
        for (key, service) in wanted {
            let (name, target) = (&service.address, key.1);
            if let Entry::Vacant(place) = self.servers.entry(key) {
                let server = serve(target, greeting(service)).await.inspect_err(|error| {
                    note(format!("warning: no demo backend for {name} at {target}: {error}"));
                });
                place.insert(server.ok());
            }
        }
    }

    pub fn stands_in_for(&self, service: &Service) -> bool {
        key(service).is_some_and(|key| self.servers.get(&key).is_some_and(Option::is_some))
    }
}

fn greeting(service: &Service) -> String {
    let node = service.live.backends.first().map_or("", |backend| &backend.agent);
    format!("Hello from {} on {node}\n", service.address)
}

fn key(service: &Service) -> Option<(String, SocketAddr)> {
    let backend =
        service.live.backends.first().filter(|_| service.tags.iter().any(|t| t == TAG))?;
    let host = backend.host.replace(selvedge_agent::THIS_NODE, "localhost");
    Some((service.address.clone(), SocketAddr::new(loopback_address(&host)?, backend.port)))
}

async fn serve(address: SocketAddr, greeting: String) -> std::io::Result<AbortOnDropHandle<()>> {
    let listener = TcpListener::bind(address).await?;
    let app = axum::Router::new().fallback(async move || greeting);
    Ok(AbortOnDropHandle::new(tokio::spawn(async {
        // It retries failed accepts itself, and never returns.
        let _ = axum::serve(listener, app).await;
    })))
}
