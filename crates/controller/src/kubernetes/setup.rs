//! Making the cluster's router the default router, and following its address.

use std::sync::Arc;

use jiff::Timestamp;
use selvedge_kube::hub::Hub;
use selvedge_model::fleet::RouterInput;
use selvedge_model::kinds::DEFAULT_ROUTER;
use selvedge_model::kinds::SecretData;
use selvedge_plan::Authority;

use crate::core::cluster::Registration;
use crate::core::ledger::{Edit, Ledger};
use crate::core::pki::issuing::imported;
use crate::core::state::State;
use crate::core::{Error, StartError};
use crate::options::Kubernetes;

/// The edit that readies the stored state for this kind of control plane, or refuses it.
pub async fn prepare(
    kubernetes: Option<&Kubernetes>,
    state: &State,
) -> Result<impl Edit<(), Error> + use<>, StartError> {
    let is_kubernetes_fleet = state.registrations.count() > 0;
    match kubernetes {
        None if is_kubernetes_fleet => {
            return Err(StartError::ControlPlane(
                "this database is that of a Kubernetes control plane; set CONTROL_PLANE=kubernetes"
                    .into(),
            ));
        }
        Some(_) if !is_kubernetes_fleet && state.fleet.agents().next().is_some() => {
            return Err(StartError::ControlPlane(
                "this database has a fleet whose hub is not in Kubernetes; unset CONTROL_PLANE, or \
                 start on an empty database"
                    .into(),
            ));
        }
        _ => {}
    }
    let first = match kubernetes.filter(|_| !is_kubernetes_fleet) {
        Some(kubernetes) => Some((kubernetes.router_host.clone(), kubernetes.authorities().await?)),
        None => None,
    };
    Ok(move |state: &mut State| {
        // Another replica may have been faster.
        let Some((host, authorities)) = first.filter(|_| state.registrations.count() == 0) else {
            return Ok(());
        };
        for (name, data) in authorities {
            let record = imported(&data, Timestamp::now()).map_err(|error| {
                Error::invalid(format!("the Kubernetes Secret {name} is no authority: {error}"))
            })?;
            state.authorities.put(name, record);
        }
        let host = host.unwrap_or_else(|| state.fleet.environment().router_in_cluster());
        register(state, RouterInput { host: Some(host), ..RouterInput::default() })
    })
}

impl Kubernetes {
    /// The authorities that the cluster holds already, as those of an ioFog installation.
    async fn authorities(&self) -> Result<Vec<(&'static str, SecretData)>, StartError> {
        let mut found = Vec::new();
        for name in Authority::ALL.map(Authority::name) {
            let secret = self.cluster.secret(name).await.map_err(|failure| {
                StartError::ControlPlane(format!("cannot look for the Secret {name}: {failure}"))
            })?;
            found.extend(
                secret.map(|data| (name, serde_json::from_value(data).unwrap_or_default())),
            );
        }
        Ok(found)
    }

    /// A Service that loses its address, or goes, leaves the router where it was.
    pub(super) async fn follow_router_service(
        &self,
        ledger: &Arc<Ledger>,
        hub: &Hub,
    ) -> Result<(), Error> {
        let state = ledger.state();
        let Some(Registration(last)) = state.registrations.get(DEFAULT_ROUTER) else {
            return Ok(());
        };
        let seen = hub.router_service().unwrap_or_else(|| last.clone());
        let host = self.router_host.clone().or(seen.host).or(last.host.clone());
        let seen = RouterInput { host, ..seen };
        if seen != *last {
            tracing::info!(host = seen.host, "registering the cluster's router");
            ledger.commit(|state: &mut State| register(state, seen)).await?;
        }
        Ok(())
    }
}

fn register(state: &mut State, router: RouterInput) -> Result<(), Error> {
    state.change(false, |draft| draft.put_router(&router))?;
    state.registrations.put(DEFAULT_ROUTER, Registration(router));
    Ok(())
}
