//! A node that is told only of the changes in scope must hold what deriving its plan afresh gives,
//! whether it asks the controller that writes or one that follows.

mod dice;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use selvedge_model::documents::{Documents, Reading};
use selvedge_model::ids::NodeId;
use selvedge_model::node_plan::NodePlan;
use selvedge_plan::{Part, Scope};
use selvedge_store::{Changes, Extent};

use self::dice::Dice;
use super::{Pass, run, scope};
use crate::core::Error;
use crate::core::history::History;
use crate::core::state::State;

const STEPS: usize = 80;

/// Applies documents written as `KIND METADATA SPEC` in flow style, one a line.
fn apply(state: &mut State, lines: &str) -> Result<(), Error> {
    let document = |line: &str| {
        let (kind, rest) = line.trim().split_once(' ').unwrap();
        let (metadata, spec) = rest.split_once("} ").unwrap();
        format!("---\nkind: {kind}\nmetadata: {metadata}}}\nspec: {spec}\n")
    };
    let yaml: String = lines.trim().lines().map(document).collect();
    state.apply(&Documents::parse([("fleet.yaml", yaml)], Reading::default())?)?;
    Ok(())
}

#[derive(Default)]
struct Controller {
    state: Arc<State>,
    history: History,
}

impl Controller {
    fn write(
        &mut self,
        edit: impl FnOnce(&mut State) -> Result<(), Error>,
    ) -> Result<Arc<Scope>, Error> {
        let mut after = State::clone(&self.state);
        after.version.revision += 1;
        edit(&mut after)?;
        let certificate_lifetime = Duration::from_secs(86_400);
        let pass = Pass { now: Timestamp::now(), certificate_lifetime, refresh: false };
        let scope = Arc::new(run(&self.state, &mut after, pass)?);
        self.history.record(&self.state, Some(&scope));
        self.state = after.into();
        Ok(scope)
    }

    /// Reads the rows that lead from `read` to `written`.
    fn follow(&mut self, read: &State, written: &State) {
        let (position, writes) = (written.position(), written.writes_since(read).unwrap());
        let mut after = State::clone(&self.state);
        after.absorb(Changes { position, extent: Extent::Difference, writes }).unwrap();
        self.history.record(&self.state, Some(&scope(&self.state, &after).into()));
        self.state = after.into();
    }

    /// As it travels.
    fn delta(&self, id: &NodeId, held: &NodePlan) -> Option<String> {
        let delta = self.history.delta(&self.state, id, held.version)?;
        Some(serde_json::to_string(&delta).unwrap())
    }
}

/// `SELVEDGE_SEEDS=1000` makes a longer run.
#[test]
fn any_changes_give_the_plans_that_deriving_afresh_gives() {
    let seeds = std::env::var("SELVEDGE_SEEDS").map_or(6, |count| count.parse().unwrap());
    let (mut narrow, mut deltas) = (0, 0);
    for seed in 0..seeds {
        let (mut dice, mut held) = (Dice::new(seed), HashMap::<NodeId, NodePlan>::new());
        let (mut writer, mut follower) = <(Controller, Controller)>::default();
        let mut read = writer.state.clone();
        writer.write(dice::first_fleet).unwrap();
        for step in 0..STEPS {
            let Ok(scope) = writer.write(|state| dice.edit(state)) else { continue };
            let fleet = &writer.state.fleet;
            narrow += u64::from((1..fleet.agents.count()).contains(&scope.nodes(fleet).len()));
            // A replica may read several writes at once.
            let is_current = !dice.one_in(3);
            if is_current {
                follower.follow(&read, &writer.state);
                read = writer.state.clone();
            }
            // Nodes miss some changes, and move between the controllers.
            for (id, name) in fleet.agents().map(|agent| (&agent.uuid, &agent.name)) {
                let asked = if is_current && dice.one_in(2) { &follower } else { &writer };
                let afresh = writer.state.plan(id, &Part::whole()).unwrap();
                let plan = held.entry(id.clone()).or_insert_with(|| afresh.clone());
                if Some(plan.version) != asked.state.plan_version(id) {
                    if dice.one_in(3) {
                        continue;
                    }
                    let sent = match asked.delta(id, plan) {
                        Some(delta) => serde_json::from_str(&delta).unwrap(),
                        None => asked.state.plan(id, &Part::whole()).unwrap(),
                    };
                    deltas += u64::from(sent.delta.is_some());
                    *plan = sent.completed(Some(plan)).unwrap();
                }
                assert_eq!(*plan, afresh, "seed {seed}, step {step}: {name}");
            }
        }
    }
    assert!(narrow > 15 * seeds && deltas > 15 * seeds, "{narrow} narrow, {deltas} deltas");
}

#[test]
fn one_change_costs_its_own_nodes_and_a_few_bytes_to_the_hub() {
    let mut fleet = "Agent {name: hub} {host: hub.example}
        TFRTenant {name: acme} {}
        TFRTenant {name: other} {}
        Agent {name: own, tags: [\"service.iofog.org/tag: all\"]} {host: a.example, tenant: acme}"
        .to_owned();
    for n in 0..100 {
        let tag = format!("service.iofog.org/tag: site-{}", n / 2);
        fleet += &format!("\nAgent {{name: e{n}, tags: [\"{tag}\"]}} {{host: e.example}}");
    }
    let mut controller = Controller::default();
    controller.write(|state| apply(state, &fleet)).unwrap();
    let hub = controller.state.fleet.agents.find("hub").unwrap().uuid.clone();
    let size = |plan: &NodePlan| serde_json::to_string(plan).unwrap().len();
    let bare = size(&controller.state.plan(&hub, &Part::default()).unwrap());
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
        ("Agent {name: new} {host: new.example}", ""),
        ("Registry {name: unused} {url: images.example}", ""),
    ] {
        let held = controller.state.plan(&hub, &Part::whole()).unwrap();
        let scope = controller.write(|state| apply(state, change)).unwrap();
        let nodes = scope.nodes(&controller.state.fleet);
        let mut names: Vec<_> = nodes.iter().map(|(agent, _)| agent.name.as_str()).collect();
        names.sort();
        assert_eq!(names.join(" "), expected);
        if !names.is_empty() {
            let (delta, whole) = (controller.delta(&hub, &held).unwrap().len(), size(&held));
            assert!(whole > 30_000 && delta < bare + 1000, "{delta} of {whole}");
        }
    }
}

#[test]
fn a_new_host_reaches_the_workloads_that_name_a_microservice_there() {
    let peer = "container: {extraHosts: [{name: peer, address: \"${Apps.app.b.local}\"}]}";
    let fleet = format!(
        "Agent {{name: hub}} {{host: hub.example}}
        Agent {{name: one}} {{host: 192.0.2.1}}
        Agent {{name: two}} {{host: 192.0.2.2}}
        Application {{name: app}} {{microservices: [{{name: a, agent: one, images: {{auto: a}}, {peer}}}, {{name: b, agent: two, images: {{auto: b}}}}]}}"
    );
    let mut controller = Controller::default();
    controller.write(|state| apply(state, &fleet)).unwrap();
    let scope = controller.write(|it| apply(it, "Agent {name: two} {host: 192.0.2.3}")).unwrap();
    assert!(scope.part(&controller.state.fleet.agents.find("one").unwrap().uuid).is_some());
}
