//! What Istio will make of a Gateway, judged from the pods that it selects and their Services.

use std::collections::BTreeSet;

use selvedge_model::error::listed;
use selvedge_model::tenancy::ClusterSpec;
use serde_json::{Value, json};

use super::ingress::{SERVICE_NAME, gateway_of};
use super::status::Fault;
use crate::api::{is_being_deleted, meta};

/// Istio passes over a Service with this label when it chooses the port to listen on.
pub const NO_TRANSLATION: &str = "experimental.istio.io/disable-gateway-port-translation";
const PROXY_CONFIG: &str = "proxy.istio.io/config";
const FIRST_UNPRIVILEGED_PORT: u64 = 1024;

pub struct Pods<'a> {
    spec: &'a ClusterSpec,
    selected: Vec<&'a Value>,
    others: Vec<&'a Value>,
    /// Those that Istio reads for the selected pods, oldest first.
    services: Vec<&'a Value>,
}

impl<'a> Pods<'a> {
    /// From all that is in the gateway's namespace.
    pub fn new(
        spec: &'a ClusterSpec,
        pods: impl IntoIterator<Item = &'a Value>,
        services: impl IntoIterator<Item = &'a Value>,
    ) -> Self {
        let selector = json!(gateway_of(spec).selector);
        let has_ended = |pod: &Value| {
            let phase = &pod["status"]["phase"];
            is_being_deleted(pod) || phase == "Succeeded" || phase == "Failed"
        };
        let (selected, others): (Vec<_>, _) =
            pods.into_iter().filter(|pod| !has_ended(pod)).partition(|pod| selects(&selector, pod));
        let counts = |service: &&Value| {
            meta(service, "name") != SERVICE_NAME
                && service["metadata"]["labels"].get(NO_TRANSLATION).is_none()
                && selected.iter().any(|pod| selects(&service["spec"]["selector"], pod))
        };
        let mut services: Vec<_> = services.into_iter().filter(counts).collect();
        services.sort_by_key(|it| (meta(it, "creationTimestamp"), meta(it, "name")));
        Self { spec, selected, others, services }
    }

    /// Where Envoy listens for a Gateway's `port`: a number, or the name of a container's port.
    /// Istio takes the target of the first Service that has this port, which is 8080 for 80 with
    /// the gateway that istioctl installs.
    pub fn target_port(&self, port: u16) -> Value {
        let mut ports = self.services.iter().flat_map(|it| items(&it["spec"]["ports"]));
        let same = ports.find(|it| it["port"] == port);
        same.and_then(|it| it.get("targetPort")).cloned().unwrap_or(port.into())
    }

    /// Why the gateway would not work as declared, though all of its objects are written.
    pub fn check(&self) -> Result<(), Fault> {
        if self.selected.is_empty() {
            return Err(Fault::new("NoGatewayPods", self.advice_on_selector()));
        }
        for pod in &self.selected {
            let name = meta(pod, "name");
            let is_low = |port: &u16| {
                self.target_port(*port).as_u64().is_some_and(|it| it < FIRST_UNPRIVILEGED_PORT)
            };
            if variable(pod, "ISTIO_META_UNPRIVILEGED_POD") == Some("true")
                && let Some(port) = self.spec.ingress.ports().find(is_low)
            {
                let message = format!(
                    "Istio opens no port below {FIRST_UNPRIVILEGED_PORT} in the pod {name}, which \
                     is unprivileged; have the gateway's own Service lead port {port} to a higher \
                     one, or choose a higher port in spec.ingress"
                );
                return Err(Fault::new("PortUnavailable", message));
            }
            if !allows_underscores(pod) {
                let message = format!(
                    "the pod {name} refuses or drops headers with an underscore in their name, \
                     which no EnvoyFilter can undo; set connectionSettings.\
                     httpHeadersWithUnderscoresAction to HEADERS_WITH_UNDERSCORES_ALLOW in the \
                     mesh's defaultConfig or the pod's {PROXY_CONFIG}, and restart it"
                );
                return Err(Fault::new("UnderscoresRefused", message));
            }
        }
        Ok(())
    }

    fn advice_on_selector(&self) -> String {
        let gateway = gateway_of(self.spec);
        let labels = self.others.iter().filter_map(|pod| pod["metadata"]["labels"].get("istio"));
        let labels: BTreeSet<_> = labels.map(|it| json!({"istio": it}).to_string()).collect();
        let seen = match labels.is_empty() {
            true => String::new(),
            false => format!(". Pods there have {}", listed(labels)),
        };
        format!(
            "no pod in {} has the labels {}; install Istio's ingress gateway there, or set \
             spec.ingress.gatewayRef.selector{seen}",
            gateway.namespace,
            json!(gateway.selector)
        )
    }
}

/// The injector writes the mesh's defaults into a variable, and the annotation overrides them.
fn allows_underscores(pod: &Value) -> bool {
    let texts =
        [pod["metadata"]["annotations"][PROXY_CONFIG].as_str(), variable(pod, "PROXY_CONFIG")];
    let configs = texts.map(|text| serde_saphyr::from_str::<Value>(text?).ok());
    let setting = |name: &str| {
        configs.iter().flatten().find_map(|config| config["connectionSettings"][name].as_str())
    };
    match setting("httpHeadersWithUnderscoresAction") {
        None | Some("HEADERS_WITH_UNDERSCORES_UNSPECIFIED") => setting("profile") != Some("EDGE"),
        Some(action) => action == "HEADERS_WITH_UNDERSCORES_ALLOW",
    }
}

fn selects(selector: &Value, pod: &Value) -> bool {
    let labels = selector.as_object().filter(|labels| !labels.is_empty());
    labels
        .is_some_and(|it| it.iter().all(|(name, value)| pod["metadata"]["labels"][name] == *value))
}

fn variable<'a>(pod: &'a Value, name: &str) -> Option<&'a str> {
    let mut all = items(&pod["spec"]["containers"]).flat_map(|container| items(&container["env"]));
    all.find(|variable| variable["name"] == name)?["value"].as_str()
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(annotation: &str, variable: (&str, &str)) -> Value {
        let metadata =
            json!({"labels": {"istio": "ingress"}, "annotations": {PROXY_CONFIG: annotation}});
        let container = json!({"env": [{"name": variable.0, "value": variable.1}]});
        json!({"metadata": metadata, "spec": {"containers": [container]}})
    }

    fn service(name: &str, year: u16, app: &str, target: Value) -> Value {
        json!({
            "metadata": {"name": name, "creationTimestamp": year.to_string()},
            "spec": {"selector": {"istio": app}, "ports": [{"port": 80, "targetPort": target}]},
        })
    }

    #[test]
    fn the_oldest_service_that_istio_reads_decides_the_port() {
        let (spec, pod) =
            (ClusterSpec::default(), pod("", ("ISTIO_META_UNPRIVILEGED_POD", "true")));
        let mut opted_out = service("out", 2001, "ingress", json!(1));
        opted_out["metadata"]["labels"] = json!({NO_TRANSLATION: ""});
        let services = [
            opted_out,
            service(SERVICE_NAME, 2002, "ingress", json!(2)),
            service("others", 2003, "egress", json!(3)),
            service("a-young", 2005, "ingress", json!("web")),
            service("old", 2004, "ingress", json!(8080)),
        ];
        for (count, target, reason) in [
            (3, json!(80), Some("PortUnavailable")),
            (4, json!("web"), None),
            (5, json!(8080), None),
        ] {
            let pods = Pods::new(&spec, [&pod], &services[..count]);
            assert_eq!(pods.target_port(80), target);
            assert_eq!(pods.check().err().map(|fault| fault.reason), reason);
        }
    }

    #[test]
    fn a_proxy_config_that_refuses_underscores_is_found() {
        let edge = r#"{"connectionSettings":{"profile":"EDGE"}}"#;
        let action = |it| {
            format!(
                "connectionSettings:\n  httpHeadersWithUnderscoresAction: HEADERS_WITH_UNDERSCORES_{it}"
            )
        };
        for (annotation, injected, allows) in [
            ("", "{}", true),
            ("", edge, false),
            (&action("ALLOW"), edge, true),
            (&action("DROP_HEADER"), "{}", false),
        ] {
            let pod = pod(annotation, ("PROXY_CONFIG", injected));
            assert_eq!(allows_underscores(&pod), allows, "{annotation} {injected}");
        }
    }
}
