//! Replacing an authority's root while everything that rests on the old one keeps working.
//!
//! The old root signs a bridge to the new one, and its key is then dropped. A new certificate
//! travels with that bridge and trusts both roots, so old and new holders accept each other, and
//! they can move in any order and at any time. Retiring the old root ends that.

use jiff::{SignedDuration, Timestamp};
use selvedge_model::error::{Error, ErrorKind};
use selvedge_model::kinds::Kind;
use selvedge_model::node_plan::Credentials;
use selvedge_pki::{Authority, CertificateInfo, Validity};
use selvedge_plan::AUTHORITY_MONTHS;

use super::issuing::{cannot_sign, lasting, record};
use crate::core::reconcile::certificates::{is_controllers, is_fabric_authority};
use crate::core::state::State;
use crate::core::state::records::{AuthorityRecord, Leaf, Predecessor};

/// A client follows six intermediate certificates at most.
const MAX_PREDECESSORS: usize = 4;
/// For an old root that has expired, or nearly so, by the time that it is replaced.
const SHORTEST_OVERLAP: SignedDuration = SignedDuration::from_hours(30 * 24);

impl AuthorityRecord {
    pub fn expires_at(&self) -> Timestamp {
        end_of(&self.certificate)
    }

    /// Two thirds through its life. Only the roots that the controller made for itself roll unasked.
    pub fn rolls_at(&self, name: &str) -> Option<Timestamp> {
        let is_own = !self.imported && (is_controllers(name) || is_fabric_authority(name));
        is_own.then(|| {
            let end = self.expires_at();
            end.checked_sub(end.duration_since(self.created_at) / 3).unwrap_or(end)
        })
    }

    /// The root before this one, unless it is retired.
    pub fn previous(&self) -> Option<&Predecessor> {
        self.predecessors.first().filter(|old| old.retires_at.is_some())
    }

    /// In PEM, the current one first.
    pub fn trusted_roots(&self) -> impl Iterator<Item = &str> {
        [&*self.certificate].into_iter().chain(self.previous().map(|old| &*old.certificate))
    }

    pub fn has_had(&self, root: &str) -> bool {
        self.certificate == root || self.predecessors.iter().any(|old| old.certificate == root)
    }

    /// The files for a certificate that the current root has signed.
    pub fn credentials(&self, certificate: &str, key: &str) -> Credentials {
        let bridge = self.previous().map_or("", |old| &old.bridge);
        Credentials {
            ca: self.trusted_roots().collect(),
            certificate: format!("{certificate}{bridge}"),
            key: key.into(),
        }
    }

    /// Absent if the root that signed `leaf` is no longer trusted.
    pub fn root_of(&self, leaf: &Leaf) -> Option<&str> {
        self.trusted_roots().nth(self.generation.checked_sub(leaf.generation)? as usize)
    }
}

impl State {
    /// Makes `supplied`, or else a new root, the one that signs. No holder's files change until its
    /// certificate is issued again.
    pub fn roll_authority(
        &mut self,
        name: &str,
        supplied: Option<AuthorityRecord>,
        now: Timestamp,
    ) -> Result<(), Error> {
        let object = Kind::CertificateAuthority.named(name);
        let old = self.authorities.get(name).ok_or_else(|| Error::not_found(object.clone()))?;
        let next = succeed(name, old, supplied, now).map_err(|error| error.about(object))?;
        self.authorities.put(name, next);
        Ok(())
    }

    /// Stops trusting the previous root. The reconcile that ends this write replaces each node's
    /// certificate that still rests on it.
    pub fn retire_previous_root(&mut self, name: &str) -> Result<(), Error> {
        let object = Kind::CertificateAuthority.named(name);
        let authority =
            self.authorities.get(name).ok_or_else(|| Error::not_found(object.clone()))?;
        if authority.previous().is_none() {
            let message = "it has no previous root to retire";
            return Err(Error::new(ErrorKind::Conflict, message).about(object));
        }
        let mut authority = authority.clone();
        authority.predecessors.iter_mut().for_each(|old| old.retires_at = None);
        self.authorities.put(name, authority);
        for (key, leaf) in self.leaves.clone().iter().filter(|(_, leaf)| leaf.authority == name) {
            self.leaves.put(key, Leaf { version: leaf.version + 1, ..leaf.clone() });
        }
        Ok(())
    }
}

fn succeed(
    name: &str,
    old: &AuthorityRecord,
    supplied: Option<AuthorityRecord>,
    now: Timestamp,
) -> Result<AuthorityRecord, Error> {
    if old.previous().is_some() {
        let message = format!("a rollover is under way; end it with `selvedge ca retire {name}`");
        return Err(Error::new(ErrorKind::Conflict, message));
    }
    let old_root = CertificateInfo::from_pem(&old.certificate).map_err(cannot_sign)?;
    let generation = old.generation + 1;
    // The old key is about to go, so what it signs must hold even if this clock is running ahead.
    let from = old_root.validity.from.min(now.as_second());
    let mut next = match supplied {
        Some(supplied) if old.has_had(&supplied.certificate) => {
            return Err(Error::invalid("certificate", "is, or has been, this authority's root"));
        }
        Some(supplied) => supplied,
        None => {
            let validity = Validity { from, ..lasting(AUTHORITY_MONTHS, now) };
            let made = Authority::generate(&format!("{name} {}", generation + 1), validity);
            record(&made.map_err(cannot_sign)?, now)
        }
    };
    let signer = |one: &AuthorityRecord| Authority::from_pem(&one.certificate, &one.key);
    let validity = Validity { from, until: next.expires_at().as_second() };
    let bridge = signer(old).and_then(|old| old.vouch_for(&signer(&next)?, validity));
    let retires_at = old.expires_at().max(now + SHORTEST_OVERLAP);
    let replaced = Predecessor {
        certificate: old.certificate.clone(),
        bridge: bridge.map_err(cannot_sign)?,
        retires_at: Some(retires_at.min(next.rolls_at(name).unwrap_or(Timestamp::MAX))),
    };
    let earlier = old.predecessors.iter().cloned();
    next.predecessors = [replaced].into_iter().chain(earlier).take(MAX_PREDECESSORS).collect();
    next.generation = generation;
    Ok(next)
}

/// Of a certificate that was checked when it was stored.
pub fn end_of(certificate: &str) -> Timestamp {
    let until = CertificateInfo::from_pem(certificate).map_or(0, |info| info.validity.until);
    Timestamp::from_second(until).unwrap_or(Timestamp::MAX)
}
