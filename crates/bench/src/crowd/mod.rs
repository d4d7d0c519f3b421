//! The load tool: thousands of edge nodes in one process.
//!
//! Each joins with an invite and runs the agent's own client and loops, on its own connection. Each
//! has its own mutual TLS link, driven by the router's protocol code. They open no ports and store
//! nothing.

mod edge;
mod member;

use std::cell::Cell;
use std::net::IpAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use selvedge_agent::client::{Client, Endpoint};
use selvedge_agent::follow::follow;
use selvedge_agent::identity::Identity;
use selvedge_agent::transport::{Caller, Http, Trust};
use selvedge_model::api::{ClientConfig, PREFIX, ProvisionRequest, ProvisioningKey};
use selvedge_model::invite::Invite;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio::task::{JoinSet, LocalSet};

use self::member::Member;

const JOINS_AT_ONCE: usize = 32;
const INVITE_LIMIT: Duration = Duration::from_secs(120);
const TALLY_PERIOD: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Arguments {
    /// The admin.yaml of a controller on this machine
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// The number of the first node. Node 7 is the declared agent `edge-7`
    #[arg(long, default_value_t = 0)]
    first: usize,
    /// How many nodes to run
    #[arg(long)]
    count: usize,
}

/// Printed as a line of JSON whenever it changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub linked: usize,
    /// Linked, and with a route for each listener.
    pub ready: usize,
    /// Received so far.
    pub plans: usize,
}

#[derive(Clone, Default)]
struct SharedTally(Rc<Cell<Tally>>);

impl SharedTally {
    fn edit(&self, edit: impl FnOnce(&mut Tally)) {
        let mut tally = self.0.get();
        edit(&mut tally);
        self.0.set(tally);
    }
}

struct Admin {
    http: Http,
    config: ClientConfig,
    joins: Semaphore,
}

pub fn node_name(number: usize) -> String {
    format!("edge-{number}")
}

impl Arguments {
    /// Runs until it is killed, or a node fails to join or is dismissed.
    pub fn run(self) -> Result<()> {
        let text = std::fs::read_to_string(&self.config);
        let text = text.with_context(|| format!("cannot read {}", self.config.display()))?;
        // The parser's own message would quote the token.
        let config = serde_saphyr::from_str(&text).ok().context("that is not an admin.yaml")?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        LocalSet::new().block_on(&runtime, self.run_nodes(config))
    }

    async fn run_nodes(self, config: ClientConfig) -> Result<()> {
        require_loopback(reqwest::Url::parse(&config.url)?.host_str().unwrap_or_default())?;
        let trust = config.ca.as_deref().map_or(Trust::SystemRoots, Trust::Authority);
        let http = Http::new(&config.url, trust, Default::default(), Caller::Command)?;
        let admin = Rc::new(Admin { http, config, joins: Semaphore::new(JOINS_AT_ONCE) });
        let (tally, mut nodes) = (SharedTally::default(), JoinSet::<Result<()>>::new());
        for name in (self.first..).take(self.count).map(node_name) {
            let (admin, tally) = (admin.clone(), tally.clone());
            nodes.spawn_local(async move {
                let client = admin.join(&name).await.with_context(|| format!("joining {name}"))?;
                let reason = follow(&client, &mut Member::new(tally)).await;
                bail!("{name} has left the fleet, because {reason}")
            });
        }
        let mut printed = None;
        loop {
            if let Some(ended) = nodes.try_join_next() {
                return ended?;
            }
            let now = tally.0.get();
            if printed.replace(now) != Some(now) {
                println!("{}", serde_json::to_string(&now)?);
            }
            tokio::time::sleep(TALLY_PERIOD).await;
        }
    }
}

impl Admin {
    async fn join(&self, name: &str) -> Result<Client> {
        let _turn = self.joins.acquire().await?;
        let ClientConfig { url, token, .. } = &self.config;
        let request = self
            .http
            .request(reqwest::Method::GET, format!("{url}{PREFIX}/iofog/{name}/provisioning-key"));
        let response =
            self.http.send(request.bearer_auth(token), INVITE_LIMIT).await?.error_for_status()?;
        let invite: Invite = response.json::<ProvisioningKey>().await?.invite.parse()?;
        let endpoint = Endpoint::new(url, invite.ca_fingerprint.as_deref(), &invite.entrances)?;
        let request = ProvisionRequest { key: invite.key.clone(), ..Default::default() };
        let provisioned = endpoint.provision(request).await?;
        Ok(Client::new(&Identity {
            node: provisioned.uuid,
            controller: url.clone(),
            entrances: invite.entrances,
            ca_fingerprint: invite.ca_fingerprint,
            private_key: provisioned.private_key,
            invite: String::new(),
        })?)
    }
}

/// A mistaken config must not aim this load at a real fleet.
fn require_loopback(host: &str) -> Result<IpAddr> {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    ensure!(address.as_ref().is_ok_and(IpAddr::is_loopback), "{host} is not a loopback address");
    Ok(address?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_is_dialled() {
        for host in ["127.9.9.1", "[::1]"] {
            assert!(require_loopback(host).is_ok());
        }
        for host in ["192.0.2.1", "hub.example", "0.0.0.0", ""] {
            assert!(require_loopback(host).is_err());
        }
    }
}
