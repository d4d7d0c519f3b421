//! The guards between routing and a backend: a tenant's `allowedClients`, and a rule's `login`.
//! Nothing here asks the controller.

mod browser;
mod credentials;
mod visitors;
mod visits;
mod watchlist;

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use http::header::{LOCATION, UPGRADE, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use ipnet::IpNet;
use jiff::{SignedDuration, Timestamp};
use selvedge_model::ids::{Address, TenantName};
use selvedge_model::policy::Denial;
use selvedge_model::tenancy::{GatewayPlan, SIGN_OUT_PATH, SIGNED_IN_PATH, Session, SignInPlan};

use credentials::Credential;
pub use credentials::Sessions;
pub use visitors::Visitors;
use visits::Visit;
use watchlist::Entry;
pub use watchlist::{Watch, Watchlist};

use crate::config::Config;
use crate::proxy::Client;
use crate::routing::{Choice, Head, Refusal, Route, canonical, require_https};

pub const USER: HeaderName = HeaderName::from_static("x-selvedge-user");
/// A browser whose session is older and leads nowhere signs in again, as it may be another user's,
/// or lack a group. A younger one is refused, so that no browser goes round in circles.
const FRESH: SignedDuration = SignedDuration::from_secs(30);

pub struct Guards {
    sign_in: Option<SignInPlan>,
    /// Of the tenants that do not allow every client.
    networks: HashMap<TenantName, Vec<IpNet>>,
    /// The other origins whose pages may use a visitor's cookie.
    origins: Vec<String>,
}

/// A request at the guards.
struct Applicant<'a> {
    config: &'a Config,
    client: &'a Client,
    method: &'a Method,
    head: &'a Head<'a>,
}

/// What the guards have to say of a request that they let through.
#[derive(Default)]
pub struct Clearance {
    /// Some rule has `login`, so clients may send the controller's tokens to any route by mistake.
    has_logins: bool,
    user: Option<HeaderValue>,
    watch: Option<Watch>,
}

impl Guards {
    pub fn new(plan: &GatewayPlan) -> Self {
        let networks = (plan.tenants.iter())
            .filter_map(|(name, tenant)| Some((name.clone(), tenant.allowed_clients.clone()?)));
        Self {
            sign_in: plan.sign_in.clone(),
            networks: networks.collect(),
            origins: plan.ingress.cors.clone().unwrap_or_default().origins,
        }
    }

    fn allow(&self, tenant: &TenantName, ip: IpAddr) -> bool {
        self.networks.get(tenant).is_none_or(|all| all.iter().any(|it| it.contains(&ip)))
    }
}

/// Routes a request, and has it pass the guards. A refusal may add headers to `answer`.
pub fn decide<'a>(
    config: &'a Config,
    client: &Client,
    method: &Method,
    head: &Head,
    answer: &mut HeaderMap,
) -> Result<(Route<'a>, Clearance), Refusal> {
    let applicant = Applicant { config, client, method, head };
    let outcome = match (&config.guards.sign_in, head.path) {
        (Some(sign_in), SIGNED_IN_PATH | SIGN_OUT_PATH) => applicant.own_path(sign_in, answer),
        _ => Ok(()),
    };
    let outcome = outcome.and_then(|()| applicant.admit(config.routes.choose(head)?, answer));
    outcome.inspect_err(|refusal| {
        let location = config.routes.location(*refusal, head);
        answer.extend(location.and_then(|url| Some((LOCATION, url.try_into().ok()?))));
        if *refusal == Refusal::LoginRequired {
            answer.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
    })
}

impl Applicant<'_> {
    fn admit<'a>(
        &self,
        Choice { tenant, login_for, route }: Choice<'a>,
        answer: &mut HeaderMap,
    ) -> Result<(Route<'a>, Clearance), Refusal> {
        let (guards, head) = (&self.config.guards, self.head);
        let has_logins = guards.sign_in.is_some();
        // Any WebSocket is watched, since a guard may be put up while it is open.
        if login_for.is_none()
            && !guards.networks.contains_key(tenant)
            && !head.headers.contains_key(UPGRADE)
        {
            return Ok((route?, Clearance { has_logins, ..Clearance::default() }));
        }
        let ip = self.config.headers.real_ip(head.headers, self.client).to_canonical();
        if !guards.allow(tenant, ip) {
            return Err(Refusal::ClientNotAllowed);
        }
        let undeclared = route.as_ref().err().copied();
        let visitor = login_for.map(|it| self.identify(tenant, &it, undeclared, ip, answer));
        let (visitor, route) = (visitor.transpose()?, route?);
        let user = visitor.as_ref().map(|(it, _)| HeaderValue::from_bytes(it.user.as_bytes()));
        let user = user.transpose().map_err(|_| Refusal::NoGrant)?;
        let watch = self.client.worker.watchlist.add(Entry {
            activity: self.client.activity.clone(),
            tenant: tenant.clone(),
            address: route.address.clone(),
            path: head.path.into(),
            ip,
            visitor,
        });
        Ok((route, Clearance { has_logins, user, watch: Some(watch) }))
    }

    fn identify(
        &self,
        tenant: &TenantName,
        service: &str,
        undeclared: Option<Refusal>,
        ip: IpAddr,
        answer: &mut HeaderMap,
    ) -> Result<(Rc<Session>, Arc<Visit>), Refusal> {
        require_https(self.head)?;
        let sign_in = self.config.guards.sign_in.as_ref().ok_or(Refusal::LoginRequired)?;
        let (visitors, now) = (&self.client.worker.shared.options.visitors, Timestamp::now());
        let credential = Credential::find(self.head.headers, tenant);
        let is_script = credential.as_ref().is_some_and(Credential::is_bearer);
        let may_leave = !is_script && self.is_page_load();
        let session = credential.and_then(|it| self.session(sign_in, &it, now));
        let Some(session) = session.filter(|it| it.tenant == *tenant) else {
            return Err(match may_leave {
                true => self.send_to_sign_in(sign_in, tenant, service, answer),
                false => Refusal::LoginRequired,
            });
        };
        if !is_script && self.is_cross_origin() {
            return Err(Refusal::CrossOrigin);
        }
        let address = Address::of_service(service, Some(tenant));
        if let Some(refusal) = undeclared.filter(|_| visitors.would_cover(&session, &address, now))
        {
            return Err(refusal);
        }
        match visitors.judge(&session, &address, now) {
            Ok(()) => Ok((session.clone(), visitors.visit(&session, address, ip, None, now))),
            Err(_) if may_leave && now.duration_since(session.since) > FRESH => {
                Err(self.send_to_sign_in(sign_in, tenant, service, answer))
            }
            Err(denial) => {
                visitors.visit(&session, address, ip, Some(denial), now);
                Err(Refusal::NoGrant)
            }
        }
    }

    /// The session, if it is genuine, for this host, and has not ended.
    fn session(
        &self,
        sign_in: &SignInPlan,
        credential: &Credential,
        now: Timestamp,
    ) -> Option<Rc<Session>> {
        let worker = &self.client.worker;
        worker.sessions.open(credential, &sign_in.key).filter(|session| {
            session.host == canonical(self.head.host)
                && worker.shared.options.visitors.is_current(session, now)
        })
    }
}

impl Clearance {
    /// Takes our credentials out of a backend's head, and names the user. What this returns is to be
    /// held for as long as the request lasts.
    pub fn vouch(self, headers: &mut HeaderMap) -> Option<Watch> {
        credentials::remove(headers, self.has_logins);
        if let Some(user) = self.user {
            headers.insert(USER, user);
        }
        self.watch
    }
}

/// As the record of connections gives it.
fn reason(denial: Denial) -> &'static str {
    if denial == Denial::LoginEnded { "the login has ended" } else { "no Grant" }
}
