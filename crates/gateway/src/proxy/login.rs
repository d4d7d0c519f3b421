//! NTLM and Negotiate log in a connection, not a request. Whoever uses that backend connection next
//! is the same user, so it stays with its client and never returns to the pool.

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use http::header::{AUTHORIZATION, PROXY_AUTHORIZATION};
use http::{HeaderMap, HeaderName};

use super::Client;
use super::hop_by_hop::tokens;
use super::pool::Connection;
use super::target::Target;

/// In lower case.
pub const CONNECTION_SCHEMES: [&str; 4] = ["ntlm", "negotiate", "nego2", "kerberos"];
/// By which a server says that the connection stays logged in, whatever the scheme.
const PERSISTENT_AUTH: HeaderName = HeaderName::from_static("persistent-auth");

/// Who sent a request. A trusted proxy carries many addresses on one connection.
pub struct Owner {
    client: Rc<Client>,
    ip: IpAddr,
}

/// A client connection keeps its latest one.
pub struct Login {
    ip: IpAddr,
    backend: Arc<Target>,
    connection: Rc<Connection>,
}

/// Whether a message with these headers may leave its connection logged in.
pub fn binds_connection(headers: &HeaderMap) -> bool {
    let is_bound = |credentials: &[u8]| {
        let start = |scheme: &[u8]| credentials.get(..scheme.len());
        CONNECTION_SCHEMES
            .map(str::as_bytes)
            .iter()
            .any(|scheme| start(scheme).is_some_and(|it| it.eq_ignore_ascii_case(scheme)))
    };
    tokens(headers, &AUTHORIZATION).chain(tokens(headers, &PROXY_AUTHORIZATION)).any(is_bound)
        || tokens(headers, &PERSISTENT_AUTH).any(|value| value.eq_ignore_ascii_case(b"true"))
}

impl Owner {
    pub fn new(client: &Rc<Client>, ip: IpAddr) -> Self {
        Self { client: client.clone(), ip }
    }

    pub fn take(&self, backend: &Arc<Target>) -> Option<Rc<Connection>> {
        let mut login = self.client.login.borrow_mut();
        Some(login.take_if(|it| it.ip == self.ip && Arc::ptr_eq(&it.backend, backend))?.connection)
    }

    pub fn keep(&self, backend: &Arc<Target>, connection: Rc<Connection>) {
        let login = Login { ip: self.ip, backend: backend.clone(), connection };
        self.client.login.replace(Some(Box::new(login)));
    }
}
