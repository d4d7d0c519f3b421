//! What the controller and the gateway share for `routing.rules[].login`.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{HostPattern, Ingress};
use crate::ids::TenantName;
use crate::node_plan::PlanVersion;

/// Where on a gateway's host a browser returns to from the controller.
pub const SIGNED_IN_PATH: &str = "/.selvedge/signed-in";
pub const SIGN_OUT_PATH: &str = "/.selvedge/sign-out";
const HTTPS_PORT: u16 = 443;

/// How a gateway has people signed in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignInPlan {
    /// The controller's, for browsers.
    pub url: String,
    /// The Ed25519 key that verifies sessions, in hex.
    pub key: String,
}

/// Who a visitor is, as the controller has signed it. It lists no Grants: the gateway's own decide.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session {
    /// In lower case, without a port.
    pub host: String,
    pub tenant: TenantName,
    pub user: String,
    /// Those of the user's groups that Grants for this tenant name.
    pub groups: BTreeSet<String>,
    /// The user's own role is admin, which needs no Grant.
    pub admin: bool,
    /// The id of the login for which it was issued.
    pub login: String,
    pub issued: PlanVersion,
    pub since: Timestamp,
    pub until: Timestamp,
    /// The hash of a secret in one browser's cookie, without which the session is useless. So it
    /// can travel in a URL. A script's has none.
    pub browser: Option<String>,
}

impl Ingress {
    /// Whether a session may be sent to this host and port. A wildcard vouches for no name: anyone's
    /// server may stand behind one.
    pub fn signs_in_at(&self, host: &str, port: u16, tenant: &str) -> bool {
        let is_own_port = port == HTTPS_PORT || self.tls.as_ref().is_some_and(|it| it.port == port);
        is_own_port && self.owner_of(host).is_some_and(|owner| owner.is_none_or(|it| it == tenant))
    }

    /// The tenant that the host's name chooses.
    pub fn tenant_at<'a>(&self, host: &'a str) -> Option<&'a str> {
        self.owner_of(host)?
    }

    /// Absent unless the host is declared. One that tenants share has no owner.
    fn owner_of<'a>(&self, host: &'a str) -> Option<Option<&'a str>> {
        HostPattern::in_order(&self.hosts).iter().find_map(|pattern| match pattern {
            HostPattern::Exact(name) => (name == host).then_some(None),
            other => other.tenant_in(host).map(Some),
        })
    }
}
