//! `selvedge operator` and `selvedge crds`

use selvedge_kube::{Cluster, operator};
use selvedge_model::tenancy::is_dns_label;

use super::Metrics;
use crate::{output, process};

#[derive(clap::Args)]
pub struct Arguments {
    /// Where the replicas' Lease is kept [default: the pod's namespace, or the kubeconfig's]
    #[arg(long, env = "SELVEDGE_NAMESPACE", value_name = "NAME", value_parser = label)]
    namespace: Option<String>,
    /// The Istio revision that injects tenants' sidecars [default: Istio's default revision]
    #[arg(long, env = "SELVEDGE_ISTIO_REVISION", value_name = "NAME", value_parser = label)]
    istio_revision: Option<String>,
    #[command(flatten)]
    metrics: Metrics,
}

impl Arguments {
    pub async fn run(self) -> anyhow::Result<()> {
        let stop = process::become_server(super::KUBERNETES_LOG)?;
        let cluster = Cluster::find(self.namespace).await?;
        let options = operator::Options { istio_revision: self.istio_revision };
        let health = operator::Health::default();
        let _watched = self.metrics.serve(health.clone()).await?;
        operator::run(cluster, options, health, stop).await;
        Ok(())
    }
}

pub fn print_crds() -> anyhow::Result<()> {
    Ok(output::document(&serde_saphyr::to_string_multiple(&operator::crds())?)?)
}

fn label(text: &str) -> Result<String, &'static str> {
    is_dns_label(text).then(|| text.into()).ok_or("use lower-case letters, digits and hyphens")
}
