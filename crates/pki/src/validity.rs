//! The period in which a certificate holds.

use std::time::{Duration, SystemTime};

use time::OffsetDateTime;

/// Certificates start this long before they are made, so that slow clocks accept them.
const BACKDATE_SECONDS: i64 = 24 * 3600;

/// Both ends are seconds since the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Validity {
    pub from: i64,
    pub until: i64,
}

impl Validity {
    /// Backdated by a day, and ending `lifetime` after `now`.
    pub fn starting(now: SystemTime, lifetime: Duration) -> Self {
        let now = OffsetDateTime::from(now).unix_timestamp();
        Self {
            from: now - BACKDATE_SECONDS,
            until: now.saturating_add_unsigned(lifetime.as_secs()),
        }
    }
}
