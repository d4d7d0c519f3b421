//! What the cluster should hold for one state.

use selvedge_kube::hub::{Front, Wanted};
use selvedge_model::fleet::Fleet;
use selvedge_model::ids::Address;
use selvedge_model::kinds::{DEFAULT_ROUTER, K8sType};
use selvedge_model::node_plan::PlanVersion;
use selvedge_plan::{Facts, Part, Profile};

use crate::core::Error;
use crate::core::state::State;

pub struct Derived {
    pub fleet: Fleet,
    /// Of the first hub's plan.
    version: PlanVersion,
    pub wanted: Wanted,
    /// The Service of each wanted front.
    pub fronted: Vec<Address>,
}

impl Derived {
    /// `earlier` is kept if nothing that it rests on has changed.
    pub fn of(state: &State, earlier: Option<Self>) -> Result<Self, Error> {
        let missing = || Error::busy("the first hub is not declared yet");
        let (fleet, hub) = (&state.fleet, DEFAULT_ROUTER.into());
        let version = state.plan_version(&hub).ok_or_else(missing)?;
        let holds = |old: &Self| {
            old.version == version && !fleet.services.has_changed_since(&old.fleet.services)
        };
        if let Some(earlier) = earlier.filter(holds) {
            return Ok(earlier);
        }
        let (planner, agent) = (state.planner(), fleet.agent(&hub).ok_or_else(missing)?);
        let config = planner.router_config(agent, planner.bridges(agent, &Part::whole()));
        let profiles = Profile::all_of(agent).map(|profile| profile.name_for(agent));
        let fronts = fleet.services.values().filter_map(|service| {
            let front = Front {
                name: fleet.kubernetes_name(service)?,
                kind: service.k8s_type.unwrap_or(K8sType::ClusterIp),
                port: service.service_port.unwrap_or(service.bridge_port),
                bridge_port: service.bridge_port,
                protocol: service.protocol,
                needs_client_address: service.proxy_protocol,
                tags: service.tags.clone(),
            };
            Some((service.address(), front))
        });
        let (fronted, fronts) = fronts.unzip();
        let wanted = Wanted {
            config: config.ok_or_else(missing)?.for_export().to_pairs().to_string(),
            credentials: profiles
                .filter_map(|it| Some((it.clone(), state.credentials(&it)?)))
                .collect(),
            fronts,
        };
        Ok(Self { fleet: fleet.clone(), version, wanted, fronted })
    }
}
