//! Seeded edits of everything that plans rest on, drawn from few enough names that they often meet.

use fastrand::Rng;
use jiff::Timestamp;
use selvedge_model::delta::WORTHWHILE_BYTES;
use selvedge_model::documents::SecretDocument;
use selvedge_model::fleet::Context;
use selvedge_model::ids::Address;
use serde_json::{Value, json};

use super::apply;
use crate::core::Error;
use crate::core::reconcile::certificates::retire_keys;
use crate::core::state::State;

const AGENTS: [&str; 7] = ["hub", "n1", "n2", "n3", "n4", "n5", "n6"];
const SERVICES: [&str; 3] = ["web", "db", "tfrobot-http"];
const TENANTS: [&str; 4] = ["acme", "globex", "", ""];
const TOKENS: [&str; 3] = ["red", "blue", "all"];
const PAIR: [&str; 2] = ["one", "two"];

pub fn addresses() -> impl Iterator<Item = Address> {
    let each = |name| ["", ".acme", ".globex"].map(|tenant| format!("{name}{tenant}").into());
    SERVICES.into_iter().flat_map(each)
}

/// The ballast makes two plans large enough for deltas.
pub fn first_fleet(state: &mut State) -> Result<(), Error> {
    PAIR.iter().try_for_each(|name| put_secret(state, name, 0))?;
    apply(
        state,
        r#"Agent {name: hub} {host: 192.0.2.1}
        TFRTenant {name: acme} {}
        TFRTenant {name: globex} {}
        Agent {name: n1, tags: ["service.iofog.org/tag: all"]} {host: 192.0.2.1}
        Agent {name: n2, tags: ["service.iofog.org/tag: red"]} {host: 192.0.2.1}
        Agent {name: n3, tags: ["service.iofog.org/tag: all"]} {host: 192.0.2.1, tenant: acme}
        Agent {name: n4, tags: ["service.iofog.org/tag: red"]} {host: 192.0.2.1, tenant: globex}
        Agent {name: n5} {host: 192.0.2.1}"#,
    )?;
    let ballast = |node| {
        let env = json!([{"key": "BALLAST", "value": "x".repeat(WORTHWHILE_BYTES)}]);
        json!({"name": node, "agentName": node, "images": images(), "env": env})
    };
    let applications = [
        json!({"name": "ballast", "microservices": [ballast("hub"), ballast("n1")]}),
        json!({"name": "app"}),
    ];
    let applications = applications.map(|one| WorkloadChange::PutApplication(typed(one)));
    let mounts = PAIR.map(|name| json!({"name": name, "secretName": name}));
    let mounts = mounts.map(|one| WorkloadChange::PutVolumeMount(typed(one)));
    change(state, applications.into_iter().chain(mounts).map(Change::Workload).collect())
}

pub struct Dice(Rng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Rng::with_seed(seed))
    }

    pub fn one_in(&mut self, count: u8) -> bool {
        self.0.u8(..count) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())]
    }

    fn few<T: Copy>(&mut self, choices: &[T]) -> Vec<T> {
        (0..self.0.usize(..3)).map(|_| self.pick(choices)).collect()
    }

    pub fn edit(&mut self, state: &mut State) -> Result<(), Error> {
        let node = state.fleet.agents.find(self.pick(&AGENTS)).map(|agent| agent.uuid.clone());
        match (self.0.u8(..16), node) {
            (0, Some(id)) => retire_keys(state, &id),
            (1, Some(id)) => {
                let mut enrolment = state.enrolment(&id);
                enrolment.detected_arch_id = Some(self.0.u8(1..=2));
                state.enrolments.put(id.as_str(), enrolment);
            }
            (2, _) => put_secret(state, self.pick(&PAIR), self.0.u8(..))?,
            (3 | 4, _) => change(state, vec![self.change(), self.change()])?,
            _ => change(state, vec![self.change()])?,
        }
        Ok(())
    }

    fn change(&mut self) -> Change {
        let agent = self.pick(&AGENTS);
        match self.0.u8(..32) {
            0..=6 => Change::ApplyAgent(typed(self.agent(agent))),
            7..=15 => Change::ApplyService(typed(self.service())),
            16..=18 => {
                let extra = self.few(&["default", "acme", "globex"]);
                let spec = typed(json!({"extraAllowedNamespaces": extra}));
                Change::PutTenant(self.pick(&TENANTS[..2]).into(), spec)
            }
            19 => {
                let ingress = json!({"agents": self.few(&AGENTS), "port": 8080});
                Change::PutCluster("main".into(), typed(json!({"ingress": ingress})))
            }
            20 if self.one_in(2) => Change::Promote(agent.into()),
            20 => Change::DeleteAgent(agent.into()),
            21 | 22 => Change::DeleteService(self.pick(&SERVICES).into()),
            _ => Change::Workload(self.workload()),
        }
    }

    fn agent(&mut self, name: &str) -> Value {
        let mut agent = json!({"name": name, "host": format!("192.0.2.{}", self.0.u8(1..4))});
        let tags = self.few(&TOKENS).into_iter().map(|it| format!("service.iofog.org/tag: {it}"));
        for (key, value, odds) in [
            ("routerMode", json!(self.pick(&["edge", "edge", "interior", "none", "none"])), 2),
            ("tags", json!(tags.collect::<Vec<_>>()), 2),
            ("tenant", json!(self.pick(&TENANTS)), 4),
            ("upstreamRouters", json!(self.few(&AGENTS)), 8),
            ("networkRouter", json!(self.pick(&AGENTS)), 2),
            ("containerEngine", json!(self.pick(&["docker", "edgelet"])), 4),
        ] {
            if self.one_in(odds) {
                agent[key] = value;
            }
        }
        if agent["routerMode"] == "interior" {
            (agent["edgeRouterPort"], agent["interRouterPort"]) = (json!(45671), json!(55671));
            agent["standby"] = json!(self.one_in(2));
        }
        agent
    }

    fn service(&mut self) -> Value {
        let expose = json!([{"agent": self.pick(&AGENTS), "port": self.0.u16(8000..8004)}]);
        let (kind, resource) = match self.0.u8(..6) {
            0 => ("external", "db.example"),
            1 => ("microservice", self.pick(&["app/one", "app/two"])),
            _ => ("agent", self.pick(&AGENTS)),
        };
        json!({
            "name": self.pick(&SERVICES), "tenant": self.pick(&TENANTS),
            "type": kind, "resource": resource, "targetPort": self.0.u16(80..82),
            "tags": self.few(&TOKENS), "expose": self.one_in(3).then_some(expose),
        })
    }

    fn workload(&mut self) -> WorkloadChange {
        let (name, other) = (self.pick(&PAIR), self.pick(&PAIR));
        match self.0.u8(..10) {
            0 => {
                let application = json!({"name": "app", "isActivated": self.one_in(2)});
                WorkloadChange::PutApplication(typed(application))
            }
            1 => WorkloadChange::DeleteMicroservice(format!("app/{name}")),
            2 => WorkloadChange::PutVolumeMount(typed(json!({"name": name, "secretName": other}))),
            3 => {
                let agents = vec![self.pick(&AGENTS).into()];
                WorkloadChange::LinkVolumeMount(name.into(), agents, !self.one_in(3))
            }
            _ => WorkloadChange::PutMicroservice(typed(self.microservice(name, other))),
        }
    }

    fn microservice(&mut self, name: &str, other: &str) -> Value {
        let mut microservice = json!({
            "name": name, "application": "app", "agentName": self.pick(&AGENTS),
            "images": images(), "hostNetworkMode": self.one_in(4),
        });
        let host = match self.one_in(2) {
            true => format!("${{Agents.{}}}", self.pick(&AGENTS)),
            false => format!("${{Apps.app.{other}.local}}"),
        };
        let volume =
            json!({"type": "volumeMount", "hostDestination": other, "containerDestination": "/m"});
        for (key, value) in [
            ("env", json!({"key": "A", "valueFromSecret": format!("{other}/key")})),
            ("volumeMappings", volume),
            ("extraHosts", json!({"name": "peer", "address": host})),
        ] {
            if self.one_in(2) {
                microservice[key] = json!([value]);
            }
        }
        microservice
    }
}

fn change(state: &mut State, changes: Vec<Change>) -> Result<(), Error> {
    let mut ids = (0..).map(|n| format!("made-{}-{n}", state.version.revision).into());
    let context = Context { now: Timestamp::UNIX_EPOCH, new_id: &mut || ids.next().unwrap() };
    let outcome = state.fleet.change(changes, context)?;
    state.set_fleet(outcome.fleet);
    Ok(())
}

fn put_secret(state: &mut State, name: &str, value: u8) -> Result<(), Error> {
    let data = [("key".into(), value.to_string())].into();
    state.apply_secret(&SecretDocument { name: name.into(), secret_type: None, data })?;
    Ok(())
}

fn images() -> Value {
    json!([{"archId": 1, "containerImage": "x86"}, {"archId": 2, "containerImage": "arm"}])
}

fn typed<T: serde::de::DeserializeOwned>(json: Value) -> T {
    serde_json::from_value(json).unwrap()
}
