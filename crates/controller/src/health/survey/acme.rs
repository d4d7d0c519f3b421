//! The gateways' hosts whose certificates ACME has not issued or renewed.

use jiff::Timestamp;
use selvedge_model::api::{Problem, ProblemKind};
use selvedge_model::tenancy::acme_secret;

use super::error_if;
use crate::core::pki::acme::is_certifiable;
use crate::core::state::State;

/// Returns when the first of their certificates ends.
pub(super) fn survey(
    state: &State,
    now: Timestamp,
    problems: &mut Vec<Problem>,
) -> Option<Timestamp> {
    let wanted = state.acme_wanted();
    for host in wanted.keys() {
        let held = state.acme_held(host);
        let setback = state.acme_hosts.get(host).and_then(|it| it.setback.as_ref());
        let is_served = held.is_some_and(|it| now < it.expires_at);
        let standing = match held.map(|it| it.expires_at) {
            Some(end) if is_served => {
                format!("the certificate for {host}, which ends at {end:.0}, is not renewed")
            }
            Some(end) => format!("the certificate for {host} ended at {end:.0}"),
            None => format!("{host} has no certificate"),
        };
        // Half of the time that was left for renewing it has passed.
        let is_late = held
            .is_none_or(|it| now > it.renews_at + it.expires_at.duration_since(it.renews_at) / 2);
        let (is_error, message, hint) = match setback {
            Some(setback) => (
                is_late,
                format!("{standing}: {}", setback.cause),
                format!(
                    "the controller must reach and trust the CA (a private one by `caSecret`), and the CA reach port 443 of {host} at a gateway node, \
                     with nothing ending TLS in between. The next try is at {:.0}, or after `selvedge \
                     renew {}`",
                    setback.next_try,
                    acme_secret(host)
                ),
            ),
            None if !is_certifiable(host) => (
                true,
                format!("{standing}: the name is too long"),
                "shorten the tenant's name, or the pattern in `ingress.hosts`".into(),
            ),
            None if is_late => (
                held.is_some(),
                format!("{standing}; its order is waiting or under way"),
                "an order needs a gateway node that is online with its HTTPS port open; after 100 at \
                 once, one is placed each minute"
                    .into(),
            ),
            None => continue,
        };
        problems.push(Problem {
            kind: ProblemKind::CertificateNotIssued,
            severity: error_if(is_error),
            agent: None,
            peer: None,
            service: None,
            message,
            hint,
            for_viewers: None,
        });
    }
    wanted.keys().filter_map(|host| Some(state.acme_held(host)?.expires_at)).min()
}
