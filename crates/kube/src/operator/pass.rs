//! One look at everything that is declared, and the writes that it calls for.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use selvedge_model::tenancy::{ClusterSpec, GatewayRef, TenantSpec};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::declared::{self, Declared};
use super::health::{Health, Tally};
use super::ownership::{conflict, is_ours};
use super::pods::Pods;
use super::status::{Condition, Fault, Status};
use super::surroundings::Surroundings;
use super::{NAME, Options, Wanted, ingress, tenant};
use crate::api::{
    CLUSTER, CONCURRENCY, CRD, Cluster, Kind, Mirror, NAMESPACE, SERVICE, Selector, Snapshot,
    TENANT, VIRTUAL_SERVICE, Writer, balancer_address, in_time, is_being_deleted, meta,
};

/// Watches report every change, so this is only a safeguard.
const LONGEST_REST: Duration = Duration::from_secs(300);

struct Operator<'a> {
    options: &'a Options,
    namespace: &'a str,
    mirrors: Vec<Mirror>,
    writer: Writer,
    events: Recorder,
}

/// Never returns.
pub async fn repeat(cluster: &Cluster, options: &Options, health: &Health) {
    let term = health.lead();
    let wake = Arc::new(Notify::new());
    // Others' objects are watched too, wherever one could have a name that is wanted.
    let all = [&CLUSTER, &TENANT, &NAMESPACE].map(|kind| (kind, Selector::All));
    let policies = tenant::POLICIES.map(|kind| (kind, Selector::Name(tenant::POLICY_NAME)));
    let gateways = ingress::KINDS.map(|kind| {
        (kind, if *kind == SERVICE { Selector::Name(ingress::SERVICE_NAME) } else { Selector::All })
    });
    let names = [CLUSTER.crd_name(), TENANT.crd_name()];
    let crds = names.iter().map(|name| (&CRD, Selector::Name(name)));
    let watched = all.into_iter().chain(crds).chain(policies).chain(gateways);
    let reporter = Reporter { controller: NAME.into(), instance: std::env::var("HOSTNAME").ok() };
    let operator = Operator {
        options,
        namespace: cluster.namespace(),
        mirrors: watched
            .map(|(kind, only)| Mirror::start(cluster, kind, "", only, &wake))
            .collect(),
        writer: Writer::new(cluster, NAME),
        events: Recorder::new(cluster.client(), reporter),
    };
    let mut surroundings = Surroundings::new(cluster, &wake);
    loop {
        term.saw(operator.pass(&mut surroundings).await);
        for mirror in &operator.mirrors {
            mirror.catch_up().await;
        }
        operator.writer.rest(&wake, LONGEST_REST).await;
    }
}

impl Operator<'_> {
    /// Does nothing unless every watch is whole: a tenant that was not seen would lose its route.
    async fn pass(&self, surroundings: &mut Surroundings<'_>) -> Option<[Tally; 2]> {
        self.mirrors.iter().try_for_each(|mirror| mirror.snapshot().map(drop))?;
        let (cluster_objects, tenant_objects) = (self.served(&CLUSTER)?, self.served(&TENANT)?);
        let clusters = declared::clusters(&cluster_objects, &*self.crd(&CLUSTER)?);
        let specs = clusters.iter().filter_map(|cluster| cluster.spec.as_ref());
        let mut gateways: Vec<_> = specs.map(ingress::gateway_of).collect();
        let namespaces = gateways.iter().map(|gateway| gateway.namespace.as_str());
        let existing = namespaces.filter(|name| self.mirror(&NAMESPACE).get("", name).is_some());
        surroundings.look_at(&existing.collect::<Vec<_>>()).await;
        if gateways.is_empty() {
            gateways.push(GatewayRef::default());
        }
        let sources: Vec<_> = gateways.iter().map(|gateway| gateway.namespace.as_str()).collect();
        let taken = [&sources[..], &[self.namespace]].concat();
        let tenants = declared::tenants(&tenant_objects, &*self.crd(&TENANT)?, &taken);

        let isolated = self.isolated_already(&tenants)?;
        let settled = stream::iter(&tenants).map(|tenant| self.settle_tenant(tenant, &sources));
        let settled: Vec<_> = settled.buffered(CONCURRENCY).collect().await;
        let routed = tenants.iter().zip(settled.into_iter().zip(isolated));
        let routed = routed.filter(|(_, (now, before))| *now || *before);
        let routed: Vec<_> = routed.map(|(tenant, _)| tenant.name).collect();

        let (mut wanted, mut blocked) = (Vec::new(), Vec::new());
        for cluster in &clusters {
            let pods = cluster.spec.as_ref().and_then(|spec| surroundings.pods(spec));
            let objects = cluster.spec.iter().flat_map(|spec| {
                let service = pods.as_ref().and_then(|pods| ingress::service(spec, pods));
                ingress::objects(spec, &routed).into_iter().chain(service)
            });
            let objects: Vec<_> = objects.map(|object| owned_by(cluster.object, object)).collect();
            self.settle_cluster(cluster, &objects, pods.as_ref(), routed.len()).await;
            // Until its pods are known, its Service stays as it is.
            if self.conflict(&objects).is_some() || (cluster.spec.is_some() && pods.is_none()) {
                blocked.push(cluster.name);
            }
            wanted.extend(objects);
        }
        self.prune(&wanted, &blocked, &cluster_objects).await?;
        Some([tally(&CLUSTER, &clusters), tally(&TENANT, &tenants)])
    }

    /// A tenant is routed to only once its policies exist, and a failed update does not undo that.
    fn isolated_already(&self, tenants: &[Declared<'_, TenantSpec>]) -> Option<Vec<bool>> {
        let policies = tenant::POLICIES.iter().map(|kind| self.mirror(kind).snapshot());
        let policies: Vec<_> = policies.collect::<Option<_>>()?;
        let is_isolated = |tenant: &Declared<'_, TenantSpec>| {
            let has = |(kind, policies): (&Kind, &Snapshot)| {
                policies.get(tenant.name, tenant::POLICY_NAME).is_some_and(|it| is_ours(kind, it))
            };
            tenant.spec.is_some() && tenant::POLICIES.into_iter().zip(&policies).all(has)
        };
        Some(tenants.iter().map(is_isolated).collect())
    }

    /// Returns whether all of its objects are in place.
    async fn settle_tenant(&self, tenant: &Declared<'_, TenantSpec>, sources: &[&str]) -> bool {
        let (name, mut status) = (tenant.name, Status::default());
        let Some(spec) = &tenant.spec else {
            self.report(&TENANT, tenant, Ok(String::new()), status).await;
            return false;
        };
        let objects = tenant::objects(name, spec, sources, self.options);
        let written = self.write(name, &objects).await;
        let is_settled = written.is_ok();
        let mut message = format!("the namespace {name} and its policies are in place");
        if !spec.limits.is_unset() {
            message.push_str("; spec.limits has no effect on Kubernetes");
        }
        status.services = tenant::addresses(name);
        self.report(&TENANT, tenant, written.map(|()| message), status).await;
        is_settled
    }

    async fn settle_cluster(
        &self,
        cluster: &Declared<'_, ClusterSpec>,
        objects: &[Wanted],
        pods: Option<&Pods<'_>>,
        tenants: usize,
    ) {
        let Some(spec) = &cluster.spec else {
            return self.report(&CLUSTER, cluster, Ok(String::new()), Status::default()).await;
        };
        let GatewayRef { name, namespace, .. } = ingress::gateway_of(spec);
        let unseen = format!(
            "cannot list the pods and Services in {namespace}; add it to the chart's \
             operator.gatewayNamespaces, or see the operator's log"
        );
        let served = pods.map_or(Err(Fault::new("NoGatewayPods", unseen)), Pods::check);
        let written = self.write(&namespace, objects).await.and(served);
        let mut message = "the gateway's objects are in place".to_owned();
        for (field, is_set) in [
            ("agents", !spec.ingress.agents.is_empty()),
            ("cors", spec.ingress.cors.is_some()),
            ("tenantLimits", !spec.ingress.tenant_limits.is_unset()),
            ("accessLog", spec.ingress.access_log),
        ] {
            if is_set {
                message.push_str(&format!("; spec.ingress.{field} has no effect on Kubernetes"));
            }
        }
        let service = self.mirror(&SERVICE).get(&namespace, ingress::SERVICE_NAME);
        let service = service.filter(|service| is_ours(&SERVICE, service));
        let status = Status {
            gateway: Some(format!("{namespace}/{name}")),
            tenants: Some(tenants),
            address: service.as_deref().and_then(balancer_address).map(String::from),
            ..Status::default()
        };
        self.report(&CLUSTER, cluster, written.map(|()| message), status).await;
    }

    /// In order, up to the first failure. They all lie in `namespace`, or are it.
    async fn write(&self, namespace: &str, objects: &[Wanted]) -> Result<(), Fault> {
        let is_missing = |kind: &&Kind| self.mirror(kind).snapshot().is_some_and(|s| !s.is_served);
        let missing = objects.iter().map(|(kind, _)| *kind).filter(is_missing);
        let mut missing: Vec<_> = missing.map(|kind| kind.name).collect();
        missing.dedup();
        if !missing.is_empty() {
            let kinds = missing.join(", ");
            let message =
                format!("the cluster has no CRD for {kinds}; install Istio 1.24 or later");
            return Err(Fault::new("IstioNotInstalled", message));
        }
        match self.mirror(&NAMESPACE).get("", namespace) {
            Some(live) if is_being_deleted(&live) => {
                let message = format!("the namespace {namespace} is being deleted");
                return Err(Fault::new("NamespaceTerminating", message));
            }
            None if objects.iter().all(|(kind, _)| **kind != NAMESPACE) => {
                let message = format!(
                    "there is no namespace {namespace}; install Istio's ingress gateway there, or \
                     set spec.ingress.gatewayRef.namespace"
                );
                return Err(Fault::new("NamespaceMissing", message));
            }
            _ => {}
        }
        let blocked = self.conflict(objects);
        for (kind, object) in objects {
            let live = self.live(kind, object);
            let is_own = live.as_ref().is_some_and(|live| is_ours(kind, live));
            // In a conflict nothing new is made, and no route is hung on another's Gateway. What
            // exists still follows the spec, which may withdraw access.
            if blocked.is_some() && (!is_own || **kind == VIRTUAL_SERVICE) {
                continue;
            }
            if let Some(live) = live.as_ref().filter(|_| !is_own) {
                return Err(conflict(kind, live));
            }
            let applied = self.writer.apply_over(self.mirror(kind), object.clone(), live).await;
            applied.map_err(|failure| Fault::new("ApplyFailed", failure.message))?;
        }
        blocked.map_or(Ok(()), Err)
    }

    /// The first of the objects whose name another's has.
    fn conflict(&self, objects: &[Wanted]) -> Option<Fault> {
        objects.iter().find_map(|(kind, object)| {
            let live = self.live(kind, object)?;
            (!is_ours(kind, &live)).then(|| conflict(kind, &live))
        })
    }

    fn live(&self, kind: &Kind, object: &Value) -> Option<Arc<Value>> {
        self.mirror(kind).get(meta(object, "namespace"), meta(object, "name"))
    }

    /// A fault in the object itself takes the place of `verdict`.
    async fn report<Spec: Serialize>(
        &self,
        kind: &Kind,
        declared: &Declared<'_, Spec>,
        verdict: Result<String, Fault>,
        details: Status,
    ) {
        let generation = declared.object["metadata"]["generation"].as_i64().unwrap_or_default();
        let verdict = declared.fault.clone().map_or(verdict, Err);
        let (is_ready, earlier) = (verdict.is_ok(), declared.status.conditions.first());
        let ready = Condition::ready(verdict, generation, earlier, Timestamp::now());
        let status = Status {
            observed_generation: generation,
            conditions: vec![ready.clone()],
            accepted_spec: declared.accepted_spec(),
            ..details
        };
        let written =
            self.writer.set_status(self.mirror(kind), declared.object, json!(status)).await;
        let is_news = earlier.is_none_or(|earlier| {
            earlier.reason != ready.reason || earlier.observed_generation != generation
        });
        if written != Ok(true) || !is_news {
            return;
        }
        let Condition { reason, message, .. } = ready;
        tracing::info!(kind = kind.name, name = declared.name, reason, "{message}");
        let event = Event {
            type_: if is_ready { EventType::Normal } else { EventType::Warning },
            reason,
            note: Some(message),
            action: "Reconcile".into(),
            secondary: None,
        };
        let about = ObjectReference {
            api_version: Some(kind.api_version.into()),
            kind: Some(kind.name.into()),
            name: Some(declared.name.into()),
            uid: Some(meta(declared.object, "uid").into()),
            // The recorder counts events about one version as repeats, and keeps the first's note.
            resource_version: Some(meta(declared.object, "resourceVersion").into()),
            ..ObjectReference::default()
        };
        if let Err(error) = in_time(self.events.publish(&event, &about)).await {
            tracing::warn!(%error, "cannot record an event");
        }
    }

    /// Deletes what a `TFRCluster` once called for. What `--cascade=orphan` sets free stays,
    /// and so does the working gateway of one that is `blocked`.
    async fn prune(&self, wanted: &[Wanted], blocked: &[&str], clusters: &Snapshot) -> Option<()> {
        for kind in ingress::KINDS.into_iter().rev() {
            let mirror = self.mirror(kind);
            for live in mirror.snapshot()?.iter().filter(|live| !is_being_deleted(live)) {
                let is_it = |(of, object): &Wanted| {
                    *of == kind
                        && ["namespace", "name"].iter().all(|f| meta(object, f) == meta(live, f))
                };
                let owner = &live["metadata"]["ownerReferences"][0];
                let holder = clusters.get("", owner["name"].as_str().unwrap_or_default());
                if owner["kind"] == CLUSTER.name
                    && is_ours(kind, live)
                    && !blocked.iter().any(|name| owner["name"] == *name)
                    && !holder.is_some_and(|holder| is_being_deleted(holder))
                    && !wanted.iter().any(is_it)
                {
                    // The writer logs a failure, and it is tried again.
                    let _ = self.writer.delete(mirror, live).await;
                }
            }
        }
        Some(())
    }

    fn crd(&self, kind: &Kind) -> Option<Arc<Value>> {
        self.mirrors.iter().filter(|it| *it.kind == CRD).find_map(|it| it.get("", &kind.crd_name()))
    }

    fn served(&self, kind: &Kind) -> Option<Snapshot> {
        self.mirror(kind).snapshot().filter(|snapshot| snapshot.is_served)
    }

    fn mirror(&self, kind: &Kind) -> &Mirror {
        self.mirrors.iter().find(|mirror| mirror.kind == kind).expect("every kind is watched")
    }
}

/// By the status as it was before this pass. Writing a new one brings another pass.
fn tally<Spec>(kind: &Kind, objects: &[Declared<'_, Spec>]) -> Tally {
    let conditions = objects.iter().filter_map(|object| object.status.conditions.first());
    let ready = conditions.filter(|condition| condition.status == "True").count();
    Tally { kind: kind.name, ready, unready: objects.len() - ready }
}

fn owned_by(cluster: &Value, (kind, mut object): Wanted) -> Wanted {
    object["metadata"]["ownerReferences"] = json!([{
        "apiVersion": CLUSTER.api_version,
        "kind": CLUSTER.name,
        "name": meta(cluster, "name"),
        "uid": meta(cluster, "uid"),
        "controller": true,
    }]);
    (kind, object)
}
