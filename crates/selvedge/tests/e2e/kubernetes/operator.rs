use std::time::{Duration, Instant};

use selvedge_testkit::wait::retry_within;
use selvedge_testkit::{Result, Signal, ensure, retry};
use serde_json::{Value, json};

use super::Container;
use super::cluster::{Cluster, items, text};

const INGRESS: &str = "istio-ingress";
const REASON: &str = "/status/conditions/0/reason";
const SOURCES: &str = "/spec/rules/0/from/0/source/namespaces";
const LEADING: &[&str] = &["INFO leading", "selvedge-operator"];

fn prepare() -> Result<Cluster> {
    let cluster = Cluster::start()?;
    cluster.kubectl(&["create", "namespace", INGRESS])?;
    cluster.kubectl(&["create", "serviceaccount", "default", "-n", INGRESS])?;
    add_gateway_pod(&cluster, "ingress")?;
    // The control plane's load balancers draw node ports at random, which may be the gateway's.
    cluster.install_chart(&["controller.enabled=false"])?;
    Ok(cluster)
}

/// It never runs.
fn add_gateway_pod(cluster: &Cluster, name: &str) -> Result<()> {
    let label = format!("--labels=istio={name}");
    cluster.kubectl(&["run", name, "-n", INGRESS, "--image=none.invalid/proxy", &label]).map(drop)
}

fn operator(cluster: &Cluster) -> Result<Container> {
    Container::start(cluster, ["operator"; 2], |_| {})
}

fn declared(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "selvedge.dev/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn tenant(name: &str, extras: &[&str]) -> Value {
    declared("TFRTenant", name, json!({"extraAllowedNamespaces": extras}))
}

fn expect_routed(cluster: &Cluster, expected: &[impl AsRef<str>]) -> Result<()> {
    retry("the gateway's list of tenants", || {
        let filter = cluster.get(INGRESS, "envoyfilter", "lua-dynamic-routing")?;
        let route = &filter["spec"]["configPatches"][2]["patch"]["value"];
        let listed = route["metadata"]["filter_metadata"]["envoy.filters.http.lua"].as_object();
        let listed = listed.into_iter().flat_map(|names| names.keys());
        let listed: Vec<_> = listed.filter(|name| !name.contains('/')).collect();
        ensure!(listed.iter().copied().eq(expected.iter().map(AsRef::as_ref)), "it is {listed:?}");
        Ok(())
    })
}

/// One API server serves every step, because it takes longer to start than they take to run.
#[test]
#[ignore = "needs etcd, kube-apiserver, kubectl, helm and ISTIO_CRDS"]
fn tenants_and_their_gateway_follow_what_is_declared() -> Result<()> {
    let cluster = prepare()?;
    let first = operator(&cluster)?;
    waits_for_istio(&cluster)?;
    let second = operator(&cluster)?;
    writes_the_objects(&cluster)?;
    repairs_drift(&cluster)?;

    first.passes_its_probes()?;
    second.passes_its_probes()?;
    first.answers("/metrics", "200", r#"operator_objects{kind="TFRTenant",ready="true"} 1"#)?;
    second.answers("/metrics", "200", "operator_leading 0")?;
    ensure!(second.process.lines_with(LEADING).is_empty(), "two operators lead");
    first.process.signal(Signal::TERM)?;
    first.process.finish()?;
    second.process.wait_for_line(LEADING)?;
    refuses_what_is_unsafe(&cluster)?;
    second.answers("/metrics", "200", r#"operator_objects{kind="TFRTenant",ready="false"} 2"#)?;
    leaves_others_objects_alone(&cluster)?;
    ignores_no_guard(&cluster)?;
    follows_the_cluster_type(&cluster)?;
    follows_the_gateways_pods(&cluster)?;
    deletes_nothing_of_a_tenant(&cluster)?;
    cluster.expect_nothing_was_forbidden()
}

fn ignores_no_guard(cluster: &Cluster) -> Result<()> {
    let rule = json!({"pathPrefix": "/", "target": "web", "login": true});
    let acme = json!({"acme": {"directory": "https://ca.invalid/"}});
    let guarded = declared("TFRTenant", "guarded", json!({"allowedClients": ["192.0.2.0/24"]}));
    for (object, field) in [
        (&declared("TFRCluster", "other", json!({"routing": {"rules": [rule]}})), "rules[].login"),
        (&declared("TFRCluster", "other", json!({"ingress": {"tls": acme}})), "tls.acme"),
        (&guarded, "spec.allowedClients"),
    ] {
        let applied = cluster.kubectl_with(&["apply", "-f", "-"], &object.to_string())?;
        applied.refused(&[field, "is not available on Kubernetes"])?;
    }

    let routed = || {
        Ok::<_, anyhow::Error>(cluster.get("", "tfrcluster", "main")?["status"]["tenants"].take())
    };
    let before = routed()?;
    cluster.apply(&tenant("guarded", &[]))?;
    let with_it = json!(before.as_u64().map(|count| count + 1));
    cluster.expect("", "tfrcluster/main", "/status/tenants", with_it)?;
    let crd = "crd/tfrtenants.selvedge.dev";
    let field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/allowedClients";
    let schema = cluster.get("", "crd", "tfrtenants.selvedge.dev")?.pointer(field).cloned();
    let remove =
        |path: &str| cluster.patch("", crd, "json", json!([{"op": "remove", "path": path}]));
    remove(&format!("{field}/x-kubernetes-validations"))?;
    retry("the laxer CRD", || cluster.apply(&guarded))?;
    cluster.expect("", "tfrtenant/guarded", REASON, json!("Unenforceable"))?;
    cluster.expect("", "tfrcluster/main", "/status/tenants", before.clone())?;
    cluster.kubectl(&["delete", "tfrtenant/guarded"])?;

    remove(field)?;
    cluster.expect("", "tfrtenant/a", REASON, json!("OutdatedCrd"))?;
    ensure!(routed()? == before, "an outdated CRD has cost a tenant its route");
    cluster.patch("", crd, "json", json!([{"op": "add", "path": field, "value": schema}]))?;
    cluster.expect("", "tfrtenant/a", REASON, json!("Reconciled")).map(drop)
}

fn waits_for_istio(cluster: &Cluster) -> Result<()> {
    cluster.apply(&declared("TFRCluster", "main", json!({"clusterType": "kind"})))?;
    cluster.apply(&tenant("a", &["monitoring"]))?;
    for object in ["tfrcluster/main", "tfrtenant/a"] {
        cluster.expect("", object, REASON, json!("IstioNotInstalled"))?;
    }
    ensure!(cluster.get("", "namespace", "a")?.is_null(), "a namespace was made without isolation");
    cluster.install_istio()?;
    cluster.expect("", "tfrtenant/a", REASON, json!("Reconciled"))?;
    cluster.expect("", "tfrcluster/main", "/status/tenants", json!(1)).map(drop)
}

fn writes_the_objects(cluster: &Cluster) -> Result<()> {
    cluster.expect("", "namespace/a", "/metadata/labels/istio-injection", json!("enabled"))?;
    cluster.expect(
        "a",
        "peerauthentication/default",
        "/spec",
        json!({"mtls": {"mode": "STRICT"}}),
    )?;
    cluster.expect(
        "a",
        "authorizationpolicy/default",
        SOURCES,
        json!([INGRESS, "a", "monitoring"]),
    )?;
    let rule = json!({"host": "*.a.svc.cluster.local", "trafficPolicy": {"tls": {"mode": "ISTIO_MUTUAL"}}});
    cluster.expect("a", "destinationrule/default", "/spec", rule)?;
    let database =
        json!({"name": "postgresql", "host": "a-pg-rw.a.svc.cluster.local", "port": 5432});
    let status =
        cluster.expect("", "tfrtenant/a", "/status/services/2", database)?["status"].take();
    ensure!(items(&status["services"]).count() == 8 && status["observedGeneration"] == 1);

    let server =
        json!({"hosts": ["*"], "port": {"name": "http", "number": 80, "protocol": "HTTP"}});
    cluster.expect(INGRESS, "gateway/default-gateway", "/spec/servers", json!([server]))?;
    let routes = "virtualservice/cluster-routes";
    cluster.expect(INGRESS, routes, "/spec/gateways", json!(["default-gateway"]))?;
    let (filter, pods) = ("envoyfilter/envoy-filter-cookie", json!({"istio": "ingress"}));
    cluster.expect(INGRESS, filter, "/spec/workloadSelector/labels", pods)?;
    let service =
        cluster.expect(INGRESS, "service/selvedge-ingress", "/spec/type", json!("NodePort"))?;
    let ports: Value =
        items(&service["spec"]["ports"]).map(|p| json!([p["port"], p["nodePort"]])).collect();
    ensure!(ports == json!([[80, 30080], [443, 30443]]), "{ports}");
    expect_routed(cluster, &["a"])?;

    let table = cluster.kubectl(&["get", "selvedge"])?;
    for word in ["READY", "Reconciled", "istio-ingress/default-gateway", "monitoring"] {
        ensure!(table.contains(word), "{word} is not in {table}");
    }
    let events = cluster.kubectl(&["events", "-n", "default", "--for", "tfrtenant/a"])?;
    ensure!(events.contains("IstioNotInstalled") && events.contains("Reconciled"), "{events}");
    Ok(())
}

fn repairs_drift(cluster: &Cluster) -> Result<()> {
    let loosened =
        json!({"mtls": {"mode": "DISABLE"}, "selector": {"matchLabels": {"app": "none"}}});
    cluster.patch("a", "peerauthentication/default", "merge", json!({"spec": loosened}))?;
    cluster.kubectl(&["delete", "authorizationpolicy/default", "-n", "a", "--wait=false"])?;
    cluster.kubectl(&["label", "namespace/a", "istio-injection-", "team=blue"])?;
    let moved = json!([{"op": "replace", "path": "/spec/ports/0/port", "value": 81}]);
    cluster.patch(INGRESS, "service/selvedge-ingress", "json", moved)?;

    cluster.expect(
        "a",
        "peerauthentication/default",
        "/spec",
        json!({"mtls": {"mode": "STRICT"}}),
    )?;
    cluster.expect("a", "authorizationpolicy/default", "/spec/action", json!("ALLOW"))?;
    cluster.expect(INGRESS, "service/selvedge-ingress", "/spec/ports/0/port", json!(80))?;
    let namespace =
        cluster.expect("", "namespace/a", "/metadata/labels/istio-injection", json!("enabled"))?;
    ensure!(namespace["metadata"]["labels"]["team"] == "blue", "another's label was removed");
    Ok(())
}

fn refuses_what_is_unsafe(cluster: &Cluster) -> Result<()> {
    let misspelt = declared("TFRTenant", "b", json!({"extraAllowedNamespace": ["x"]}));
    cluster
        .kubectl_with(&["create", "-f", "-"], &misspelt.to_string())?
        .refused(&["unknown field"])?;
    for (kind, name, spec, reason) in [
        ("TFRTenant", "kube-system", json!({}), "ReservedNamespace"),
        ("TFRTenant", INGRESS, json!({}), "ReservedNamespace"),
        ("TFRTenant", "a", json!({"extraAllowedNamespaces": ["*"]}), "InvalidSpec"),
        ("TFRCluster", "second", json!({}), "Conflict"),
        (
            "TFRCluster",
            "third",
            json!({"ingress": {"gatewayRef": {"namespace": "x"}}}),
            "NamespaceMissing",
        ),
    ] {
        cluster.apply(&declared(kind, name, spec))?;
        cluster.expect("", &format!("{kind}/{name}"), REASON, json!(reason))?;
    }
    cluster.kubectl(&["delete", "tfrcluster", "second", "third"])?;
    ensure!(cluster.get("kube-system", "peerauthentication", "default")?.is_null());
    // The last valid spec stays in force.
    cluster.expect(
        "a",
        "authorizationpolicy/default",
        SOURCES,
        json!([INGRESS, "a", "monitoring"]),
    )?;
    cluster.apply(&declared("TFRCluster", "main", json!({"ingress": {"port": 70000}})))?;
    let main = cluster.expect("", "tfrcluster/main", REASON, json!("InvalidSpec"))?;
    ensure!(text(&main["status"]["conditions"][0]["message"]).contains("spec.ingress.port"));
    cluster.apply(&tenant("b", &[]))?;
    expect_routed(cluster, &["a", "b"])?;
    cluster.apply(&tenant("a", &[]))?;
    cluster.expect("a", "authorizationpolicy/default", SOURCES, json!([INGRESS, "a"])).map(drop)
}

fn leaves_others_objects_alone(cluster: &Cluster) -> Result<()> {
    let foreign = |group: &str, kind: &str, namespace: &str, name: &str, spec: Value| {
        let (version, metadata) =
            (format!("{group}.istio.io/v1"), json!({"namespace": namespace, "name": name}));
        cluster.apply(
            &json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}),
        )?;
        cluster.get(namespace, kind, name)
    };
    let server =
        json!({"hosts": ["*"], "port": {"name": "web", "number": 8443, "protocol": "HTTPS"}});
    let gateway =
        foreign("networking", "Gateway", INGRESS, "company", json!({"servers": [server]}))?;
    cluster.kubectl(&["create", "namespace", "books"])?;
    let namespace = cluster.get("", "namespace", "books")?;
    let deny = json!({"action": "DENY", "rules": [{}]});
    let policy = foreign("security", "AuthorizationPolicy", "books", "default", deny)?;

    let ingress = json!({"ingress": {"gatewayRef": {"name": "company"}}});
    cluster.apply(&declared("TFRCluster", "main", ingress))?;
    cluster.apply(&tenant("books", &[]))?;
    let conflicts_with = |object: &str, other: &str| {
        retry("the conflict to be named", || {
            let status = cluster.expect("", object, REASON, json!("Conflict"))?["status"].take();
            ensure!(text(&status["conditions"][0]["message"]).contains(other), "{status}");
            Ok(())
        })
    };
    conflicts_with("tfrcluster/main", "Gateway istio-ingress/company")?;
    conflicts_with("tfrtenant/books", "namespace books")?;
    ensure!(cluster.get("", "namespace", "books")? == namespace);
    cluster.kubectl(&["label", "namespace/books", "selvedge.dev/tenant=books"])?;
    conflicts_with("tfrtenant/books", "AuthorizationPolicy books/default")?;
    ensure!(cluster.get("books", "authorizationpolicy", "default")? == policy);
    ensure!(cluster.get("books", "peerauthentication", "default")?.is_null());
    expect_routed(cluster, &["a", "b"])?;

    // Meanwhile the gateway that was there still works, and follows the tenants.
    cluster.kubectl(&["delete", "authorizationpolicy/default", "-n", "books"])?;
    expect_routed(cluster, &["a", "b", "books"])?;
    cluster.kubectl(&["delete", "tfrtenant", "books"])?;
    expect_routed(cluster, &["a", "b"])?;
    let routes = "virtualservice/cluster-routes";
    cluster.expect(INGRESS, routes, "/spec/gateways", json!(["default-gateway"]))?;
    ensure!(!cluster.get(INGRESS, "gateway", "default-gateway")?.is_null());
    ensure!(cluster.get(INGRESS, "gateway", "company")? == gateway);

    // The operator's writes rely on this to spare an object that it has not seen yet.
    let mut late = json!({"apiVersion": gateway["apiVersion"], "kind": "Gateway", "spec": {}});
    late["metadata"] = json!({"namespace": INGRESS, "name": "company", "resourceVersion": "1"});
    let apply = ["apply", "--server-side", "--force-conflicts", "-f", "-"];
    cluster.kubectl_with(&apply, &late.to_string())?.refused(&["has been modified"])?;
    cluster.kubectl(&["delete", "gateway/company", "-n", INGRESS]).map(drop)
}

fn follows_the_cluster_type(cluster: &Cluster) -> Result<()> {
    let (main, service) = (|spec| declared("TFRCluster", "main", spec), "service/selvedge-ingress");
    let ports = json!({"httpPort": 31080});
    cluster.apply(&main(json!({"clusterType": "docker-desktop", "nodePortConfig": ports})))?;
    cluster.expect(INGRESS, service, "/spec/ports/0/nodePort", json!(31080))?;

    let ingress = json!({
        "hosts": ["{tenant}.example.test"],
        "gatewayRef": {"name": "front", "selector": {"istio": "ingressgateway"}},
        "tls": {"secretName": "front-door"},
    });
    let balancer = json!({"clbId": "lb-12345678"});
    cluster.apply(&main(
        json!({"clusterType": "tke", "tkeClusterConfig": balancer, "ingress": ingress}),
    ))?;
    let live = cluster.expect(INGRESS, service, "/spec/type", json!("LoadBalancer"))?;
    ensure!(
        live["metadata"]["annotations"]["service.kubernetes.io/tke-existed-lbid"] == "lb-12345678"
    );
    ensure!(live["spec"]["selector"] == json!({"istio": "ingressgateway"}));
    cluster.expect(INGRESS, "gateway/front", "/spec/servers/1/hosts", json!(["*.example.test"]))?;
    cluster.expect(INGRESS, "gateway/default-gateway", "", Value::Null)?;
    let given =
        json!({"status": {"loadBalancer": {"ingress": [{"hostname": "clb.example.test"}]}}});
    cluster.patch(INGRESS, service, "status", given)?;
    cluster.expect("", "tfrcluster/main", "/status/address", json!("clb.example.test")).map(drop)
}

/// With the labels and the Service of the gateway that istioctl installs.
fn follows_the_gateways_pods(cluster: &Cluster) -> Result<()> {
    let main = cluster.expect("", "tfrcluster/main", REASON, json!("NoGatewayPods"))?;
    let message = text(&main["status"]["conditions"][0]["message"]);
    ensure!(message.ends_with(r#"Pods there have {"istio":"ingress"}"#), "{message}");
    add_gateway_pod(cluster, "ingressgateway")?;
    cluster.expect("", "tfrcluster/main", REASON, json!("Reconciled"))?;

    let port = |name, port, target| json!({"name": name, "port": port, "targetPort": target});
    let selector = json!({"istio": "ingressgateway"});
    cluster.apply(&json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"namespace": INGRESS, "name": "istio-ingressgateway"},
        "spec": {"selector": selector, "ports": [port("http2", 80, 8080), port("https", 443, 8443)]},
    }))?;
    let service = "service/selvedge-ingress";
    cluster.expect(INGRESS, service, "/spec/ports/1/targetPort", json!(8443))?;

    let balancer = json!({"clbId": "lb-12345678", "certificateSecret": "front"});
    let ingress = json!({"hosts": ["{tenant}.example.test"], "gatewayRef": {"selector": selector}});
    let spec = json!({"clusterType": "tke", "tkeClusterConfig": balancer, "ingress": ingress});
    cluster.apply(&declared("TFRCluster", "main", spec))?;
    let live = cluster.expect(INGRESS, service, "/spec/ports/1/targetPort", json!(8080))?;
    let ports: Value =
        items(&live["spec"]["ports"]).map(|p| json!([p["port"], p["targetPort"]])).collect();
    ensure!(ports == json!([[80, 8080], [443, 8080]]), "{ports}");
    let protocols = &live["metadata"]["annotations"]["service.cloud.tencent.com/specify-protocol"];
    let expected = json!({
        "80": {"protocol": ["HTTP"], "hosts": {"*.example.test": {}}},
        "443": {"protocol": ["HTTPS"], "hosts": {"*.example.test": {"tls": "front"}}},
    });
    ensure!(text(protocols).parse::<Value>()? == expected, "{protocols}");
    let opt_out = "experimental.istio.io/disable-gateway-port-translation";
    ensure!(live["metadata"]["labels"][opt_out] == "true");
    cluster.kubectl(&["delete", "service/istio-ingressgateway", "-n", INGRESS]).map(drop)
}

fn deletes_nothing_of_a_tenant(cluster: &Cluster) -> Result<()> {
    let kinds = "peerauthentication,authorizationpolicy,destinationrule";
    let held = || {
        Ok::<_, anyhow::Error>((
            cluster.get("a", kinds, "default")?,
            cluster.get("", "namespace", "a")?,
        ))
    };
    let before = held()?;
    cluster.kubectl(&["delete", "tfrtenant", "a"])?;
    expect_routed(cluster, &["b"])?;
    cluster.kubectl(&["delete", "tfrcluster", "main"])?;
    retry("the gateway's objects to go", || {
        let left =
            cluster.kubectl(&["get", "gateway,vs,envoyfilter,svc", "-n", INGRESS, "-oname"])?;
        ensure!(left.is_empty(), "{left}");
        Ok(())
    })?;
    ensure!(held()? == before && items(&before.0["items"]).count() == 3);
    // A garbage collector, which this cluster lacks, follows only owners.
    ensure!(!json!(before).to_string().contains("ownerReferences"));
    Ok(())
}

#[test]
#[ignore = "needs etcd, kube-apiserver, kubectl, helm and ISTIO_CRDS"]
fn five_hundred_tenants_converge_rest_and_outlast_the_api_server() -> Result<()> {
    let mut cluster = prepare()?;
    cluster.install_istio()?;
    let mut names: Vec<_> = (0..500).map(|number| format!("tenant-{number:03}")).collect();
    let mut objects: Vec<_> = names.iter().map(|name| tenant(name, &[])).collect();
    objects.push(declared("TFRCluster", "main", json!({"clusterType": "kind"})));
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
    cluster.kubectl_with(&["create", "--validate=false", "-f", "-"], &list)?.ok()?;

    let (operator, start) = (operator(&cluster)?, Instant::now());
    retry_within(Duration::from_secs(600), "the tenants to converge", || {
        ensure!(!operator.process.lines_with(&["TFRCluster", "Reconciled"]).is_empty(), "not yet");
        Ok(())
    })?;
    expect_routed(&cluster, &names)?;
    println!("500 tenants converged in {:.1?}", start.elapsed());
    let ready = cluster.kubectl(&["get", "tfrtenants", "--no-headers"])?;
    ensure!(ready.matches("Reconciled").count() == names.len(), "{ready}");
    cluster.expect_idleness()?;
    cluster.expect_nothing_was_forbidden()?;

    // Frozen, it cannot see what happens between the server's return and its own.
    cluster.kill_server();
    operator.process.wait_for_line(&["cannot watch"])?;
    operator.process.signal(Signal::STOP)?;
    cluster.start_server()?;
    let before = cluster.mark()?;
    cluster.kubectl(&["delete", "peerauthentication/default", "-n", &names[7], "--wait=false"])?;
    cluster.kubectl(&["delete", "tfrtenant", &names.remove(0), "--wait=false"])?;
    names.push("tenant-new".into());
    cluster.apply(&tenant("tenant-new", &[]))?;
    operator.process.signal(Signal::CONT)?;
    expect_routed(&cluster, &names)?;
    cluster.expect(
        "tenant-007",
        "peerauthentication/default",
        "/spec/mtls/mode",
        json!("STRICT"),
    )?;
    let is_patch = |r: &&Value| r["verb"] == "patch" && r["objectRef"]["resource"] != "leases";
    let patches = cluster.requests(before)?.iter().filter(is_patch).count();
    ensure!(patches <= 16, "it made {patches} writes for three changes");
    Ok(())
}
