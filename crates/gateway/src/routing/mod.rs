//! Where a request goes: a pure function of its head and the plan.
//!
//! `routing-cases.yaml`, beside this crate's manifest, is the table that any implementation of
//! these rules must pass.

mod hosts;
mod identifiers;
mod label;
mod path;
mod redirect;
mod refusal;

use std::cmp::Reverse;

use foldhash::HashMap;
use http::HeaderMap;
use selvedge_model::ids::{Address, TenantName};
use selvedge_model::tenancy::{GatewayPlan, Identifier, ROBOT_PLACEHOLDER};

use hosts::Hosts;
pub(crate) use hosts::{canonical, without_port};
use identifiers::Sources;
pub use label::Label;
use redirect::Redirect;
pub use refusal::Refusal;

/// The parts of a request that routing reads, as the client sent them.
pub struct Head<'a> {
    /// May end in a port; empty if the client named no host.
    pub host: &'a str,
    pub path: &'a str,
    pub query: &'a str,
    pub headers: &'a HeaderMap,
    /// Whether the client used TLS, to the gateway or to a trusted proxy.
    pub is_secure: bool,
}

#[derive(Debug)]
pub struct Route<'a> {
    pub tenant: &'a TenantName,
    /// A well-formed robot id is passed on even where the rule has no use for it.
    pub robot: Option<Label>,
    pub address: &'a Address,
    /// False if the cookies may be another tenant's, whose login this one must not get.
    pub keeps_cookies: bool,
}

/// Where a request would go. Guards come first, so that a stranger cannot tell which Services exist.
pub struct Choice<'a> {
    pub tenant: &'a TenantName,
    /// The Service's name, if only a signed-in user may reach it by this path.
    pub login_for: Option<String>,
    pub route: Result<Route<'a>, Refusal>,
}

pub struct Routes {
    hosts: Hosts,
    redirect: Redirect,
    namespace: Sources,
    robot: Sources,
    /// Longest prefix first.
    rules: Vec<Rule>,
    /// The prefixes of the rules with `login`, as loose segments.
    login_stems: Vec<Vec<Vec<u8>>>,
    tenants: HashMap<TenantName, HashMap<String, Address>>,
}

struct Rule {
    stem: String,
    needs_robot: bool,
    login: bool,
    target: Target,
}

enum Target {
    Fixed(String),
    Robot { before: String, after: String },
}

impl Routes {
    pub fn new(plan: &GatewayPlan) -> Self {
        let mut rules: Vec<_> = plan.routing.rules.iter().map(Rule::from).collect();
        rules.sort_by_key(|rule| Reverse(rule.stem.len()));
        let tenants = plan.tenants.iter().map(|(tenant, entry)| {
            let with_address =
                |name: &String| (name.clone(), Address::of_service(name, Some(tenant)));
            (tenant.clone(), entry.services().map(with_address).collect())
        });
        let guarded = rules.iter().filter(|rule| rule.login);
        Self {
            login_stems: guarded.map(|rule| path::loose_segments(&rule.stem)).collect(),
            hosts: Hosts::new(&plan.ingress.hosts),
            redirect: Redirect::new(&plan.ingress),
            namespace: Sources::new(&plan.routing, Identifier::Namespace),
            robot: Sources::new(&plan.routing, Identifier::RobotId),
            rules,
            tenants: tenants.collect(),
        }
    }

    /// As [`Routes::choose`], for a request that no guard stops.
    pub fn decide(&self, head: &Head) -> Result<Route<'_>, Refusal> {
        self.choose(head)?.route
    }

    /// A route's tenant and address come from the plan, never from the client's text.
    pub fn choose(&self, head: &Head) -> Result<Choice<'_>, Refusal> {
        let named_by_host = self.hosts.tenant_of(head.host)?;
        if self.redirect.is_for_all {
            require_https(head)?;
        }
        if path::has_dot_segment(head.path) {
            return Err(Refusal::MalformedPath);
        }
        let namespace = match named_by_host {
            Some(named_by_host) => named_by_host,
            None => (self.namespace.find(head))
                .map_err(|_| Refusal::MalformedNamespace)?
                .ok_or(Refusal::MissingNamespace)?,
        };
        let rule = self.rules.iter().find(|rule| rule.covers(head.path)).ok_or(Refusal::NoRoute)?;
        let robot = match self.robot.find(head) {
            Ok(None) if rule.needs_robot => return Err(Refusal::MissingRobotId),
            Err(_) if rule.needs_robot => return Err(Refusal::MalformedRobotId),
            found => found.unwrap_or_default(),
        };
        let robot_service;
        let (service, if_undeclared) = match &rule.target {
            Target::Fixed(name) => (name.as_str(), Refusal::BackendUnavailable),
            Target::Robot { before, after } => {
                robot_service = robot
                    .and_then(|robot| Label::join(&[before, robot.as_str(), after]))
                    .ok_or(Refusal::MalformedRobotId)?;
                (robot_service.as_str(), Refusal::UnknownRobot)
            }
        };
        let (tenant, targets) =
            self.tenants.get_key_value(namespace.as_str()).ok_or(Refusal::UnknownTenant)?;
        let keeps_cookies = self.namespace.cookies_allow(head, namespace);
        let route = targets.get(service).ok_or(if_undeclared);
        Ok(Choice {
            tenant,
            login_for: self.needs_login(head.path).then(|| service.into()),
            route: route.map(|address| Route { tenant, robot, address, keeps_cookies }),
        })
    }

    /// Whether the path's rule has `login`, or a backend could read the path as one under a rule
    /// that has: `/%41dmin` and `//admin` must not slip past a guard on `/admin`.
    pub fn needs_login(&self, path: &str) -> bool {
        if self.login_stems.is_empty() {
            return false;
        }
        let Some(rule) = self.rules.iter().find(|rule| rule.covers(path)) else { return true };
        rule.login || {
            let (segments, own) = (path::loose_segments(path), path::loose_segments(&rule.stem));
            self.login_stems.iter().any(|it| it.len() >= own.len() && segments.starts_with(it))
        }
    }

    /// Whether `host` is one that it answers. `{tenant}` stands for declared tenants only.
    pub fn serves(&self, host: &str) -> bool {
        let named = self.hosts.tenant_of(host);
        named.is_ok_and(|named| named.is_none_or(|it| self.tenants.contains_key(it.as_str())))
    }

    pub fn answers_for(&self, host: &str) -> Result<(), Refusal> {
        self.hosts.tenant_of(host).map(drop)
    }

    /// The `Location` that goes with `refusal`, if it is a redirect to HTTPS.
    pub fn location(&self, refusal: Refusal, head: &Head) -> Option<String> {
        (refusal == Refusal::HttpsRequired).then(|| self.redirect.location(head))
    }
}

pub(crate) fn require_https(head: &Head) -> Result<(), Refusal> {
    match (head.is_secure, head.host) {
        (true, _) => Ok(()),
        (false, "") => Err(Refusal::MalformedHost),
        (false, _) => Err(Refusal::HttpsRequired),
    }
}

impl Rule {
    fn covers(&self, path: &str) -> bool {
        path.strip_prefix(&self.stem).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

impl From<&selvedge_model::tenancy::Rule> for Rule {
    fn from(rule: &selvedge_model::tenancy::Rule) -> Self {
        let target = match rule.target.split_once(ROBOT_PLACEHOLDER) {
            Some((before, after)) => Target::Robot { before: before.into(), after: after.into() },
            None => Target::Fixed(rule.target.clone()),
        };
        Self {
            stem: rule.stem().into(),
            needs_robot: rule.needs_robot(),
            login: rule.login,
            target,
        }
    }
}
