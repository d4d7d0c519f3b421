//! The next step for one workload, from what is wanted, what the engine has and what went before.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use selvedge_model::workload::{WorkloadState, WorkloadStatus};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A container that has run for this long is forgiven its earlier failures.
const STEADY: Duration = Duration::from_secs(60);

/// A container that carries this node's label.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Found {
    pub id: String,
    pub workload: String,
    pub digest: String,
    pub rebuild: u64,
    pub running: bool,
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

/// What the agent remembers of its attempts at one goal. A restart of the agent may lose it.
#[derive(Debug, Default)]
pub struct Attempts {
    goal: Goal,
    has_image: bool,
    running_since: Option<Instant>,
    has_exited: bool,
    restarts: u32,
    failures: u32,
    retry_at: Option<Instant>,
    error: Option<String>,
}

impl Attempts {
    /// A new goal starts afresh, with no pause. Returns whether it is new.
    pub fn aim_at(&mut self, goal: Goal) -> bool {
        let is_new = self.goal != goal;
        if is_new {
            *self = Self { goal, ..Self::default() };
        }
        is_new
    }

    /// Call only while no step is under way. Returns the reason if the container has just exited.
    pub fn observe(&mut self, found: &[Found], now: Instant) -> Option<String> {
        if self.running_since.is_some_and(|since| now.duration_since(since) >= STEADY) {
            (self.failures, self.error) = (0, None);
        }
        let current = self.current(found);
        if current.is_some_and(|container| container.running) {
            self.running_since.get_or_insert(now);
            self.retry_at = None;
            return None;
        }
        let exited = self.running_since.take().and(current)?;
        let reason = match exited.out_of_memory {
            true => "the container was killed for using too much memory".to_owned(),
            false => format!("the container exited with code {}", exited.exit_code),
        };
        self.has_exited = true;
        self.fail(reason.clone(), now);
        Some(reason)
    }

    pub fn next_step(&self, found: &[Found], now: Instant) -> Option<Step> {
        if self.retry_at(now).is_some() {
            return None;
        }
        let remove = |container: &Found| Step::Remove(container.id.clone());
        match &self.goal {
            Goal::Impossible(_) => None,
            Goal::Absent => found.first().map(remove),
            Goal::Stopped => found.iter().find(|c| c.running).map(|c| Step::Stop(c.id.clone())),
            Goal::Running { rebuild, .. } => {
                let current = self.current(found);
                let stale = found.iter().find(|container| Some(*container) != current);
                match (current, stale) {
                    // The old container runs on until its successor's image is here.
                    (None, _) if !self.has_image => {
                        let again = *rebuild > 0 && found.iter().all(|c| c.rebuild != *rebuild);
                        Some(Step::Fetch { again })
                    }
                    (_, Some(stale)) => Some(remove(stale)),
                    (None, None) => Some(Step::Create),
                    (Some(current), None) if current.running => None,
                    (Some(current), None) => Some(Step::Start(current.id.clone())),
                }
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
        if let Err(error) = outcome {
            let news = Some(error.clone()).filter(|error| self.error.as_ref() != Some(error));
            self.has_image = false;
            self.fail(error, now);
            return news;
        }
        match step {
            Step::Fetch { .. } => self.has_image = true,
            Step::Start(_) => {
                self.running_since = Some(now);
                match self.has_exited {
                    true => self.restarts = self.restarts.saturating_add(1),
                    false => (self.failures, self.error) = (0, None),
                }
            }
            Step::Stop(_) => self.error = None,
            Step::Create | Step::Remove(_) => {}
        }
        None
    }

    /// The end of the pause, if one is still running.
    pub fn retry_at(&self, now: Instant) -> Option<Instant> {
        self.retry_at.filter(|at| *at > now)
    }

    /// For when the cause of the failures may have gone, as with a new password.
    pub fn end_pause(&mut self) {
        self.retry_at = None;
    }

    pub fn status(&self, id: &str, found: &[Found], doing: Option<&Step>) -> WorkloadStatus {
        let current = self.current(found);
        let shown = current.or(found.first());
        let running = shown.filter(|container| container.running);
        let mut error = self.error.clone();
        let state = match (&self.goal, doing) {
            (Goal::Absent, _) => WorkloadState::Deleting,
            (Goal::Stopped, _) if running.is_some() => WorkloadState::Stopping,
            (Goal::Stopped, _) => WorkloadState::Stopped,
            (Goal::Impossible(reason), _) => {
                error = Some(reason.clone());
                WorkloadState::Failed
            }
            _ if current.is_some() && running.is_some() => WorkloadState::Running,
            (_, Some(Step::Fetch { .. })) => WorkloadState::Pulling,
            (_, Some(_)) => WorkloadState::Starting,
            (_, None) if error.is_some() => WorkloadState::Failed,
            (_, None) => WorkloadState::Queued,
        };
        if state == WorkloadState::Failed && running.is_some() {
            error = error.map(|error| format!("{error}; the previous container runs on"));
        }
        WorkloadStatus {
            id: id.to_owned(),
            state,
            container_id: shown.map(|container| container.id.clone()),
            ip_address: running.and_then(|container| container.address).map(|ip| ip.to_string()),
            start_time: running.and_then(|container| container.start_time),
            percentage: None,
            restarts: self.restarts,
            error,
        }
    }

    fn current<'a>(&self, found: &'a [Found]) -> Option<&'a Found> {
        let Goal::Running { digest, .. } = &self.goal else { return None };
        found.iter().find(|container| container.digest == *digest && !container.dead)
    }

    fn fail(&mut self, error: String, now: Instant) {
        let pause = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(self.failures));
        self.retry_at = Some(now + pause.min(LONGEST_PAUSE));
        self.failures = self.failures.saturating_add(1);
        self.error = Some(error);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn aiming_at(digest: &str, rebuild: u64) -> Attempts {
        Attempts { goal: Goal::Running { digest: digest.into(), rebuild }, ..Attempts::default() }
    }

    fn container(digest: &str, running: bool) -> [Found; 1] {
        let (id, digest) = (digest.to_owned(), digest.to_owned());
        [Found { id, digest, running, exit_code: 3, ..Found::default() }]
    }

    #[test]
    fn a_container_from_before_a_restart_is_adopted_or_started_at_once() {
        let (mut attempts, now) = (aiming_at("a", 0), Instant::now());
        assert_eq!(attempts.observe(&container("a", false), now), None);
        assert_eq!(attempts.next_step(&container("a", false), now), Some(Step::Start("a".into())));
        assert_eq!(attempts.next_step(&container("a", true), now), None);
    }

    #[test]
    fn the_old_container_goes_only_once_the_new_image_is_here() {
        let (mut attempts, now, old) =
            (aiming_at("new", 0), Instant::now(), container("old", true));
        let fetch = Step::Fetch { again: false };
        attempts.finished(&fetch, Err("no registry".into()), now);
        assert_eq!(attempts.next_step(&old, now), None);
        let status = attempts.status("w", &old, None);
        assert_eq!(status.state, WorkloadState::Failed);
        assert_eq!(status.error.unwrap(), "no registry; the previous container runs on");

        let now = now + FIRST_PAUSE;
        assert_eq!(attempts.next_step(&old, now), Some(fetch.clone()));
        attempts.finished(&fetch, Ok(()), now);
        assert_eq!(attempts.next_step(&old, now), Some(Step::Remove("old".into())));
        assert_eq!(attempts.next_step(&[], now), Some(Step::Create));
        attempts.finished(&Step::Start("new".into()), Ok(()), now);
        assert_eq!(attempts.status("w", &container("new", true), None).error, None);
    }

    #[test]
    fn only_a_new_rebuild_pulls_an_image_that_the_node_has() {
        let step = |rebuild| {
            let old = [Found { rebuild: 1, ..Found::default() }];
            aiming_at("new", rebuild).next_step(&old, Instant::now())
        };
        assert_eq!(step(1), Some(Step::Fetch { again: false }));
        assert_eq!(step(2), Some(Step::Fetch { again: true }));
    }

    #[test]
    fn pauses_double_up_to_a_minute_and_a_steady_run_resets_them() {
        let (mut attempts, mut now) = (aiming_at("a", 0), Instant::now());
        let (exited, start) = (container("a", false), Step::Start("a".into()));
        let mut pause_after = |run: Duration| {
            assert_eq!(attempts.next_step(&exited, now), Some(start.clone()));
            attempts.finished(&start, Ok(()), now);
            now += run;
            assert!(attempts.observe(&exited, now).unwrap().contains("code 3"));
            assert_eq!(attempts.observe(&exited, now), None, "one exit counts once");
            assert_eq!(attempts.next_step(&exited, now), None);
            let pause = attempts.retry_at(now).unwrap() - now;
            now += pause;
            pause.as_secs()
        };
        let pauses: Vec<_> = (0..40).map(|_| pause_after(Duration::ZERO)).collect();
        assert_eq!((&pauses[..8], pauses[39]), (&[1, 2, 4, 8, 16, 32, 60, 60][..], 60));
        assert_eq!(pause_after(STEADY), 1);
        assert_eq!(attempts.status("w", &exited, None).restarts, 40);
    }

    #[test]
    fn stopping_keeps_the_container_and_a_bad_declaration_leaves_it_running() {
        let step = |goal, running| {
            let attempts = Attempts { goal, ..Attempts::default() };
            attempts.next_step(&container("a", running), Instant::now())
        };
        assert_eq!(step(Goal::Stopped, true), Some(Step::Stop("a".into())));
        assert_eq!(step(Goal::Stopped, false), None);
        assert_eq!(step(Goal::Absent, false), Some(Step::Remove("a".into())));
        assert_eq!(step(Goal::Impossible("why".into()), true), None);
    }
}
