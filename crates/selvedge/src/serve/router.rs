//! `selvedge router`

use std::path::PathBuf;

use selvedge_router::{Alone, run_alone};

use super::{Grace, Metrics, NodeDrain};
use crate::process;

#[derive(clap::Args)]
pub struct Arguments {
    /// The config, as an object or as pairs. Changes to it and to its certificates apply at once
    #[arg(
        long,
        env = "QDROUTERD_CONF",
        value_name = "FILE",
        default_value = "/tmp/skrouterd.json"
    )]
    config: PathBuf,
    /// Who may link, serve and dial. By default, a policy.json beside the config. Without either,
    /// any certificate from the CA may do anything
    #[arg(long, env = "SELVEDGE_POLICY", value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Keep the state of links, listeners and backends in this file, as JSON
    #[arg(long, env = "SELVEDGE_STATUS", value_name = "FILE")]
    status: Option<PathBuf>,
    /// Share links among cores at any load, as tests need to
    #[arg(long, env = "SELVEDGE_ALWAYS_SPREAD", hide = true)]
    always_spread: bool,
    #[command(flatten)]
    grace: Grace,
    #[command(flatten)]
    drain: NodeDrain,
    #[command(flatten)]
    metrics: Metrics,
}

impl Arguments {
    pub async fn run(self) -> anyhow::Result<()> {
        let stop = process::become_server("info")?;
        let options = selvedge_router::Options {
            grace: self.grace.period(),
            always_spread: self.always_spread,
            ..Default::default()
        };
        let Self { config, policy, status, .. } = self;
        let (metrics, drain) = (self.metrics.metrics_listen, self.drain.limit());
        let alone = Alone { config, policy, status, metrics, options, drain };
        let serve = async |handovers| Ok(run_alone(alone, &stop, handovers).await?);
        selvedge_handover::run(&stop, serve).await
    }
}
