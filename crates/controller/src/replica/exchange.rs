//! The batches that replicas send each other: a line of JSON about the sender, then one for each
//! message. A batch goes out after every write, and every second as a sign of life.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use selvedge_model::node_plan::PlanVersion;
use selvedge_store::Channel;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::api::app::App;
use crate::core::peers::PeerId;
use crate::health::message::Message;

const BEAT: Duration = Duration::from_secs(1);
/// Lets a busy replica's messages gather.
const GAP: Duration = Duration::from_millis(20);
const RETRY: Duration = Duration::from_millis(500);
/// A batch is closed once it has passed this size.
const BATCH_BYTES: usize = 256 << 10;

/// Replicas of different releases meet during an upgrade, so fields may only be added.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Heading {
    from: PeerId,
    sequence: u64,
    /// In milliseconds.
    uptime: u64,
    version: PlanVersion,
    setup: String,
    /// The sender is new or has missed something: all are to say again what their nodes told them.
    wants_everything: bool,
    leaving: bool,
}

pub async fn send(app: &Arc<App>, channel: &Channel) -> Infallible {
    let mut changes = app.ledger.changes();
    loop {
        // The others notice the gap that a failure leaves, and the freshness loop logs its cause.
        let sent = channel.send(next_batch(app, false)).await;
        sleep(if sent.is_ok() { GAP } else { RETRY }).await;
        tokio::select! {
            () = app.peers.has_mail.notified() => {}
            _ = changes.changed() => {}
            () = sleep(BEAT) => {}
        }
    }
}

/// Spares the others the wait for this replica to fall silent.
pub async fn take_leave(app: &Arc<App>, channel: &Channel) {
    let _ = timeout(BEAT, channel.send(next_batch(app, true))).await;
}

pub async fn listen(app: &Arc<App>, channel: &Channel) -> Infallible {
    let mut is_logged = false;
    loop {
        let Err(error): Result<Infallible, selvedge_store::Error> = async {
            let mut listener = channel.listen().await?;
            ask_for_everything(app);
            loop {
                receive(app, &listener.next().await?).await;
                if std::mem::take(&mut is_logged) {
                    tracing::info!("listening to other replicas again");
                }
            }
        }
        .await;
        if !std::mem::replace(&mut is_logged, true) {
            tracing::warn!(%error, "cannot listen to other replicas; trying again");
        }
        sleep(RETRY).await;
    }
}

fn ask_for_everything(app: &App) {
    app.peers.lock().wants_everything = true;
    app.peers.has_mail.notify_one();
}

fn next_batch(app: &App, leaving: bool) -> Vec<u8> {
    let peers = &app.peers;
    let mut lines = String::new();
    while lines.len() < BATCH_BYTES {
        let mut outbox = peers.lock();
        if let Some(json) = outbox.messages.pop_front() {
            outbox.waiting_bytes -= json.len();
            lines.extend([&json, "\n"]);
        } else if let Some(node) = outbox.sightings.pop_front() {
            outbox.queued.remove(&node);
            drop(outbox);
            let sighting = app.presence.sighting(node).map(Message::Sighting);
            if let Some(json) = sighting.and_then(|message| serde_json::to_string(&message).ok()) {
                lines.extend([&json, "\n"]);
            }
        } else {
            break;
        }
    }
    if lines.len() >= BATCH_BYTES {
        peers.has_mail.notify_one();
    }
    let mut outbox = peers.lock();
    outbox.sequence += 1;
    let heading = Heading {
        from: peers.id,
        sequence: outbox.sequence,
        uptime: app.started.elapsed().as_millis().try_into().unwrap_or(u64::MAX),
        // Read last, so that it is no older than the state in which any of the messages arose.
        version: app.state().version,
        setup: peers.setup.clone(),
        wants_everything: std::mem::take(&mut outbox.wants_everything),
        leaving,
    };
    format!("{}\n{lines}", serde_json::json!(heading)).into_bytes()
}

async fn receive(app: &Arc<App>, batch: &[u8]) {
    let mut lines = batch.split(|&byte| byte == b'\n');
    let heading = lines.next().and_then(|line| serde_json::from_slice::<Heading>(line).ok());
    let Some(Heading { from, sequence, uptime, version, setup, wants_everything, leaving }) =
        heading
    else {
        return;
    };
    if from == app.peers.id {
        let silent = app.peers.lock().roster.hear_self(uptime);
        return silent.into_iter().for_each(|peer| part_with(app, peer));
    }
    // This is how a write elsewhere reaches the nodes that wait here. It also comes before the
    // messages, which may be about a node that has only just joined.
    let is_current = version <= app.state().version || app.ledger.catch_up().await.is_ok();

    let differs = setup != app.peers.setup;
    let previous = app.peers.lock().roster.hear(from, sequence, differs);
    if previous.is_none() {
        tracing::info!(replica = ?from, "another replica is running");
        if differs {
            let here = &app.peers.setup;
            tracing::warn!(
                "a replica has {setup}, and this one {here}; plans may differ until all agree"
            );
        }
    }
    if previous.is_none_or(|previous| previous + 1 != sequence) || !is_current {
        ask_for_everything(app);
    }
    if wants_everything {
        app.presence.share_everything();
    }
    // A message that only a newer release knows is passed over.
    for message in lines.filter_map(|line| serde_json::from_slice(line).ok()) {
        act_on(app, from, message);
    }
    if leaving {
        part_with(app, from);
    }
}

fn part_with(app: &App, peer: PeerId) {
    tracing::info!(replica = ?peer, "another replica has stopped");
    app.presence.forget_peer(peer);
    // It may have sent nodes other plans than this one would, under the same versions.
    if app.peers.lock().roster.remove(peer) {
        app.ledger.ask_for_epoch();
    }
}

/// Must not block: the messages behind this one wait for it.
fn act_on(app: &Arc<App>, from: PeerId, message: Message) {
    match message {
        Message::FailedLogin(attempt) => app.passwords.count_failure(&attempt),
        // Past the limit, the replica that was asked hears nothing, and says so.
        Message::Trace(order) => drop(app.traces.hold_order(order, None)),
        Message::Traced(answer) => drop(app.traces.settle(&answer.node, &answer.id, &answer.probe)),
        Message::Operate(order) => drop(app.operations.orders.hold_order(order, None)),
        Message::Operated { node, id, reply } => {
            app.operations.orders.settle(&node, &id, &reply);
        }
        Message::Sighting(sighting) => {
            if app.state().fleet.agent(&sighting.node).is_some() {
                app.presence.take_in(from, sighting);
            }
        }
    }
}
