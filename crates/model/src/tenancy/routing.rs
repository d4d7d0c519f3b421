use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{LABEL_RULE, PORT_RULE, Problems, is_dns_label};

pub const ROBOT_PLACEHOLDER: &str = "{robotId}";
const MAX_RULES: usize = 256;
const MAX_NAME_LENGTH: usize = 128;

/// Headers that HTTP or the gateway already gives a meaning.
const RESERVED_HEADERS: &[&str] = &[
    "authorization",
    "connection",
    "content-length",
    "cookie",
    "expect",
    "forwarded",
    "host",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "x-forwarded-for",
    "x-forwarded-host",
    "x-forwarded-proto",
    "x-real-ip",
    "x-selvedge-user",
];

/// Where the gateway finds a request's identifiers, and which Service they lead to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Routing {
    /// `tfNamespace` and `tfRobotId` unless set.
    #[serde(skip_serializing_if = "IdentifierNames::is_unset")]
    pub cookie_names: IdentifierNames,
    /// `namespace` and `rid` unless set.
    #[serde(skip_serializing_if = "IdentifierNames::is_unset")]
    pub query_names: IdentifierNames,
    /// `X-TF-Namespace` and `X-TF-RobotId` unless set.
    #[serde(skip_serializing_if = "IdentifierNames::is_unset")]
    pub header_names: IdentifierNames,
    /// The rule with the longest matching prefix decides. Setting rules replaces the default ones.
    pub rules: Vec<Rule>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct IdentifierNames {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub robot_id: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum Identifier {
    Namespace,
    RobotId,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = RoutingRule)]
pub struct Rule {
    /// Matches whole path segments; a final slash makes no difference.
    pub path_prefix: String,
    /// The namespace is always required, and so is a robot id that `target` uses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub require: Vec<Identifier>,
    /// The name of a Service of the tenant. It may contain `{robotId}` once.
    pub target: String,
    /// Only signed-in users whose Grants let them connect to the target. Not on Kubernetes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub login: bool,
    /// Kubernetes only: the port of that Service.
    #[serde(default = "http_port")]
    pub port: u16,
}

fn http_port() -> u16 {
    80
}

impl Default for Routing {
    fn default() -> Self {
        let rule = |prefix: &str, require: &[Identifier], target: &str, port| Rule {
            path_prefix: prefix.into(),
            require: require.into(),
            target: target.into(),
            login: false,
            port,
        };
        let (namespace, robot) = (Identifier::Namespace, Identifier::RobotId);
        Self {
            cookie_names: IdentifierNames::default(),
            query_names: IdentifierNames::default(),
            header_names: IdentifierNames::default(),
            rules: vec![
                rule("/v1/login", &[namespace], "tfrobot-http", 80),
                rule("/socket.io/", &[namespace, robot], "tf-robot-{robotId}", 8080),
                rule("/", &[namespace], "tfrobot-http", 80),
            ],
        }
    }
}

impl Routing {
    pub fn cookie_name(&self, identifier: Identifier) -> &str {
        self.cookie_names.get(identifier, "tfNamespace", "tfRobotId")
    }

    pub fn query_name(&self, identifier: Identifier) -> &str {
        self.query_names.get(identifier, "namespace", "rid")
    }

    pub fn header_name(&self, identifier: Identifier) -> &str {
        self.header_names.get(identifier, "X-TF-Namespace", "X-TF-RobotId")
    }

    /// Whether some rule can choose a tenant's Service of this name.
    pub fn is_target(&self, service: &str) -> bool {
        self.rules.iter().any(|rule| rule.can_choose(service))
    }

    /// Whether a rule without `login` can.
    pub fn is_open_target(&self, service: &str) -> bool {
        self.rules.iter().any(|rule| !rule.login && rule.can_choose(service))
    }

    pub fn has_login(&self) -> bool {
        self.rules.iter().any(|rule| rule.login)
    }

    pub(super) fn check(&self, problems: &mut Problems) {
        self.check_names("cookieNames", Self::cookie_name, problems);
        self.check_names("queryNames", Self::query_name, problems);
        self.check_names("headerNames", Self::header_name, problems);
        if self.rules.is_empty() {
            problems.add("spec.routing.rules", "is empty; leave it out to use the default rules");
        }
        problems.check_length("spec.routing.rules", self.rules.len(), MAX_RULES);
        for (index, rule) in self.rules.iter().enumerate().take(MAX_RULES) {
            let field = format!("spec.routing.rules[{index}]");
            rule.check(&field, problems);
            if let Some(twin) = self.rules[..index].iter().position(|r| r.stem() == rule.stem()) {
                let message = format!("is the same as that of rules[{twin}]; remove one of them");
                problems.add(format!("{field}.pathPrefix"), message);
            }
        }
    }

    fn check_names(
        &self,
        group: &str,
        name_of: fn(&Self, Identifier) -> &str,
        problems: &mut Problems,
    ) {
        let is_header = group == "headerNames";
        // Many servers read a header's underscores as hyphens.
        let canonical = |name: &str| match is_header {
            true => name.to_ascii_lowercase().replace('_', "-"),
            false => name.to_owned(),
        };
        let namespace = name_of(self, Identifier::Namespace);
        let robot = name_of(self, Identifier::RobotId);
        for (key, name) in [("namespace", namespace), ("robotId", robot)] {
            let field = format!("spec.routing.{group}.{key}");
            let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
            if !is_plain || !(1..=MAX_NAME_LENGTH).contains(&name.len()) {
                let rule = format!("use 1 to {MAX_NAME_LENGTH} letters, digits and any of -_.");
                problems.add(field, format!("{name:?} is not a usable name; {rule}"));
            } else if is_header && RESERVED_HEADERS.contains(&canonical(name).as_str()) {
                problems.add(field, format!("{name:?} already has a meaning; choose another"));
            }
        }
        if canonical(namespace) == canonical(robot) {
            let field = format!("spec.routing.{group}.robotId");
            problems.add(field, "must differ from the name for the namespace");
        }
    }
}

impl IdentifierNames {
    fn is_unset(&self) -> bool {
        *self == Self::default()
    }

    fn get<'a>(&'a self, identifier: Identifier, namespace: &'a str, robot: &'a str) -> &'a str {
        match identifier {
            Identifier::Namespace => self.namespace.as_deref().unwrap_or(namespace),
            Identifier::RobotId => self.robot_id.as_deref().unwrap_or(robot),
        }
    }
}

impl Rule {
    /// The prefix without its final slash.
    pub fn stem(&self) -> &str {
        self.path_prefix.trim_end_matches('/')
    }

    pub fn needs_robot(&self) -> bool {
        self.require.contains(&Identifier::RobotId) || self.target.contains(ROBOT_PLACEHOLDER)
    }

    fn can_choose(&self, service: &str) -> bool {
        match self.target.split_once(ROBOT_PLACEHOLDER) {
            Some((before, after)) => service
                .strip_prefix(before)
                .and_then(|rest| rest.strip_suffix(after))
                .is_some_and(is_dns_label),
            None => self.target == service,
        }
    }

    fn check(&self, field: &str, problems: &mut Problems) {
        let prefix = &self.path_prefix;
        let is_plain = prefix.chars().all(|c| c.is_ascii_graphic() && !"?#*".contains(c));
        if !prefix.starts_with('/') || !is_plain {
            problems.add(
                format!("{field}.pathPrefix"),
                format!(
                    "{prefix:?} is not a path prefix; start with /, leave out ?, # and *, and \
                     percent-encode spaces and non-ASCII letters"
                ),
            );
        }
        if !is_dns_label(&self.target.replacen(ROBOT_PLACEHOLDER, "x", 1)) {
            problems.add(
                format!("{field}.target"),
                format!(
                    "{:?} is not a Service name; {LABEL_RULE}, and {ROBOT_PLACEHOLDER} at most once",
                    self.target
                ),
            );
        }
        if self.target == ROBOT_PLACEHOLDER {
            let message = "alone, it would let any client reach every Service of a tenant; \
                           put text beside it, as in robot-{robotId}";
            problems.add(format!("{field}.target"), message);
        }
        if self.port == 0 {
            problems.add(format!("{field}.port"), PORT_RULE);
        }
    }
}
