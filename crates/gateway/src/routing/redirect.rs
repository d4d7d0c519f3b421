//! Where a request that came in clear is sent instead.

use selvedge_model::tenancy::{Ingress, PlainHttp};

use super::{Head, without_port};

const HTTP_PORT: u16 = 80;
const HTTPS_PORT: u16 = 443;

pub struct Redirect {
    /// Otherwise it is only for rules with `login`.
    pub is_for_all: bool,
    plain_port: u16,
    tls_port: u16,
}

impl Redirect {
    pub fn new(ingress: &Ingress) -> Self {
        let tls_port = ingress.tls.as_ref().map_or(HTTPS_PORT, |tls| tls.port);
        // With `off` too, for the connections that were open when the port closed.
        let is_for_all = ingress.plain_http() != PlainHttp::Serve;
        Self { is_for_all, plain_port: ingress.port, tls_port }
    }

    pub fn location(&self, &Head { host, path, query, .. }: &Head) -> String {
        let name = without_port(host);
        // The client dialled port 80 and arrived at another, so something in front maps the ports.
        let is_mapped = name == host && self.plain_port != HTTP_PORT;
        let port = if is_mapped || self.tls_port == HTTPS_PORT {
            String::new()
        } else {
            format!(":{}", self.tls_port)
        };
        let path = if path.starts_with('/') { path } else { "/" };
        let mark = if query.is_empty() { "" } else { "?" };
        format!("https://{name}{port}{path}{mark}{query}")
    }
}
