//! The kinds of object that are read or written.

use kube::Api;
use kube::api::{ApiResource, DynamicObject};
use selvedge_model::tenancy::API_VERSION;
use serde_json::{Value, json};

use super::Cluster;

#[derive(Debug, PartialEq, Eq)]
pub struct Kind {
    pub api_version: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
    /// The parts, as JSON pointers, to which nobody else may add. Server-side apply would leave
    /// such an addition, and a mere `selector` takes a policy off most of its namespace.
    pub exclusive: &'static [&'static str],
}

const NETWORKING: &str = "networking.istio.io/v1";
const SECURITY: &str = "security.istio.io/v1";

pub const TENANT: Kind = plain(API_VERSION, "TFRTenant", "tfrtenants");
pub const CLUSTER: Kind = plain(API_VERSION, "TFRCluster", "tfrclusters");
pub const CRD: Kind =
    plain("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
pub const NAMESPACE: Kind = plain("v1", "Namespace", "namespaces");
pub const CONFIG_MAP: Kind = plain("v1", "ConfigMap", "configmaps");
pub const SECRET: Kind = plain("v1", "Secret", "secrets");
pub const SERVICE_ACCOUNT: Kind = plain("v1", "ServiceAccount", "serviceaccounts");
pub const NETWORK_POLICY: Kind = plain("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies");
pub const SERVICE: Kind =
    Kind { exclusive: &["/spec/selector", "/spec/ports"], ..plain("v1", "Service", "services") };
pub const GATEWAY: Kind = istio(NETWORKING, "Gateway", "gateways");
pub const VIRTUAL_SERVICE: Kind = istio(NETWORKING, "VirtualService", "virtualservices");
pub const DESTINATION_RULE: Kind = istio(NETWORKING, "DestinationRule", "destinationrules");
pub const ENVOY_FILTER: Kind = istio("networking.istio.io/v1alpha3", "EnvoyFilter", "envoyfilters");
pub const PEER_AUTHENTICATION: Kind = istio(SECURITY, "PeerAuthentication", "peerauthentications");
pub const AUTHORIZATION_POLICY: Kind =
    istio(SECURITY, "AuthorizationPolicy", "authorizationpolicies");

const fn plain(api_version: &'static str, name: &'static str, plural: &'static str) -> Kind {
    Kind { api_version, name, plural, exclusive: &[] }
}

const fn istio(api_version: &'static str, name: &'static str, plural: &'static str) -> Kind {
    Kind { api_version, name, plural, exclusive: &["/spec"] }
}

impl Kind {
    /// The group, which is empty for Kubernetes' own kinds, and the version.
    pub fn group_and_version(&self) -> (&'static str, &'static str) {
        self.api_version.split_once('/').unwrap_or(("", self.api_version))
    }

    pub fn crd_name(&self) -> String {
        format!("{}.{}", self.plural, self.group_and_version().0)
    }

    /// An empty `namespace` is that of a cluster-scoped object.
    pub fn object(&self, namespace: &str, name: &str, labels: Value) -> Value {
        let mut metadata = json!({"name": name, "labels": labels});
        if !namespace.is_empty() {
            metadata["namespace"] = namespace.into();
        }
        json!({"apiVersion": self.api_version, "kind": self.name, "metadata": metadata})
    }

    /// An empty `namespace` means the whole cluster.
    pub fn api(&self, cluster: &Cluster, namespace: &str) -> Api<DynamicObject> {
        let (group, version) = self.group_and_version();
        let resource = ApiResource {
            group: group.into(),
            version: version.into(),
            api_version: self.api_version.into(),
            kind: self.name.into(),
            plural: self.plural.into(),
        };
        match namespace {
            "" => Api::all_with(cluster.client(), &resource),
            _ => Api::namespaced_with(cluster.client(), namespace, &resource),
        }
    }
}
