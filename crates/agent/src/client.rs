//! The requests that an agent makes of its controller.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::time::Duration;

use reqwest::{Method, RequestBuilder, Response, StatusCode};
use selvedge_model::api::{
    AUTHORITIES_HEADER, AwaitedLinks, CONTROLLERS_HEADER, ConnectionReport, DEFAULT_WAIT_SECONDS,
    ErrorBody, OperationOrder, OperationReply, PREFIX, PlanQuery, ProvisionRequest, Provisioned,
    REPORT_HEADER, ReportQuery, SPREAD_HEADER, StatusChanges, code,
};
use selvedge_model::node_plan::PlanVersion;
use selvedge_model::status::{NodeStatus, Probe};
use selvedge_model::way::Entrances;
use tokio::time::Instant;

use crate::Error;
use crate::controllers::Controllers;
use crate::identity::{Clock, Identity, Signer};
use crate::shared_port::Passage;
use crate::traces::PollObserver;
use crate::transport::{self, Caller, Http, Pins, SetupError, Trust, Unreachable};

/// How long an answer may take, beyond the time for which a poll is held.
const ANSWER_SECONDS: u64 = 15;
/// In a large fleet, where polls are most of what the controller does at rest.
const LONGEST_WAIT_SECONDS: u64 = 100;
/// A report with more listeners and backends than this is sent as its changes.
const LONG_REPORT: usize = 64;
pub(crate) const CLOCK_WARNING_SECONDS: i64 = 120;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("cannot reach the controller at {url}: {cause}")]
    Unreachable { url: String, cause: Unreachable },
    #[error("the controller refused a request: {}", .body.message)]
    Refused { status: StatusCode, body: Box<ErrorBody> },
    #[error("the answer from {0} is not a Selvedge controller's")]
    Strange(String),
    #[error("cannot sign a request: {0}")]
    Signing(#[from] jsonwebtoken::errors::Error),
}

impl Fault {
    /// Why the node no longer belongs to the fleet, if that is what the controller said. A 401
    /// without one of these codes, as from a balancer, must not take a node down.
    pub fn dismissal(&self) -> Option<&'static str> {
        let Self::Refused { status: StatusCode::UNAUTHORIZED, body } = self else { return None };
        match body.code.as_deref()? {
            code::AGENT_NOT_FOUND => Some("its agent was deleted"),
            code::KEY_NOT_FOUND => Some("it was revoked, or gave up its keys"),
            code::SIGNATURE_INVALID => Some("another machine has joined in its name"),
            _ => None,
        }
    }

    pub fn is_about_the_request(&self) -> bool {
        matches!(self, Self::Refused { status, .. }
            if status.is_client_error() && *status != StatusCode::UNAUTHORIZED)
    }
}

/// A controller, before the node has an identity.
pub struct Endpoint {
    pub(crate) http: Http,
    pub controllers: Controllers,
    pub(crate) pins: Pins,
    clock: Arc<Clock>,
}

pub struct Client {
    endpoint: Endpoint,
    signer: Arc<Signer>,
    pub(crate) observer: Option<PollObserver>,
    is_polling: AtomicBool,
    spread_seconds: AtomicU8,
    /// Something on the way, such as a balancer, has ended a poll that was longer than usual.
    cuts_long_polls: AtomicBool,
}

pub enum Poll {
    /// The plan as it was sent.
    Changed(Vec<u8>),
    Unchanged,
    /// Unchanged, in a large fleet whose controller wants no report now.
    Quiet,
}

impl Endpoint {
    pub fn new(
        url: &str,
        ca_fingerprint: Option<&str>,
        entrances: &Entrances,
    ) -> Result<Self, SetupError> {
        let pins = Pins::new(ca_fingerprint);
        let trust = if pins.is_empty() { Trust::SystemRoots } else { Trust::Pinned(&pins) };
        let http = Http::new(url, trust, entrances.clone(), Caller::Node)?;
        Ok(Self { http, controllers: Controllers::new(url), pins, clock: Arc::default() })
    }

    pub async fn provision(&self, request: ProvisionRequest) -> Result<Provisioned, Fault> {
        let request = ProvisionRequest { arch_id: arch_id(), ..request };
        let response = self.send(self.request(Method::POST, "provision").json(&request)).await?;
        serde_json::from_slice(&self.body(response).await?)
            .map_err(|_| Fault::Strange(self.controllers.current()))
    }

    /// Succeeds if a controller answers. It refuses this request, in words that only it uses.
    pub(crate) async fn greet(&self) -> Result<(), Fault> {
        match self.send(self.request(Method::GET, "config")).await {
            Err(Fault::Refused { body, .. })
                if body.code.as_deref() == Some(code::HEADER_INVALID) =>
            {
                Ok(())
            }
            answer => answer.and(Err(Fault::Strange(self.controllers.current()))),
        }
    }

    pub(crate) fn clock_offset(&self) -> i64 {
        self.clock.offset.load(Ordering::Relaxed)
    }

    fn request(&self, method: Method, route: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{PREFIX}/agent/{route}", self.controllers.current()))
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, Fault> {
        self.send_held(request, DEFAULT_WAIT_SECONDS).await
    }

    /// After a fault that another replica might not have, the next request goes to another.
    async fn send_held(&self, request: RequestBuilder, seconds: u64) -> Result<Response, Fault> {
        let (url, seconds) = (self.controllers.current(), seconds + ANSWER_SECONDS);
        let response = self.http.send(request, Duration::from_secs(seconds)).await;
        let response = response.map_err(|cause| self.unreachable(&url, cause))?;
        self.compare_clocks(&response);
        let status = response.status();
        if status.is_success() {
            let listed = response.headers().get(CONTROLLERS_HEADER);
            if let Some(urls) = listed.and_then(|urls| urls.to_str().ok()) {
                self.controllers.learn(urls.split_whitespace());
            }
            let roots =
                response.headers().get(AUTHORITIES_HEADER).and_then(|list| list.to_str().ok());
            self.pins.learn(roots.unwrap_or_default().split_whitespace());
            return Ok(response);
        }
        let body = transport::refusal(response).await;
        let body = body.map_err(|cause| self.unreachable(&url, cause))?;
        // A refusal without a name is a balancer's.
        if status.is_server_error() || body.name.is_empty() {
            self.controllers.move_on(&url);
        }
        Err(Fault::Refused { status, body: body.into() })
    }

    fn compare_clocks(&self, response: &Response) {
        let date = response.headers().get(reqwest::header::DATE);
        let parser = jiff::fmt::rfc2822::DateTimeParser::new();
        let Some(theirs) = date.and_then(|date| parser.parse_timestamp(date).ok()) else { return };
        let offset = theirs.as_second() - jiff::Timestamp::now().as_second();
        let before = self.clock.offset.swap(offset, Ordering::Relaxed);
        if offset.abs() > CLOCK_WARNING_SECONDS && before.abs() <= CLOCK_WARNING_SECONDS {
            let side = if offset > 0 { "behind" } else { "ahead of" };
            tracing::warn!("this machine's clock is {} s {side} the controller's", offset.abs());
        }
    }

    async fn body(&self, response: Response) -> Result<Vec<u8>, Fault> {
        let url = self.controllers.current();
        transport::body(response).await.map_err(|cause| self.unreachable(&url, cause))
    }

    fn unreachable(&self, url: &str, cause: Unreachable) -> Fault {
        self.controllers.move_on(url);
        Fault::Unreachable { url: url.to_owned(), cause }
    }
}

impl Client {
    pub fn new(identity: &Identity) -> Result<Self, Error> {
        let endpoint = Endpoint::new(
            &identity.controller,
            identity.ca_fingerprint.as_deref(),
            &identity.entrances,
        )?;
        Self::over(endpoint, identity)
    }

    pub(crate) fn over(endpoint: Endpoint, identity: &Identity) -> Result<Self, Error> {
        let signer = Arc::new(identity.signer(endpoint.clock.clone()).ok_or(Error::BadKey)?);
        Ok(Self {
            endpoint,
            signer,
            observer: None,
            is_polling: false.into(),
            spread_seconds: 0.into(),
            cuts_long_polls: false.into(),
        })
    }

    /// The time over which the controller wants its nodes to spread their news.
    pub fn spread(&self) -> Duration {
        Duration::from_secs(self.spread_seconds.load(Ordering::Relaxed).into())
    }

    /// The spread grows with the fleet, so the controller gets a steady number of polls a second.
    fn wait_seconds(&self) -> u64 {
        match self.cuts_long_polls.load(Ordering::Relaxed) {
            true => DEFAULT_WAIT_SECONDS,
            false => self.spread().as_secs().clamp(DEFAULT_WAIT_SECONDS, LONGEST_WAIT_SECONDS),
        }
    }

    /// Waits a while for a plan whose version is not `known`. With `delta`, a delta from that one will do.
    pub async fn poll(&self, known: PlanVersion, delta: bool) -> Result<Poll, Fault> {
        let PlanVersion { epoch, revision } = known;
        let (began, wait) = (Instant::now(), self.wait_seconds());
        let query = PlanQuery { epoch, revision, wait: Some(wait), changes: delta };
        let request = self.signed(Method::GET, "plan")?.query(&query);
        self.is_polling.store(true, Ordering::Relaxed);
        let response = self.endpoint.send_held(request, wait).await;
        self.is_polling.store(false, Ordering::Relaxed);
        // Only a controller's own refusal has a name.
        let is_named =
            |fault: &Fault| matches!(fault, Fault::Refused { body, .. } if !body.name.is_empty());
        if response.as_ref().is_err_and(|fault| !is_named(fault))
            && (DEFAULT_WAIT_SECONDS..wait).contains(&began.elapsed().as_secs())
        {
            self.cuts_long_polls.store(true, Ordering::Relaxed);
        }
        if let Some(observer) = &self.observer {
            observer.observe(response.as_ref().ok().map(Response::headers));
        }
        let response = response?;
        let spread = response.headers().get(SPREAD_HEADER);
        let spread = spread.and_then(|seconds| seconds.to_str().ok()?.parse().ok());
        self.spread_seconds.store(spread.unwrap_or(0), Ordering::Relaxed);
        if response.status() == StatusCode::NO_CONTENT {
            let is_quiet = spread.is_some() && !response.headers().contains_key(REPORT_HEADER);
            return Ok(if is_quiet { Poll::Quiet } else { Poll::Unchanged });
        }
        self.endpoint.body(response).await.map(Poll::Changed)
    }

    /// `last` is the report before this one, with its number, if a hub may build on it.
    pub async fn report(
        &self,
        status: NodeStatus,
        last: &mut Option<(u64, NodeStatus)>,
    ) -> Result<(), Fault> {
        let send = |method, number| {
            self.signed(method, "live").map(|it| it.query(&ReportQuery { number: Some(number) }))
        };
        if let Some((number, old)) = last.take() {
            let changes = StatusChanges::between(&old, status.clone());
            match self.endpoint.send(send(Method::PATCH, number + 1)?.json(&changes)).await {
                Err(fault) if fault.is_about_the_request() => {}
                outcome => return outcome.map(|_| *last = Some((number + 1, status))),
            }
        }
        let number = fastrand::u64(..1 << 62);
        self.endpoint.send(send(Method::PUT, number)?.json(&status)).await?;
        let is_long_hubs = status.router.as_ref().is_some_and(|it| {
            it.listeners.len() + it.backends.len() > LONG_REPORT
                && it.links.iter().any(|link| link.connector.is_none())
        });
        *last = is_long_hubs.then_some((number, status));
        Ok(())
    }

    pub(crate) async fn answer_trace(&self, id: &str, probe: &Probe) -> Result<(), Fault> {
        let request = self.signed(Method::PUT, &format!("traces/{id}"))?;
        self.endpoint.send(request.json(probe)).await.map(drop)
    }

    pub(crate) async fn operation(&self, id: &str) -> Result<OperationOrder, Fault> {
        self.get(&format!("operations/{id}")).await
    }

    pub(crate) async fn awaited_links(&self) -> Result<u64, Fault> {
        self.get("awaited-links").await.map(|awaited: AwaitedLinks| awaited.nodes)
    }

    async fn get<T: serde::de::DeserializeOwned>(&self, route: &str) -> Result<T, Fault> {
        let response = self.endpoint.send(self.signed(Method::GET, route)?).await?;
        serde_json::from_slice(&self.endpoint.body(response).await?)
            .map_err(|_| Fault::Strange(self.endpoint.controllers.current()))
    }

    pub(crate) async fn answer_operation(
        &self,
        id: &str,
        reply: &OperationReply,
    ) -> Result<(), Fault> {
        let request = self.signed(Method::PUT, &format!("operations/{id}"))?;
        self.endpoint.send(request.json(reply)).await.map(drop)
    }

    pub(crate) async fn report_connections(&self, report: &ConnectionReport) -> Result<(), Fault> {
        self.endpoint.send(self.signed(Method::POST, "connections")?.json(report)).await.map(drop)
    }

    /// A request that changes nothing, and needs the node's key.
    pub(crate) async fn prove_identity(&self) -> Result<(), Fault> {
        self.endpoint.send(self.signed(Method::GET, "config")?).await.map(drop)
    }

    /// The part of ioFog's status report that its tools show.
    pub async fn report_daemon(&self, uptime: Duration) -> Result<(), Fault> {
        let report = serde_json::json!({
            "daemonStatus": "RUNNING",
            "daemonOperatingDuration": uptime.as_secs() * 1000,
            "version": env!("CARGO_PKG_VERSION"),
        });
        self.endpoint.send(self.signed(Method::PUT, "status")?.json(&report)).await.map(drop)
    }

    pub fn strange_answer(&self) -> Fault {
        let url = self.endpoint.controllers.current();
        self.endpoint.controllers.move_on(&url);
        Fault::Strange(url)
    }

    pub fn controllers(&mut self) -> &mut Controllers {
        &mut self.endpoint.controllers
    }

    pub(crate) fn http(&self) -> &Http {
        &self.endpoint.http
    }

    pub(crate) fn passage(&self) -> Passage {
        Passage { way: self.http().connector.direct(), signer: self.signer.clone() }
    }

    pub fn pins(&self) -> &Pins {
        &self.endpoint.pins
    }

    fn signed(&self, method: Method, route: &str) -> Result<RequestBuilder, Fault> {
        let request = self.endpoint.request(method, route).bearer_auth(self.signer.token()?);
        // The poll has the one connection that is worth keeping.
        Ok(match self.is_polling.load(Ordering::Relaxed) {
            true => request.header(reqwest::header::CONNECTION, "close"),
            false => request,
        })
    }
}

/// This machine's architecture, as ioFog numbers them.
fn arch_id() -> Option<u8> {
    match std::env::consts::ARCH {
        "x86_64" => Some(1),
        "aarch64" => Some(2),
        "riscv64" => Some(3),
        "arm" => Some(4),
        _ => None,
    }
}
