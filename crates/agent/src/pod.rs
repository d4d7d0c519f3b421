//! A hub in a Kubernetes pod. It is given its identity, since a pod that is replaced keeps nothing.

use std::convert::Infallible;
use std::future::pending;
use std::path::Path;
use std::time::Duration;

use selvedge_model::api::GivenIdentity;
use selvedge_model::status::RouterStatus;
use tokio::time::{sleep, timeout};

use crate::Error;
use crate::backoff::Backoff;
use crate::client::Client;
use crate::directory::Directory;
use crate::identity::Identity;
use crate::pins::Pins;
use crate::vitals::Vitals;

const LOOK: Duration = Duration::from_millis(500);
/// Some node may never link, as behind a firewall that knows only the other hub.
const LONGEST_HOLD: Duration = Duration::from_secs(60);

/// Waits for the file. The stored plan stays only if it was had with the same key.
pub async fn identity(directory: &Directory, file: &Path) -> Result<Identity, Error> {
    let mut backoff = Backoff::default();
    let GivenIdentity { node, controller, ca_fingerprint, private_key } = loop {
        match read(file).await {
            Ok(given) => break given,
            Err(cause) => {
                backoff
                    .failed(format!("cannot read the identity {}: {cause}", file.display()))
                    .await
            }
        }
    };
    let stored = directory.identity().ok().flatten();
    let stored = stored.filter(|stored| stored.private_key == private_key);
    if stored.is_none() {
        directory.forget_plan()?;
    }
    // The roots that were learned earlier would displace the new one.
    if stored.is_none_or(|stored| stored.ca_fingerprint != ca_fingerprint) {
        directory.keep_authorities(&[])?;
    }
    let (entrances, invite) = Default::default();
    let identity = Identity { node, controller, entrances, ca_fingerprint, private_key, invite };
    directory.keep_identity(&identity)?;
    Ok(identity)
}

/// Resolves when the file has another key. A controller with a new database has another root too,
/// and so cannot dismiss the node. Another URL or root counts only while the controller does not
/// answer: a hub that is in touch has no need to drop its links.
pub async fn replaced(file: Option<&Path>, identity: &Identity, pins: &Pins, vitals: &Vitals) {
    let Some(file) = file else { return pending().await };
    let is_replaced = |given: GivenIdentity| {
        let has_new_root = given.ca_fingerprint != identity.ca_fingerprint
            && !given.ca_fingerprint.is_some_and(|root| pins.contains(&root));
        let has_moved = has_new_root || given.controller != identity.controller;
        given.private_key != identity.private_key || (has_moved && !vitals.is_in_touch())
    };
    while !read(file).await.is_ok_and(is_replaced) {
        sleep(LOOK).await;
    }
}

/// Keeps a new pod from being ready until the nodes have linked to it. A rollout or an eviction
/// would otherwise take the other hub while their streams have no second path.
pub async fn hold_until_linked(client: &Client, vitals: &Vitals) -> Infallible {
    if vitals.hold().is_some() {
        while vitals.status().await.applied.is_none() {
            sleep(LOOK).await;
        }
        let linking = async {
            while let Some(reason) = lacking(client, vitals).await {
                vitals.set_hold(Some(reason));
                sleep(LOOK).await;
            }
        };
        if timeout(LONGEST_HOLD, linking).await.is_err() {
            let reason = vitals.hold().unwrap_or_default();
            tracing::warn!("ready after {} s, though {reason}", LONGEST_HOLD.as_secs());
        }
        vitals.set_hold(None);
    }
    pending().await
}

async fn lacking(client: &Client, vitals: &Vitals) -> Option<String> {
    let awaited = match client.awaited_links().await {
        Ok(awaited) => awaited,
        Err(fault) => return Some(fault.to_string()),
    };
    let RouterStatus { links, unlisted_links, .. } =
        vitals.status().await.router.unwrap_or_default();
    let linked = links.iter().filter(|it| it.connector.is_none()).count() as u64 + unlisted_links;
    (linked < awaited).then(|| format!("only {linked} of {awaited} nodes have linked"))
}

async fn read(file: &Path) -> Result<GivenIdentity, String> {
    let text = tokio::fs::read(file).await.map_err(|cause| cause.to_string())?;
    // The parser's own message may quote the key.
    serde_json::from_slice(&text).map_err(|_| "it is not one that a controller wrote".into())
}
