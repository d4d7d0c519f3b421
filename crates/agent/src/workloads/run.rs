//! The starts and exits of the one container that is meant to be running.

use std::time::{Duration, Instant};

use selvedge_model::workload::Health;

use super::decide::Found;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A container is ready once it has run for this long, and is healthy if it has a check.
pub const WARM_UP: Duration = Duration::from_secs(5);
/// A container that has run for this long is forgiven its earlier failures. One that has been ready
/// for this long needs no predecessor to go back to.
pub const STEADY: Duration = Duration::from_secs(60);
/// Podman's events do not tell when health changes.
const HEALTH_POLL: Duration = Duration::from_secs(2);

/// Failures in a row, each followed by a longer pause.
#[derive(Debug, Default)]
pub struct Backoff {
    pub failures: u32,
    pub error: Option<String>,
    until: Option<Instant>,
}

#[derive(Debug, Default)]
pub struct Run {
    pub container: String,
    pub backoff: Backoff,
    /// Exits and failed starts. They are never forgiven.
    pub setbacks: u32,
    pub restarts: u32,
    /// What its health check says is wrong.
    pub fault: Option<String>,
    pub is_steady: bool,
    has_exited: bool,
    running_since: Option<Instant>,
    ready_since: Option<Instant>,
}

impl Backoff {
    /// Returns the error if it differs from the last one, and so is worth logging.
    pub fn fail(&mut self, error: String, now: Instant) -> Option<String> {
        let pause = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(self.failures));
        self.until = Some(now + pause.min(LONGEST_PAUSE));
        self.failures = self.failures.saturating_add(1);
        (self.error.replace(error.clone()).as_ref() != Some(&error)).then_some(error)
    }

    /// The end of the pause, if one is still running.
    pub fn paused_until(&self, now: Instant) -> Option<Instant> {
        self.until.filter(|at| *at > now)
    }

    pub fn end_pause(&mut self) {
        self.until = None;
    }
}

impl Run {
    /// Another container than the last starts afresh. Returns the reason if it has just exited.
    pub fn observe(&mut self, container: &Found, now: Instant) -> Option<String> {
        if self.container != container.id {
            *self = Self { container: container.id.clone(), ..Self::default() };
        }
        let has_lasted = |since: Option<Instant>| since.is_some_and(|it| now - it >= STEADY);
        if has_lasted(self.running_since) {
            self.backoff = Backoff::default();
        }
        if container.running {
            let age = now - *self.running_since.get_or_insert(now);
            let checked = container.checked.as_ref();
            self.fault = checked.and_then(|it| it.fault(age));
            let is_ready = age >= WARM_UP && checked.is_none_or(|it| it.health == Health::Healthy);
            self.ready_since = is_ready.then(|| self.ready_since.unwrap_or(now));
            self.is_steady |= has_lasted(self.ready_since);
            self.backoff.end_pause();
            return None;
        }
        // A program that does its work and ends, to be started again, has not crashed.
        self.is_steady |= self.ready_since.take().is_some() && container.exit_code == 0;
        self.fault = None;
        self.running_since.take()?;
        let reason = match container.out_of_memory {
            true => "the container was killed for using too much memory".to_owned(),
            false => format!("the container exited with code {}", container.exit_code),
        };
        self.has_exited = true;
        self.fail(reason.clone(), now);
        Some(reason)
    }

    pub fn started(&mut self, now: Instant) {
        self.running_since = Some(now);
        match self.has_exited {
            true => self.restarts = self.restarts.saturating_add(1),
            false => self.backoff = Backoff::default(),
        }
    }

    /// As [`Backoff::fail`].
    pub fn fail(&mut self, error: String, now: Instant) -> Option<String> {
        self.setbacks = self.setbacks.saturating_add(1);
        self.backoff.fail(error, now)
    }

    pub fn is_ready(&self) -> bool {
        self.ready_since.is_some()
    }

    /// When time alone may have changed something.
    pub fn next_look(&self, now: Instant) -> Option<Instant> {
        let due = match (self.running_since, self.ready_since) {
            (None, _) => self.backoff.until,
            (Some(_), Some(since)) => Some(since + STEADY),
            (Some(since), None) if now < since + WARM_UP => Some(since + WARM_UP),
            (Some(_), None) => self.fault.is_none().then(|| now + HEALTH_POLL),
        };
        due.filter(|at| *at > now)
    }
}
