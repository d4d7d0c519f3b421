//! `selvedge hub-files`

use std::path::PathBuf;

use selvedge_kube::Cluster;
use selvedge_kube::hub::Files;

use super::Metrics;
use crate::process;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where skrouterd.json and policy.json go
    #[arg(long, env = "SELVEDGE_CONFIG_DIR", value_name = "DIR")]
    config_dir: PathBuf,
    /// Where each Secret gets a directory of its name
    #[arg(long, env = "SELVEDGE_CERTIFICATE_DIR", value_name = "DIR")]
    certificate_dir: PathBuf,
    #[command(flatten)]
    metrics: Metrics,
}

impl Arguments {
    pub async fn run(self) -> anyhow::Result<()> {
        let stop = process::become_server(super::KUBERNETES_LOG)?;
        let cluster = Cluster::find(None).await?;
        let files = Files::new(&self.config_dir, &self.certificate_dir);
        let _watched = self.metrics.serve(files.clone()).await?;
        stop.run_until_cancelled(files.follow(&cluster)).await;
        Ok(())
    }
}
