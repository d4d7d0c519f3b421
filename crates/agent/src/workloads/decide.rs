//! The next step for one workload, from what is wanted, what the engine has and what went before.
//!
//! A new release is created while the old one runs, and started once that has stopped: two never run
//! at once. The old container is kept until the new one is steady, and is started again if that fails.

#[cfg(test)]
mod tests;

use std::net::Ipv4Addr;
use std::time::Instant;

use selvedge_model::workload::{ReleaseState, WorkloadState, WorkloadStatus};

use super::health::Checked;
use super::releases::{Rejection, Releases};
use super::run::{Backoff, Run};

/// How often a new release may exit, or fail to start, before the old one is put back.
const TRIES: u32 = 3;
/// With nothing to put back, the failures in a row after which nobody need wait for it. Until then,
/// what it depends on may be starting too.
const PATIENCE: u32 = 5;

/// A container that carries this node's label.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Found {
    pub id: String,
    pub workload: String,
    pub digest: String,
    pub rebuild: u64,
    pub running: bool,
    pub checked: Option<Checked>,
    /// The engine will never start it again.
    pub dead: bool,
    pub exit_code: i64,
    pub out_of_memory: bool,
    pub start_time: Option<i64>,
    pub address: Option<Ipv4Addr>,
    /// The name of each volume, after its path in the container.
    pub volumes: Vec<(String, String)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Goal {
    #[default]
    Absent,
    Stopped,
    Running {
        digest: String,
        rebuild: u64,
    },
    /// No container can be made of it, for this reason. An earlier one is left as it is.
    Impossible(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Makes sure of the image; with `again`, pulls it even if the node has it.
    Fetch {
        again: bool,
    },
    Create,
    Start(String),
    Stop(String),
    Remove(String),
}

/// What the agent remembers of its attempts at one goal. Only `releases` outlives the agent.
#[derive(Debug, Default)]
pub struct Attempts {
    /// Absent for a workload that is never rolled back.
    pub releases: Option<Releases>,
    /// A hash of the files that the workload mounts.
    pub files: String,
    goal: Goal,
    has_image: bool,
    /// For every step but a start.
    backoff: Backoff,
    run: Run,
    is_restarting: bool,
}

/// The part that each of a workload's containers plays, while the goal is to run.
#[derive(Default)]
struct Parts<'a> {
    /// That of the declared release.
    current: Option<&'a Found>,
    fallback: Option<&'a Found>,
    /// Whichever of the two should be running.
    serving: Option<&'a Found>,
    /// Any other that runs.
    rival: Option<&'a Found>,
    /// Any that is neither current nor the fallback.
    surplus: Option<&'a Found>,
}

impl Attempts {
    pub fn new(releases: Option<Releases>) -> Self {
        Self { releases, ..Self::default() }
    }

    /// A new goal starts afresh, with no pause. Returns whether it is new.
    pub fn aim_at(&mut self, goal: Goal) -> bool {
        let is_new = self.goal != goal;
        if is_new {
            *self = Self { goal, ..Self::new(self.releases.take()) };
        }
        is_new
    }

    /// Stops and starts the declared release. One that was rolled back gets another try.
    pub fn restart(&mut self) {
        self.releases.iter_mut().for_each(|it| it.rejected = None);
        self.backoff.end_pause();
        self.is_restarting = true;
    }

    /// Call only while no step is under way. Returns news for the log.
    pub fn observe(&mut self, found: &[Found], now: Instant) -> Option<String> {
        let Goal::Running { digest, .. } = self.goal.clone() else { return None };
        self.releases.iter_mut().for_each(|it| it.update(&digest, &self.files, found));
        let Parts { current, serving, rival, surplus, .. } = self.parts(found);
        if current.is_some() && rival.or(surplus).is_none() && !self.is_restarting {
            self.backoff = Backoff::default();
        }
        if self.is_restarting || serving.is_none() {
            self.run = Run::default();
            self.is_restarting &= current.is_some_and(|it| it.running);
        }
        let exit = self.run.observe(serving.filter(|_| !self.is_restarting)?, now);
        let exit = exit.map(|reason| format!("{reason}; it will be started again"));
        let fallback = self.parts(found).fallback;
        let Some(releases) = self.releases.as_mut().filter(|_| serving == current) else {
            return exit;
        };
        // One that crashes late must not displace a good one as the release to go back to.
        if self.run.is_steady || (self.run.is_ready() && fallback.is_none()) {
            releases.unproven.remove(&digest);
        }
        let crash = self.run.backoff.error.clone().filter(|_| self.run.setbacks >= TRIES);
        let (Some(reason), Some(fallback)) = (self.run.fault.clone().or(crash), fallback) else {
            return exit;
        };
        let news = format!("{reason}; putting the previous release back");
        releases.reject(Rejection { digest, files: self.files.clone(), reason });
        self.run.observe(fallback, now);
        Some(news)
    }

    pub fn next_step(&self, found: &[Found], now: Instant) -> Option<Step> {
        let Parts { current, serving, rival, surplus, .. } = self.parts(found);
        let may_start = rival.is_none() && self.run.backoff.paused_until(now).is_none();
        if let Some(idle) = serving.filter(|it| !it.running && may_start) {
            return Some(Step::Start(idle.id.clone()));
        } else if self.backoff.paused_until(now).is_some() {
            return None;
        }
        let stop = |container: &Found| Step::Stop(container.id.clone());
        let remove = |container: &Found| Step::Remove(container.id.clone());
        match &self.goal {
            Goal::Impossible(_) => None,
            Goal::Absent => found.first().map(remove),
            Goal::Stopped => found.iter().find(|it| it.running).map(stop),
            Goal::Running { rebuild, .. } => {
                let is_missing = current.is_none() && self.rejection().is_none();
                let again = *rebuild > 0 && found.iter().all(|it| it.rebuild != *rebuild);
                (rival.or(current.filter(|_| self.is_restarting)).map(stop))
                    // Whatever runs now runs on until its successor's image is here.
                    .or((is_missing && !self.has_image).then_some(Step::Fetch { again }))
                    .or(surplus.map(remove))
                    .or(is_missing.then_some(Step::Create))
            }
        }
    }

    /// Returns the error if it differs from the last one, and so is worth logging.
    pub fn finished(
        &mut self,
        step: &Step,
        outcome: Result<(), String>,
        now: Instant,
    ) -> Option<String> {
        match (step, outcome) {
            (Step::Start(_), Err(error)) => return self.run.fail(error, now),
            (_, Err(error)) => {
                self.has_image = false;
                return self.backoff.fail(error, now);
            }
            (Step::Fetch { .. }, Ok(())) => self.has_image = true,
            (Step::Start(_), Ok(())) => self.run.started(now),
            (Step::Stop(_), Ok(())) if self.goal != Goal::Stopped => {}
            (Step::Create | Step::Stop(_), Ok(())) => self.backoff = Backoff::default(),
            (Step::Remove(_), Ok(())) => {}
        }
        None
    }

    /// When time alone may have changed something.
    pub fn next_look(&self, now: Instant) -> Option<Instant> {
        self.backoff.paused_until(now).into_iter().chain(self.run.next_look(now)).min()
    }

    /// For when the cause of the failures may have gone, as with a new password.
    pub fn end_pause(&mut self) {
        self.backoff.end_pause();
    }

    pub fn status(&self, id: &str, found: &[Found], doing: Option<&Step>) -> WorkloadStatus {
        let Parts { current, serving, .. } = self.parts(found);
        let latest = found.iter().max_by_key(|it| (it.running, it.start_time));
        let shown = serving.or(latest);
        let running = shown.filter(|container| container.running);
        let (run, rejection) = (&self.run, self.rejection());
        let trouble = run.fault.as_ref().or(run.backoff.error.as_ref());
        let mut error = self.backoff.error.as_ref().or(trouble).cloned();
        let is_in_place = serving.is_some() && (serving == current || rejection.is_some());
        let state = match (&self.goal, doing) {
            (Goal::Absent, _) => WorkloadState::Deleting,
            (Goal::Stopped, _) if running.is_some() => WorkloadState::Stopping,
            (Goal::Stopped, _) => WorkloadState::Stopped,
            (Goal::Impossible(reason), _) => {
                error = Some(reason.clone());
                WorkloadState::Failed
            }
            _ if is_in_place && running.is_some() => WorkloadState::Running,
            (_, Some(Step::Fetch { .. })) => WorkloadState::Pulling,
            (_, Some(_)) => WorkloadState::Starting,
            (_, None) if error.is_some() => WorkloadState::Failed,
            (_, None) => WorkloadState::Queued,
        };
        if let Some(Rejection { reason, .. }) = rejection {
            let outcome = match (&error, running) {
                (Some(error), _) => format!("fails too ({error})"),
                (None, Some(_)) => "runs in its place".into(),
                (None, None) => "is being put back".into(),
            };
            error = Some(format!("the new release failed ({reason}); the previous one {outcome}"));
        } else if state == WorkloadState::Failed && running.is_some() {
            error = error.map(|error| format!("{error}; the previous container runs on"));
        }
        let failures = self.backoff.failures.max(run.backoff.failures);
        let release = match &self.goal {
            Goal::Absent | Goal::Stopped => None,
            Goal::Impossible(_) => Some(ReleaseState::Failing),
            // Whoever hears of a rollback may count on it.
            _ if rejection.is_some() && state == WorkloadState::Starting && run.setbacks == 0 => {
                Some(ReleaseState::Pending)
            }
            _ if rejection.is_some() => Some(ReleaseState::RolledBack),
            _ if self.is_restarting => Some(ReleaseState::Pending),
            _ if state == WorkloadState::Running && run.is_ready() => Some(ReleaseState::Ready),
            _ if is_in_place && run.fault.is_some() => Some(ReleaseState::Failing),
            _ if failures >= PATIENCE && state != WorkloadState::Running => {
                Some(ReleaseState::Failing)
            }
            _ => Some(ReleaseState::Pending),
        };
        WorkloadStatus {
            id: id.to_owned(),
            state,
            container_id: shown.map(|container| container.id.clone()),
            ip_address: running.and_then(|container| container.address).map(|ip| ip.to_string()),
            start_time: running.and_then(|container| container.start_time),
            percentage: None,
            restarts: run.restarts,
            error,
            health: running.and_then(|container| Some(container.checked.as_ref()?.health)),
            release,
        }
    }

    fn rejection(&self) -> Option<&Rejection> {
        let Goal::Running { digest, .. } = &self.goal else { return None };
        self.releases.as_ref()?.rejected.as_ref().filter(|it| it.digest == *digest)
    }

    fn parts<'a>(&self, found: &'a [Found]) -> Parts<'a> {
        let Goal::Running { digest, .. } = &self.goal else { return Parts::default() };
        let current = found.iter().find(|it| it.digest == *digest && !it.dead);
        let is_steady = self.run.is_steady && current.is_some_and(|it| it.id == self.run.container);
        let releases = self.releases.as_ref().filter(|_| !is_steady);
        let fallback = releases.and_then(|releases| releases.fallback(digest, found));
        let serving = match self.rejection() {
            Some(_) => fallback,
            None => current.or(fallback.filter(|it| it.running || self.backoff.error.is_some())),
        };
        let rival = serving.and_then(|one| found.iter().find(|it| it.running && it.id != one.id));
        let surplus = found.iter().find(|it| ![current, fallback].contains(&Some(it)));
        Parts { current, fallback, serving, rival, surplus }
    }
}
