//! The commands that run until they are stopped.

pub mod agent;
#[cfg(feature = "controller")]
mod control_plane;
#[cfg(feature = "controller")]
pub mod controller;
#[cfg(feature = "controller")]
mod oidc;
#[cfg(feature = "controller")]
pub mod operator;
pub mod router;

use std::net::SocketAddr;
use std::time::Duration;

#[cfg(feature = "controller")]
use selvedge_monitor::{Serving, Subject};

const DAY_SECONDS: u64 = 86_400;
/// The Kubernetes libraries log every retry. Selvedge logs each fault once.
#[cfg(feature = "controller")]
const KUBERNETES_LOG: &str = "info,kube_client=off,kube_runtime=off,kube_lease_manager=off";

/// A node's ports are closed while it drains, so its default is short.
#[derive(clap::Args)]
pub struct NodeDrain {
    /// How long open connections may run on after SIGTERM. SIGHUP upgrades without ending any
    #[arg(long, env = "SELVEDGE_DRAIN_SECONDS", value_name = "N", default_value_t = 0.5,
        value_parser = seconds)]
    pub drain_seconds: f64,
}

#[derive(clap::Args)]
pub struct Grace {
    /// How long a connection that has lost its path waits for another before it is reset
    #[arg(long, env = "SELVEDGE_GRACE_SECONDS", value_name = "N", default_value_t = 30,
        value_parser = clap::value_parser!(u64).range(..=DAY_SECONDS))]
    pub grace_seconds: u64,
}

#[derive(clap::Args)]
pub struct Metrics {
    /// Serve /metrics, /healthz and /readyz there, over plain HTTP and with no login
    #[arg(long, env = "SELVEDGE_METRICS_LISTEN", value_name = "IP:PORT")]
    pub metrics_listen: Option<SocketAddr>,
}

#[cfg(feature = "controller")]
impl Metrics {
    /// For as long as the result is held.
    async fn serve(&self, subject: impl Subject) -> anyhow::Result<Option<Serving>> {
        let Some(address) = self.metrics_listen else { return Ok(None) };
        Ok(Some(selvedge_monitor::serve(address, subject).await?))
    }
}

impl NodeDrain {
    pub fn limit(&self) -> Duration {
        Duration::from_secs_f64(self.drain_seconds)
    }
}

impl Grace {
    pub fn period(&self) -> Duration {
        Duration::from_secs(self.grace_seconds)
    }
}

fn seconds(text: &str) -> Result<f64, String> {
    let seconds = text.parse().ok().filter(|it| (0.0..=DAY_SECONDS as f64).contains(it));
    seconds.ok_or_else(|| format!("give a number of seconds from 0 to {DAY_SECONDS}"))
}
