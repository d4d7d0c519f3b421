//! Sessions for a gateway's rules with `login`. Issuing one stores nothing and changes no plan.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use selvedge_model::api::{Visit, VisitRequest};
use selvedge_model::error::quoted;
use selvedge_model::ids::{Address, TenantName};
use selvedge_model::kinds::Grant;
use selvedge_model::table::{ONLY, Row};
use selvedge_model::tenancy::{SIGNED_IN_PATH, Session, SignInPlan, is_dns_label};
use selvedge_pki::session;
use serde::{Deserialize, Serialize};
use url::{Position, Url};

use super::admission::{forbidden, no_grant};
use super::tokens::id_of;
use crate::core::state::State;
use crate::core::state::records::UserRole;
use crate::core::{Error, random};

/// Within the time for which ended logins are remembered.
const LIFETIME: SignedDuration = SignedDuration::from_hours(12);
/// Of a session's group names together, so that it fits a cookie of 4,096 bytes.
const MAX_GROUP_BYTES: usize = 1536;
const MAX_URL_BYTES: usize = 8192;
const MARK_BYTES: usize = 64;

/// How gateways have people signed in.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SignIns {
    /// The first public URL of the controller that started last.
    url: String,
    /// Signs sessions. It is made for the first rule with `login`.
    seed: Option<[u8; 32]>,
    public_key: Option<String>,
}

impl Row for SignIns {
    const TABLE: &str = "gateway-sign-in";
    const SEALED: bool = true;
}

impl SignIns {
    pub fn plan(&self) -> Option<SignInPlan> {
        Some(SignInPlan { url: self.url.clone(), key: self.public_key.clone()? })
    }
}

/// Has browsers sent to `url` from now on.
pub fn announce(state: &mut State, url: String) {
    let old = state.sign_ins.get(ONLY).cloned().unwrap_or_default();
    if old.url != url {
        state.sign_ins.put(ONLY, SignIns { url, ..old });
    }
}

pub fn ensure_key(state: &mut State) -> Result<(), Error> {
    let old = state.sign_ins.get(ONLY).cloned().unwrap_or_default();
    if old.seed.is_none() && state.fleet.clusters.values().any(|it| it.spec.routing.has_login()) {
        let seed = random()?;
        let public_key = Some(session::public_key(&seed).map_err(Error::internal)?);
        state.sign_ins.put(ONLY, SignIns { seed: Some(seed), public_key, ..old });
    }
    Ok(())
}

/// A request that names a place to which a session may be sent.
pub struct Destination {
    url: Url,
    host: String,
    tenant: TenantName,
    pub service: Option<Address>,
    browser: Option<String>,
}

impl Destination {
    /// It is judged by the hosts' patterns alone, and so tells nobody which tenants exist.
    pub fn of(state: &State, request: VisitRequest) -> Result<Self, Error> {
        let VisitRequest { url: typed, tenant, service, browser } = request;
        let is_plain = |url: &Url| {
            url.scheme() == "https" && url.username().is_empty() && url.password().is_none()
        };
        let url = Url::parse(&typed).ok().filter(|it| typed.len() <= MAX_URL_BYTES && is_plain(it));
        let url = url.ok_or_else(|| Error::invalid("url: write it as https://HOST[:PORT]/PATH"))?;
        let host = url.host_str().unwrap_or_default().trim_end_matches('.').to_owned();
        let port = url.port_or_known_default().unwrap_or_default();
        if !tenant.iter().chain(&service).all(|it| is_dns_label(it))
            || browser.as_ref().is_some_and(|it| it.len() != MARK_BYTES)
        {
            return Err(Error::invalid(
                "tenant, service or browser is malformed; open the page again",
            ));
        }
        let guarded = state.fleet.clusters.values().filter(|it| it.spec.routing.has_login());
        let found = guarded.map(|cluster| &cluster.spec.ingress).find_map(|ingress| {
            let tenant = tenant.as_deref().or(ingress.tenant_at(&host))?;
            ingress.signs_in_at(&host, port, tenant).then(|| TenantName::from(tenant))
        });
        let tenant = found.ok_or_else(|| {
            let advice = if tenant.is_none() {
                "; on a host that tenants share, name the tenant"
            } else {
                ""
            };
            Error::invalid(format!(
                "no gateway signs people in at {}: it must be this tenant's name in the \
                 `ingress.hosts` of a TFRCluster with `login`, on port 443 or `tls.port`{advice}",
                quoted(&url.origin().ascii_serialization())
            ))
        })?;
        let service = service.map(|name| Address::of_service(&name, Some(&tenant)));
        Ok(Self { url, host, tenant, service, browser })
    }

    /// `login` is the id of the console's session, or the hash of a lasting token.
    pub fn admit(
        &self,
        state: &State,
        name: &str,
        login: &str,
        now: Timestamp,
    ) -> Result<Visit, Error> {
        let ended = || Error::Unauthenticated("the login has ended; log in again");
        let (user, token) = (state.users.get(name).ok_or_else(ended)?, state.tokens.get(login));
        if !state.rights(name, token, now).ok_or_else(ended)?.may_connect {
            return Err(forbidden(
                "a token of role viewer only looks; use `selvedge login`".into(),
            ));
        }
        let admin = user.role == UserRole::Admin;
        let mut grants = state.grants_in_force(name, now);
        grants.retain(|it| {
            it.entry().is_some()
                && (it.terms.every_tenant || it.terms.tenant.as_ref() == Some(&self.tenant))
        });
        grants.sort_by_key(|grant| !self.is_covered_by(state, grant));
        if !admin && !grants.first().is_some_and(|grant| self.is_covered_by(state, grant)) {
            return Err(match &self.service {
                Some(address) => no_grant(state, name, address),
                None => forbidden(format!(
                    "no Grant lets {name} connect to a Service of {}",
                    self.tenant
                )),
            });
        }
        // Only now, so that it tells a stranger nothing. The host of no tenant may be anyone's.
        if state.fleet.tenants.get(self.tenant.as_str()).is_none() {
            return Err(Error::invalid(format!("there is no tenant {}", self.tenant)));
        }
        let ends = token.and_then(|it| it.expires_at).into_iter().chain(user.until());
        let session = Session {
            host: self.host.clone(),
            tenant: self.tenant.clone(),
            user: name.into(),
            groups: groups_in_use(&grants, user.groups()),
            admin,
            login: id_of(login),
            issued: state.version,
            since: now,
            until: ends.fold(now + LIFETIME, Timestamp::min),
            browser: self.browser.clone(),
        };
        let seed = state.sign_ins.get(ONLY).and_then(|it| it.seed);
        let seed = seed.ok_or_else(|| Error::internal("there is no key for sessions"))?;
        let text = session::sign(&session, &seed).map_err(Error::internal)?;
        let (token, location) = match self.browser {
            Some(_) => (None, Some(self.way_back(&text))),
            None => (Some(text), None),
        };
        Ok(Visit { token, location, until: session.until })
    }

    fn is_covered_by(&self, state: &State, grant: &Grant) -> bool {
        self.service.as_ref().is_none_or(|address| {
            match state.fleet.services.get(address.as_str()) {
                Some(service) => grant.covers(service),
                None => grant.terms.covers(address, std::iter::empty()),
            }
        })
    }

    fn way_back(&self, session: &str) -> String {
        let mut url = self.url.clone();
        url.set_path(SIGNED_IN_PATH);
        url.set_fragment(None);
        let page = &self.url[Position::BeforePath..Position::AfterQuery];
        url.query_pairs_mut().clear().append_pair("session", session).append_pair("to", page);
        url.into()
    }
}

/// One for each Grant that names a group of the user's, in their order, as far as there is room.
fn groups_in_use(grants: &[&Grant], own: &BTreeSet<String>) -> BTreeSet<String> {
    let (mut kept, mut room) = (BTreeSet::new(), MAX_GROUP_BYTES);
    for group in grants.iter().filter_map(|it| it.terms.groups.intersection(own).next()) {
        let size = serde_json::json!(group).to_string().len() + 1;
        if size <= room && kept.insert(group.clone()) {
            room -= size;
        }
    }
    kept
}
