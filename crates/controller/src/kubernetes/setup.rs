//! Readying a database for its kind of control plane.

use jiff::Timestamp;
use selvedge_model::kinds::DEFAULT_ROUTER;
use selvedge_model::kinds::SecretData;
use selvedge_plan::Authority;

use crate::core::cluster::Registration;
use crate::core::ledger::Edit;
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
    let authorities = match kubernetes.filter(|_| !is_kubernetes_fleet) {
        Some(kubernetes) => kubernetes.authorities().await?,
        None => Vec::new(),
    };
    Ok(move |state: &mut State| {
        if !state.fleet.environment().kubernetes {
            return Ok(());
        }
        state.fleet.declare_first_hub_pod(Timestamp::now());
        // Another replica may have been faster.
        if state.registrations.count() > 0 {
            return Ok(());
        }
        for (name, data) in authorities {
            let record = imported(&data, Timestamp::now()).map_err(|error| {
                Error::invalid(format!("the Kubernetes Secret {name} is no authority: {error}"))
            })?;
            state.authorities.put(name, record);
        }
        let router = state.fleet.router_view().unwrap_or_default();
        state.registrations.put(DEFAULT_ROUTER, Registration(router));
        Ok(())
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
}
