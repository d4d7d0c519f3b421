//! What the cluster should hold for one state.

use std::sync::Arc;

use selvedge_kube::hub::{Front, Wanted};
use selvedge_model::fleet::{Fleet, K8sType};
use selvedge_model::ids::Address;

use crate::http::refusal::Refusal;
use crate::reconcile::hub::HubPlan;
use crate::state::State;

pub struct Derived {
    pub fleet: Arc<Fleet>,
    pub plan: Arc<HubPlan>,
    pub wanted: Wanted,
    /// The Service of each wanted front.
    pub fronted: Vec<Address>,
}

impl Derived {
    /// `earlier` is kept if nothing that it rests on has changed.
    pub fn of(state: &State, earlier: Option<Self>) -> Result<Self, Refusal> {
        let missing = || Refusal::busy("the cluster's router is not registered yet");
        let (fleet, plan) = (&state.fleet, state.plans.hub.as_ref().ok_or_else(missing)?);
        let holds = |old: &Self| Arc::ptr_eq(&old.fleet, fleet) && Arc::ptr_eq(&old.plan, plan);
        if let Some(earlier) = earlier.filter(holds) {
            return Ok(earlier);
        }
        let credentials = (plan.certificates.iter())
            .map(|name| Some((name.clone(), state.credentials(state.leaves.get(name)?)?)));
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
            config: plan.config.clone(),
            policy: plan.policy.clone(),
            credentials: credentials.collect::<Option<_>>().ok_or_else(missing)?,
            fronts,
        };
        Ok(Self { fleet: fleet.clone(), plan: plan.clone(), wanted, fronted })
    }
}
