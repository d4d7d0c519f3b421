//! One line for each request. It never holds a header or the query, where tokens travel.

use std::net::IpAddr;
use std::time::Instant;

use http::{Method, Request, StatusCode};
use selvedge_model::ids::Address;

use super::Client;
use crate::config::Config;
use crate::routing::Refusal;

const MAX_PATH_CHARACTERS: usize = 256;
const MAX_METHOD_CHARACTERS: usize = 16;

/// Logged when dropped, so that a request whose client left has a line too, without a status.
pub struct Entry {
    client: IpAddr,
    method: Method,
    path: String,
    began: Instant,
    pub service: Option<Address>,
    pub status: Option<StatusCode>,
    pub refusal: Option<Refusal>,
}

impl Entry {
    pub fn new<B>(request: &Request<B>, config: &Config, client: &Client) -> Box<Self> {
        // Java servers put session ids behind a semicolon.
        let path = request.uri().path().chars().take_while(|c| *c != ';');
        Box::new(Self {
            client: config.headers.real_ip(request.headers(), client),
            method: request.method().clone(),
            path: path.take(MAX_PATH_CHARACTERS).collect(),
            began: Instant::now(),
            service: None,
            status: None,
            refusal: None,
        })
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let method = self.method.as_str();
        tracing::info!(
            target: "selvedge_gateway::access",
            client = %self.client,
            method = ?method.get(..MAX_METHOD_CHARACTERS).unwrap_or(method),
            path = ?self.path,
            service = self.service.as_ref().map(display),
            status = self.status.map(|status| status.as_u16()),
            error = self.refusal.map(|refusal| display(refusal.name())),
            micros = self.began.elapsed().as_micros() as u64,
            "request"
        );
    }
}
