//! The controller's flags for Kubernetes.

use std::time::Duration;

use selvedge_controller::Kubernetes;
use selvedge_kube::Cluster;
use selvedge_kube::hub::Labels;

use super::DAY_SECONDS;

#[derive(clap::Args)]
pub struct ControlPlane {
    /// Where the hubs run: on machines, or in pods of the controller's cluster
    #[arg(
        long,
        env = "CONTROL_PLANE",
        value_name = "KIND",
        default_value = "remote",
        ignore_case = true
    )]
    control_plane: Kind,
    /// Kubernetes: where nodes reach the first hub [default: the address of the Service `router`]
    #[arg(long, env = "SELVEDGE_ROUTER_HOST", value_name = "HOST", value_parser = host)]
    router_host: Option<String>,
    /// Kubernetes: there is a second pod, as a standby hub
    #[arg(long, env = "SELVEDGE_STANDBY_HUB", value_parser = clap::builder::BoolishValueParser::new())]
    standby_hub: bool,
    /// Kubernetes: where nodes reach it [default: the address of the Service `router-standby`]
    #[arg(long, env = "SELVEDGE_STANDBY_HOST", value_name = "HOST", value_parser = host)]
    standby_host: Option<String>,
    /// Kubernetes: the label whose value is `router` on the hubs' pods
    #[arg(
        long,
        env = "COMPONENT_LABEL_DOMAIN",
        value_name = "KEY",
        default_value = "datasance.com/component"
    )]
    component_label: String,
    /// Kubernetes: the label app.kubernetes.io/name of the controller's objects
    #[arg(long, env = "APP_LABEL", value_name = "NAME", default_value = "iofog")]
    app_label: String,
    /// Kubernetes: their label app.kubernetes.io/instance, by which the controller knows them
    #[arg(long, env = "CONTROLLER_NAME", value_name = "NAME", default_value = "iofog")]
    instance_label: String,
    /// Kubernetes: how long a LoadBalancer Service may lack an address before it has failed
    #[arg(long, env = "SERVICE_LOAD_BALANCER_WATCH_TIMEOUT_SECONDS", value_name = "N",
        default_value_t = 300, value_parser = clap::value_parser!(u64).range(..=DAY_SECONDS))]
    load_balancer_seconds: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Kind {
    #[value(alias = "local")]
    Remote,
    Kubernetes,
}

impl ControlPlane {
    pub async fn kubernetes(self, namespace: Option<String>) -> anyhow::Result<Option<Kubernetes>> {
        if self.control_plane == Kind::Remote {
            return Ok(None);
        }
        Ok(Some(Kubernetes {
            cluster: Cluster::find(namespace).await?,
            router_host: self.router_host,
            has_standby: self.standby_hub,
            standby_host: self.standby_host,
            labels: Labels {
                component_key: self.component_label,
                app: self.app_label,
                instance: self.instance_label,
            },
            balancer_timeout: Duration::from_secs(self.load_balancer_seconds),
        }))
    }
}

fn host(text: &str) -> Result<String, String> {
    selvedge_model::values::dialled_host("host", text).map_err(|error| error.to_string())
}
