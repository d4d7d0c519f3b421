//! The hubs' objects, in the form that ioFog gives them.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use selvedge_model::api::GivenIdentity;
use selvedge_model::kinds::{K8sType, Protocol};
use selvedge_model::node_plan::Credentials;
use serde_json::{Map, Value, json};

use super::CONTROLLER;
use crate::api::{CONFIG_MAP, Kind, MANAGED_BY, NETWORK_POLICY, SECRET, SERVICE, meta};

pub const CONFIG_NAME: &str = "iofog-router";
pub const IDENTITY_NAME: &str = "router-identity";
pub const OPENING_NAME: &str = "router-outside";
const CONFIG_FILE: &str = "skrouterd.json";
/// The most that a ConfigMap holds.
const MAX_CONFIG_BYTES: usize = 1 << 20;
const INSTANCE: &str = "app.kubernetes.io/instance";

/// How the controller's objects are labelled.
#[derive(Clone, Debug)]
pub struct Labels {
    /// The key of the label whose value is `router` on the router's pods.
    pub component_key: String,
    pub app: String,
    pub instance: String,
}

pub struct Wanted {
    /// The text of the first hub's `skrouterd.json`.
    pub config: String,
    /// By the Secret's name.
    pub credentials: BTreeMap<String, Credentials>,
    pub fronts: Vec<Front>,
}

/// A Kubernetes Service in front of one hub listener.
pub struct Front {
    pub name: String,
    pub kind: K8sType,
    pub port: u16,
    pub bridge_port: u16,
    pub protocol: Protocol,
    pub needs_client_address: bool,
    pub tags: Vec<String>,
}

impl Labels {
    /// Whether the object is this controller's.
    pub(super) fn mark(&self, object: &Value) -> bool {
        let labels = &object["metadata"]["labels"];
        labels[MANAGED_BY] == CONTROLLER && labels[INSTANCE] == self.instance
    }

    fn all(&self) -> Value {
        json!({
            &self.component_key: "router",
            "app.kubernetes.io/name": self.app,
            "app.kubernetes.io/component": CONTROLLER,
            MANAGED_BY: CONTROLLER,
            INSTANCE: self.instance,
        })
    }
}

/// What every object of the controller's has.
pub struct Maker<'a> {
    pub labels: &'a Labels,
    /// The controller's ServiceAccount. When that is uninstalled, Kubernetes deletes the objects.
    pub account: &'a Value,
}

impl Maker<'_> {
    /// It is for people and their tools to read. No pod does.
    pub fn config_map(&self, config: &str) -> Value {
        let mut object = self.object(&CONFIG_MAP, CONFIG_NAME);
        object["data"] = match CONFIG_FILE.len() + config.len() <= MAX_CONFIG_BYTES {
            true => json!({CONFIG_FILE: config}),
            false => json!({"note": "The config has outgrown a ConfigMap. The hubs do not read it \
                                     here, and `selvedge export-router` writes it out."}),
        };
        object
    }

    pub fn certificate(&self, name: &str, credentials: &Credentials) -> Value {
        let mut object = self.object(&SECRET, name);
        object["type"] = "kubernetes.io/tls".into();
        let Credentials { ca, certificate, key } = credentials;
        for (file, content) in [("ca.crt", ca), ("tls.crt", certificate), ("tls.key", key)] {
            object["data"][file] = BASE64_STANDARD.encode(content).into();
        }
        object
    }

    pub fn identities(&self, by_pod: &[(&str, GivenIdentity)]) -> Value {
        let mut object = self.object(&SECRET, IDENTITY_NAME);
        for (pod, identity) in by_pod {
            object["data"][*pod] = BASE64_STANDARD.encode(json!(identity).to_string()).into();
        }
        object
    }

    pub fn service(&self, front: &Front) -> Value {
        let annotation = |tag: &String| {
            let (key, value) = tag.split_once([':', '=']).unwrap_or((tag, ""));
            (key.trim().to_owned(), json!(value.trim()))
        };
        let mut object = self.object(&SERVICE, &front.name);
        object["metadata"]["annotations"] =
            front.tags.iter().map(annotation).collect::<Map<_, _>>().into();
        object["spec"] = json!({
            "type": front.kind,
            "selector": {&self.labels.component_key: "router"},
            "ports": [{
                "name": "iofog-service",
                "port": front.port,
                "targetPort": front.bridge_port,
                "protocol": front.protocol(),
            }],
        });
        if front.needs_client_address && front.kind == K8sType::LoadBalancer {
            object["spec"]["externalTrafficPolicy"] = "Local".into();
        }
        object
    }

    /// The controller's part of a NetworkPolicy of the chart's: the ports that are declared open
    /// beyond the cluster.
    pub fn opening(&self, fronts: &[Front]) -> Value {
        let outside = fronts.iter().filter(|front| front.kind != K8sType::ClusterIp);
        let ports: Vec<_> =
            outside.map(|it| json!({"port": it.bridge_port, "protocol": it.protocol()})).collect();
        let namespace = meta(self.account, "namespace");
        let mut object = NETWORK_POLICY.object(namespace, OPENING_NAME, json!({}));
        // A rule without ports would open them all.
        if !ports.is_empty() {
            object["spec"]["ingress"] = json!([{"ports": ports}]);
        }
        object
    }

    fn object(&self, kind: &Kind, name: &str) -> Value {
        let mut object = kind.object(meta(self.account, "namespace"), name, self.labels.all());
        object["metadata"]["ownerReferences"] = json!([{
            "apiVersion": "v1",
            "kind": "ServiceAccount",
            "name": CONTROLLER,
            "uid": meta(self.account, "uid"),
        }]);
        object
    }
}

impl Front {
    fn protocol(&self) -> String {
        self.protocol.as_str().to_ascii_uppercase()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_config_that_does_not_fit_leaves_no_stale_one_behind() {
        let (component_key, app, instance) = Default::default();
        let maker = Maker { labels: &Labels { component_key, app, instance }, account: &json!({}) };
        let data = |length| maker.config_map(&"x".repeat(length))["data"].take();
        let most = MAX_CONFIG_BYTES - CONFIG_FILE.len();
        assert_eq!(data(most)[CONFIG_FILE].as_str().map(str::len), Some(most));
        assert!(data(most + 1)[CONFIG_FILE].is_null() && data(most + 1)["note"].is_string());
    }
}
