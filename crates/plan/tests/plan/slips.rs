//! One slip in a valid file is refused, or lets nobody reach anything that they could not before.

use std::collections::BTreeSet;

use fastrand::Rng;
use selvedge_model::documents::Reading;
use selvedge_model::fleet::Fleet;
use selvedge_model::ids::{loopback_address, namespace_of};
use selvedge_model::router_config::Reach;
use selvedge_model::tenancy::PlainHttp;
use serde_json::{Value, json};

use crate::{apply_file, plans};

/// Leaving one of these out altogether is how a user asks for the default, which is wider.
const MAY_BE_DROPPED: [&str; 8] = [
    "private",
    "tenant",
    "tls",
    "agents",
    "ingress",
    "container",
    "accessMode",
    "readOnlyRootFilesystem",
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Slip {
    Misspelt,
    Null,
    Blank,
    Dropped,
}

/// `SELVEDGE_SEEDS=100` makes a longer run.
#[test]
fn no_misspelt_empty_or_dropped_key_opens_anything() {
    let seeds = std::env::var("SELVEDGE_SEEDS").map_or(2, |count| count.parse().unwrap());
    let (mut accepted, mut excepted, mut faults) = (0, BTreeSet::new(), BTreeSet::new());
    for seed in 0..seeds {
        let mut rng = Rng::with_seed(seed);
        let documents = valid_fleet(&mut rng);
        let valid = applied(&Fleet::default(), &documents).unwrap();
        let meant = access(&valid);
        for (parent, key) in keys(&documents, "") {
            for slip in [Slip::Misspelt, Slip::Null, Slip::Blank, Slip::Dropped] {
                let slipped = with_slip(&documents, &parent, &key, slip, &mut rng);
                let base = if rng.bool() { &valid } else { &Fleet::default() };
                let Some(fleet) = applied(base, &slipped) else { continue };
                accepted += 1;
                let Some(gained) = access(&fleet).difference(&meant).next().cloned() else {
                    continue;
                };
                let is_left_out =
                    slip == Slip::Dropped || (slip, &*key) == (Slip::Null, "container");
                if is_left_out && MAY_BE_DROPPED.contains(&key.as_str()) {
                    excepted.insert(key.clone());
                } else {
                    faults.insert(format!("seed {seed}: {slip:?} {parent}/{key}: {gained}"));
                }
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
    assert!(accepted > 50 * seeds && excepted.contains("private"), "{accepted}, {excepted:?}");
}

fn valid_fleet(rng: &mut Rng) -> Value {
    let document = |kind: &str, metadata: Value, spec: Value| json!({"apiVersion": "iofog.org/v3", "kind": kind, "metadata": metadata, "spec": spec});
    let mut node = |name: &str, mut spec: Value| {
        let tag = format!("service.iofog.org/tag: {}", rng.choice(["all", "db", "web"]).unwrap());
        spec["host"] = json!(format!("{name}.example"));
        document("Agent", json!({"name": name, "tags": [tag]}), spec)
    };
    let interior = json!({"routerMode": "interior", "edgeRouterPort": 1, "interRouterPort": 2});
    let mut all = vec![
        node("hub", json!({})),
        node("relay", json!({"routerConfig": interior})),
        node("office", json!({})),
        node("mill", json!({"tenant": "acme"})),
        node("shop", json!({"tenant": "globex"})),
    ];
    let allowed = rng.choice(["default", "globex"]);
    let files = json!({"tls.crt": "c2l0ZQ==", "tls.key": "a2V5"});
    let ingress = json!({"agents": ["relay"], "tls": {"secretName": "site"}});
    let volume =
        json!({"hostDestination": "/etc", "containerDestination": "/e", "accessMode": "ro"});
    let container = json!({"volumes": [volume], "readOnlyRootFilesystem": true});
    let probe = json!({"name": "probe", "agent": {"name": "mill"}, "images": {"amd64": "probe"}, "container": container});
    all.extend([
        document(
            "TFRTenant",
            json!({"name": "acme"}),
            json!({"extraAllowedNamespaces": [allowed]}),
        ),
        document("TFRTenant", json!({"name": "globex"}), json!({})),
        document("Secret", json!({"name": "site"}), json!({"type": "tls", "data": files})),
        document("TFRCluster", json!({"name": "main"}), json!({"ingress": ingress})),
        document(
            "Application",
            json!({"name": "app"}),
            json!({"tenant": "acme", "microservices": [probe]}),
        ),
    ]);
    for (name, tenant, node) in [
        ("db", "default", "office"),
        ("tfrobot-http", "acme", "mill"),
        ("tfrobot-http", "globex", "shop"),
        ("ledger", "globex", "office"),
    ] {
        let near = if tenant == "globex" {
            "shop"
        } else if tenant == "acme" {
            "mill"
        } else {
            "hub"
        };
        let address = rng.choice(["127.0.0.1", "192.0.2.1"]);
        let spec = json!({
            "tenant": tenant, "type": "agent", "resource": node, "targetPort": 80,
            "private": name == "db" || rng.bool(),
            "expose": [{"agent": near, "address": address, "port": 8000 + all.len()}],
        });
        let tag = rng.choice(["db", "web"]);
        all.push(document("Service", json!({"name": name, "tags": [tag]}), spec));
    }
    all.into()
}

fn applied(base: &Fleet, documents: &Value) -> Option<Fleet> {
    let yaml: String = documents.as_array()?.iter().map(|it| format!("---\n{it}\n")).collect();
    apply_file(base, &yaml, Reading::default()).ok()
}

/// Every key at any depth, with the pointer to its mapping.
fn keys(value: &Value, at: &str) -> Vec<(String, String)> {
    let items = value.as_array().into_iter().flatten().enumerate();
    let mut found: Vec<_> = items.flat_map(|(n, item)| keys(item, &format!("{at}/{n}"))).collect();
    for (key, inner) in value.as_object().into_iter().flatten() {
        found.push((at.into(), key.clone()));
        found.extend(keys(inner, &format!("{at}/{key}")));
    }
    found
}

fn with_slip(documents: &Value, parent: &str, key: &str, slip: Slip, rng: &mut Rng) -> Value {
    let mut documents = documents.clone();
    let fields = documents.pointer_mut(parent).unwrap().as_object_mut().unwrap();
    let (value, at) = (fields.remove(key).unwrap(), rng.usize(..key.len()));
    let (head, letter, tail) = (&key[..at], &key[at..=at], &key[at + 1..]);
    let typed = [String::new(), letter.repeat(2), letter.to_uppercase()];
    fields.extend(match slip {
        Slip::Misspelt => Some((format!("{head}{}{tail}", rng.choice(typed).unwrap()), value)),
        Slip::Null => Some((key.into(), Value::Null)),
        Slip::Blank => Some((key.into(), json!(""))),
        Slip::Dropped => None,
    });
    documents
}

/// Who can reach what, by the plans. A backend is known by its node and its Service's name.
fn access(fleet: &Fleet) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    let backend = |address: &str| {
        let service = fleet.services.get(address).unwrap();
        format!("{} on {:?}", service.name, service.backend_node().map(|id| fleet.name_of(id)))
    };
    for (node, plan) in plans(fleet) {
        let namespace = namespace_of(fleet.agents.find(&node).unwrap().tenant.as_ref());
        for listener in plan.router.iter().flat_map(|it| it.bridges.listeners.values()) {
            let backend = backend(listener.address.as_str());
            all.insert(format!("programs of {namespace} on {node} reach {backend}"));
            if listener.serves_workloads() && listener.reach.is_some_and(|it| it != Reach::Node) {
                all.insert(format!("containers on {node} reach {backend}"));
            }
            let open = listener.host.iter().filter(|host| loopback_address(host).is_none());
            all.extend(open.map(|host| format!("{host} of {node} leads to {backend}")));
        }
        if let Some(gateway) = &plan.gateway {
            for (tenant, name) in gateway
                .tenants
                .iter()
                .flat_map(|(tenant, it)| it.targets.iter().map(move |name| (tenant, name)))
            {
                let backend = backend(&format!("{name}.{tenant}"));
                all.insert(format!("the gateway on {node} leads to {backend}"));
                let is_clear = gateway.ingress.plain_http() == PlainHttp::Serve;
                all.extend(is_clear.then(|| format!("{backend} is served in clear")));
            }
        }
        for workload in &plan.workloads.workloads {
            let writable = workload.volumes.iter().filter(|volume| !volume.read_only);
            all.extend(writable.map(|it| format!("{} writes {:?}", workload.name, it.source)));
            let has_root = !workload.restrictions.read_only_root;
            all.extend(has_root.then(|| format!("{} writes its root", workload.name)));
        }
    }
    all
}
