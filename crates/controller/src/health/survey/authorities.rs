//! The roots, and the API's certificate, that the controller cannot renew by itself.

use jiff::Timestamp;
use selvedge_model::api::{Problem, ProblemKind};
use selvedge_model::status::HeldCertificate;
use selvedge_pki::CertificateInfo;

use super::error_if;
use crate::core::pki::api_tls::ApiTls;
use crate::core::state::State;

/// Returns when the first of them ends.
pub(super) fn survey(
    state: &State,
    api: &ApiTls,
    now: Timestamp,
    problems: &mut Vec<Problem>,
) -> Option<Timestamp> {
    let roots = state.authorities.iter().filter(|(name, root)| root.rolls_at(name).is_none());
    let roots = roots.filter_map(|(name, root)| {
        let given = if root.imported { " --cert FILE --key FILE" } else { "" };
        let hint = format!("`selvedge ca roll {name}{given}` moves it to a new root");
        Some((read(format!("the authority {name}"), &root.certificate)?, hint))
    });
    let served = api.served().filter(|_| !api.is_generated()).and_then(|served| {
        let hint = "replace the files of --tls-cert and --tls-key; no restart is needed";
        Some((read("the API's certificate".into(), &served.chain)?, hint.into()))
    });
    let all: Vec<_> = roots.chain(served).collect();
    for (HeldCertificate { name, valid_to, .. }, hint) in
        all.iter().filter(|(certificate, _)| certificate.is_ending(now))
    {
        let has_ended = *valid_to <= now;
        let ends = if has_ended { "ended" } else { "ends" };
        problems.push(Problem {
            kind: ProblemKind::CertificateExpiring,
            severity: error_if(has_ended),
            agent: None,
            peer: None,
            service: None,
            message: format!("{name} {ends} at {valid_to:.0}"),
            hint: hint.clone(),
            for_viewers: None,
        });
    }
    all.iter().map(|(certificate, _)| certificate.valid_to).min()
}

fn read(name: String, pem: &str) -> Option<HeldCertificate> {
    let validity = CertificateInfo::from_pem(pem).ok()?.validity;
    let time = |seconds| Timestamp::from_second(seconds).ok();
    Some(HeldCertificate {
        name,
        valid_from: time(validity.from)?,
        valid_to: time(validity.until)?,
    })
}
