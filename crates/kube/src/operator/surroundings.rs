//! Watching the pods and Services of the gateways' namespaces, and of no other.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use selvedge_model::tenancy::ClusterSpec;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::ingress::gateway_of;
use super::pods::Pods;
use crate::api::{Cluster, Kind, Mirror, SERVICE, Selector, Snapshot};

const POD: Kind = Kind { api_version: "v1", name: "Pod", plural: "pods", exclusive: &[] };
/// A new leader waits this long for its first lists, so that no status changes for want of them.
const FIRST_LIST: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(20);

pub struct Surroundings<'a> {
    cluster: &'a Cluster,
    wake: &'a Arc<Notify>,
    watches: BTreeMap<String, Watch>,
}

struct Watch {
    mirrors: [Mirror; 2],
    /// The pods and the Services. They outlast a broken watch.
    seen: Option<(Snapshot, Snapshot)>,
}

impl<'a> Surroundings<'a> {
    pub fn new(cluster: &'a Cluster, wake: &'a Arc<Notify>) -> Self {
        Self { cluster, wake, watches: BTreeMap::new() }
    }

    pub async fn look_at(&mut self, namespaces: &[&str]) {
        self.watches.retain(|namespace, _| namespaces.contains(&namespace.as_str()));
        for namespace in namespaces {
            let mut deadline = Instant::now();
            let watch = self.watches.entry((*namespace).into()).or_insert_with(|| {
                deadline += FIRST_LIST;
                let start =
                    |kind| Mirror::start(self.cluster, kind, namespace, Selector::All, self.wake);
                Watch { mirrors: [&POD, &SERVICE].map(start), seen: None }
            });
            while !watch.look() && Instant::now() < deadline {
                sleep(PAUSE).await;
            }
        }
    }

    /// Absent if they have never been listed.
    pub fn pods<'s>(&'s self, spec: &'s ClusterSpec) -> Option<Pods<'s>> {
        let (pods, services) = self.watches.get(&gateway_of(spec).namespace)?.seen.as_ref()?;
        Some(Pods::new(spec, pods.iter(), services.iter()))
    }
}

impl Watch {
    fn look(&mut self) -> bool {
        let [pods, services] = &self.mirrors;
        self.seen = pods.snapshot().zip(services.snapshot()).or(self.seen.take());
        self.seen.is_some()
    }
}
