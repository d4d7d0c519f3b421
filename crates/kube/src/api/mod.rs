//! Talking to the API server, with every object as plain JSON.

mod election;
mod kinds;
mod mirror;
mod writer;

use std::error::Error as _;
use std::time::Duration;

pub use kinds::*;
use kube::{Client, Config};
pub use mirror::{Mirror, Selector, Snapshot};
use serde_json::Value;
pub use writer::Writer;

/// How many requests a pass keeps in flight.
pub const CONCURRENCY: usize = 16;
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// The API server ends each watch after this long, and so says something at least this often.
const WATCH_SECONDS: u32 = 10;
/// A connection that is silent for longer has been lost on the way. This is below the watcher's own
/// limit, at which it would dial again and tell nobody.
const LONGEST_SILENCE: Duration = Duration::from_secs(14);

/// A connection to an API server, and the namespace that this program runs in.
#[derive(Clone)]
pub struct Cluster {
    client: Client,
    namespace: String,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot find a Kubernetes cluster; set KUBECONFIG, or run in a pod with a ServiceAccount: {0}"
)]
pub struct Error(String);

/// Why a request came to nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub message: String,
    /// The API server's status, if it answered.
    pub code: Option<u16>,
}

pub type Outcome<T = ()> = Result<T, Failure>;

impl Cluster {
    /// By the usual rules: `KUBECONFIG`, `~/.kube/config`, then the pod's ServiceAccount. Without
    /// `namespace`, it is the one that they name. Nothing is sent yet.
    pub async fn find(namespace: Option<String>) -> Result<Self, Error> {
        let mut config = Config::infer().await.map_err(|error| Error(error.to_string()))?;
        (config.read_timeout, config.reset_reader_on_write) = (Some(LONGEST_SILENCE), true);
        let client = Client::try_from(config).map_err(|error| Error(error.to_string()))?;
        let namespace = namespace.unwrap_or_else(|| client.default_namespace().into());
        Ok(Self { client, namespace })
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub(crate) fn client(&self) -> Client {
        self.client.clone()
    }
}

impl Failure {
    /// Whether the same request would be refused again.
    pub fn is_refusal(&self) -> bool {
        matches!(self.code, Some(400 | 403 | 404 | 409 | 413 | 422))
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        if let kube::Error::Api(status) = error {
            return Self { code: Some(status.code), message: status.message };
        }
        let root = std::iter::successors(error.source(), |cause| (*cause).source()).last();
        let cause = root.map_or_else(|| error.to_string(), ToString::to_string);
        Self { message: format!("the Kubernetes API server does not answer: {cause}"), code: None }
    }
}

pub async fn in_time<T>(request: impl Future<Output = kube::Result<T>>) -> Outcome<T> {
    let late = |_| Failure {
        message: format!("the Kubernetes API server did not answer in {REQUEST_TIMEOUT:?}"),
        code: None,
    };
    Ok(tokio::time::timeout(REQUEST_TIMEOUT, request).await.map_err(late)??)
}

/// A string in an object's metadata, or `""`.
pub fn meta<'a>(object: &'a Value, field: &str) -> &'a str {
    object["metadata"][field].as_str().unwrap_or_default()
}

pub fn is_being_deleted(object: &Value) -> bool {
    !meta(object, "deletionTimestamp").is_empty()
}

/// The IP address, or else the host name, that a LoadBalancer Service has been given.
pub fn balancer_address(service: &Value) -> Option<&str> {
    let ingress = &service["status"]["loadBalancer"]["ingress"][0];
    ingress["ip"].as_str().or(ingress["hostname"].as_str())
}
