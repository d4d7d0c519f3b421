//! The decisions, played against a model of an engine on a virtual clock.

use std::time::Duration;

use selvedge_model::workload::Health;

use super::super::run::{STEADY, WARM_UP};
use super::*;

const TICK: Duration = Duration::from_millis(250);
const SECOND: Duration = Duration::from_secs(1);

/// A release's name says how it behaves.
struct Node {
    attempts: Attempts,
    found: Vec<Found>,
    began: Instant,
    now: Instant,
    steps: Vec<Step>,
}

impl Node {
    fn new() -> Self {
        let (attempts, now) = (Attempts::new(Some(Releases::default())), Instant::now());
        Self { attempts, found: Vec::new(), began: now, now, steps: Vec::new() }
    }

    fn with_good_release() -> Self {
        let mut node = Self::new();
        node.deploy("good").wait(2 * STEADY).steps.clear();
        node
    }

    fn deploy(&mut self, digest: &str) -> &mut Self {
        self.attempts.aim_at(Goal::Running { digest: digest.into(), rebuild: 0 });
        self
    }

    fn restart_agent(&mut self) -> &mut Self {
        let old = std::mem::take(&mut self.attempts);
        self.attempts = Attempts { goal: old.goal, ..Attempts::new(old.releases) };
        self
    }

    fn wait(&mut self, time: Duration) -> &mut Self {
        let end = self.now + time;
        while self.now < end {
            self.now += TICK;
            self.behave();
            self.attempts.observe(&self.found, self.now);
            if let Some(step) = self.attempts.next_step(&self.found, self.now) {
                let outcome = self.take(&step);
                self.attempts.finished(&step, outcome, self.now);
                self.steps.push(step);
            }
            assert!(self.running().len() <= 1, "two run at once: {:?}", self.steps);
        }
        self
    }

    fn millis(&self) -> i64 {
        (self.now - self.began).as_millis() as i64
    }

    fn behave(&mut self) {
        let now = self.millis();
        for one in self.found.iter_mut().filter(|it| it.running) {
            let age = (now - one.start_time.unwrap()) / 1000;
            let checked = |health| Some(Checked { health, output: "no".into(), limit: STEADY });
            match (one.digest.as_str(), age) {
                ("crashes", _) | ("crashes-late", 30..) => {
                    (one.running, one.exit_code) = (false, 3)
                }
                ("finishes", 30..) => one.running = false,
                ("unjudged", _) | ("sick" | "slow", ..20) => {
                    one.checked = checked(Health::Starting)
                }
                ("sick", _) => one.checked = checked(Health::Unhealthy),
                ("slow", _) => one.checked = checked(Health::Healthy),
                _ => {}
            }
        }
    }

    fn take(&mut self, step: &Step) -> Result<(), String> {
        let digest = match &self.attempts.goal {
            Goal::Running { digest, .. } => digest.clone(),
            _ => String::new(),
        };
        let now = self.millis();
        match (step, digest.as_str()) {
            (Step::Fetch { .. }, "unpullable") | (Step::Create, "uncreatable") => {
                return Err("no".into());
            }
            (Step::Start(id), _) if id == "unstartable" => return Err("no".into()),
            (Step::Fetch { .. }, _) => {}
            (Step::Create, _) => {
                self.found.push(Found { id: digest.clone(), digest, ..Found::default() })
            }
            (Step::Remove(id), _) => self.found.retain(|it| it.id != *id),
            (Step::Start(id) | Step::Stop(id), _) => {
                let one = self.found.iter_mut().find(|it| it.id == *id).unwrap();
                (one.running, one.checked) = (matches!(step, Step::Start(_)), None);
                one.start_time = one.running.then_some(now).or(one.start_time);
            }
        }
        Ok(())
    }

    fn running(&self) -> Vec<&str> {
        self.found.iter().filter(|it| it.running).map(|it| it.id.as_str()).collect()
    }

    fn status(&self) -> WorkloadStatus {
        self.attempts.status("w", &self.found, None)
    }

    fn outcome(&self) -> (Vec<&str>, ReleaseState) {
        (self.running(), self.status().release.unwrap())
    }
}

#[test]
fn the_old_container_stops_once_the_new_one_exists_and_goes_once_that_is_steady() {
    let mut node = Node::with_good_release();
    assert_eq!(
        node.deploy("slow").wait(3 * WARM_UP).outcome(),
        (vec!["slow"], ReleaseState::Pending)
    );
    assert_eq!(node.wait(STEADY).outcome(), (vec!["slow"], ReleaseState::Ready));
    let [good, slow] = ["good", "slow"].map(String::from);
    let steps =
        [Step::Fetch { again: false }, Step::Create, Step::Stop(good.clone()), Step::Start(slow)];
    assert_eq!(node.steps, steps);
    assert_eq!(node.wait(STEADY).steps[steps.len()..], [Step::Remove(good)]);
}

#[test]
fn a_release_that_fails_gives_way_for_good_whenever_the_agent_restarts() {
    for (release, cause) in [
        ("crashes", "code 3"),
        ("crashes-late", "code 3"),
        ("unstartable", "(no)"),
        ("sick", "health check fails: no"),
        ("unjudged", "within 60 s"),
    ] {
        for ticks in 0..16 {
            let mut node = Node::with_good_release();
            node.deploy(release).wait(TICK * ticks).restart_agent().wait(3 * STEADY).steps.clear();
            node.restart_agent().wait(3 * STEADY);
            assert_eq!(
                node.outcome(),
                (vec!["good"], ReleaseState::RolledBack),
                "{release} {ticks}"
            );
            assert_eq!(node.steps, [], "{release} was tried again");
            assert!(node.status().error.unwrap().contains(cause), "{:?}", node.status());
        }
    }
}

#[test]
fn a_release_that_never_worked_is_not_one_to_go_back_to() {
    let mut node = Node::with_good_release();
    node.deploy("sick").wait(2 * WARM_UP).restart_agent().deploy("crashes").wait(STEADY);
    assert_eq!(node.outcome(), (vec!["good"], ReleaseState::RolledBack));
    node.steps.clear();
    assert_eq!(node.deploy("good").wait(STEADY).outcome(), (vec!["good"], ReleaseState::Ready));
    assert_eq!(node.steps, [Step::Remove("crashes".into())], "going back disturbs nothing");

    let mut node = Node::new();
    node.deploy("crashes").wait(STEADY).deploy("sick").wait(STEADY);
    assert_eq!(node.outcome(), (vec!["sick"], ReleaseState::Failing));
    assert_eq!(node.found.len(), 1);
}

#[test]
fn a_release_that_cannot_be_made_leaves_the_old_one_running_even_after_a_reboot() {
    for release in ["unpullable", "uncreatable"] {
        let mut node = Node::with_good_release();
        node.deploy(release).wait(STEADY);
        assert!(node.steps.iter().all(|it| matches!(it, Step::Fetch { .. } | Step::Create)));
        node.found[0].running = false;
        assert_eq!(
            node.restart_agent().wait(STEADY).outcome(),
            (vec!["good"], ReleaseState::Failing)
        );
        assert_eq!(node.status().error.unwrap(), "no; the previous container runs on");
    }
}

#[test]
fn a_restart_or_other_files_give_a_failed_release_another_try() {
    let changes: [fn(&mut Attempts); 2] = [Attempts::restart, |it| it.files = "new".into()];
    for change in changes {
        let mut node = Node::with_good_release();
        change(&mut node.deploy("sick").wait(STEADY).attempts);
        assert_eq!(node.wait(SECOND).outcome(), (vec!["sick"], ReleaseState::Pending));
        assert_eq!(node.wait(STEADY).outcome(), (vec!["good"], ReleaseState::RolledBack));
    }
}

#[test]
fn a_restart_is_no_failure() {
    let mut node = Node::with_good_release();
    node.attempts.restart();
    assert_eq!(node.outcome().1, ReleaseState::Pending);
    assert_eq!(node.wait(2 * WARM_UP).outcome().1, ReleaseState::Ready);
    assert_eq!(node.steps, [Step::Stop("good".into()), Step::Start("good".into())]);
    assert_eq!(node.status().error, None);
}

#[test]
fn neither_a_steady_release_nor_one_that_ends_well_nor_the_router_is_rolled_back() {
    let mut node = Node::with_good_release();
    assert_eq!(node.deploy("finishes").wait(5 * STEADY).found.len(), 1);
    assert_eq!(node.found[0].id, "finishes");

    node.attempts.releases = None;
    assert_eq!(node.deploy("crashes").wait(STEADY).outcome(), (vec![], ReleaseState::Failing));
}

#[test]
fn only_a_new_rebuild_pulls_an_image_that_the_node_has() {
    let step = |rebuild| {
        let goal = Goal::Running { digest: "new".into(), rebuild };
        let old = [Found { rebuild: 1, ..Found::default() }];
        Attempts { goal, ..Attempts::default() }.next_step(&old, Instant::now())
    };
    assert_eq!(step(1), Some(Step::Fetch { again: false }));
    assert_eq!(step(2), Some(Step::Fetch { again: true }));
}

#[test]
fn pauses_double_up_to_a_minute_and_a_steady_run_resets_them() {
    let goal = Goal::Running { digest: "a".into(), rebuild: 0 };
    let (mut attempts, mut now) = (Attempts { goal, ..Attempts::default() }, Instant::now());
    let exited = [Found { id: "a".into(), digest: "a".into(), exit_code: 3, ..Found::default() }];
    let start = Step::Start("a".into());
    assert_eq!(attempts.observe(&exited, now), None, "it stopped before the agent started");
    let mut pause_after = |run: Duration| {
        assert_eq!(attempts.next_step(&exited, now), Some(start.clone()));
        attempts.finished(&start, Ok(()), now);
        now += run;
        assert!(attempts.observe(&exited, now).unwrap().contains("code 3"));
        assert_eq!(attempts.observe(&exited, now), None, "one exit counts once");
        assert_eq!(attempts.next_step(&exited, now), None);
        let pause = attempts.next_look(now).unwrap() - now;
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
        let found = [Found { id: "a".into(), running, ..Found::default() }];
        Attempts { goal, ..Attempts::default() }.next_step(&found, Instant::now())
    };
    assert_eq!(step(Goal::Stopped, true), Some(Step::Stop("a".into())));
    assert_eq!(step(Goal::Stopped, false), None);
    assert_eq!(step(Goal::Absent, false), Some(Step::Remove("a".into())));
    assert_eq!(step(Goal::Impossible("why".into()), true), None);
}

#[test]
fn a_release_that_crashes_late_does_not_displace_the_good_one() {
    let mut node = Node::with_good_release();
    node.deploy("crashes-late").wait(2 * WARM_UP).deploy("crashes").wait(5 * STEADY);
    assert_eq!(node.outcome(), (vec!["good"], ReleaseState::RolledBack));
}
