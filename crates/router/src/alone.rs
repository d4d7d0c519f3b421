//! A router that runs with no agent, on files.

use std::fs::File;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use selvedge_handover::{Failure, Handovers, Received, Successor};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{error, info};

use crate::files::{Files, keep_last, problem};
use crate::health_ports::HealthPorts;
use crate::metrics::WithCertificates;
use crate::setup::{Error, Options};
use crate::status_file::Pen;
use crate::{Batch, Router, Standby, status_file};

pub struct Alone {
    pub config: PathBuf,
    /// Without it, a `policy.json` beside the config applies from when it is first seen.
    pub policy: Option<PathBuf>,
    /// A file that follows the router's status.
    pub status: Option<PathBuf>,
    pub metrics: Option<SocketAddr>,
    pub options: Options,
    /// How long open connections may run on once the router is told to stop.
    pub drain: Duration,
}

/// What a successor is told before the pause; it reads the files for itself. A later release reads
/// this: add only fields that have a default, or raise the handover's format.
#[derive(Serialize, Deserialize)]
struct Offer {
    /// A policy that has gone missing must not open the successor to all.
    policy: Option<PathBuf>,
}

/// Runs until `stop` or a handover, and follows the files as they change.
pub async fn run_alone(
    alone: Alone,
    stop: &CancellationToken,
    mut handovers: Handovers,
) -> Result<(), Error> {
    let Alone { config, mut policy, status, metrics, options, drain } = alone;
    let (predecessor, mut lock) = (handovers.predecessor.take(), None);
    if let Some(predecessor) = &predecessor {
        let Received { state, mut descriptors, .. } = predecessor.offer::<Offer>()?;
        (policy, lock) = (state.policy, descriptors.pop().map(File::from));
    }
    let mut files = Files::new(config, policy);
    let mut setup = files.read_all()?;
    if let (Some(path), None) = (&status, &lock) {
        lock = Some(status_file::claim(path).await.map_err(|error| problem(path, error))?);
    }
    let record = options.record.clone();
    let _logging = AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            let Batch { sightings, dropped } = record.next().await;
            selvedge_monitor::log_connections(sightings.iter().map(|it| &it.connection), dropped);
        }
    }));
    let standby = Standby::new(options, setup.clone()).await?;
    let _watched = match metrics {
        Some(at) => {
            Some(selvedge_monitor::serve(at, WithCertificates(standby.router().clone())).await?)
        }
        None => None,
    };
    let mut health = HealthPorts::default();
    health.apply(&files.health, standby.router());
    let router = standby.run(predecessor).await?;
    let (handover_error, errors) = watch::channel(None);
    let pen = Pen::default();
    let _reporting = status.map(|path| {
        let (router, pen) = (router.clone(), pen.clone());
        let reporting = async move { status_file::keep_current(&path, &router, pen, errors).await };
        AbortOnDropHandle::new(tokio::spawn(reporting))
    });
    selvedge_handover::notify_ready();

    loop {
        tokio::select! {
            () = stop.cancelled() => break,
            () = files.changed() => {
                files.update(&mut setup);
                let applied = router.apply(setup.clone()).await;
                applied.map_or_else(keep_last, |()| info!("changed files are in force"));
                health.apply(&files.health, &router);
            }
            successor = handovers.next() => {
                let offer = Offer { policy: files.policy.clone() };
                let outcome = hand_over(&router, successor, &offer, lock.as_ref(), &pen).await;
                let Err(failure) = outcome else { return Ok(()) };
                error!("{failure}");
                handover_error.send_replace(Some(failure.to_string()));
            }
        }
    }
    router.drain(drain).await;
    Ok(())
}

async fn hand_over(
    router: &Router,
    successor: Result<Successor, Failure>,
    offer: &Offer,
    lock: Option<&File>,
    pen: &Pen,
) -> Result<(), Failure> {
    let lock = lock.map(File::try_clone).transpose();
    let lock = lock.map_err(|error| Failure(format!("cannot pass on the status file: {error}")))?;
    let successor = successor?.offer(offer, lock.into_iter().map(File::into).collect()).await?;
    let pen = pen.take().await?;
    router.hand_over(successor).await?;
    // The file is the successor's for good.
    std::mem::forget(pen);
    Ok(())
}
