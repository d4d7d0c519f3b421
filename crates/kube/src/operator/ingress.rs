//! What a `TFRCluster` stands for.

use std::collections::BTreeSet;

use selvedge_model::tenancy::{ClusterSpec, ClusterType, GatewayRef, HostPattern, Ingress};
use serde_json::{Value, json};

use super::filters::{self, CLUSTER_HEADER, ROUTE_NAME};
use super::{Wanted, managed};
use crate::api::{ENVOY_FILTER, GATEWAY, Kind, SERVICE, VIRTUAL_SERVICE};

pub const KINDS: [&Kind; 4] = [&ENVOY_FILTER, &GATEWAY, &VIRTUAL_SERVICE, &SERVICE];
pub const SERVICE_NAME: &str = "selvedge-ingress";
const HTTPS_PORT: u16 = 443;
const EXISTING_BALANCER: &str = "service.kubernetes.io/tke-existed-lbid";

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
    let mut objects = vec![
        filter("envoy-filter-cookie", 10, filters::extraction(spec)),
        filter("lua-dynamic-routing", 20, filters::routing(spec, tenants)),
        managed(&GATEWAY, &namespace, &name, gateway),
        managed(&VIRTUAL_SERVICE, &namespace, "cluster-routes", routes(&name, &hosts)),
    ];
    objects.extend(service(spec, &namespace, &selector));
    objects
}

/// Istio's only wildcard is a whole first label. The routing script narrows it again.
fn istio_hosts(ingress: &Ingress) -> Vec<String> {
    let widened = |pattern| match pattern {
        HostPattern::Exact(name) => name,
        HostPattern::Under(parent) => format!("*{parent}"),
        HostPattern::Tenant { after, .. } => {
            format!("*{}", after.find('.').map_or("", |dot| &after[dot..]))
        }
        HostPattern::Any => "*".into(),
    };
    let hosts: BTreeSet<String> =
        HostPattern::in_order(&ingress.hosts).into_iter().map(widened).collect();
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

fn routes(gateway: &str, hosts: &[String]) -> Value {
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
                    "X-Real-IP": "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%",
                    "X-Forwarded-Host": "%REQ(:authority)%",
                },
                "remove": [CLUSTER_HEADER],
            }},
        }],
    })
}

/// Without a `clusterType`, the gateway's pods are reached through a Service of the user's own.
fn service(spec: &ClusterSpec, namespace: &str, selector: &Value) -> Option<Wanted> {
    let port = |(protocol, number): (&str, u16)| {
        let name = protocol.to_lowercase();
        json!({"name": name, "port": number, "targetPort": number, "protocol": "TCP"})
    };
    let mut ports: Vec<_> = spec.ingress.listeners().map(port).collect();
    if spec.cluster_type? == ClusterType::Tke {
        // `Local` keeps the client's address, which a hop between nodes would replace.
        let balanced = json!({
            "type": "LoadBalancer",
            "externalTrafficPolicy": "Local",
            "selector": selector,
            "ports": ports,
        });
        let (kind, mut object) = managed(&SERVICE, namespace, SERVICE_NAME, balanced);
        let balancer = &spec.tke_cluster_config.as_ref()?.clb_id;
        object["metadata"]["annotations"] = json!({EXISTING_BALANCER: balancer});
        return Some((kind, object));
    }
    if spec.ingress.tls.is_none() && spec.ingress.port != HTTPS_PORT {
        ports.push(port(("HTTPS", HTTPS_PORT)));
    }
    let on_nodes = spec.node_port_config.clone().unwrap_or_default();
    for port in &mut ports {
        let number = if port["name"] == "http" { on_nodes.http_port } else { on_nodes.https_port };
        port["nodePort"] = number.into();
    }
    let spec = json!({"type": "NodePort", "selector": selector, "ports": ports});
    Some(managed(&SERVICE, namespace, SERVICE_NAME, spec))
}
