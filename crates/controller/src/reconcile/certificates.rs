//! Issuing the certificates that the fleet calls for, and dropping the rest.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Timestamp;
use selvedge_model::fleet::{Agent, CurrentKeys};
use selvedge_model::ids::NodeId;
use selvedge_pki::{Authority, CertificateInfo, Request, Validity};
use selvedge_plan::{AUTHORITY_MONTHS, CertificateWanted, Profile};

use super::Pass;
use crate::http::refusal::Refusal;
use crate::state::State;
use crate::state::issuing::{lasting, record};
use crate::state::records::Leaf;

/// Signs the API listener's certificate, and nothing that a node holds.
pub const API_AUTHORITY: &str = "controller-api-ca";

#[derive(Default)]
pub struct Issued {
    /// Each node's certificates.
    pub names: HashMap<NodeId, Vec<String>>,
    /// The keys of the site certificates.
    pub keys: CurrentKeys,
    /// The keys of the certificates that AMQP clients present.
    pub client_keys: CurrentKeys,
}

/// Whether a secret's name is, or could become, that of the API's authority or a node's certificate.
pub fn is_reserved_name(name: &str) -> bool {
    name == API_AUTHORITY
        || ["router-site-server", "router-local-server", "router-local-agent"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
}

pub fn is_fabric_authority(name: &str) -> bool {
    selvedge_plan::Authority::ALL.iter().any(|authority| authority.name() == name)
}

/// The authority of this name. On first use it is taken from the secret of that name, or made.
pub fn authority(state: &mut State, name: &str, now: Timestamp) -> Result<Authority, Refusal> {
    let failed = |error| Refusal::internal(format!("cannot use the authority {name}: {error}"));
    if state.secrets.get(name).is_some() {
        state.adopt_authority(name, name, now)?;
    }
    if let Some(stored) = state.authorities.get(name) {
        return Authority::from_pem(&stored.certificate, &stored.key).map_err(failed);
    }
    let made = Authority::generate(name, lasting(AUTHORITY_MONTHS, now)).map_err(failed)?;
    state.authorities.put(name, record(&made, now));
    Ok(made)
}

/// The reconcile that ends this write gives the node certificates with new keys.
pub fn retire_keys(state: &mut State, node: &NodeId) {
    for name in state.plans.clone().certificate_names(node) {
        state.leaves.remove(name);
    }
}

pub fn issue(before: &State, state: &mut State, pass: Pass) -> Result<Issued, Refusal> {
    let fleet = state.fleet.clone();
    let mut authorities = BTreeMap::new();
    let mut issued = Issued::default();
    for agent in fleet.agents() {
        let earlier = before.fleet.agent(&agent.uuid);
        let crossed_none =
            earlier.is_some_and(|old| old.role().is_some() != agent.role().is_some());
        for wanted in selvedge_plan::certificates(&fleet, agent) {
            let held = state.leaves.get(&wanted.name).filter(|leaf| leaf.node == agent.uuid);
            let is_good = |leaf: &&Leaf| {
                !crossed_none && leaf.hosts == wanted.hosts && !leaf.is_due(pass.now)
            };
            let key_id = match held.filter(is_good) {
                Some(leaf) => leaf.key_id.clone(),
                None => {
                    let key = held.map(|leaf| leaf.key.clone());
                    let signer = match authorities.entry(wanted.authority) {
                        Entry::Occupied(known) => known.into_mut(),
                        Entry::Vacant(new) => {
                            new.insert(authority(state, wanted.authority.name(), pass.now)?)
                        }
                    };
                    let replaced = before.leaves.get(&wanted.name);
                    let leaf = sign(signer, agent, &wanted, key.as_deref(), replaced, pass)
                        .map_err(|error| cannot_issue(&wanted.name, error))?;
                    let key_id = leaf.key_id.clone();
                    state.leaves.put(&wanted.name, leaf);
                    key_id
                }
            };
            if wanted.profile == Profile::SiteServer {
                issued.keys.entry(agent.uuid.clone()).or_default().insert(key_id);
            } else if wanted.profile == Profile::LocalAgent {
                issued.client_keys.entry(agent.uuid.clone()).or_default().insert(key_id);
            }
            issued.names.entry(agent.uuid.clone()).or_default().push(wanted.name);
        }
    }
    let wanted: HashSet<&str> = issued.names.values().flatten().map(String::as_str).collect();
    state.leaves.retain(|name, _| wanted.contains(name));
    Ok(issued)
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
        version: replaced.map_or(1, |leaf| leaf.version + 1),
        created_at: replaced.map_or(pass.now, |leaf| leaf.created_at),
        issued_at: pass.now,
        expires_at: Timestamp::from_second(validity.until)
            .map_err(|_| selvedge_pki::Error::Validity)?,
    })
}

fn cannot_issue(name: &str, error: selvedge_pki::Error) -> Refusal {
    let message = format!("cannot issue the certificate {name}, so nothing was stored: {error}");
    match error {
        selvedge_pki::Error::Name(_) => Refusal::invalid(message),
        _ => Refusal::internal(message),
    }
}
