//! Seeded edits of everything that plans rest on, drawn from few enough names that they often meet.

use fastrand::Rng;
use selvedge_model::error::Error as Refused;
use selvedge_model::fleet::Draft;
use selvedge_model::kind::{Object, from_json};
use selvedge_model::kinds::{
    Agent, Application, CatalogItem, Cluster, ConfigMap, Grant, Kind, Microservice, Registry,
    Secret, Service, Tenant, VolumeMount,
};
use selvedge_model::node_plan::Credentials;
use selvedge_model::tenancy::acme_secret;
use serde_json::{Value, json};

use super::apply;
use crate::core::Error;
use crate::core::state::State;
use crate::core::state::records::Withdrawal;

const AGENTS: [&str; 7] = ["hub", "n1", "n2", "n3", "n4", "n5", "n6"];
const SERVICES: [&str; 3] = ["web", "db", "tfrobot-http"];
const TENANTS: [&str; 4] = ["acme", "globex", "default", "default"];
const TOKENS: [&str; 3] = ["red", "web", "all"];
const PAIR: [&str; 2] = ["one", "two"];

pub fn first_fleet(state: &mut State) -> Result<(), Error> {
    apply(
        state,
        r#"Agent {name: hub} {host: 192.0.2.1}
        TFRTenant {name: acme} {}
        TFRTenant {name: globex} {}
        Agent {name: n1, tags: ["service.iofog.org/tag: all"]} {host: 192.0.2.1}
        Agent {name: n2, tags: ["service.iofog.org/tag: red"]} {host: 192.0.2.1}
        Agent {name: n3, tags: ["service.iofog.org/tag: all"]} {host: 192.0.2.1, tenant: acme}
        Agent {name: n4, tags: ["service.iofog.org/tag: red"]} {host: 192.0.2.1, tenant: globex}
        Agent {name: n5} {host: 192.0.2.1}
           Application {name: app} {}
           Registry {name: own} {url: own.example}
           CatalogItem {name: item} {amd64: item, registry: own}
           Secret {name: one} {data: {key: a}}
           Secret {name: two} {data: {key: a}}
           ConfigMap {name: one} {data: {key: a}}
           ConfigMap {name: two} {data: {key: a}}
           VolumeMount {name: one} {secretName: one}
           VolumeMount {name: two} {secretName: two}"#,
    )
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
            (0, Some(id)) => state.retire_keys(&id),
            (1, Some(id)) => {
                let mut enrolment = state.enrolment(&id);
                enrolment.detected_arch_id = Some(self.0.u8(1..=2));
                state.enrolments.put(id.as_str(), enrolment);
            }
            (2, None) => {
                let withdrawal = Withdrawal {
                    user: "one".into(),
                    version: state.version,
                    at: Default::default(),
                };
                state.withdrawals.put(self.pick(&PAIR), withdrawal);
            }
            (15, _) => self.acme(state)?,
            (roll, _) => {
                let count = if roll < 4 { 2 } else { 1 };
                state.change(true, |draft| (0..count).try_for_each(|_| self.change(draft)))?;
            }
        }
        Ok(())
    }

    fn change(&mut self, draft: &mut Draft<'_>) -> Result<(), Refused> {
        let agent = self.pick(&AGENTS);
        match self.0.u8(..39) {
            0..=4 => draft.patch::<Agent>(agent, self.agent(agent)).map(drop),
            5 | 6 => put::<Agent>(draft, self.agent(agent)),
            7..=15 => put::<Service>(draft, self.service()),
            16..=18 => {
                let spec =
                    json!({"extraAllowedNamespaces": self.few(&["default", "acme", "globex"])});
                put::<Tenant>(draft, json!({"name": self.pick(&TENANTS[..2]), "spec": spec}))
            }
            19 => put::<Cluster>(draft, json!({"name": "main", "spec": self.cluster()})),
            20 => match self.0.u8(..4) {
                0 => draft.promote(agent),
                1 => draft.delete(&Kind::Tenant.named("globex")),
                _ => draft.delete(&Kind::Agent.named(agent)),
            },
            21 | 22 => {
                let address = self.pick(&SERVICES).to_owned() + self.pick(&["", ".acme"]);
                draft.delete(&Kind::Service.named(address))
            }
            23..=26 => put::<Grant>(draft, self.grant()),
            27 => draft.delete(&Kind::Grant.named(self.pick(&["one", "two", "one@acme"]))),
            _ => self.workload(draft),
        }
    }

    fn cluster(&mut self) -> Value {
        let tls = json!({"acme": {"directory": "https://ca.invalid/"}});
        let (agents, hosts) = (self.few(&AGENTS), ["{tenant}.test", "app.example"]);
        let rule = json!({"pathPrefix": "/", "target": "web", "login": !self.one_in(3)});
        json!({
            "ingress": {"agents": agents, "port": 8080, "hosts": hosts, "tls": tls},
            "routing": {"rules": [rule]},
        })
    }

    /// Begins or ends a challenge, or stores a certificate.
    fn acme(&mut self, state: &mut State) -> Result<(), Refused> {
        let host = self.pick(&["acme.test", "globex.test", "app.example"]);
        let text = format!("-----BEGIN {}", self.0.u8(..));
        let pair = Credentials { ca: String::new(), certificate: text.clone(), key: text };
        if self.one_in(2) {
            let spec = json!({"name": acme_secret(host), "type": "tls", "data": pair.to_data()});
            return state.change_unchecked(false, |draft| put::<Secret>(draft, spec)).map(drop);
        }
        let record = json!({"challenge": self.one_in(2).then_some(pair)});
        state.acme_hosts.put(host, serde_json::from_value(record).unwrap());
        Ok(())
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

    fn grant(&mut self) -> Value {
        json!({
            "name": self.pick(&PAIR), "users": self.few(&PAIR),
            "tenant": self.pick(&["acme", "default", "*"]), "role": self.one_in(4).then_some("admin"),
            "connect": {"services": self.few(&["web", "db", "*"]), "tags": self.few(&TOKENS)},
        })
    }

    fn workload(&mut self, draft: &mut Draft<'_>) -> Result<(), Refused> {
        let (name, other, value) = (self.pick(&PAIR), self.pick(&PAIR), self.0.u8(..).to_string());
        match self.0.u8(..14) {
            0 => put::<Application>(draft, json!({"name": "app", "isActivated": self.one_in(2)})),
            1 => draft.delete(&Kind::Microservice.named(format!("app/{name}"))),
            2 => {
                let source = self.pick(&["secretName", "configMapName"]);
                put::<VolumeMount>(draft, json!({"name": name, source: other}))
            }
            3 => {
                let node = draft.agent_id("", self.pick(&AGENTS))?;
                draft.edit::<VolumeMount>(name, |mount| mount.linked = [node].into())
            }
            4 => put::<Secret>(draft, json!({"name": name, "data": {"key": value}})),
            5 => put::<ConfigMap>(draft, json!({"name": name, "data": {"key": value}})),
            6 => {
                let login = json!({"name": "own", "url": "own.example", "username": "u", "password": value});
                put::<Registry>(draft, login)
            }
            7 => {
                let (name, images) =
                    (self.pick(&["item", "Router"]), [json!({"containerImage": value})]);
                put::<CatalogItem>(
                    draft,
                    json!({"name": name, "images": images, "registryId": "own"}),
                )
            }
            _ => put::<Microservice>(draft, self.microservice(name, other)),
        }
    }

    fn microservice(&mut self, name: &str, other: &str) -> Value {
        let mut microservice = json!({
            "name": name, "application": "app", "agentName": self.pick(&AGENTS),
            "images": images(), "hostNetworkMode": self.one_in(4), "catalogItemId": self.one_in(4).then_some("item"),
        });
        let host = match self.one_in(2) {
            true => format!("${{Agents.{}}}", self.pick(&AGENTS)),
            false => format!("${{Apps.app.{other}.local}}"),
        };
        let volume =
            json!({"type": "volumeMount", "hostDestination": other, "containerDestination": "/m"});
        let source = self.pick(&["valueFromSecret", "valueFromConfigMap"]);
        for (key, value) in [
            ("env", json!({"key": "A", source: format!("{other}/key")})),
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

fn put<K: Object>(draft: &mut Draft<'_>, spec: Value) -> Result<(), Refused> {
    draft.put::<K>(from_json(spec)?).map(drop)
}

fn images() -> Value {
    json!([{"archId": 1, "containerImage": "x86"}, {"archId": 2, "containerImage": "arm"}])
}
