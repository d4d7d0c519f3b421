//! Issuing the certificates that the fleet calls for, and dropping the rest.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use selvedge_model::ids::NodeId;
use selvedge_model::kinds::Agent;
use selvedge_model::tenancy::ACME_SECRET_PREFIX;
use selvedge_pki::{Authority, CertificateInfo, Request, Validity};
use selvedge_plan::{AUTHORITY_MONTHS, CertificateWanted};

use super::Pass;
use crate::core::Error;
use crate::core::pki::issuing::{lasting, record};
use crate::core::state::State;
use crate::core::state::records::{Leaf, Move};

/// Signs the API listener's certificate, and nothing that a node holds.
pub const API_AUTHORITY: &str = "controller-api-ca";
/// Signs people's certificates. Only hubs trust it, and only on links.
pub const PEOPLE_AUTHORITY: &str = "controller-people-ca";

/// Whether it signs only what the controller itself decides, and so is hidden from ioFog's routes.
pub fn is_controllers(authority: &str) -> bool {
    [API_AUTHORITY, PEOPLE_AUTHORITY].contains(&authority)
}

/// Whether a secret's name is, or could become, that of such an authority, or of a node's or
/// a host's certificate.
pub fn is_reserved_name(name: &str) -> bool {
    is_controllers(name)
        || ["router-site-server", "router-local-server", "router-local-agent", ACME_SECRET_PREFIX]
            .iter()
            .any(|prefix| name.starts_with(prefix))
}

pub fn is_fabric_authority(name: &str) -> bool {
    selvedge_plan::Authority::ALL.iter().any(|authority| authority.name() == name)
}

/// The authority of this name. On first use it is taken from the secret of that name, or made.
pub fn authority(state: &mut State, name: &str, now: Timestamp) -> Result<Authority, Error> {
    let failed = |error| Error::internal(format!("cannot use the authority {name}: {error}"));
    if state.fleet.secrets.get(name).is_some() {
        state.adopt_authority(name, name, now)?;
    }
    if let Some(stored) = state.authorities.get(name) {
        return Authority::from_pem(&stored.certificate, &stored.key).map_err(failed);
    }
    let made = Authority::generate(name, lasting(AUTHORITY_MONTHS, now)).map_err(failed)?;
    state.authorities.put(name, record(&made, now));
    Ok(made)
}

/// Gives these nodes the certificates that they lack, and drops those that they do not need.
pub fn issue(
    before: &State,
    state: &mut State,
    nodes: &BTreeSet<NodeId>,
    pass: Pass,
) -> Result<(), Error> {
    let (fleet, mut authorities) = (state.fleet.clone(), BTreeMap::new());
    for agent in nodes.iter().filter_map(|id| fleet.agent(id)) {
        let mut unwanted: BTreeSet<_> =
            state.leaves_of(&agent.uuid).map(|(name, _)| name.to_owned()).collect();
        let earlier = before.fleet.agent(&agent.uuid);
        let crossed_none =
            earlier.is_some_and(|old| old.role().is_some() != agent.role().is_some());
        for wanted in selvedge_plan::certificates(&fleet, agent) {
            let held = state.leaves.get(&wanted.name).filter(|leaf| leaf.node == agent.uuid);
            let is_good = |leaf: &Leaf| {
                !crossed_none && leaf.hosts == wanted.hosts && state.is_usable(leaf, pass.now)
            };
            if !held.is_some_and(is_good) {
                let key = held.map(|leaf| leaf.key.clone());
                let epoch = held.map_or(state.version.epoch, |leaf| leaf.epoch);
                let signer = match authorities.entry(wanted.authority) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => {
                        new.insert(authority(state, wanted.authority.name(), pass.now)?)
                    }
                };
                let replaced = before.leaves.get(&wanted.name);
                let leaf = sign(signer, agent, &wanted, key.as_deref(), replaced, pass)
                    .map_err(|error| cannot_issue(&wanted.name, error))?;
                keep(state, &wanted.name, Leaf { epoch, ..leaf }, replaced);
            }
            unwanted.remove(&wanted.name);
        }
        unwanted.iter().for_each(|name| _ = state.leaves.remove(name));
    }
    Ok(())
}

/// Stores a leaf that its authority's current root has just signed.
fn keep(state: &mut State, name: &str, leaf: Leaf, replaced: Option<&Leaf>) {
    let generation = state.authorities.get(&leaf.authority).map_or(0, |one| one.generation);
    let moved = replaced.and_then(|old| match old.generation == generation {
        true => old.moved,
        false => Some(Move { revision: state.version.revision, at: leaf.issued_at }),
    });
    state.leaves.put(name, Leaf { generation, moved, ..leaf });
}

/// With `key`, the node keeps it, and so keeps its links.
fn sign(
    signer: &Authority,
    agent: &Agent,
    wanted: &CertificateWanted,
    key: Option<&str>,
    replaced: Option<&Leaf>,
    pass: Pass,
) -> Result<Leaf, selvedge_pki::Error> {
    let validity = Validity::starting(pass.now.into(), pass.certificate_lifetime);
    let request = Request {
        common_name: agent.uuid.as_str(),
        node: Some(&agent.uuid),
        hosts: &wanted.hosts,
        validity,
    };
    let credentials = match key {
        Some(key) => signer.reissue(request, key)?,
        None => signer.issue(request)?,
    };
    let info = CertificateInfo::from_pem(&credentials.certificate)?;
    Ok(Leaf {
        node: agent.uuid.clone(),
        authority: wanted.authority.name().into(),
        hosts: wanted.hosts.clone(),
        certificate: credentials.certificate,
        key: credentials.key,
        key_id: info.identity.key,
        serial: info.serial,
        epoch: 0,
        generation: 0,
        moved: None,
        version: replaced.map_or(1, |leaf| leaf.version + 1),
        created_at: replaced.map_or(pass.now, |leaf| leaf.created_at),
        issued_at: pass.now,
        expires_at: Timestamp::from_second(validity.until)
            .map_err(|_| selvedge_pki::Error::Validity)?,
    })
}

fn cannot_issue(name: &str, error: selvedge_pki::Error) -> Error {
    let message = format!("cannot issue the certificate {name}, so nothing was stored: {error}");
    match error {
        selvedge_pki::Error::Name(_) => Error::invalid(message),
        _ => Error::internal(message),
    }
}
