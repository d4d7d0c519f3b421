//! How the engine tells whether a container works.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::container::{argument, each};
use crate::error::Error;

const MAX_SECONDS: u32 = 86_400;
const MAX_RETRIES: u32 = 1000;

/// Times are in seconds. What is left out, or 0, is the image's own, or else the engine's default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HealthCheck {
    /// `[CMD, PROGRAM, ARGUMENT…]`, `[CMD-SHELL, SCRIPT]`, or `[NONE]` to turn the image's check off.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub test: Vec<String>,
    /// Between two checks, and before the first. The engine's default is 30.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<u32>,
    /// A check that takes longer has failed. The engine's default is 30.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<u32>,
    /// How many failures in a row make it unhealthy. The engine's default is 3.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retries: Option<u32>,
    /// Failures do not count for this long after a start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_period: Option<u32>,
    /// Between two checks during `startPeriod`. It needs Docker 25 or later.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_interval: Option<u32>,
}

impl HealthCheck {
    /// Absent if it says nothing, as ioFog's tools write it when it is not in use.
    pub(super) fn checked(mut self) -> Result<Option<Self>, Error> {
        for (field, value, most) in [
            ("interval", &mut self.interval, MAX_SECONDS),
            ("timeout", &mut self.timeout, MAX_SECONDS),
            ("retries", &mut self.retries, MAX_RETRIES),
            ("startPeriod", &mut self.start_period, MAX_SECONDS),
            ("startInterval", &mut self.start_interval, MAX_SECONDS),
        ] {
            value.take_if(|it| *it == 0);
            if value.is_some_and(|it| it > most) {
                let unit = if most == MAX_SECONDS { " seconds" } else { "" };
                let message = format!("may be {most}{unit} at most");
                return Err(Error::invalid(format!("healthCheck.{field}"), message));
            }
        }
        each("healthCheck.test", &mut self.test, |word| argument("", word))?;
        // An engine passes over any other form, and the container would count as healthy.
        match Vec::from_iter(self.test.iter().map(|word| word.trim()))[..] {
            [] | ["NONE"] => {}
            ["CMD", program, ..] | ["CMD-SHELL", program] if !program.is_empty() => {}
            _ => {
                let message = "write [CMD, PROGRAM, ARGUMENT…], [CMD-SHELL, SCRIPT] or [NONE]";
                return Err(Error::invalid("healthCheck.test", message));
            }
        }
        self.test.iter_mut().take(1).for_each(|form| *form = form.trim().into());
        Ok(Some(self).filter(|it| *it != Self::default()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn checked(check: Value) -> Result<Option<HealthCheck>, Error> {
        serde_json::from_value::<HealthCheck>(check).unwrap().checked()
    }

    #[test]
    fn a_check_that_an_engine_would_pass_over_is_refused_and_an_empty_one_is_none() {
        assert_eq!(checked(json!({"test": [], "interval": 0})).unwrap(), None);
        assert!(checked(json!({"test": ["CMD", "true"]})).unwrap().is_some());
        for test in [json!(["curl", "-f"]), json!(["CMD"]), json!(["CMD-SHELL", "a", "b"])] {
            assert!(checked(json!({"test": test})).is_err(), "{test}");
        }
        assert!(checked(json!({"interval": 1_000_000_000})).is_err(), "nanoseconds");
    }
}
