//! What is stored of ACME, and when a host's certificate is ordered. Callers pass the time.
//!
//! A replica claims a host inside a write before it orders. So no two order the same one, and a
//! restart forgets neither a pause nor the pace.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use selvedge_model::kind::AnyObject;
use selvedge_model::kinds::{CA_FILE, Cluster, Kind, Secret, SecretSpec, SecretType};
use selvedge_model::node_plan::Credentials;
use selvedge_model::table::Row;
use selvedge_model::tenancy::{acme_secret, is_dns_label};
use selvedge_pki::CertificateInfo;
use serde::{Deserialize, Serialize};

use crate::core::state::State;
use crate::core::{Error, hash};

/// After this, another replica may take over a host whose order has not ended.
pub const CLAIM: SignedDuration = SignedDuration::from_mins(3);
/// 100 orders at once and then one a minute stay under Let's Encrypt's 300 in three hours.
const BURST: i32 = 100;
const PACE: SignedDuration = SignedDuration::from_mins(1);
/// Each further pause is four times as long, so a host has at most four failed orders in an hour.
/// Let's Encrypt allows five.
const FIRST_PAUSE: SignedDuration = SignedDuration::from_mins(1);
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_hours(4);
/// For a CA that took no order, and so has counted nothing.
const FIRST_PAUSE_UNCOUNTED: SignedDuration = SignedDuration::from_secs(4);
const LONGEST_RETRY_AFTER: SignedDuration = SignedDuration::from_hours(7 * 24);
/// With its prefix, it must make a Secret's name.
const MAX_HOST_BYTES: usize = 240;
const MAX_CAUSE_CHARACTERS: usize = 400;

/// By [`Issuer::account`].
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AcmeAccount {
    /// Its URL and key, as JSON. Absent until the CA has made it.
    pub credentials: Option<String>,
    /// Each order books one [`PACE`], at most a [`BURST`] ahead.
    booked_until: Timestamp,
}

impl Row for AcmeAccount {
    const TABLE: &str = "acme-account";
    const SEALED: bool = true;
}

/// By the host.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AcmeHost {
    /// The certificate in its Secret.
    pub held: Option<Held>,
    /// When the order that is under way was claimed, which also identifies it.
    claimed_at: Option<Timestamp>,
    pub challenge: Option<Credentials>,
    /// Of the last order, if it failed.
    pub setback: Option<Setback>,
}

impl Row for AcmeHost {
    const TABLE: &str = "acme-host";
    const SEALED: bool = true;
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Held {
    directory: String,
    pub renews_at: Timestamp,
    pub expires_at: Timestamp,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Setback {
    pub cause: String,
    pub next_try: Timestamp,
    /// In a row.
    count: u32,
    /// A hash of the settings that failed. Others are tried at once.
    issuer: String,
}

/// A cluster's `tls.acme`, with its secret read.
#[derive(Clone, Serialize)]
pub struct Issuer {
    pub directory: String,
    pub email: Option<String>,
    /// In PEM. The system's if absent.
    pub roots: Option<Vec<u8>>,
}

/// One replica's turn at one host.
#[derive(Clone)]
pub struct Claim {
    pub host: String,
    pub issuer: Issuer,
    at: Timestamp,
}

#[derive(Debug)]
pub struct Failure {
    pub cause: String,
    /// Whether the CA may have counted it against a limit.
    pub is_counted: bool,
    pub retry_after: Option<Timestamp>,
}

impl Issuer {
    fn of(cluster: &Cluster, state: &State) -> Option<Self> {
        let acme = cluster.spec.ingress.acme()?;
        let secret = cluster.ca_secret().map(|name| state.fleet.secrets.get(name));
        let roots = secret.map(|it| it.and_then(|it| it.files().remove(CA_FILE)));
        let roots = roots.map(|file| file.map(|it| it.0).unwrap_or_default());
        Some(Self { directory: acme.directory().into(), email: acme.email.clone(), roots })
    }

    pub fn account(&self) -> String {
        hash(&format!("{} {}", self.directory, self.email.as_deref().unwrap_or_default()))
    }

    fn mark(&self) -> String {
        hash(&serde_json::json!(self).to_string())
    }
}

/// Whether a CA could put it in a certificate. A long tenant's name can make a label too long.
pub fn is_certifiable(host: &str) -> bool {
    host.len() <= MAX_HOST_BYTES && host.split('.').all(is_dns_label)
}

impl State {
    /// Every name that is to have a certificate, with the first cluster that declares it.
    pub fn acme_wanted(&self) -> BTreeMap<String, &Cluster> {
        let mut wanted = BTreeMap::new();
        for cluster in self.fleet.clusters.values().filter(|it| it.spec.ingress.acme().is_some()) {
            let hosts = cluster.spec.ingress.acme_hosts();
            let of_tenants = self.fleet.tenants.values().flat_map(|it| hosts.of_tenant(&it.name));
            hosts
                .shared()
                .chain(of_tenants)
                .for_each(|host| _ = wanted.entry(host).or_insert(cluster));
        }
        wanted
    }

    /// The certificate that the host's Secret holds.
    pub fn acme_held(&self, host: &str) -> Option<&Held> {
        self.fleet.secrets.get(&acme_secret(host)).and(self.acme_hosts.get(host)?.held.as_ref())
    }

    /// When each host of the clusters that are `ready` may next be ordered. Renewals come first, so
    /// that no crowd of new tenants holds one up.
    pub fn acme_schedule(&self, ready: &[String]) -> Vec<(Timestamp, String, Issuer)> {
        let clusters = ready.iter().filter_map(|name| self.fleet.clusters.get(name));
        let issuers = clusters.filter_map(|it| Some((&it.name, Issuer::of(it, self)?)));
        let issuers: BTreeMap<_, _> =
            issuers.map(|(name, it)| (name, (it.mark(), self.next_order(&it), it))).collect();
        let wanted = self.acme_wanted().into_iter().filter(|(host, _)| is_certifiable(host));
        let schedule = wanted.filter_map(|(host, cluster)| {
            let ((mark, paced, issuer), record) =
                (issuers.get(&cluster.name)?, self.acme_hosts.get(&host));
            let held = self.acme_held(&host).filter(|it| it.directory == issuer.directory);
            let setback = record.and_then(|it| it.setback.as_ref()).filter(|it| it.issuer == *mark);
            let waits = [
                held.map(|it| it.renews_at),
                setback.map(|it| it.next_try),
                record.and_then(|it| Some(it.claimed_at? + CLAIM)),
            ];
            let rank = (held.is_none(), setback.map(|it| it.count), held.map(|it| it.expires_at));
            Some((
                rank,
                (waits.into_iter().flatten().fold(*paced, Timestamp::max), host, issuer.clone()),
            ))
        });
        let mut schedule: Vec<_> = schedule.collect();
        schedule.sort_by_key(|(rank, _)| *rank);
        schedule.into_iter().map(|(_, entry)| entry).collect()
    }

    /// Takes up to `most` of the hosts that are due.
    pub fn acme_claim(&mut self, ready: &[String], most: usize, now: Timestamp) -> Vec<Claim> {
        let mut claims = Vec::new();
        for (due, host, issuer) in self.acme_schedule(ready) {
            if claims.len() < most && due <= now && self.next_order(&issuer) <= now {
                let mut account =
                    self.acme_accounts.get(&issuer.account()).cloned().unwrap_or_default();
                account.booked_until = account.booked_until.max(now) + PACE;
                self.acme_accounts.put(&issuer.account(), account);
                self.edit_host(&host, |it| (it.claimed_at, it.challenge) = (Some(now), None));
                claims.push(Claim { host, issuer, at: now });
            }
        }
        claims
    }

    /// Returns the account's credentials, which are another replica's if that one was first.
    pub fn acme_register(&mut self, issuer: &Issuer, made: String) -> String {
        let mut account = self.acme_accounts.get(&issuer.account()).cloned().unwrap_or_default();
        let credentials = account.credentials.get_or_insert(made).clone();
        self.acme_accounts.put(&issuer.account(), account);
        credentials
    }

    /// For an account that the CA no longer knows.
    pub fn acme_unregister(&mut self, issuer: &Issuer) {
        if let Some(account) = self.acme_accounts.get(&issuer.account()).cloned() {
            self.acme_accounts.put(&issuer.account(), AcmeAccount { credentials: None, ..account });
        }
    }

    /// Puts the answer to the CA's challenge into the gateways' plans.
    pub fn acme_answer(&mut self, claim: &Claim, challenge: Credentials) -> Result<(), Error> {
        if !self.holds(claim) {
            return Err(Error::busy("another replica has taken over the order"));
        }
        self.edit_host(&claim.host, |it| it.challenge = Some(challenge));
        Ok(())
    }

    /// Ends a claim. A failure leaves the last good certificate as it is.
    pub fn acme_settle(
        &mut self,
        claim: &Claim,
        outcome: Result<Credentials, Failure>,
        now: Timestamp,
    ) {
        if !self.holds(claim) {
            return;
        }
        let outcome = outcome.and_then(|issued| {
            self.store_issued(claim, &issued, now).map_err(|error| Failure {
                cause: format!("the CA's certificate cannot be used: {error}"),
                is_counted: true,
                retry_after: None,
            })
        });
        self.edit_host(&claim.host, |host| {
            (host.claimed_at, host.challenge) = (None, None);
            match outcome {
                Ok(held) => (host.held, host.setback) = (Some(held), None),
                Err(failure) => host.setback = Some(failure.after(host.setback.take(), claim, now)),
            }
        });
    }

    /// Has the host's certificate ordered again without waiting. False if it has never been ordered.
    pub fn acme_hurry(&mut self, host: &str, now: Timestamp) -> bool {
        let is_known = self.acme_hosts.get(host).is_some();
        if is_known {
            self.edit_host(host, |host| {
                host.held.iter_mut().for_each(|it| it.renews_at = now);
                host.setback.iter_mut().for_each(|it| it.next_try = now);
            });
        }
        is_known
    }

    /// The hosts that are no longer declared. Each is kept while its certificate lasts, so that
    /// declaring it again costs no order, and while something mounts its Secret.
    pub fn acme_leftovers(&self, now: Timestamp) -> Vec<String> {
        let wanted = self.acme_wanted();
        let is_over = |host: &str, record: &AcmeHost| {
            let secret = self.fleet.secrets.get(&acme_secret(host));
            let is_used = |it: &dyn AnyObject| {
                Kind::ALL.iter().any(|kind| !self.fleet.users_of(it, *kind).is_empty())
            };
            record.claimed_at.is_none_or(|at| at + CLAIM <= now)
                && self.acme_held(host).is_none_or(|it| it.expires_at <= now)
                && !secret.is_some_and(|it| is_used(it))
        };
        let left = self
            .acme_hosts
            .iter()
            .filter(|(host, it)| !wanted.contains_key(*host) && is_over(host, it));
        left.map(|(host, _)| host.into()).collect()
    }

    pub fn acme_forget(&mut self, host: &str) -> Result<(), Error> {
        self.acme_hosts.remove(host);
        let secret = acme_secret(host);
        if self.fleet.secrets.get(&secret).is_some() {
            self.change_unchecked(false, |draft| draft.delete(&Kind::Secret.named(&secret)))?;
        }
        Ok(())
    }

    fn store_issued(
        &mut self,
        claim: &Claim,
        issued: &Credentials,
        now: Timestamp,
    ) -> Result<Held, Error> {
        selvedge_pki::check_pair(&issued.certificate, &issued.key).map_err(Error::invalid)?;
        let info = CertificateInfo::from_pem(&issued.certificate).map_err(Error::invalid)?;
        let expires_at = Timestamp::from_second(info.validity.until).map_err(Error::invalid)?;
        if !info.hosts.contains(&claim.host) {
            return Err(Error::invalid("it is for another name"));
        } else if expires_at <= now {
            return Err(Error::invalid("it has expired, by the controller's clock"));
        }
        let (kind, data) = (Some(SecretType::Tls.as_str().into()), Some(issued.to_data()));
        let spec = SecretSpec { name: acme_secret(&claim.host), tenant: None, kind, data };
        self.change_unchecked(false, |draft| draft.put::<Secret>(spec).map(drop))?;
        let renews_at = now + expires_at.duration_since(now) / 3 * 2;
        Ok(Held { directory: claim.issuer.directory.clone(), renews_at, expires_at })
    }

    fn next_order(&self, issuer: &Issuer) -> Timestamp {
        let booked = self.acme_accounts.get(&issuer.account()).map(|it| it.booked_until);
        booked.unwrap_or_default() - PACE * (BURST - 1)
    }

    fn holds(&self, claim: &Claim) -> bool {
        self.acme_hosts.get(&claim.host).is_some_and(|it| it.claimed_at == Some(claim.at))
    }

    fn edit_host(&mut self, host: &str, edit: impl FnOnce(&mut AcmeHost)) {
        let mut record = self.acme_hosts.get(host).cloned().unwrap_or_default();
        edit(&mut record);
        self.acme_hosts.put(host, record);
    }
}

impl Failure {
    fn after(self, earlier: Option<Setback>, claim: &Claim, now: Timestamp) -> Setback {
        let issuer = claim.issuer.mark();
        let before = earlier.filter(|it| it.issuer == issuer).map_or(0, |it| it.count);
        let first = if self.is_counted { FIRST_PAUSE } else { FIRST_PAUSE_UNCOUNTED };
        let pause = first.saturating_mul(4_i32.saturating_pow(before)).min(LONGEST_PAUSE);
        let asked = self.retry_after.unwrap_or(now).min(now + LONGEST_RETRY_AFTER);
        let cause = self.cause.chars().map(|it| if it.is_control() { ' ' } else { it });
        Setback {
            cause: cause.take(MAX_CAUSE_CHARACTERS).collect(),
            next_try: asked.max(now + pause),
            count: before.saturating_add(1),
            issuer,
        }
    }
}

#[cfg(test)]
mod tests;
