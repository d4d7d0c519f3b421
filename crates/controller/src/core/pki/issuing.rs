//! The rules for the authorities and certificates that users ask for.

use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use selvedge_model::api::Action;
use selvedge_model::error::{Error, ErrorKind};
use selvedge_model::kinds::{
    AuthorityDocument, CertificateDocument, Issuance, Kind, Secret, SecretData, SecretSpec,
    SecretType,
};
use selvedge_model::node_plan::Credentials;
use selvedge_model::tenancy::ACME_SECRET_PREFIX;
use selvedge_model::values::{self, present};
use selvedge_pki::{Authority, CertificateInfo, Request, Validity};
use selvedge_plan::{AUTHORITY_MONTHS, Profile};

use super::secrets::check_name;
use crate::core::reconcile::certificates::{is_controllers, is_fabric_authority};
use crate::core::state::State;
use crate::core::state::records::{AuthorityRecord, Leaf, Order};

const MAX_AUTHORITIES: usize = 1000;
const MAX_MONTHS: u32 = 1200;
const MAX_HOSTS: usize = 256;
const MAX_SUBJECT_BYTES: usize = 256;
const CERTIFICATE_MONTHS: u32 = 12;
/// The routes of these names would hide such a certificate.
const ROUTE_NAMES: [&str; 2] = ["ca", "expiring"];

enum Source {
    SelfSigned,
    Secret,
}

impl State {
    /// An authority is never replaced. A certificate is issued again if its order has changed.
    pub fn apply_issuance(&mut self, issuance: &Issuance) -> Result<Action, Error> {
        match issuance {
            Issuance::Authority(document) => self.add_authority(document),
            Issuance::Certificate(document) => self.order_certificate(document),
        }
        .map_err(|error| error.about(issuance.object()))
    }

    /// Makes the authority in a `tls` secret one that the controller signs with. A secret of the
    /// authority's own name becomes the authority, and its key can no longer be read.
    pub fn adopt_authority(
        &mut self,
        name: &str,
        secret: &str,
        now: Timestamp,
    ) -> Result<(), Error> {
        let stored = self.fleet.secrets.get(secret).filter(|stored| stored.kind == SecretType::Tls);
        let stored = stored.ok_or_else(|| {
            let message = format!("no Secret of type tls is named {secret:?}");
            Error::new(ErrorKind::NotFound, message).in_field("secretName")
        })?;
        let record = imported(&stored.data, now)?;
        if name == secret {
            self.delete_secret(secret)?;
        }
        self.authorities.put(name, record);
        Ok(())
    }

    pub fn delete_authority(&mut self, name: &str) -> Result<(), Error> {
        let object = Kind::CertificateAuthority.named(name);
        let of_nodes = self.leaves.iter().filter(|(_, leaf)| leaf.authority == name);
        let ordered =
            self.orders.iter().filter(|(_, order)| order.authority.as_deref() == Some(name));
        if let Some(issued) =
            of_nodes.map(|(name, _)| name).chain(ordered.map(|(name, _)| name)).next()
        {
            let message = format!("it has issued certificates, such as {issued}");
            return Err(Error::new(ErrorKind::Conflict, message).about(object));
        }
        if !is_controllers(name) && self.authorities.remove(name) {
            Ok(())
        } else {
            Err(Error::not_found(object))
        }
    }

    pub fn delete_certificate(&mut self, name: &str) -> Result<(), Error> {
        if self.authorities.get(name).is_some() {
            return self.delete_authority(name);
        }
        self.check_unmanaged(&Kind::Secret.named(name))?;
        if !self.orders.remove(name) {
            return Err(Error::not_found(Kind::Certificate.named(name)));
        }
        self.delete_secret(name)
    }

    /// For a node's certificate, the reconcile that ends this write does the issuing. For an
    /// authority, it starts a rollover. For a host's, it makes the ACME order due.
    pub fn renew_certificate(&mut self, name: &str) -> Result<(), Error> {
        let object = Kind::Certificate.named(name);
        let host = name.strip_prefix(ACME_SECRET_PREFIX);
        if host.is_some_and(|host| self.acme_hurry(host, Timestamp::now())) {
            return Ok(());
        }
        if let Some(leaf) = self.leaves.get(name) {
            self.signer(&leaf.authority).map_err(|error| error.about(object))?;
            // Routers list the other profiles' keys, and would drop the connections of an old one.
            let agent = self.fleet.agent(&leaf.node);
            match agent.is_some_and(|agent| Profile::LocalServer.name_for(agent) == name) {
                true => drop(self.leaves.remove(name)),
                false => self.reissue_leaf(name),
            }
            return Ok(());
        }
        match (self.orders.get(name).cloned(), self.authorities.get(name)) {
            (Some(order), _) => {
                self.fill(name, order, None).map(drop).map_err(|error| error.about(object))
            }
            (None, Some(authority)) if authority.imported => {
                let message = format!(
                    "its root is your own; give the next to `selvedge ca roll {name} --cert`"
                );
                Err(Error::new(ErrorKind::Validation, message).about(object))
            }
            (None, Some(_)) => self.roll_authority(name, None, Timestamp::now()),
            (None, None) => Err(Error::not_found(object)),
        }
    }

    /// The reconcile that ends this write issues it again, with the same key.
    pub fn reissue_leaf(&mut self, name: &str) {
        if let Some(leaf) = self.leaves.get(name).cloned() {
            self.leaves.put(name, Leaf { expires_at: leaf.issued_at, ..leaf });
        }
    }

    /// Issues a user's certificate again, with the same key.
    pub fn reissue_order(&mut self, name: &str) -> Result<(), Error> {
        let (Some(order), Some(secret)) = (self.orders.get(name), self.fleet.secrets.get(name))
        else {
            return Err(Error::not_found(Kind::Certificate.named(name)));
        };
        let key = Credentials::from_data(&secret.data)?.key;
        self.fill(name, order.clone(), Some(&key)).map(drop)
    }

    /// At half life, and when its authority's roots have changed. One without an authority is never
    /// due: its clients trust that very issue.
    pub fn is_order_due(&self, name: &str, now: Timestamp) -> bool {
        let due = || {
            let (order, issued_at) =
                (self.orders.get(name)?, self.fleet.secrets.get(name)?.history.updated_at);
            let authority = self.authorities.get(order.authority.as_ref()?)?;
            let half_life = issued_at.as_second().midpoint(lasting(order.months, issued_at).until);
            let is_due = half_life <= now.as_second() || self.has_stale_roots(name);
            Some(is_due && authority.expires_at() > now)
        };
        due().unwrap_or(false)
    }

    /// Whether a user's certificate comes with other roots than its authority trusts now.
    pub fn has_stale_roots(&self, name: &str) -> bool {
        let stale = || {
            let authority = self.authorities.get(self.orders.get(name)?.authority.as_ref()?)?;
            let held = Credentials::from_data(&self.fleet.secrets.get(name)?.data).ok()?.ca;
            Some(held != authority.trusted_roots().collect::<String>())
        };
        stale().unwrap_or(false)
    }

    fn add_authority(&mut self, document: &AuthorityDocument) -> Result<Action, Error> {
        let (name, now) = (document.name.as_str(), Timestamp::now());
        check_route_name(name)?;
        let secret = present(&document.secret_name).unwrap_or(name);
        let source = source("type", &document.source)?;
        let source =
            source.ok_or_else(|| Error::invalid("type", "is required: self-signed or direct"))?;
        if let Some(old) = self.authorities.get(name) {
            let wanted =
                self.fleet.secrets.get(secret).filter(|_| matches!(source, Source::Secret));
            let wanted = wanted.map(|secret| imported(&secret.data, now)).transpose()?;
            return match wanted {
                Some(wanted) if !old.has_had(&wanted.certificate) => Err(already_in_use(name)),
                _ => Ok(Action::Unchanged),
            };
        }
        let is_own_secret = matches!(source, Source::Secret) && secret == name;
        if self.fleet.secrets.get(name).is_some() && !is_own_secret {
            return Err(Error::new(ErrorKind::Conflict, "a Secret has this name").in_field("name"));
        }
        if self.authorities.count() >= MAX_AUTHORITIES {
            return Err(Error::invalid(
                "name",
                format!("the limit of {MAX_AUTHORITIES} is reached"),
            ));
        }
        match source {
            Source::Secret => self.adopt_authority(name, secret, now)?,
            Source::SelfSigned => {
                let months = months(document.expiration, AUTHORITY_MONTHS)?;
                let made =
                    Authority::generate(subject(&document.subject, name)?, lasting(months, now));
                self.authorities.put(name, record(&made.map_err(cannot_sign)?, now));
            }
        }
        Ok(Action::Created)
    }

    fn order_certificate(&mut self, document: &CertificateDocument) -> Result<Action, Error> {
        let name = document.name.as_str();
        check_route_name(name)?;
        let hosts = document.hosts.split(',').map(str::trim).filter(|host| !host.is_empty());
        let hosts: Vec<_> =
            hosts.take(MAX_HOSTS + 1).map(host_pattern).collect::<Result<_, _>>()?;
        if hosts.len() > MAX_HOSTS {
            return Err(Error::invalid("hosts", format!("has more than {MAX_HOSTS} names")));
        }
        let signer = document.ca.clone().unwrap_or_default();
        let authority = match (source("ca.type", &signer.source)?, present(&signer.secret_name)) {
            (Some(Source::Secret), None) => {
                return Err(Error::invalid("ca.secretName", "is required"));
            }
            (_, name) => name.map(String::from),
        };
        let order = Order {
            subject: subject(&document.subject, name)?.into(),
            hosts,
            months: months(document.expiration, CERTIFICATE_MONTHS)?,
            authority,
        };
        let is_taken = self.fleet.secrets.get(name).is_some()
            || self.authorities.get(name).is_some()
            || is_fabric_authority(name);
        match self.orders.get(name) {
            Some(old) if *old == order => Ok(Action::Unchanged),
            None if is_taken => {
                let message = "a Secret or an authority has this name";
                Err(Error::new(ErrorKind::Conflict, message).in_field("name"))
            }
            _ if document.expiration.is_some() && self.outlasts_its_authority(&order) => {
                let message = "is in months, and is longer than the whole life of its authority";
                Err(Error::invalid("expiration", message))
            }
            _ => self.fill(name, order, None),
        }
    }

    fn outlasts_its_authority(&self, order: &Order) -> bool {
        let authority = order.authority.as_ref().and_then(|name| self.authorities.get(name));
        let info = authority.and_then(|it| CertificateInfo::from_pem(&it.certificate).ok());
        let shortest_month = 28 * 24 * 3600;
        info.is_some_and(|it| {
            i64::from(order.months) * shortest_month > it.validity.until - it.validity.from
        })
    }

    fn fill(&mut self, name: &str, order: Order, key: Option<&str>) -> Result<Action, Error> {
        let validity = lasting(order.months, Timestamp::now());
        let signer = match &order.authority {
            Some(authority) => self.signer(authority)?,
            None => Authority::generate(&format!("{name} CA"), validity).map_err(cannot_sign)?,
        };
        let request =
            Request { common_name: &order.subject, node: None, hosts: &order.hosts, validity };
        let issued = key.map_or_else(|| signer.issue(request), |key| signer.reissue(request, key));
        let mut issued = issued.map_err(cannot_sign)?;
        if let Some(authority) =
            order.authority.as_ref().and_then(|name| self.authorities.get(name))
        {
            issued = authority.credentials(&issued.certificate, &issued.key);
        }
        self.orders.put(name, order);
        let (kind, data) = (Some(SecretType::Tls.as_str().into()), Some(issued.to_data()));
        let spec = SecretSpec { name: name.into(), tenant: None, kind, data };
        let action = self.fleet.secrets.get(name).map_or(Action::Created, |_| Action::Updated);
        self.change_unchecked(false, |draft| draft.put::<Secret>(spec).map(drop)).map(|_| action)
    }

    fn delete_secret(&mut self, name: &str) -> Result<(), Error> {
        self.change_unchecked(false, |draft| draft.delete(&Kind::Secret.named(name))).map(drop)
    }

    fn signer(&self, name: &str) -> Result<Authority, Error> {
        let stored =
            self.authorities.get(name).filter(|_| !is_controllers(name)).ok_or_else(|| {
                let message = format!("no CertificateAuthority is named {name:?}");
                Error::new(ErrorKind::NotFound, message).in_field("ca.secretName")
            })?;
        check_unexpired(&stored.certificate, Timestamp::now())?;
        Authority::from_pem(&stored.certificate, &stored.key).map_err(cannot_sign)
    }
}

/// The authority in the data of a `tls` secret.
pub fn imported(data: &SecretData, now: Timestamp) -> Result<AuthorityRecord, Error> {
    let pair = Credentials::from_data(data)?;
    let authority = Authority::import(&pair.certificate, &pair.key).map_err(cannot_sign)?;
    check_unexpired(authority.certificate_pem(), now)?;
    Ok(AuthorityRecord { key: pair.key, imported: true, ..record(&authority, now) })
}

pub fn already_in_use(authority: &str) -> Error {
    let message = format!(
        "the name is reserved for the authority {authority}, which exists; a fabric takes your \
         own so only before its first agent, and later by `selvedge ca roll {authority} --cert`"
    );
    Error::invalid("name", message)
}

pub fn record(authority: &Authority, now: Timestamp) -> AuthorityRecord {
    AuthorityRecord {
        certificate: authority.certificate_pem().into(),
        key: authority.key_pem(),
        created_at: now,
        imported: false,
        generation: 0,
        predecessors: Vec::new(),
    }
}

pub fn lasting(months: u32, now: Timestamp) -> Validity {
    let end = now.to_zoned(TimeZone::UTC).saturating_add(i64::from(months).months());
    Validity::starting(now.into(), end.timestamp().duration_since(now).unsigned_abs())
}

fn check_unexpired(certificate: &str, now: Timestamp) -> Result<(), Error> {
    if CertificateInfo::from_pem(certificate).map_err(cannot_sign)?.validity.until < now.as_second()
    {
        return Err(Error::new(ErrorKind::Validation, "the authority has expired"));
    }
    Ok(())
}

fn check_route_name(name: &str) -> Result<(), Error> {
    if ROUTE_NAMES.contains(&name) {
        return Err(Error::invalid("name", "is reserved; choose another"));
    }
    check_name(name)
}

fn source(field: &str, word: &Option<String>) -> Result<Option<Source>, Error> {
    match present(word).map(str::to_ascii_lowercase).as_deref() {
        None => Ok(None),
        Some("self-signed") => Ok(Some(Source::SelfSigned)),
        Some("direct") => Ok(Some(Source::Secret)),
        Some("k8s-secret") => {
            let message = "k8s-secret is not read; store the pair as a Secret, and use type direct";
            Err(Error::invalid(field, message))
        }
        Some(_) => Err(Error::invalid(field, "is neither self-signed nor direct")),
    }
}

/// Clients send 0 for what they leave unset.
fn months(asked: Option<u32>, usual: u32) -> Result<u32, Error> {
    match asked.filter(|months| *months != 0).unwrap_or(usual) {
        months if months <= MAX_MONTHS => Ok(months),
        _ => Err(Error::invalid("expiration", format!("is in months, {MAX_MONTHS} at most"))),
    }
}

fn subject<'a>(asked: &'a Option<String>, name: &'a str) -> Result<&'a str, Error> {
    let subject = present(asked).unwrap_or(name);
    if subject.len() > MAX_SUBJECT_BYTES {
        return Err(Error::invalid("subject", format!("is longer than {MAX_SUBJECT_BYTES} bytes")));
    }
    Ok(subject.strip_prefix("CN=").unwrap_or(subject))
}

fn host_pattern(typed: &str) -> Result<String, Error> {
    match typed.strip_prefix("*.") {
        Some(domain) => values::host("hosts", domain).map(|domain| format!("*.{domain}")),
        None => values::host("hosts", typed),
    }
}

pub(super) fn cannot_sign(error: selvedge_pki::Error) -> Error {
    Error::new(ErrorKind::Validation, error.to_string())
}
