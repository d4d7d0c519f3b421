//! `selvedge agent`

use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::ensure;
use selvedge_model::invite::Invite;

use super::{Grace, Metrics, NodeDrain};
use crate::output::note;
use crate::{places, process};

#[derive(clap::Args)]
pub struct Arguments {
    /// A token from `selvedge invite` or `join-key create`. The same token may be given at every start
    // It is parsed later, because clap would quote a damaged token in its error.
    #[arg(long, env = "SELVEDGE_JOIN", value_name = "TOKEN", hide_env_values = true)]
    join: Option<String>,
    /// In a hub's pod on Kubernetes: its file of the Secret `router-identity`, in place of a join
    #[arg(long, env = "SELVEDGE_IDENTITY", value_name = "FILE", conflicts_with = "join")]
    identity: Option<PathBuf>,
    /// With a join key: the new node's name [default: this machine's host name]
    #[arg(long, env = "SELVEDGE_NAME", value_name = "NAME")]
    name: Option<String>,
    /// Where the node keeps its identity and last plan [default: ~/.local/share/selvedge/agent]
    #[arg(long, env = "SELVEDGE_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Where the controller has moved to; tried before the URLs that the node knows
    #[arg(long, env = "SELVEDGE_CONTROLLER", value_name = "URL", value_delimiter = ',')]
    controller: Vec<String>,
    /// Listen on this address only. An edge's bridge ports are otherwise on loopback
    #[arg(long, env = "SELVEDGE_BIND", value_name = "IP")]
    bind: Option<IpAddr>,
    /// Whether admins may run commands in this node's containers. The controller cannot change it
    #[arg(long, env = "SELVEDGE_EXEC", value_name = "MODE", default_value = "on", value_parser = ["on", "off"])]
    exec: String,
    #[command(flatten)]
    tuning: Tuning,
    #[command(flatten)]
    metrics: Metrics,
    /// How `selvedge up` makes sure that its agents never outlive it.
    #[arg(long, hide = true)]
    stop_when_input_ends: bool,
}

/// The flags that `selvedge up` passes on to its agents.
#[derive(clap::Args)]
pub struct Tuning {
    #[command(flatten)]
    pub grace: Grace,
    #[command(flatten)]
    pub drain: NodeDrain,
    /// Threads for the gateway, on a node that runs it [default: one for each core]
    #[arg(long, env = "SELVEDGE_GATEWAY_THREADS", value_name = "N")]
    pub gateway_threads: Option<NonZeroUsize>,
}

impl Arguments {
    pub async fn run(self) -> anyhow::Result<()> {
        // What `--join "$(selvedge invite x)"` gives when the invite failed.
        let is_blank = self.join.as_ref().is_some_and(|token| token.trim().is_empty());
        ensure!(!is_blank, "the token for --join is empty; `selvedge invite AGENT` prints one");
        let join: Option<Invite> = self.join.map(|token| token.parse()).transpose()?;
        if self.name.is_some() && join.as_ref().is_some_and(|it| !it.is_join_key()) {
            note(
                "warning: --name is for a join key; an invite is for the node that it was made for",
            );
        }
        let options = selvedge_agent::Options {
            join,
            identity: self.identity,
            name: self.name,
            data_dir: places::agent_dir(self.data_dir)?,
            controllers: self.controller,
            bind: self.bind,
            grace: self.tuning.grace.period(),
            drain: self.tuning.drain.limit(),
            gateway_threads: self.tuning.gateway_threads,
            metrics: self.metrics.metrics_listen,
            allows_exec: self.exec == "on",
            log: process::keep_recent_log(),
        };
        let stop = process::become_server("info")?;
        // A successor's input is its predecessor.
        if self.stop_when_input_ends && !selvedge_handover::is_successor() {
            process::stop_when_input_ends(stop.clone());
        }
        let serve =
            async |handovers| Ok(selvedge_agent::run(options, stop.clone(), handovers).await?);
        selvedge_handover::run(&stop, serve).await
    }
}

#[cfg(feature = "controller")]
impl Tuning {
    pub fn to_flags(&self) -> Vec<String> {
        let threads = self.gateway_threads.map(|count| format!("--gateway-threads={count}"));
        let grace = format!("--grace-seconds={}", self.grace.grace_seconds);
        let drain = format!("--drain-seconds={}", self.drain.drain_seconds);
        [grace, drain].into_iter().chain(threads).collect()
    }
}
