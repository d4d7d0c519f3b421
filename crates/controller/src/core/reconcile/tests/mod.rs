//! Deriving only the plans in scope must give what deriving all of them gives, on the controller
//! that writes and on one that follows; and a delta must give the whole plan, byte for byte.

mod dice;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use selvedge_model::documents::Documents;
use selvedge_model::fleet::Context;
use selvedge_model::ids::NodeId;
use selvedge_model::node_plan::{NodePlan, PlanDelta, PlanVersion};

use self::dice::Dice;
use super::scope::{self, Scope};
use super::{Pass, run};
use crate::core::Error;
use crate::core::state::State;

const STEPS: usize = 60;

fn pass() -> Pass {
    let certificate_lifetime = Duration::from_secs(86_400);
    Pass { now: Timestamp::now(), certificate_lifetime, refresh: false, following: false }
}

/// Applies documents written as `KIND METADATA SPEC` in flow style, one a line.
fn apply(state: &mut State, lines: &str) -> Result<(), Error> {
    let document = |line: &str| {
        let (kind, rest) = line.trim().split_once(' ').unwrap();
        let (metadata, spec) = rest.split_once("} ").unwrap();
        format!("---\nkind: {kind}\nmetadata: {metadata}}}\nspec: {spec}\n")
    };
    let yaml: String = lines.trim().lines().map(document).collect();
    let documents = Documents::parse([("fleet.yaml", yaml)]).unwrap();
    let mut ids = (0..).map(|n| format!("id-{}-{n}", state.version.revision).into());
    let context = Context { now: Timestamp::UNIX_EPOCH, new_id: &mut || ids.next().unwrap() };
    let outcome = documents.apply(&state.fleet, context)?;
    state.set_fleet(outcome.fleet);
    Ok(())
}

/// The controller that writes, and a replica that follows it.
#[derive(Default)]
struct Controllers {
    writer: State,
    follower: State,
}

impl Controllers {
    /// Returns whose plans were derived.
    fn write(
        &mut self,
        edit: impl FnOnce(&mut State) -> Result<(), Error>,
    ) -> Result<Scope, Error> {
        let mut after = self.writer.clone();
        after.version.revision += 1;
        edit(&mut after)?;
        let replanned = run(&self.writer, &mut after, pass())?;
        let scope = scope::between(&self.writer, &after, pass());

        let mut follower = State { plans: self.follower.plans.clone(), ..after.clone() };
        let following = Pass { following: true, ..pass() };
        assert_eq!(run(&self.follower, &mut follower, following).unwrap(), replanned);
        let stored = [&mut after, &mut follower].map(|it| it.take_writes(&self.writer).unwrap());
        assert_eq!(stored[0].len(), stored[1].len(), "a follower writes nothing");
        *self = Self { writer: after, follower };
        Ok(scope)
    }

    fn assert_equal_to_deriving_afresh(&self, place: &str) {
        let blank = State { plans: Arc::default(), ..self.writer.clone() };
        let mut afresh = blank.clone();
        let replanned = run(&blank, &mut afresh, Pass { refresh: true, ..pass() }).unwrap();
        assert_eq!(replanned, [], "{place}");
        assert_eq!(afresh.take_writes(&blank).unwrap().len(), 0, "{place}");
        for state in [&self.writer, &self.follower] {
            assert_eq!(state.plans.count(), afresh.plans.count(), "{place}");
            for agent in afresh.fleet.agents() {
                let facts = |state: &State| {
                    let (plans, id) = (&state.plans, &agent.uuid);
                    let mounts: Vec<_> = plans.mounts(id).collect();
                    let rest = (plans.upstreams(id), plans.report_limit(id), mounts);
                    (state.plan_to_send(id, None).unwrap(), format!("{rest:?}"))
                };
                assert!(facts(state) == facts(&afresh), "{place}: {}", agent.name);
            }
            for address in dice::addresses() {
                assert_eq!(state.plans.ends(&address), afresh.plans.ends(&address), "{place}");
            }
        }
    }
}

/// Returns the whole plan, and whether it came as a delta.
fn fetch(state: &State, id: &NodeId, held: Option<&(PlanVersion, String)>) -> (String, bool) {
    let sent = state.plan_to_send(id, held.map(|(version, _)| *version)).unwrap();
    let Some(delta) = serde_json::from_str::<PlanDelta>(&sent).unwrap().delta else {
        return (sent, false);
    };
    let made = delta.apply(held.unwrap().1.as_bytes(), usize::MAX).unwrap();
    let made = String::from_utf8(made).unwrap();
    assert_eq!(crate::core::hash(&made), delta.sha256);
    (made, true)
}

/// `SELVEDGE_SEEDS=1000` makes a longer run.
#[test]
fn any_changes_give_the_plans_that_deriving_afresh_gives() {
    let seeds = std::env::var("SELVEDGE_SEEDS").map_or(4, |count| count.parse().unwrap());
    let (mut narrow, mut deltas) = (0, 0);
    for seed in 0..seeds {
        let (mut dice, mut controllers) = (Dice::new(seed), Controllers::default());
        controllers.write(dice::first_fleet).unwrap();
        let mut held = HashMap::new();
        for step in 0..STEPS {
            let place = format!("seed {seed}, step {step}");
            let Ok(scope) = controllers.write(|state| dice.edit(state)) else { continue };
            narrow += u64::from(scope != Scope::Everything && !scope.is_empty());
            controllers.assert_equal_to_deriving_afresh(&place);

            // Nodes miss some changes, and move between the controllers.
            for id in controllers.writer.fleet.agents().map(|agent| &agent.uuid) {
                let state = dice.pick(&[&controllers.writer, &controllers.follower]);
                let version = state.plan_version(id).unwrap();
                if dice.one_in(3) || held.get(id).is_some_and(|(old, _)| *old == version) {
                    continue;
                }
                let (text, was_delta) = fetch(state, id, held.get(id));
                assert!(text == state.plan_to_send(id, None).unwrap(), "{place}");
                assert_eq!(serde_json::from_str::<NodePlan>(&text).ok(), state.node_plan(id));
                deltas += u64::from(was_delta);
                held.insert(id.clone(), (version, text));
            }
        }
    }
    assert!(narrow > 15 * seeds && deltas > 10 * seeds, "{narrow} narrow, {deltas} deltas");
}

#[test]
fn one_change_costs_its_own_nodes_and_a_few_bytes_to_the_hub() {
    let mut fleet = "Agent {name: hub} {host: hub.example}
        TFRTenant {name: acme} {}
        Agent {name: own, tags: [\"service.iofog.org/tag: all\"]} {host: a.example, tenant: acme}"
        .to_owned();
    for n in 0..100 {
        let tag = format!("service.iofog.org/tag: site-{}", n / 2);
        fleet += &format!("\nAgent {{name: e{n}, tags: [\"{tag}\"]}} {{host: e.example}}");
    }
    let mut controllers = Controllers::default();
    controllers.write(|state| apply(state, &fleet)).unwrap();
    let hub = controllers.writer.fleet.agents.find("hub").unwrap().uuid.clone();
    for (change, expected) in [
        (
            "Service {name: web, tags: [site-3]} {type: agent, resource: e0, targetPort: 80}",
            "e0 e6 e7 hub",
        ),
        (
            "Service {name: db} {type: agent, resource: e1, targetPort: 1, tenant: acme}",
            "e1 hub own",
        ),
        ("Agent {name: new} {host: new.example}", "hub new"),
        ("TFRTenant {name: acme} {extraAllowedNamespaces: [other]}", "e1 hub own"),
    ] {
        let held = controllers.writer.plan_version(&hub);
        let scope = controllers.write(|state| apply(state, change)).unwrap();
        let state = &controllers.writer;
        let names: Vec<_> = scope.agents(&state.fleet).map(|agent| agent.name.as_str()).collect();
        assert_eq!(names.join(" "), expected);

        let [whole, delta] = [None, held].map(|held| state.plan_to_send(&hub, held).unwrap().len());
        let credentials = serde_json::json!(state.node_plan(&hub).unwrap().credentials).to_string();
        assert!(whole > 30_000 && delta < credentials.len() + 1500, "{delta} of {whole}");
    }
}
