//! Short-lived certificates for `selvedge connect`, and for operations. Issuing one stores nothing and changes no plan.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use selvedge_model::api::{Admission, ConnectRequest};
use selvedge_model::error::{Error as Refused, ErrorKind};
use selvedge_model::ids::{Address, DEFAULT_NAMESPACE, TenantName, namespace_of};
use selvedge_model::kind::Object;
use selvedge_model::kinds::{Grant, GrantRole, Protocol};
use selvedge_model::policy::{MAX_GRANTS_IN_USE, Operates, Pass, Person};
use selvedge_pki::{Authority, Validity};

use super::rights::Rights;
use super::subject::Subject;
use super::tokens::id_of;
use crate::core::reconcile::certificates::PEOPLE_AUTHORITY;
use crate::core::state::State;
use crate::core::state::records::{User, UserRole};
use crate::core::{Error, hash};

pub const MAX_LIFETIME: SignedDuration = SignedDuration::from_hours(24);

/// What a certificate leads to, and by what right.
struct Reach<'a> {
    address: Address,
    protocol: Protocol,
    grants: Vec<&'a Grant>,
    admin: bool,
    /// With the end of the role.
    operates: Option<(Operates, Option<Timestamp>)>,
}

/// For the user of the token whose hash is `login`.
pub fn admit(
    state: &State,
    login: &str,
    request: &ConnectRequest,
    lifetime: Duration,
    now: Timestamp,
) -> Result<Admission, Error> {
    let ended = || Error::Unauthenticated("the login has ended; log in again");
    let token = state.tokens.get(login).ok_or_else(ended)?;
    let name = &token.user;
    let user = state.users.get(name).ok_or_else(ended)?;
    let rights = state.rights(name, Some(token), now).ok_or_else(ended)?;
    if !rights.may_connect {
        return Err(forbidden("a token of role viewer only looks; use `selvedge login`".into()));
    }
    let Reach { address, protocol, grants, admin, operates } =
        match Subject::referred_to(&state.fleet, &rights, &request.service) {
            Some(subject) => to_agent(state, name, user, subject?, now),
            None => to_service(state, name, user, &rights, request.service.as_str().into(), now)?,
        };
    let hubs = state.planner().hubs_for_people();
    if hubs.is_empty() {
        return Err(Error::invalid("the fleet has no hub of its own to connect through"));
    }
    let lifetime =
        SignedDuration::try_from(lifetime).map_or(MAX_LIFETIME, |it| it.min(MAX_LIFETIME));
    let (operates, role_ends) = operates.unzip();
    let until = token
        .expires_at
        .into_iter()
        .chain(user.until())
        .chain(role_ends.flatten())
        .fold(now + lifetime, Timestamp::min);
    let groups = grants.iter().filter_map(|it| it.terms.groups.intersection(user.groups()).next());
    let person = Person {
        node: format!("person-{}", &hash(&format!("{name} {}", request.instance))[..32]).into(),
        user: name.clone(),
        groups: groups.cloned().collect(),
        pass: Pass { admin, grants: grants.iter().map(|it| it.key()).collect() },
        login: id_of(login),
        issued: state.version,
        until,
        operates,
    };
    let lasts = until.duration_since(now).unsigned_abs();
    let root = state
        .authorities
        .get(PEOPLE_AUTHORITY)
        .ok_or_else(|| Error::internal("there is no authority for people"))?;
    let authority = Authority::from_pem(&root.certificate, &root.key).map_err(Error::internal)?;
    let leaf = authority
        .issue_to(&person, Validity::starting(now.into(), lasts))
        .map_err(Error::internal)?;
    let mut credentials = root.credentials(&leaf.certificate, &leaf.key);
    let of_hubs = state.authorities.get(selvedge_plan::Authority::Site.name());
    credentials.ca = of_hubs.into_iter().flat_map(|it| it.trusted_roots()).collect();
    Ok(Admission {
        node: person.node,
        service: address,
        protocol,
        hubs,
        credentials,
        seconds: lasts.as_secs(),
    })
}

fn to_service<'a>(
    state: &'a State,
    name: &str,
    user: &User,
    rights: &Rights,
    address: Address,
    now: Timestamp,
) -> Result<Reach<'a>, Error> {
    let (mut grants, admin) = (state.grants_in_force(name, now), user.role == UserRole::Admin);
    let Some(service) = state.fleet.services.get(address.as_str()) else {
        let namespace = address.service_parts().1.unwrap_or(DEFAULT_NAMESPACE);
        let may_know = rights.in_namespace(namespace) >= UserRole::Viewer
            || grants.iter().any(|it| it.terms.covers(&address, std::iter::empty()));
        return Err(if may_know {
            Error::no_such("Service", address.as_str())
        } else {
            no_grant(state, name, &address)
        });
    };
    grants.retain(|grant| grant.covers(service));
    // Those that last longest.
    grants.sort_by_key(|grant| std::cmp::Reverse(grant.terms.until.unwrap_or(Timestamp::MAX)));
    grants.truncate(MAX_GRANTS_IN_USE);
    if grants.is_empty() && !admin {
        return Err(no_grant(state, name, &address));
    }
    Ok(Reach { address, protocol: service.protocol, grants, admin, operates: None })
}

/// The certificate names the Grant that makes the user an admin, and so ends with that.
fn to_agent<'a>(
    state: &State,
    name: &str,
    user: &User,
    subject: Subject,
    now: Timestamp,
) -> Reach<'a> {
    let gives_role = |grant: &&Grant| {
        let namespace = subject.namespace.as_ref().map(TenantName::as_str);
        grant.role == Some(GrantRole::Admin)
            && (grant.terms.every_tenant || namespace == Some(namespace_of(grant.tenant())))
    };
    let grants = state.grants_in_force(name, now).into_iter().filter(gives_role);
    let grant = grants.max_by_key(|it| it.terms.until.unwrap_or(Timestamp::MAX));
    let grant = grant.filter(|_| user.role != UserRole::Admin);
    let operates = Operates { node: subject.node.clone(), grant: grant.map(Object::key) };
    Reach {
        address: Address::of_agent(&subject.node),
        protocol: Protocol::Tcp,
        grants: Vec::new(),
        admin: false,
        operates: Some((operates, grant.and_then(|it| it.terms.until))),
    }
}

/// The same words whether or not there is such a Service.
pub(super) fn no_grant(state: &State, user: &str, address: &Address) -> Error {
    let ((service, tenant), fleet) = (address.service_parts(), &state.fleet);
    let own =
        state.users.get(user).map(|it| fleet.grants_of(user, it.groups())).unwrap_or_default();
    let covered = own.iter().flat_map(|grant| {
        let services = fleet.services_in_reach(grant).into_iter();
        services
            .filter(|it| it.name == service && grant.covers(it))
            .map(move |it| (*grant, it.address()))
    });
    let mut covered: Vec<_> = covered.filter(|(_, it)| it == address || tenant.is_none()).collect();
    covered.sort_by_key(|(_, it)| it != address);
    match covered.first() {
        Some((grant, same)) if same == address => {
            let end = grant.terms.until.unwrap_or_default();
            return forbidden(format!(
                "no Grant lets {user} connect to {address} now: {} ended at {end}",
                grant.name
            ));
        }
        Some((_, other)) => {
            return forbidden(format!(
                "no Grant lets {user} connect to {address}; did you mean {other}?"
            ));
        }
        None => {}
    }
    let tenant = tenant.map(|name| format!("tenant: {name}, ")).unwrap_or_default();
    forbidden(format!(
        "no Grant lets {user} connect to {address}; `selvedge whoami` lists what you may reach. An admin \
         can apply a Grant with the spec {{users: [{user}], {tenant}connect: {{services: [{service}]}}}}"
    ))
}

pub(super) fn forbidden(message: String) -> Error {
    Refused::new(ErrorKind::Forbidden, message).into()
}
