//! A container's health check: what the engine is asked to run, and what it has found.

use std::time::Duration;

use bollard::models::{ContainerInspectResponse, HealthConfig, HealthStatusEnum};
use selvedge_model::kinds::HealthCheck;
use selvedge_model::workload::Health;

const NANOS: i64 = 1_000_000_000;
/// The engines' defaults, for both the interval and the timeout.
const USUAL_TIME: Duration = Duration::from_secs(30);
const USUAL_RETRIES: u32 = 3;
/// For an engine that is slow to start each check.
const SLACK: Duration = Duration::from_secs(60);
const MAX_OUTPUT: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checked {
    pub health: Health,
    /// The end of what the last check printed, on one line.
    pub output: String,
    /// How long after a start the engine must have come to a verdict.
    pub limit: Duration,
}

pub fn request(check: &HealthCheck) -> HealthConfig {
    let nanos = |seconds: Option<u32>| seconds.map(|it| i64::from(it) * NANOS);
    HealthConfig {
        test: Some(check.test.clone()),
        interval: nanos(check.interval),
        timeout: nanos(check.timeout),
        retries: check.retries.map(Into::into),
        start_period: nanos(check.start_period),
        start_interval: nanos(check.start_interval),
    }
}

/// Absent unless the container runs and has a check, its own or its image's.
pub fn read(details: &ContainerInspectResponse) -> Option<Checked> {
    let state = details.state.as_ref().filter(|state| state.running == Some(true))?;
    let (found, config) = (state.health.as_ref()?, details.config.as_ref()?.healthcheck.as_ref()?);
    let health = match found.status? {
        HealthStatusEnum::STARTING => Health::Starting,
        HealthStatusEnum::HEALTHY => Health::Healthy,
        HealthStatusEnum::UNHEALTHY => Health::Unhealthy,
        HealthStatusEnum::EMPTY | HealthStatusEnum::NONE => return None,
    };
    let last = found.log.iter().flatten().last().and_then(|it| it.output.as_deref());
    let line = last.and_then(|text| text.trim().lines().last()).unwrap_or_default();
    let output = line.chars().filter(|c| !c.is_control()).take(MAX_OUTPUT).collect();

    let time = |nanos: Option<i64>| {
        nanos.filter(|it| *it > 0).map(|it| Duration::from_nanos(it.unsigned_abs()))
    };
    let round = [config.interval, config.timeout].map(|it| time(it).unwrap_or(USUAL_TIME));
    let retries = config.retries.and_then(|it| u32::try_from(it).ok()).filter(|it| *it > 0);
    let rounds = (round[0] + round[1]).saturating_mul(retries.unwrap_or(USUAL_RETRIES));
    let limit = rounds.saturating_add(time(config.start_period).unwrap_or_default() + SLACK);
    Some(Checked { health, output, limit })
}

impl Checked {
    /// What is wrong with a container that has been running for `age`.
    pub fn fault(&self, age: Duration) -> Option<String> {
        match self.health {
            Health::Unhealthy if self.output.is_empty() => Some("its health check fails".into()),
            Health::Unhealthy => Some(format!("its health check fails: {}", self.output)),
            Health::Starting if age >= self.limit => Some(format!(
                "the engine has not judged its health within {} s",
                self.limit.as_secs()
            )),
            Health::Starting | Health::Healthy => None,
        }
    }
}
