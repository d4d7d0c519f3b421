//! What a `TFRCluster` stands for.

use std::collections::BTreeSet;

use selvedge_model::tenancy::{
    ClusterSpec, ClusterType, GatewayRef, HTTPS_PORT, HostPattern, Ingress,
};
use serde_json::{Map, Value, json};

use super::filters::{self, CLUSTER_HEADER, ROUTE_NAME};
use super::pods::{NO_TRANSLATION, Pods};
use super::{Wanted, managed};
use crate::api::{ENVOY_FILTER, GATEWAY, Kind, SERVICE, VIRTUAL_SERVICE};

pub const KINDS: [&Kind; 4] = [&ENVOY_FILTER, &GATEWAY, &VIRTUAL_SERVICE, &SERVICE];
pub const SERVICE_NAME: &str = "selvedge-ingress";
const EXISTING_BALANCER: &str = "service.kubernetes.io/tke-existed-lbid";
const BALANCER_PROTOCOLS: &str = "service.cloud.tencent.com/specify-protocol";

pub fn gateway_of(spec: &ClusterSpec) -> GatewayRef {
    let mut gateway = spec.ingress.gateway_ref.clone().unwrap_or_default();
    if gateway.selector.is_empty() {
        gateway.selector.insert("istio".into(), "ingress".into());
    }
    gateway
}

/// The filters come before the route that they guard.
pub fn objects(spec: &ClusterSpec, tenants: &[&str]) -> Vec<Wanted> {
    let GatewayRef { name, namespace, selector } = gateway_of(spec);
    let (selector, hosts) = (json!(selector), istio_hosts(&spec.ingress));
    // Patches apply in order of priority, and each filter is put last before the router.
    let filter = |name, priority: u8, patches: Vec<Value>| {
        let spec = json!({
            "workloadSelector": {"labels": selector},
            "priority": priority,
            "configPatches": patches,
        });
        managed(&ENVOY_FILTER, &namespace, name, spec)
    };
    let gateway = json!({"selector": selector, "servers": servers(&spec.ingress, &hosts)});
    vec![
        filter("envoy-filter-cookie", 10, filters::extraction(spec)),
        filter("lua-dynamic-routing", 20, filters::routing(spec, tenants)),
        managed(&GATEWAY, &namespace, &name, gateway),
        managed(&VIRTUAL_SERVICE, &namespace, "cluster-routes", routes(spec, &name, &hosts)),
    ]
}

/// The only wildcard of Istio and of a balancer is a whole first label. The routing script narrows
/// it again.
fn wide_hosts(ingress: &Ingress) -> BTreeSet<String> {
    let widened = |pattern| match pattern {
        HostPattern::Exact(name) => name,
        HostPattern::Under(parent) => format!("*{parent}"),
        HostPattern::Tenant { after, .. } => {
            format!("*{}", after.find('.').map_or("", |dot| &after[dot..]))
        }
        HostPattern::Any => "*".into(),
    };
    HostPattern::in_order(&ingress.hosts).into_iter().map(widened).collect()
}

fn istio_hosts(ingress: &Ingress) -> Vec<String> {
    let hosts = wide_hosts(ingress);
    // istiod refuses a VirtualService whose hosts overlap.
    let is_covered = |host: &String| {
        let mut others = hosts.iter().filter(|other| *other != host);
        others.any(|other| other.strip_prefix('*').is_some_and(|ending| host.ends_with(ending)))
    };
    hosts.iter().filter(|host| !is_covered(host)).cloned().collect()
}

fn servers(ingress: &Ingress, hosts: &[String]) -> Vec<Value> {
    let server = |(protocol, number): (&str, u16)| {
        let port = json!({"number": number, "name": protocol.to_lowercase(), "protocol": protocol});
        let mut server = json!({"port": port, "hosts": hosts});
        if let Some(tls) = ingress.tls.as_ref().filter(|_| protocol == "HTTPS") {
            server["tls"] = json!({"mode": "SIMPLE", "credentialName": tls.secret_name});
        }
        server
    };
    ingress.listeners().map(server).collect()
}

fn routes(spec: &ClusterSpec, gateway: &str, hosts: &[String]) -> Value {
    // The routing filter displaces it. Without that filter, requests reach nothing.
    let nowhere = json!({"host": "unrouted.selvedge.invalid", "port": {"number": 80}});
    json!({
        "hosts": hosts,
        "gateways": [gateway],
        "http": [{
            "name": ROUTE_NAME,
            "route": [{"destination": nowhere}],
            "headers": {"request": {
                "set": {
                    "X-Real-IP": filters::client_address(spec),
                    "X-Forwarded-Host": "%REQ(:authority)%",
                },
                "remove": [CLUSTER_HEADER],
            }},
        }],
    })
}

/// Without a `clusterType`, the gateway's pods are reached through a Service of the user's own.
pub fn service(spec: &ClusterSpec, pods: &Pods<'_>) -> Option<Wanted> {
    let (ingress, GatewayRef { namespace, selector, .. }) = (&spec.ingress, gateway_of(spec));
    let port = |name: &str, number: u16, served_by: u16| {
        let target = pods.target_port(served_by);
        json!({"name": name, "port": number, "targetPort": target, "protocol": "TCP"})
    };
    let own = |(protocol, number): (&str, u16)| port(&protocol.to_lowercase(), number, number);
    let (mut ports, mut annotations) = (Vec::from_iter(ingress.listeners().map(own)), json!({}));
    let mut fields = if spec.cluster_type? == ClusterType::Tke {
        annotations[EXISTING_BALANCER] = json!(spec.tke_cluster_config.as_ref()?.clb_id);
        if let Some(secret) = spec.balancer_certificate() {
            // Istio reads a port's name as its protocol, and this one carries plain HTTP.
            ports.push(port("http-from-https", HTTPS_PORT, ingress.port));
            annotations[BALANCER_PROTOCOLS] =
                balancer_protocols(ingress, secret).to_string().into();
        }
        // `Local` keeps the client's address, which a hop between nodes would replace.
        json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local"})
    } else {
        if ingress.tls.is_none() && ingress.port != HTTPS_PORT {
            ports.push(own(("HTTPS", HTTPS_PORT)));
        }
        let on_nodes = spec.node_port_config.clone().unwrap_or_default();
        for port in &mut ports {
            let is_plain = port["name"] == "http";
            port["nodePort"] =
                json!(if is_plain { on_nodes.http_port } else { on_nodes.https_port });
        }
        json!({"type": "NodePort"})
    };
    (fields["selector"], fields["ports"]) = (json!(selector), json!(ports));
    let (kind, mut object) = managed(&SERVICE, &namespace, SERVICE_NAME, fields);
    // It follows Envoy's ports, and must not move them: its 443 may lead to the plain one.
    object["metadata"]["labels"][NO_TRANSLATION] = "true".into();
    object["metadata"]["annotations"] = annotations;
    Some((kind, object))
}

/// The plain port is HTTP to the balancer too. As TCP, it would let clients write the headers that
/// the gateway takes for the balancer's.
fn balancer_protocols(ingress: &Ingress, secret: &str) -> Value {
    let listener = |protocol: &str, each: Value| {
        let hosts: Map<_, _> =
            wide_hosts(ingress).into_iter().map(|it| (it, each.clone())).collect();
        json!({"protocol": [protocol], "hosts": hosts})
    };
    json!({
        ingress.port.to_string(): listener("HTTP", json!({})),
        HTTPS_PORT.to_string(): listener("HTTPS", json!({"tls": secret})),
    })
}
