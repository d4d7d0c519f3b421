//! The hub's objects, in the form that ioFog gives them.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use selvedge_model::kinds::{K8sType, Protocol};
use selvedge_model::node_plan::Credentials;
use serde_json::{Map, Value, json};

use crate::api::{CONFIG_MAP, MANAGED_BY, SECRET, SERVICE};

pub const CONFIG_NAME: &str = "iofog-router";
pub const CONFIG_FILE: &str = "skrouterd.json";
pub const POLICY_FILE: &str = "policy.json";
pub const SECRET_FILES: [&str; 3] = ["ca.crt", "tls.crt", "tls.key"];
const INSTANCE: &str = "app.kubernetes.io/instance";
const CONTROLLER: &str = "controller";

/// How the controller's objects are labelled.
#[derive(Clone, Debug)]
pub struct Labels {
    /// The key of the label whose value is `router` on the router's pods.
    pub component_key: String,
    pub app: String,
    pub instance: String,
}

pub struct Wanted {
    /// The text of `skrouterd.json`.
    pub config: String,
    /// The text of `policy.json`.
    pub policy: String,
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

/// The policy lies beside the config, so that a pod never sees one without the other.
pub fn config_map(namespace: &str, labels: &Labels, wanted: &Wanted) -> Value {
    let mut object = CONFIG_MAP.object(namespace, CONFIG_NAME, labels.all());
    object["data"] = json!({CONFIG_FILE: wanted.config, POLICY_FILE: wanted.policy});
    object
}

pub fn secret(namespace: &str, labels: &Labels, name: &str, credentials: &Credentials) -> Value {
    let mut object = SECRET.object(namespace, name, labels.all());
    object["type"] = "kubernetes.io/tls".into();
    let Credentials { ca, certificate, key } = credentials;
    for (file, content) in SECRET_FILES.into_iter().zip([ca, certificate, key]) {
        object["data"][file] = BASE64_STANDARD.encode(content).into();
    }
    object
}

pub fn service(namespace: &str, labels: &Labels, front: &Front) -> Value {
    let annotation = |tag: &String| {
        let (key, value) = tag.split_once([':', '=']).unwrap_or((tag, ""));
        (key.trim().to_owned(), json!(value.trim()))
    };
    let mut object = SERVICE.object(namespace, &front.name, labels.all());
    object["metadata"]["annotations"] =
        front.tags.iter().map(annotation).collect::<Map<_, _>>().into();
    object["spec"] = json!({
        "type": front.kind,
        "selector": {&labels.component_key: "router"},
        "ports": [{
            "name": "iofog-service",
            "port": front.port,
            "targetPort": front.bridge_port,
            "protocol": front.protocol.as_str().to_ascii_uppercase(),
        }],
    });
    object
}
