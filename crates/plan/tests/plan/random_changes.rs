//! Seeded sequences of changes, drawn from few enough names and ports that they often collide.

use std::collections::BTreeMap;

use fastrand::Rng;
use selvedge_model::documents::{Documents, export};
use selvedge_model::fleet::{Change, Context, Environment, Fleet, Kind, Row, RowChange};
use serde_json::{Value, json};

use crate::{apply, invariants, plans};

const AGENTS: [&str; 7] = ["n0", "n1", "n2", "n3", "n4", "n5", "n6"];
const SERVICES: [&str; 4] = ["web", "db", "tfrobot-http", "tf-robot-1"];
const TENANTS: [&str; 2] = ["acme", "globex"];
const TOKENS: [&str; 4] = ["red", "blue", "all", "k=v"];
const PORTS: [u16; 7] = [80, 5672, 10024, 10025, 10026, 45671, 55671];
const STEPS: usize = 150;

/// `SELVEDGE_SEEDS=1000` makes a longer run.
#[test]
fn any_accepted_changes_keep_the_invariants() {
    let seeds = std::env::var("SELVEDGE_SEEDS").map_or(12, |count| count.parse().unwrap());
    let accepted: usize = (0..seeds).map(run).sum();
    let tried = STEPS * seeds as usize;
    assert!((tried / 4..tried * 3 / 4).contains(&accepted), "{accepted} of {tried} were accepted");
}

#[test]
fn the_checker_notices_a_damaged_plan() {
    let fleet = apply(
        &Fleet::default(),
        "Agent {name: hub} {host: hub.example}
         Agent {name: a} {host: a.example}
         Service {name: web} {type: agent, resource: a, targetPort: 80}",
    );
    let mut plans = plans(&fleet);
    let hub = plans.get_mut("hub").unwrap();
    hub.router.as_mut().unwrap().bridges.tcp_listeners.get_mut("web-listener").unwrap().port =
        45671;
    std::sync::Arc::make_mut(&mut hub.policy).nodes.remove("a-uuid");
    hub.credentials.clear();
    let broken = invariants::broken(&fleet, &plans).join("\n");
    for fault in
        ["used twice", "wrong listeners", "link is denied", "may_serve", "without its secret"]
    {
        assert!(broken.contains(fault), "{fault} is not in {broken}");
    }
}

/// Returns how many batches were accepted.
fn run(seed: u64) -> usize {
    let mut dice = Dice(Rng::with_seed(seed));
    let environment = Environment { bridge_ports: 10024..=10032, ..Environment::default() };
    let (mut fleet, mut stored) = (Fleet::new(environment.clone()), BTreeMap::new());
    let (mut accepted, mut ids) = (0, Rng::with_seed(seed));
    let mut new_id = || format!("{:x}", ids.u64(..)).into();
    let now = jiff::Timestamp::UNIX_EPOCH;
    for step in 0..STEPS {
        let count = if dice.one_in(5) { 3 } else { 1 };
        let batch: Vec<_> = (0..count).map(|_| dice.change(&fleet)).collect();
        let place = format!("seed {seed}, step {step}");
        let Ok(outcome) = fleet.change(batch, Context { now, new_id: &mut new_id }) else {
            continue;
        };
        accepted += 1;
        let (next, planned) = (&outcome.fleet, plans(&outcome.fleet));
        assert_eq!(invariants::broken(next, &planned), [""; 0], "{place}");
        for service in next.services() {
            let earlier = fleet.service(service.address().as_str());
            assert!(
                earlier.is_none_or(|earlier| earlier.bridge_port == service.bridge_port),
                "{place}"
            );
        }

        for RowChange { kind, key, json } in next.rows_changed_since(&fleet) {
            stored.insert((kind, key), json);
        }
        let rows = stored.clone().into_iter();
        let rows = rows.filter_map(|((kind, key), json)| Some(Row { kind, key, json: json? }));
        let reloaded = Fleet::from_rows(environment.clone(), rows).unwrap();
        assert_eq!(&reloaded, next, "{place}");
        assert_eq!(plans(&reloaded), planned, "{place}");

        let kinds = [Kind::Agent, Kind::Service, Kind::Tenant, Kind::Cluster];
        let yaml = kinds.map(|kind| export(next, kind, None).unwrap()).concat();
        if !yaml.is_empty() && dice.one_in(4) {
            let documents = Documents::parse([("export", yaml)]).unwrap();
            let again = documents.apply(next, Context { now, new_id: &mut new_id });
            assert_eq!(again.map(|again| again.fleet).as_ref(), Ok(next), "{place}");
        }
        fleet = outcome.fleet;
    }
    accepted
}

struct Dice(Rng);

impl Dice {
    fn one_in(&mut self, count: u8) -> bool {
        self.0.u8(..count) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())]
    }

    fn few<T: Copy>(&mut self, choices: &[T]) -> Vec<T> {
        (0..self.0.usize(..3)).map(|_| self.pick(choices)).collect()
    }

    fn change(&mut self, fleet: &Fleet) -> Change {
        let (agent, tenant) = (self.pick(&AGENTS), self.pick(&TENANTS));
        let address = self.pick(&SERVICES).to_owned() + self.pick(&["", ".acme", ".globex"]);
        match self.0.u8(..24) {
            0..=9 => Change::ApplyAgent(typed(self.agent(agent))),
            10..=15 => Change::ApplyService(typed(self.service())),
            16 | 17 => {
                let extra = self.few(&["default", "acme", "globex"]);
                Change::PutTenant(tenant.into(), typed(json!({"extraAllowedNamespaces": extra})))
            }
            18 => {
                let ingress = json!({"agents": self.few(&AGENTS), "port": self.pick(&PORTS)});
                Change::PutCluster(
                    self.pick(&["main", "side"]).into(),
                    typed(json!({"ingress": ingress})),
                )
            }
            19 => Change::DeleteAgent(agent.into()),
            20 => Change::DeleteService(address.into()),
            21 if self.one_in(2) => Change::DeleteTenant(tenant.into()),
            21 => Change::DeleteCluster("main".into()),
            22 if fleet.default_router().is_some() => Change::PutRouter(typed(
                json!({"host": "lb.example", "edgeRouterPort": self.pick(&PORTS)}),
            )),
            _ => Change::Promote(agent.into()),
        }
    }

    fn agent(&mut self, name: &str) -> Value {
        let mut agent = json!({"name": name, "host": format!("{name}-{}.example", self.0.u8(..2))});
        if self.one_in(2) {
            agent["routerMode"] =
                json!(self.pick(&["edge", "edge", "interior", "interior", "none"]));
            agent["edgeRouterPort"] = json!(if self.one_in(4) { self.pick(&PORTS) } else { 45671 });
            agent["interRouterPort"] = json!(55671);
            agent["standby"] = json!(agent["routerMode"] == "interior" && self.one_in(2));
        }
        let routers = [&AGENTS[..], &["default-router"]].concat();
        let tags =
            self.few(&TOKENS).into_iter().map(|token| format!("service.iofog.org/tag: {token}"));
        for (key, value, odds) in [
            ("tags", json!(tags.collect::<Vec<_>>()), 2),
            ("tenant", json!(self.pick(&["acme", "globex", ""])), 4),
            ("upstreamRouters", json!(self.few(&routers)), 3),
            ("networkRouter", json!(self.pick(&routers)), 3),
            ("messagingPort", json!(self.pick(&PORTS)), 8),
        ] {
            if self.one_in(odds) {
                agent[key] = value;
            }
        }
        agent
    }

    fn service(&mut self) -> Value {
        let expose = self.few(&AGENTS).into_iter().map(|agent| {
            let address = self.pick(&["0.0.0.0", "127.0.0.1", "192.0.2.1"]);
            json!({"agent": agent, "address": address, "port": self.pick(&PORTS)})
        });
        let expose: Vec<_> = expose.collect();
        json!({
            "name": self.pick(&SERVICES),
            "tenant": self.pick(&["acme", "globex", ""]),
            "type": self.pick(&["agent", "agent", "agent", "external"]),
            "resource": self.pick(&AGENTS),
            "targetPort": self.pick(&PORTS),
            "defaultBridge": self.one_in(4).then(|| self.pick(&AGENTS)),
            "tags": self.few(&TOKENS),
            "private": self.one_in(2),
            "expose": self.one_in(2).then_some(expose),
        })
    }
}

fn typed<T: serde::de::DeserializeOwned>(json: Value) -> T {
    serde_json::from_value(json).unwrap()
}
