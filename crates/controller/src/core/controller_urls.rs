//! The URLs of all replicas, which nodes are told so that they can move from one to another.

use std::cmp::Reverse;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use selvedge_model::api::MAX_CONTROLLER_URLS;
use selvedge_model::table::Row;
use selvedge_model::way::HostPort;
use serde::{Deserialize, Serialize};

use crate::core::Error;
use crate::core::ledger::Ledger;
use crate::core::state::State;

const CHECK: Duration = Duration::from_secs(3600);
const RENEW_AFTER: SignedDuration = SignedDuration::from_hours(24);
/// A replica that is down stays listed, since it may be the only one that comes back.
const FORGET_AFTER: SignedDuration = SignedDuration::from_hours(30 * 24);

/// By the URL.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ControllerUrl {
    pub announced_at: Timestamp,
}

impl Row for ControllerUrl {
    const TABLE: &str = "controller-url";
}

/// Where nodes reach this controller.
pub struct OwnUrls {
    /// There is at least one.
    pub public: Vec<String>,
    /// False if they are only a guess that holds on this machine.
    pub is_known: bool,
    /// Where it is reached from its own machine.
    pub listener: HostPort,
}

impl OwnUrls {
    /// This controller's URLs and then those of the other replicas, as far as they are known.
    pub fn with_replicas(&self, state: &State) -> Vec<String> {
        let own = self.announced();
        let others = state.controller_urls.iter().map(|(url, _)| url.to_owned());
        let others = others.filter(|url| !own.contains(url));
        own.iter().cloned().chain(others).take(MAX_CONTROLLER_URLS).collect()
    }

    /// The URL to try first, and the rest.
    pub fn for_invite(&self, state: &State) -> (String, Vec<String>) {
        let mut urls = self.with_replicas(state).into_iter();
        (urls.next().unwrap_or_else(|| self.public[0].clone()), urls.collect())
    }

    pub async fn announce(&self, ledger: &Arc<Ledger>) -> Result<(), Error> {
        if ledger.freshness.is_none() {
            return Ok(());
        }
        let own = self.announced().to_vec();
        let edit = move |state: &mut State| {
            announce(state, &own, Timestamp::now());
            Ok(())
        };
        ledger.commit(edit).await
    }

    pub async fn keep_announced(&self, ledger: &Arc<Ledger>) -> Infallible {
        loop {
            tokio::time::sleep(CHECK).await;
            // The write has logged any failure, and there is a month in which to try again.
            let _ = self.announce(ledger).await;
        }
    }

    fn announced(&self) -> &[String] {
        if self.is_known { &self.public } else { &[] }
    }
}

fn announce(state: &mut State, own: &[String], now: Timestamp) {
    let age = |record: &ControllerUrl| now.duration_since(record.announced_at);
    let urls = &mut state.controller_urls;
    for url in own {
        if urls.get(url).is_none_or(|record| age(record).abs() > RENEW_AFTER) {
            urls.put(url, ControllerUrl { announced_at: now });
        }
    }
    let mut kept: Vec<_> = urls.iter().filter(|(_, record)| age(record) < FORGET_AFTER).collect();
    kept.sort_by_key(|(_, record)| Reverse(record.announced_at));
    let kept: Vec<_> =
        kept.iter().take(MAX_CONTROLLER_URLS).map(|(url, _)| url.to_string()).collect();
    urls.retain(|url, _| kept.iter().any(|one| one == url));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_listed_until_a_month_after_its_replica_was_last_running() {
        let mut state = State::default();
        let mut on_day = |day: i64, own: &str| {
            let now = Timestamp::UNIX_EPOCH + SignedDuration::from_hours(24 * day);
            announce(&mut state, &[own.into()], now);
            state.controller_urls.iter().map(|(url, _)| url).collect::<String>()
        };
        assert_eq!(on_day(0, "a"), "a");
        assert_eq!(on_day(10, "a"), "a");
        assert_eq!(on_day(39, "b"), "ab");
        assert_eq!(on_day(40, "b"), "b");
    }
}
