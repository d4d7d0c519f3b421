//! Keeps the router supplied with a certificate, and says what goes wrong.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use jiff::{SignedDuration, Timestamp};
use selvedge_model::api::{Admission, ConnectRequest};
use selvedge_model::ids::Address;
use selvedge_model::status::{LinkState, RouterStatus};
use selvedge_router::Router;
use tokio::time::{Instant, timeout, timeout_at};

use super::setup::setup;
use crate::client::api::{Api, Refusal};
use crate::output::note;

/// The longest wait for the first link, and that after every hub has failed once.
const FIRST_LINK: Duration = Duration::from_secs(30);
const SECOND_TRIES: Duration = Duration::from_secs(3);
/// While something is wrong, the controller is asked again after this, then ever less often.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// The time of day is looked at this often, since no timer runs while a laptop sleeps.
const LOOK: Duration = Duration::from_secs(1);
const ANSWER: Duration = Duration::from_secs(20);

pub struct Session {
    pub router: Router,
    controller: String,
    request: ConnectRequest,
    listen: Option<SocketAddr>,
    admission: Admission,
    admitted_at: Timestamp,
    serial: u64,
}

/// Why there is no new certificate.
enum Setback {
    Final(anyhow::Error),
    Passing(anyhow::Error),
}

impl Session {
    /// Returns once a hub has taken the link.
    pub async fn begin(service: String, listen: Option<SocketAddr>) -> anyhow::Result<Self> {
        let request = ConnectRequest { service, instance: fastrand::u32(..) };
        let api = Api::from_environment()?;
        let admission = ask(&api, &request).await?;
        if listen.is_none() && !admission.protocol.is_tcp() {
            bail!(
                "{} is a UDP Service, and --stdio carries only TCP; use --listen",
                admission.service
            );
        }
        let router = Router::start(Default::default(), setup(&admission, 0, listen)).await?;
        let mut deadline = Instant::now() + FIRST_LINK;
        loop {
            let status = router.status().await;
            if is_linked(&status) {
                return Ok(Self {
                    router,
                    controller: api.url().into(),
                    request,
                    listen,
                    admission,
                    admitted_at: Timestamp::now(),
                    serial: 0,
                });
            } else if status.links.iter().all(|link| link.error.is_some()) {
                deadline = deadline.min(Instant::now() + SECOND_TRIES);
            }
            if timeout_at(deadline, router.changed()).await.is_err() {
                bail!("{}", no_hub(&status, &admission));
            }
        }
    }

    pub fn service(&self) -> &Address {
        &self.admission.service
    }

    pub fn is_udp(&self) -> bool {
        !self.admission.protocol.is_tcp()
    }

    /// Returns only when the controller says that this person may no longer connect.
    pub async fn keep_up(mut self) -> anyhow::Error {
        let (mut pause, mut said, mut was_cut_off) = (FIRST_PAUSE, None, false);
        let mut next_try = Instant::now() + pause;
        loop {
            let _ = timeout(LOOK, self.router.changed()).await;
            let status = self.router.status().await;
            let (is_stuck, age) =
                (is_stuck(&status), Timestamp::now().duration_since(self.admitted_at));
            // After a quarter of its life, so that it lasts through most of an outage of the controller.
            let is_due = age.abs() >= SignedDuration::from_secs(self.admission.seconds as i64) / 4;
            if let Some(error) =
                status.listeners.first().map(|it| it.error.clone()).filter(|it| *it != said)
            {
                error.iter().for_each(|cause| {
                    note(format!("a connection to {} failed: {cause}", self.service()))
                });
                said = error;
            }
            // Once for each outage that is more than a moment long.
            let is_cut_off = is_stuck && !is_linked(&status) && pause > FIRST_PAUSE;
            if is_cut_off && !was_cut_off {
                note(no_hub(&status, &self.admission));
            }
            was_cut_off = (was_cut_off || is_cut_off) && !is_linked(&status);
            if !is_stuck && !is_due {
                (pause, next_try) = (FIRST_PAUSE, Instant::now() + FIRST_PAUSE);
            } else if Instant::now() >= next_try {
                match self.renew().await {
                    Err(Setback::Final(error)) => return error,
                    Err(Setback::Passing(error)) if pause == FIRST_PAUSE && is_due => {
                        note(format!("cannot renew the certificate yet: {error:#}"))
                    }
                    Ok(()) if !is_stuck => pause = FIRST_PAUSE / 2,
                    _ => {}
                }
                pause = (pause * 2).min(LONGEST_PAUSE);
                next_try = Instant::now() + pause;
            }
        }
    }

    /// The login is read each time, so that a new one carries the open connections on.
    async fn renew(&mut self) -> Result<(), Setback> {
        let api = Api::from_environment().context("the login is gone").map_err(Setback::Final)?;
        let is_refusal = |it: &Refusal| [401, 403, 404].contains(&it.status.as_u16());
        let admission = ask(&api, &self.request).await.map_err(|error| {
            match error.downcast_ref().is_some_and(is_refusal) {
                true => Setback::Final(error),
                false => Setback::Passing(error),
            }
        })?;
        if (&admission.node, api.url()) != (&self.admission.node, &self.controller) {
            return Err(Setback::Final(anyhow!(
                "the login is now another user's, or another controller's"
            )));
        }
        self.serial += 1;
        let applied = self.router.apply(setup(&admission, self.serial, self.listen)).await;
        applied.map_err(|error| Setback::Passing(error.into()))?;
        (self.admission, self.admitted_at) = (admission, Timestamp::now());
        Ok(())
    }
}

pub async fn bound_port(router: &Router, listen: SocketAddr) -> anyhow::Result<u16> {
    let listener = router.status().await.listeners.pop().context("the router has stopped")?;
    match listener.bound {
        true => Ok(listener.port),
        false => {
            bail!("cannot listen on {listen} (--listen): {}", listener.error.unwrap_or_default())
        }
    }
}

async fn ask(api: &Api, request: &ConnectRequest) -> anyhow::Result<Admission> {
    let answer = timeout(ANSWER, api.post(&["connect"], request)).await;
    answer.map_err(|_| {
        anyhow!("the controller at {} did not answer within {} s", api.url(), ANSWER.as_secs())
    })?
}

fn is_linked(status: &RouterStatus) -> bool {
    status.links.iter().any(|link| link.state != LinkState::Down)
}

/// The Grants or the hubs may be others by now, and only the controller can say.
fn is_stuck(status: &RouterStatus) -> bool {
    let have_failed =
        status.links.iter().all(|link| link.state == LinkState::Down && link.error.is_some());
    have_failed || (is_linked(status) && status.listeners.iter().any(|listener| !listener.routed))
}

fn no_hub(status: &RouterStatus, admission: &Admission) -> String {
    let causes = admission.hubs.iter().map(|hub| {
        let link = status.links.iter().find(|link| link.connector.as_ref() == Some(&hub.name));
        let cause = link.and_then(|link| link.error.as_deref()).unwrap_or("it does not answer");
        format!("\n  {} at {}: {cause}", hub.name, crate::output::endpoint(&hub.host, hub.port))
    });
    format!(
        "cannot link to any hub; each must be reachable from here, and run this release:{}",
        String::from_iter(causes)
    )
}
