//! `Grant`: what some people may see, manage and connect to.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::{Kind, Service, declared_name, owned_name};
use crate::documents::{Document, Remark, pruned};
use crate::error::{Error, quoted, suggestion};
use crate::fleet::{Draft, Fleet};
use crate::ids::{Address, TenantName};
use crate::kind::{About, History, Object, only};
use crate::policy::{EVERY, GrantEntry};
use crate::table::Term;
use crate::tenancy::API_VERSION;
use crate::values::{self, keywords};

const NO_TENANT: Term = Term::Mark("no tenant");
const USER: &str = "user";
const GROUP: &str = "group";
const NAME: &str = "name";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub name: String,
    pub role: Option<GrantRole>,
    #[serde(flatten)]
    pub terms: GrantEntry,
    pub history: History,
}

keywords! {
    GrantRole { Viewer = "viewer", Admin = "admin" }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct GrantSpec {
    pub name: String,
    /// Those who sign in at the identity provider go by their e-mail address.
    pub users: Vec<String>,
    /// As the identity provider names them.
    pub groups: Vec<String>,
    /// `"*"` is every tenant. If absent, it is for the objects without a tenant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// In that tenant alone. With `tenant: "*"`, in the whole fleet.
    #[schema(value_type = Option<GrantRole>)]
    pub role: Option<String>,
    pub connect: ConnectSpec,
    /// When it ends, as in `2027-03-01T00:00:00Z`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<String>,
}

/// The tenant's Services that `selvedge connect` may reach.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct ConnectSpec {
    /// By name. `"*"` is all of them.
    pub services: Vec<String>,
    /// Those that have any of these tags.
    pub tags: Vec<String>,
}

impl Object for Grant {
    const ABOUT: About = About {
        words: &["Grant"],
        nicknames: &[],
        api_version: API_VERSION,
        table: "grant",
        sealed: false,
        limit: 50_000,
        routes: ("/grants", "/grants", Some("grants")),
        columns: &[
            ("NAME", "/name"),
            ("TENANT", "/tenant"),
            ("USERS", "/users"),
            ("GROUPS", "/groups"),
            ("ROLE", "/role"),
            ("SERVICES", "/connect/services"),
            ("TAGS", "/connect/tags"),
            ("UNTIL", "/until"),
            ("STATE", "/state"),
        ],
        ignored: &[],
    };
    type Spec = GrantSpec;

    fn name(&self) -> String {
        owned_name(&self.name, self.tenant())
    }

    fn tenant(&self) -> Option<&TenantName> {
        self.terms.tenant.as_ref()
    }

    fn history(&mut self) -> &mut History {
        &mut self.history
    }

    fn index(&self) -> Vec<Term> {
        let users = self.terms.users.iter().map(|it| term(it, USER));
        let groups = self.terms.groups.iter().map(|it| term(it, GROUP));
        let own = [Some(term(&self.name, NAME)), self.tenant().is_none().then_some(NO_TENANT)];
        users.chain(groups).chain(own.into_iter().flatten()).collect()
    }

    /// Withdrawing one must be easy, so a bare name will do while only one Grant has it.
    fn find<'a>(fleet: &'a Fleet, reference: &str) -> Option<&'a Self> {
        let mut namesakes = fleet.grants.with(term(reference, NAME));
        fleet.grants.get(reference).or(namesakes.next().filter(|_| namesakes.next().is_none()))
    }

    fn declared_name(spec: &GrantSpec) -> String {
        declared_name(&spec.name, &spec.tenant)
    }

    fn tenant_field(spec: &mut GrantSpec) -> Option<&mut Option<String>> {
        (!spec.is_for_every_tenant()).then_some(&mut spec.tenant)
    }

    fn replaced<'a>(spec: &GrantSpec, fleet: &'a Fleet) -> Option<&'a Self> {
        fleet.grants.get(&Self::declared_name(spec))
    }

    fn build(spec: GrantSpec, old: Option<&Self>, draft: &mut Draft<'_>) -> Result<Self, Error> {
        let (name, every_tenant) = (spec.name.trim(), spec.is_for_every_tenant());
        values::label("name", name)?;
        let tenant = if every_tenant { None } else { values::tenant(&spec.tenant)? };
        let until = spec.until.as_deref().map(|text| {
            text.trim().parse().map_err(|_| {
                let message = "is not a time with its zone, such as 2027-03-01T00:00:00Z";
                Error::invalid("until", format!("{} {message}", quoted(text)))
            })
        });
        let terms = GrantEntry {
            users: set("users", &spec.users, |field, user| {
                values::user_name(field, user).map(|()| user.to_ascii_lowercase())
            })?,
            groups: set("groups", &spec.groups, |_, group| Ok(group.into()))?,
            services: set("connect.services", &spec.connect.services, |field, service| {
                let own = tenant.as_ref().and_then(|it| service.strip_suffix(&format!(".{it}")));
                service_name(field, own.unwrap_or(service))
            })?,
            tags: set("connect.tags", &spec.connect.tags, |field, tag| match tag {
                EVERY => Err(Error::invalid(field, "is no tag; for all, write services: [\"*\"]")),
                _ if tag.contains([':', '=']) => {
                    Err(Error::invalid(field, "a tag with `:` or `=` chooses nothing"))
                }
                _ => Ok(tag.into()),
            })?,
            tenant,
            every_tenant,
            until: until.transpose()?,
        };
        let role = GrantRole::parse("role", &spec.role)?;
        let grant = Self { name: name.into(), role, terms, history: History::default() };
        if role.is_some() && spec.tenant.is_none() && old.is_none_or(|old| old.role != role) {
            let message = "it has none, so its role is over the operator's own nodes, Services and secrets; if that is meant, write `tenant: default`";
            draft.warn(&grant, "tenant", message);
        }
        Ok(grant)
    }

    fn check(&self, draft: &Draft<'_>) -> Result<(), Error> {
        let (terms, fleet) = (&self.terms, &draft.fleet);
        if !draft.changes(self) {
            return Ok(());
        } else if terms.users.is_empty() && terms.groups.is_empty() {
            draft.warn(self, "users", "it names no user and no group, so it lets nobody in");
        } else if self.role.is_none() && self.entry().is_none() {
            draft.warn(self, "connect", "it has no role and no Service, so it allows nothing");
        } else if !terms.is_current(draft.now()) {
            draft.warn(self, "until", "that time has passed, so it allows nothing");
        }
        for name in terms.services.iter().filter(|it| *it != EVERY && !terms.every_tenant) {
            let address = Address::of_service(name, self.tenant());
            if fleet.services.get(address.as_str()).is_none() {
                let known = fleet.services_in_reach(self).into_iter().map(|it| it.name.as_str());
                let hint = suggestion(name, known);
                let message = match self.tenant() {
                    Some(tenant) => format!("tenant {tenant} has no Service {name}{hint}"),
                    None => format!(
                        "no Service {name} is without a tenant{hint}; for a tenant's, give the Grant that `tenant`"
                    ),
                };
                draft.warn(self, "connect.services", message);
            }
        }
        let services =
            if terms.tags.is_empty() { Vec::new() } else { fleet.services_in_reach(self) };
        let known: BTreeSet<_> = services.iter().flat_map(|it| it.distribution_tags()).collect();
        for tag in &terms.tags {
            if !known.contains(tag.as_str()) {
                let message = format!(
                    "no Service in its reach has the tag {}{}",
                    quoted(tag),
                    suggestion(tag, known.iter().copied())
                );
                draft.warn(self, "connect.tags", message);
            }
        }
        Ok(())
    }

    fn spec(&self, _: &Fleet) -> GrantSpec {
        let (terms, list) = (&self.terms, |set: &BTreeSet<String>| Vec::from_iter(set.clone()));
        GrantSpec {
            name: self.name.clone(),
            users: list(&terms.users),
            groups: list(&terms.groups),
            tenant: self
                .tenant()
                .map(ToString::to_string)
                .or(terms.every_tenant.then(|| EVERY.into())),
            role: self.role.map(|role| role.as_str().into()),
            connect: ConnectSpec { services: list(&terms.services), tags: list(&terms.tags) },
            until: terms.until.map(|end| end.to_string()),
        }
    }

    fn for_viewer(view: GrantSpec) -> GrantSpec {
        only!(GrantSpec from view: name, users, groups, tenant, role, connect, until)
    }

    fn read(document: &Document<'_>) -> Result<GrantSpec, Remark> {
        Ok(GrantSpec { name: document.name.into(), ..document.read("spec")? })
    }

    fn write(&self, fleet: &Fleet) -> Result<Value, Error> {
        let mut spec = json!(self.spec(fleet));
        spec["connect"] = pruned(spec["connect"].take());
        Ok(pruned(spec))
    }
}

impl GrantSpec {
    fn is_for_every_tenant(&self) -> bool {
        values::present(&self.tenant) == Some(EVERY)
    }
}

impl Grant {
    /// As routers judge it. Absent if it leads to no Service. A fleet admin may connect to all.
    pub fn entry(&self) -> Option<GrantEntry> {
        let mut entry = self.terms.clone();
        if entry.every_tenant && self.role == Some(GrantRole::Admin) {
            entry.services.insert(EVERY.into());
        }
        (!entry.services.is_empty() || !entry.tags.is_empty()).then_some(entry)
    }

    pub fn covers(&self, service: &Service) -> bool {
        (self.terms.every_tenant && self.role == Some(GrantRole::Admin))
            || self.terms.covers(&service.address(), service.distribution_tags())
    }
}

impl Fleet {
    /// Of every tenant.
    pub fn grants_named(&self, name: &str) -> Vec<&Grant> {
        self.grants.with(term(name, NAME)).collect()
    }

    /// Those that name the user or one of the groups, ended or not, in order of name.
    pub fn grants_of(&self, user: &str, groups: &BTreeSet<String>) -> Vec<&Grant> {
        let terms = groups.iter().map(|it| term(it, GROUP));
        let terms = terms.chain([term(&user.to_ascii_lowercase(), USER)]);
        let keys: BTreeSet<_> = terms.flat_map(|it| self.grants.keys_with(it)).collect();
        keys.into_iter().filter_map(|key| self.grants.get(key)).collect()
    }

    pub fn grants_to<'a>(&'a self, service: &'a Service) -> impl Iterator<Item = &'a Grant> {
        let own = service.tenant().into_iter().flat_map(|it| self.users(Kind::Tenant, it.as_str()));
        own.chain(self.grants.with(NO_TENANT)).filter(|grant| grant.covers(service))
    }

    /// The Services of the tenants that it is for, whether or not it leads to them.
    pub fn services_in_reach(&self, grant: &Grant) -> Vec<&Service> {
        let is_in_reach = |it: &&Service| grant.terms.every_tenant || it.tenant.is_none();
        match grant.tenant() {
            Some(tenant) => self.users(Kind::Tenant, tenant.as_str()).collect(),
            None => self.services.values().filter(is_in_reach).collect(),
        }
    }
}

fn term(name: &str, scope: &str) -> Term {
    Term::Named(name.into(), scope.into())
}

/// Blanks and repeats are left out.
fn set(
    field: &str,
    given: &[String],
    check: impl Fn(&str, &str) -> Result<String, Error>,
) -> Result<BTreeSet<String>, Error> {
    values::list(field, given)?;
    let items = given.iter().map(|item| item.trim()).enumerate().filter(|(_, it)| !it.is_empty());
    items
        .map(|(index, item)| {
            let field = format!("{field}[{index}]");
            values::group_name(&field, item).and_then(|()| check(&field, item))
        })
        .collect()
}

fn service_name(field: &str, name: &str) -> Result<String, Error> {
    if let Some((bare, tenant)) = name.split_once('.') {
        let message = format!(
            "{} is in another tenant than this Grant; write {bare}, in a Grant with `tenant: {tenant}`",
            quoted(name)
        );
        return Err(Error::invalid(field, message));
    }
    if name == EVERY { Ok(()) } else { values::label(field, name) }.map(|()| name.into())
}
