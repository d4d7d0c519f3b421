//! Seeded sequences of changes, drawn from few enough names and ports that they often collide.

use fastrand::Rng;
use selvedge_model::documents::{Documents, Reading, export};
use selvedge_model::error::Error;
use selvedge_model::fleet::{Draft, Environment, Fleet};
use selvedge_model::kinds::{Agent, Cluster, Kind, Service, Tenant};
use serde_json::{Value, json};

use crate::{apply, change, invariants, plans};

const AGENTS: [&str; 7] = ["n0", "n1", "n2", "n3", "n4", "n5", "n6"];
const SERVICES: [&str; 4] = ["web", "db", "tfrobot-http", "tf-robot-1"];
const TENANTS: [&str; 2] = ["acme", "globex"];
const TOKENS: [&str; 4] = ["red", "web", "all", "k=v"];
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
    hub.router.as_mut().unwrap().bridges.listeners.get_mut("web-listener").unwrap().port = 45671;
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
    let (mut fleet, mut stored) = (Fleet::new(environment.clone()), Fleet::new(environment));
    let (mut accepted, mut ids) = (0, Rng::with_seed(seed));
    let mut new_id = || format!("{:x}", ids.u64(..)).into();
    for step in 0..STEPS {
        let count = if dice.one_in(5) { 3 } else { 1 };
        let batch = |draft: &mut Draft<'_>| (0..count).try_for_each(|_| dice.change(draft));
        let place = format!("seed {seed}, step {step}");
        let Ok(next) = change(&fleet, &mut new_id, batch) else { continue };
        accepted += 1;
        let planned = plans(&next);
        assert_eq!(invariants::broken(&next, &planned), [""; 0], "{place}");
        for (address, service) in next.services.iter() {
            let earlier = fleet.services.get(address);
            assert!(earlier.is_none_or(|it| it.bridge_port == service.bridge_port), "{place}");
        }

        for row in next.writes_since(&fleet).unwrap() {
            stored.load(row.table, &row.key, row.json.as_deref()).unwrap().unwrap();
        }
        assert_eq!(plans(&stored), planned, "{place}");

        let kinds = [Kind::Agent, Kind::Service, Kind::Tenant, Kind::Cluster];
        let yaml = kinds.map(|kind| export(&next, kind, None, None, &|_| true).unwrap()).concat();
        if !yaml.is_empty() && dice.one_in(4) {
            let documents = Documents::parse([("export", yaml)], Reading::default()).unwrap();
            let again = change(&next, &mut new_id, |draft| documents.apply(draft));
            assert_eq!(again.map(|it| it.writes_since(&next).unwrap()), Ok(Vec::new()), "{place}");
        }
        fleet = next;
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

    fn change(&mut self, draft: &mut Draft<'_>) -> Result<(), Error> {
        let (agent, tenant) = (self.pick(&AGENTS), self.pick(&TENANTS));
        let address = self.pick(&SERVICES).to_owned() + self.pick(&["", ".acme", ".globex"]);
        match self.0.u8(..24) {
            0..=6 if draft.fleet.agents.find(agent).is_some() => {
                draft.patch::<Agent>(agent, self.agent(agent)).map(drop)
            }
            0..=9 => draft.put::<Agent>(typed(self.agent(agent))).map(drop),
            10..=15 => draft.put::<Service>(typed(self.service())).map(drop),
            16 | 17 => {
                let spec =
                    json!({"extraAllowedNamespaces": self.few(&["default", "acme", "globex"])});
                draft.put::<Tenant>(typed(json!({"name": tenant, "spec": spec}))).map(drop)
            }
            18 => {
                let ingress = json!({"agents": self.few(&AGENTS), "port": self.pick(&PORTS)});
                let name = self.pick(&["main", "side"]);
                let cluster = json!({"name": name, "spec": {"ingress": ingress}});
                draft.put::<Cluster>(typed(cluster)).map(drop)
            }
            19 => draft.delete(&Kind::Agent.named(agent)),
            20 => draft.delete(&Kind::Service.named(address)),
            21 if self.one_in(2) => draft.delete(&Kind::Tenant.named(tenant)),
            21 => draft.delete(&Kind::Cluster.named("main")),
            22 if draft.fleet.default_router().is_some() => {
                let port = self.pick(&PORTS);
                draft.put_router(&typed(json!({"host": "lb.example", "edgeRouterPort": port})))
            }
            _ => draft.promote(agent),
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
            ("tenant", json!(self.pick(&["acme", "globex", "default"])), 4),
            ("upstreamRouters", json!(self.few(&routers)), 3),
            ("networkRouter", json!(self.pick(&routers)), 3),
            ("messagingPort", json!(self.pick(&[&PORTS[..], &[0]].concat())), 8),
        ] {
            if self.one_in(odds) {
                agent[key] = value;
            }
        }
        agent
    }

    fn service(&mut self) -> Value {
        let expose =
            self.few(&[&AGENTS[..], &["default-router"]].concat()).into_iter().map(|agent| {
                let address = self.pick(&["0.0.0.0", "127.0.0.1", "192.0.2.1"]);
                json!({"agent": agent, "address": address, "port": self.pick(&PORTS)})
            });
        let expose: Vec<_> = expose.collect();
        json!({
            "name": self.pick(&SERVICES),
            "tenant": self.pick(&["acme", "globex", "default"]),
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
