//! The kinds of object. Each is defined in its own module, and listed once, here.

mod agent;
mod application;
mod application_template;
mod catalog_item;
mod cluster;
mod config_map;
mod grant;
mod issuance;
mod microservice;
mod registry;
mod secret;
mod service;
mod tenant;
mod volume_mount;

use std::fmt;
use std::marker::PhantomData;

pub use agent::*;
pub use application::*;
pub use application_template::*;
pub use catalog_item::*;
pub use cluster::*;
pub use config_map::*;
pub use grant::*;
pub use issuance::*;
pub use microservice::*;
pub use registry::*;
pub use secret::*;
pub use service::*;
pub use tenant::*;
pub use volume_mount::*;

use crate::error::ObjectRef;
use crate::fleet::{BridgePorts, NextIds};
use crate::ids::TenantName;
use crate::kind::{About, AnyKind, AnyObject, Listed, Object, Of};
use crate::table::{Row, Table, Term};

pub const IOFOG_API_VERSION: &str = "iofog.org/v3";

macro_rules! kinds {
    ($($kind:ident in $table:ident,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind {
            $($kind,)+
            /// This and the next are signed and kept by the controller, outside the fleet.
            CertificateAuthority,
            Certificate,
        }

        crate::tables! {
            /// All that is declared.
            Objects {
                $($table: $kind,)+
                default_routers: DefaultRouter,
                bridge_ports: BridgePorts,
                next_ids: NextIds,
            }
        }

        impl Kind {
            pub const ALL: &[Kind] = &[$(Kind::$kind,)+ Kind::CertificateAuthority, Kind::Certificate];

            pub fn about(self) -> &'static About {
                match self {
                    $(Kind::$kind => &$kind::ABOUT,)+
                    Kind::CertificateAuthority => &issuance::AUTHORITY,
                    Kind::Certificate => &issuance::CERTIFICATE,
                }
            }

            /// Absent for the kinds that are kept outside the fleet.
            pub fn objects(self) -> Option<&'static dyn AnyKind> {
                match self {
                    $(Kind::$kind => Some(&Of::<$kind>(PhantomData)),)+
                    Kind::CertificateAuthority | Kind::Certificate => None,
                }
            }
        }

        $(impl Listed for $kind {
            const KIND: Kind = Kind::$kind;

            fn table(objects: &Objects) -> &Table<Self> {
                &objects.$table
            }

            fn table_mut(objects: &mut Objects) -> &mut Table<Self> {
                &mut objects.$table
            }
        }

        impl Row for $kind {
            const TABLE: &str = Self::ABOUT.table;
            const SEALED: bool = Self::ABOUT.sealed;

            fn terms(&self) -> Vec<Term> {
                let uses = self.references().into_iter();
                uses.map(|it| Term::Uses(it.kind, it.handle.into())).chain(self.index()).collect()
            }
        })+
    };
}

// Each comes after those that it refers to.
kinds! {
    Tenant in tenants,
    Agent in agents,
    Secret in secrets,
    ConfigMap in config_maps,
    Registry in registries,
    VolumeMount in volume_mounts,
    CatalogItem in catalog,
    ApplicationTemplate in templates,
    Application in applications,
    Microservice in microservices,
    Service in services,
    Cluster in clusters,
    Grant in grants,
}

impl Kind {
    pub fn as_str(self) -> &'static str {
        self.about().words[0]
    }

    /// By any of its words, in any letter case.
    pub fn of_word(word: &str) -> Option<Self> {
        let has_word =
            |kind: &Kind| kind.about().words.iter().any(|it| it.eq_ignore_ascii_case(word));
        Self::ALL.iter().copied().find(has_word)
    }

    pub fn named(self, name: impl fmt::Display) -> ObjectRef {
        ObjectRef { kind: self, name: name.to_string() }
    }

    /// What `name` stands for within `tenant`. Nodes' names are fleet-wide.
    pub fn name_in(self, name: &str, tenant: Option<&TenantName>) -> String {
        match (self, tenant) {
            (Kind::Service, Some(tenant)) if !name.contains('.') => format!("{name}.{tenant}"),
            (Kind::Service | Kind::Agent | Kind::Tenant, _) => name.into(),
            _ if name.contains('@') => name.into(),
            _ => owned_name(name, tenant),
        }
    }
}

/// `NAME`, or `NAME@TENANT`. A dot would not do, since these names may hold dots.
pub fn owned_name(name: &str, tenant: Option<&TenantName>) -> String {
    tenant.map_or_else(|| name.into(), |tenant| format!("{name}@{tenant}"))
}

/// [`owned_name`] for text that has not been checked yet.
fn declared_name(name: &str, tenant: &Option<String>) -> String {
    owned_name(name.trim(), crate::values::tenant(tenant).ok().flatten().as_ref())
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
