//! `Registry`: where images are pulled from, and the login there.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::{IOFOG_API_VERSION, NameOrId, declared_name, owned_name};
use crate::documents::{Document, Remark, pruned};
use crate::error::{Error, ErrorKind, quoted};
use crate::fleet::{Draft, Fleet};
use crate::ids::TenantName;
use crate::kind::{About, History, Object, only, overlaid};
use crate::table::Term;
use crate::values::{self, present, required};
use crate::workload::Masked;

pub const REMOTE_REGISTRY: u64 = 1;
/// Its images are already on the node.
pub const LOCAL_REGISTRY: u64 = 2;

const MAX_PASSWORD_BYTES: usize = 64 * 1024;
const DOCKER_HUB: [&str; 4] =
    ["registry.hub.docker.com", "docker.io", "index.docker.io", "registry-1.docker.io"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registry {
    pub id: u64,
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<TenantName>,
    pub url: String,
    /// Empty means no login.
    pub username: String,
    pub password: Masked,
    pub email: String,
    pub history: History,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct RegistrySpec {
    /// Names the registry to replace, if there is one with this id.
    pub id: Option<u64>,
    /// The URL if absent.
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    pub url: String,
    pub username: String,
    /// Absent keeps the old one, unless the URL or the user changes. It is never shown to users.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub password: Option<Masked>,
    #[serde(alias = "userEmail")]
    pub email: String,
}

impl Object for Registry {
    const ABOUT: About = About {
        words: &["Registry"],
        nicknames: &["registries"],
        api_version: IOFOG_API_VERSION,
        table: "registry",
        sealed: true,
        limit: 10_000,
        routes: ("/registries", "/registries", Some("registries")),
        columns: &[
            ("ID", "/id"),
            ("NAME", "/name"),
            ("URL", "/url"),
            ("USER", "/username"),
            ("TENANT", "/tenant"),
        ],
        ignored: &[
            (&["private", "isPublic"], ""),
            (&["type"], "is ignored: every registry holds container images"),
            (
                &["certificate", "requiresCert", "ca", "insecure"],
                "is ignored: each node's engine decides which registries it trusts",
            ),
        ],
    };
    type Spec = RegistrySpec;

    fn name(&self) -> String {
        owned_name(&self.name, self.tenant())
    }

    fn tenant(&self) -> Option<&TenantName> {
        self.tenant.as_ref()
    }

    fn history(&mut self) -> &mut History {
        &mut self.history
    }

    fn index(&self) -> Vec<Term> {
        [self.id.to_string(), self.name().to_lowercase()].map(|it| Term::Alias(it.into())).into()
    }

    fn declared_name(spec: &RegistrySpec) -> String {
        declared_name(present(&spec.name).unwrap_or(&spec.url), &spec.tenant)
    }

    fn tenant_field(spec: &mut RegistrySpec) -> Option<&mut Option<String>> {
        Some(&mut spec.tenant)
    }

    fn replaced<'a>(spec: &RegistrySpec, fleet: &'a Fleet) -> Option<&'a Self> {
        let tenant = values::tenant(&spec.tenant).ok()?;
        let by_id = spec.id.and_then(|id| fleet.registry(id)).filter(|it| it.tenant == tenant);
        by_id.or_else(|| fleet.registries.find(&Self::declared_name(spec).to_lowercase()))
    }

    fn build(spec: RegistrySpec, old: Option<&Self>, draft: &mut Draft<'_>) -> Result<Self, Error> {
        let url = required("url", Some(spec.url.trim()).filter(|url| !url.is_empty()))?;
        if url.contains(|c: char| c == '@' || !c.is_ascii_graphic()) {
            let message =
                "write it as HOST or HOST:PORT, and give a login as username and password";
            return Err(Error::invalid("url", message));
        }
        for (field, text) in [("url", url), ("username", &spec.username), ("email", &spec.email)] {
            values::text(field, text)?;
        }
        let (name, tenant) = (present(&spec.name).unwrap_or(url), values::tenant(&spec.tenant)?);
        if old.is_some_and(|old| old.id == LOCAL_REGISTRY) {
            return Err(Error::invalid("name", "the local registry cannot be changed"));
        }
        if old.map_or(name.contains('@'), |old| old.tenant != tenant) {
            return Err(Error::invalid("name", "cannot hold `@`, which stands before a tenant"));
        }
        // A password is never carried over to another server.
        let username = spec.username.trim();
        let same_login = old.filter(|old| old.url == url && old.username == username);
        let password = spec.password.filter(|password| !password.0.is_empty());
        let password = password.or(same_login.map(|old| old.password.clone())).unwrap_or_default();
        if password.0.len() > MAX_PASSWORD_BYTES {
            let message = format!("is over {} KiB", MAX_PASSWORD_BYTES >> 10);
            return Err(Error::invalid("password", message));
        }
        if !username.is_empty() && password.0.is_empty() {
            return Err(Error::invalid("password", "is required with a new username or url"));
        }
        Ok(Self {
            name: old.map_or(values::free_name(name)?, |old| &old.name).into(),
            id: old.map_or_else(|| draft.take_id(|next| &mut next.registry), |old| old.id),
            tenant,
            url: url.into(),
            username: username.into(),
            password,
            email: spec.email.trim().into(),
            history: History::default(),
        })
    }

    fn check_deletion(&self) -> Result<(), Error> {
        unless_built_in(self.id <= LOCAL_REGISTRY)
    }

    fn spec(&self, _: &Fleet) -> RegistrySpec {
        let Self { id, name, tenant, url, username, email, .. } = self.clone();
        let tenant = tenant.map(|name| name.to_string());
        RegistrySpec {
            id: Some(id),
            name: Some(name),
            tenant,
            url,
            username,
            password: None,
            email,
        }
    }

    fn patched(&self, patch: Value, fleet: &Fleet) -> Result<RegistrySpec, Error> {
        let mut current = json!(self.spec(fleet));
        if !patch["userEmail"].is_null() {
            current["email"].take();
        }
        Ok(RegistrySpec { id: Some(self.id), ..overlaid(current, patch)? })
    }

    fn for_viewer(view: RegistrySpec) -> RegistrySpec {
        only!(RegistrySpec from view: id, name, tenant, url, username, email)
    }

    fn read(document: &Document<'_>) -> Result<RegistrySpec, Remark> {
        Ok(RegistrySpec { name: Some(document.name.into()), ..document.read("spec")? })
    }

    /// Ids differ between controllers.
    fn write(&self, fleet: &Fleet) -> Result<Value, Error> {
        let spec = RegistrySpec { id: None, ..self.spec(fleet) };
        Ok(if self.id == LOCAL_REGISTRY { Value::Null } else { pruned(json!(spec)) })
    }
}

pub(super) fn unless_built_in(is_built_in: bool) -> Result<(), Error> {
    let refusal = || Error::new(ErrorKind::Validation, "it is built in, and cannot be deleted");
    if is_built_in { Err(refusal()) } else { Ok(()) }
}

impl Fleet {
    pub fn registry(&self, id: u64) -> Option<&Registry> {
        self.registries.find(&id.to_string())
    }

    /// The id of the registry that an object of `tenant` names: one of its own, or a built-in one.
    pub(super) fn registry_for(
        &self,
        given: &Option<NameOrId>,
        tenant: Option<&TenantName>,
    ) -> Result<u64, Error> {
        let Some(typed) = NameOrId::given(given) else { return Ok(REMOTE_REGISTRY) };
        let names = [owned_name(&typed, tenant), typed.clone()];
        let mut found = names.iter().filter_map(|name| self.registries.find(&name.to_lowercase()));
        let found = found.find(|it| it.tenant() == tenant || it.id <= LOCAL_REGISTRY);
        found.map(|registry| registry.id).ok_or_else(|| {
            let message = format!(
                "there is no registry {}; use remote, local, or the name or id of a Registry with \
                 the same tenant",
                quoted(&typed)
            );
            Error::invalid("registryId", message)
        })
    }
}

impl Registry {
    pub(crate) fn built_in() -> [Self; 2] {
        let both =
            [(REMOTE_REGISTRY, "remote", DOCKER_HUB[0]), (LOCAL_REGISTRY, "local", "from_cache")];
        both.map(|(id, name, url)| Self {
            id,
            name: name.into(),
            url: url.into(),
            ..Self::default()
        })
    }

    /// The URL without its scheme and API version: what the names of its images start with.
    pub fn prefix(&self) -> &str {
        let bare = self.url.split_once("://").map_or(self.url.as_str(), |(_, rest)| rest);
        let bare = bare.trim_end_matches('/');
        bare.strip_suffix("/v1").or(bare.strip_suffix("/v2")).unwrap_or(bare)
    }

    /// `HOST` or `HOST:PORT`.
    pub fn server(&self) -> &str {
        let server = self.prefix().split('/').next().unwrap_or_default();
        canonical_server(server)
    }

    /// An image that names no registry is in this one.
    pub fn full_name(&self, image: &str) -> String {
        let is_bare = named_server(image).is_none() && !image.is_empty();
        if is_bare && self.id != LOCAL_REGISTRY && !DOCKER_HUB.contains(&self.server()) {
            return format!("{}/{image}", self.prefix());
        }
        image.into()
    }

    /// Whether a pull of `image` goes to this registry, and so may be given its password.
    pub fn holds(&self, image: &str) -> bool {
        named_server(image)
            .is_none_or(|server| canonical_server(server).eq_ignore_ascii_case(self.server()))
    }
}

fn canonical_server(server: &str) -> &str {
    if DOCKER_HUB.contains(&server) { "docker.io" } else { server }
}

/// The engines' rule: a first part with a dot, a port or a capital, or `localhost`, is a host.
fn named_server(image: &str) -> Option<&str> {
    let (first, _) = image.split_once('/')?;
    let is_host = first.contains(|c: char| c == '.' || c == ':' || c.is_ascii_uppercase());
    (is_host || first == "localhost").then_some(first)
}
