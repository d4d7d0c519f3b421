//! Plans for known fleets, and the invariants that hold for every fleet.

#![cfg(test)]

mod examples;
mod invariants;
mod random_changes;
mod slips;
mod tenants;

use std::collections::BTreeMap;

use selvedge_model::documents::{Documents, Reading};
use selvedge_model::error::Error;
use selvedge_model::fleet::{Context, Draft, Fleet};
use selvedge_model::ids::{KeyId, NodeId};
use selvedge_model::kinds::{Agent, Arch, Kind};
use selvedge_model::node_plan::{Credentials, NodePlan};
use selvedge_plan::{Facts, Part, Planner};

/// By the agent's name.
type Plans = BTreeMap<String, NodePlan>;

/// Each key is named as its agent is.
struct Issued;

impl Facts for Issued {
    fn challenge(&self, _: &str) -> Option<Credentials> {
        None
    }

    fn sign_in(&self) -> Option<selvedge_model::tenancy::SignInPlan> {
        None
    }

    fn people(&self) -> selvedge_model::policy::People {
        Default::default()
    }

    fn key(&self, certificate: &str) -> Option<KeyId> {
        certificate.splitn(4, '-').last().map(KeyId::from)
    }

    fn credentials(&self, name: &str) -> Option<Credentials> {
        Some(Credentials { ca: String::new(), certificate: name.into(), key: String::new() })
    }

    fn detected_arch(&self, _: &NodeId) -> Option<Arch> {
        None
    }
}

/// Applies documents written as `KIND METADATA SPEC` in flow style, one a line. A node's changes
/// only what it gives.
fn apply(fleet: &Fleet, lines: &str) -> Fleet {
    let document = |line: &str| {
        let (kind, rest) = line.trim().split_once(' ').unwrap();
        let (metadata, spec) = rest.split_once("} ").unwrap();
        format!("---\nkind: {kind}\nmetadata: {metadata}}}\nspec: {spec}\n")
    };
    let yaml: String = lines.trim().lines().map(document).collect();
    let reading = Reading { partial_nodes: true, ..Reading::default() };
    let fleet = apply_file(fleet, &yaml, reading).unwrap();
    assert_eq!(invariants::broken(&fleet, &plans(&fleet)), [""; 0]);
    fleet
}

/// A new agent's uuid is `NAME-uuid`.
fn apply_file(fleet: &Fleet, yaml: &str, reading: Reading) -> Result<Fleet, Error> {
    let documents = Documents::parse([("fleet.yaml", yaml)], reading)?;
    let agents = documents.objects().filter(|object| object.kind == Kind::Agent);
    let new = agents.filter(|agent| fleet.agents.find(&agent.name).is_none());
    let others = (0..).map(|number| format!("other-{number}"));
    let mut ids = new.map(|agent| format!("{}-uuid", agent.name)).chain(others);
    change(fleet, &mut || ids.next().unwrap().into(), |draft| documents.apply(draft))
}

fn change(
    fleet: &Fleet,
    new_id: &mut dyn FnMut() -> NodeId,
    edit: impl FnOnce(&mut Draft<'_>) -> Result<(), Error>,
) -> Result<Fleet, Error> {
    let context = Context { now: jiff::Timestamp::UNIX_EPOCH, new_id, cascade: true };
    Ok(fleet.change(context, edit)?.fleet)
}

fn planner(fleet: &Fleet) -> Planner<'_> {
    Planner { fleet, facts: &Issued }
}

fn plans(fleet: &Fleet) -> Plans {
    let plan = |agent: &Agent| (agent.name.clone(), planner(fleet).plan(agent, &Part::whole()));
    fleet.agents().map(plan).collect()
}

fn config(fleet: &Fleet, agent: &str) -> serde_json::Value {
    serde_json::json!(plans(fleet)[agent].router)
}

/// The names of a node's TCP listeners, then of its TCP connectors.
fn bridges(fleet: &Fleet, agent: &str) -> Vec<String> {
    let bridges = plans(fleet).remove(agent).unwrap().router.unwrap().bridges;
    bridges.listeners.into_keys().chain(bridges.connectors.into_keys()).collect()
}
