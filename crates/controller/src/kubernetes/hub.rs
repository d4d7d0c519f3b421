//! What the cluster should hold for one state.

use std::sync::Arc;

use selvedge_kube::hub::{Front, Wanted};
use selvedge_model::fleet::{Fleet, K8sType};
use selvedge_model::ids::Address;
use selvedge_plan::Profile;

use crate::http::refusal::Refusal;
use crate::reconcile::plans::Plans;
use crate::state::State;

pub struct Derived {
    pub fleet: Arc<Fleet>,
    /// Replaced whenever a key or a certificate is.
    plans: Arc<Plans>,
    pub wanted: Wanted,
    /// The Service of each wanted front.
    pub fronted: Vec<Address>,
}

impl Derived {
    /// `earlier` is kept if nothing that it rests on has changed.
    pub fn of(state: &State, earlier: Option<Self>) -> Result<Self, Refusal> {
        let State { fleet, plans, .. } = state;
        let holds = |old: &Self| Arc::ptr_eq(&old.fleet, fleet) && Arc::ptr_eq(&old.plans, plans);
        if let Some(earlier) = earlier.filter(holds) {
            return Ok(earlier);
        }
        let missing = || Refusal::busy("the cluster's router is not registered yet");
        let (router, planner) =
            (fleet.platform_router().ok_or_else(missing)?, plans.planner(fleet));
        let credentials = Profile::all_of(&router).map(|profile| {
            let name = profile.name_for(&router);
            let credentials = state.credentials(state.leaves.get(&name)?)?;
            Some((name, credentials))
        });
        let fronts = fleet.services().filter_map(|service| {
            let front = Front {
                name: fleet.kubernetes_name(service)?,
                kind: service.k8s_type.unwrap_or(K8sType::ClusterIp),
                port: service.service_port.unwrap_or(service.bridge_port),
                bridge_port: service.bridge_port,
                tags: service.tags.clone(),
            };
            Some((service.address(), front))
        });
        let (fronted, fronts) = fronts.unzip();
        let wanted = Wanted {
            config: planner.router_config(&router).ok_or_else(missing)?.to_pairs().to_string(),
            policy: serde_json::to_string(planner.policy()).map_err(Refusal::internal)?,
            credentials: credentials.collect::<Option<_>>().ok_or_else(missing)?,
            fronts,
        };
        Ok(Self { fleet: fleet.clone(), plans: plans.clone(), wanted, fronted })
    }
}
