//! The record of connections, as log lines that `--log-format json` makes objects of.

use selvedge_model::api::Connection;

pub fn log_connections<'a>(connections: impl Iterator<Item = &'a Connection>, dropped: u64) {
    for one in connections {
        tracing::info!(
            service = one.service.as_str(),
            user = one.user,
            from = one.from,
            node = one.node,
            started_at = %one.started_at,
            count = one.count,
            sent = one.sent,
            received = one.received,
            outcome = format!("{:?}", one.outcome).to_lowercase(),
            reason = one.reason,
            "connection"
        );
    }
    if dropped > 0 {
        tracing::warn!(dropped, "too many connections came at once for all to be recorded");
    }
}
