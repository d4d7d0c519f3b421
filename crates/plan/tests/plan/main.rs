//! Plans for known fleets, and the invariants that hold for every fleet.
#![cfg(test)]

mod examples;
mod invariants;
mod random_changes;
mod tenants;

use std::collections::BTreeMap;

use selvedge_model::documents::Documents;
use selvedge_model::fleet::{Context, CurrentKeys, Fleet};
use selvedge_model::ids::NodeId;
use selvedge_model::node_plan::{Credentials, NodePlan, PlanVersion};
use selvedge_plan::Planner;

/// By the agent's name.
type Plans = BTreeMap<String, NodePlan>;

/// Applies documents written as `KIND METADATA SPEC` in flow style, one a line. A new agent's uuid
/// is `NAME-uuid`.
fn apply(fleet: &Fleet, lines: &str) -> Fleet {
    let document = |line: &str| {
        let (kind, rest) = line.trim().split_once(' ').unwrap();
        let (metadata, spec) = rest.split_once("} ").unwrap();
        format!("---\nkind: {kind}\nmetadata: {metadata}}}\nspec: {spec}\n")
    };
    let yaml: String = lines.trim().lines().map(document).collect();
    let documents = Documents::parse([("fleet.yaml", yaml)]).unwrap();
    let agents = documents.objects().filter(|object| object.kind.as_str() == "Agent");
    let mut new = agents.filter(|agent| fleet.find_agent(&agent.name).is_none());
    let mut new_id = || NodeId::from(format!("{}-uuid", new.next().unwrap().name));
    let context = Context { now: jiff::Timestamp::UNIX_EPOCH, new_id: &mut new_id };
    let fleet = documents.apply(fleet, context).unwrap().fleet;
    assert_eq!(invariants::broken(&fleet, &plans(&fleet)), [""; 0]);
    fleet
}

fn keys(fleet: &Fleet) -> CurrentKeys {
    fleet.agents().map(|agent| (agent.uuid.clone(), [agent.name.as_str().into()].into())).collect()
}

fn plans(fleet: &Fleet) -> Plans {
    let planner = Planner::new(fleet, &keys(fleet)).with_client_keys(&keys(fleet));
    let secret = |name: &str| {
        Some(Credentials { ca: String::new(), certificate: name.into(), key: String::new() })
    };
    let plan = |id| planner.node_plan(id, PlanVersion::default(), secret).unwrap();
    fleet.agents().map(|agent| (agent.name.clone(), plan(&agent.uuid))).collect()
}

fn config(fleet: &Fleet, agent: &str) -> serde_json::Value {
    serde_json::json!(plans(fleet)[agent].router)
}

/// The names of a node's TCP listeners, then of its TCP connectors.
fn bridges(fleet: &Fleet, agent: &str) -> Vec<String> {
    let bridges = plans(fleet).remove(agent).unwrap().router.unwrap().bridges;
    bridges.tcp_listeners.into_keys().chain(bridges.tcp_connectors.into_keys()).collect()
}
