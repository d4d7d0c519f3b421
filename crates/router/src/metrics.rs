//! The router's health and metrics. No label holds a Service or a downstream node, so a hub has as
//! many series with ten thousand edges as with one.

use jiff::Timestamp;
use selvedge_link::Access;
use selvedge_model::node_plan::Credentials;
use selvedge_model::policy::Role;
use selvedge_model::status::{HeldCertificate, LinkState, RouterStatus};
use selvedge_monitor::{Page, Subject};
use selvedge_pki::CertificateInfo;

use crate::Router;
use crate::plane::{Command, DropCause, OUTCOMES, Reading};

/// A router that no agent speaks for, so that it reports its certificates itself.
pub(crate) struct WithCertificates(pub Router);

impl Subject for WithCertificates {
    async fn ready(&self) -> Result<(), String> {
        self.0.ready().await
    }

    async fn alive(&self) {
        self.0.alive().await;
    }

    async fn measure(&self, page: &mut Page) {
        self.0.measure(page).await;
        let current = self.0.shared().current.load();
        let profiles = current.profiles.iter();
        let held = profiles.filter_map(|(name, it)| held_certificate(name, &it.credentials));
        measure_certificates(&held.collect::<Vec<_>>(), page);
    }
}

impl Subject for Router {
    /// A hub does not wait for its links, or two that dial each other through a balancer would
    /// never be ready. One Service's fault does not count.
    async fn ready(&self) -> Result<(), String> {
        if self.reading().await.is_none_or(|reading| reading.leaving) {
            return Err("the router is stopping".into());
        }
        let (is_missing, role) = {
            let current = self.shared().current.load();
            (current.access == Access::Missing, current.role)
        };
        if is_missing {
            return Err("a policy is required, and it is missing or damaged".into());
        }
        let RouterStatus { links, listeners, .. } = self.status().await;
        if let Some(own) =
            listeners.iter().find(|it| it.address.is_none() && !it.bound && !it.is_plain_amqp())
        {
            let cause = own.error.as_deref().unwrap_or_default();
            return Err(format!("cannot bind port {}: {cause}", own.port));
        }
        match links.first() {
            Some(link)
                if role == Role::Edge && links.iter().all(|it| it.state != LinkState::Up) =>
            {
                let cause = link.error.as_ref().map(|error| format!(": {error}"));
                Err(format!("no link to an upstream is up{}", cause.unwrap_or_default()))
            }
            _ => Ok(()),
        }
    }

    async fn alive(&self) {
        self.shared().mailbox.ask(Command::Ping).await;
    }

    async fn measure(&self, page: &mut Page) {
        measure_plane(&self.reading().await.unwrap_or_default(), page);
        let (status, addresses) = (self.status().await, self.upstream_addresses().await);

        let dialled = status.links.iter().filter_map(|link| {
            let (name, address) = addresses.get_key_value(link.connector.as_ref()?)?;
            Some(([("connector", name.as_str()), ("address", address.as_str())], link))
        });
        let up = page.gauge("router_upstream_up", "Whether the link that a connector dials is up");
        for (labels, link) in dialled.clone() {
            up.with(labels, f64::from(link.state == LinkState::Up));
        }
        let times = page.gauge("router_upstream_round_trip_seconds", "Its smoothed round trip");
        for (labels, micros) in dialled.filter_map(|(l, link)| Some((l, link.round_trip_micros?))) {
            times.with(labels, micros as f64 / 1e6);
        }

        let bound = status.listeners.iter().filter(|listener| listener.bound);
        let unrouted = bound.clone().filter(|it| it.address.is_some() && !it.routed).count();
        let bound = bound.count();
        page.gauge("router_listeners", "Ports that the config asks for")
            .with([("state", "ready")], (bound - unrouted) as f64)
            .with([("state", "unrouted")], unrouted as f64)
            .with([("state", "failed")], (status.listeners.len() - bound) as f64);
        let failed = status.backends.iter().filter(|backend| backend.error.is_some()).count();
        page.gauge("router_backends", "Backends that this router dials")
            .with([("state", "ready")], (status.backends.len() - failed) as f64)
            .with([("state", "failed")], failed as f64);
    }
}

impl Router {
    async fn reading(&self) -> Option<Reading> {
        self.shared().mailbox.ask(Command::Measure).await
    }
}

/// Absent if the certificate cannot be read.
pub fn held_certificate(name: &str, credentials: &Credentials) -> Option<HeldCertificate> {
    let validity = CertificateInfo::from_pem(&credentials.certificate).ok()?.validity;
    let time = |seconds| Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX);
    Some(HeldCertificate {
        name: name.into(),
        valid_from: time(validity.from),
        valid_to: time(validity.until),
    })
}

pub fn measure_certificates(held: &[HeldCertificate], page: &mut Page) {
    let family =
        page.gauge("certificate_expiry_timestamp_seconds", "When a certificate in use ends");
    for certificate in held {
        family.with([("name", &certificate.name)], certificate.valid_to.as_second() as f64);
    }
}

fn measure_plane(
    Reading { totals, census, links, lanes, amqp_clients, flows, .. }: &Reading,
    page: &mut Page,
) {
    let family = page.gauge("router_links", "Links that are open, by the role of the peer");
    for (role, role_name) in [(Role::Edge, "edge"), (Role::Interior, "interior")] {
        for (suspect, state) in [(false, "up"), (true, "suspect")] {
            let count = links.iter().filter(|link| **link == (role, suspect)).count();
            family.with([("role", role_name), ("state", state)], count as f64);
        }
    }
    page.gauge("router_lanes", "Further connections of those links").is(*lanes as f64);
    page.counter("router_links_lost", "Links that were up and ended").is(totals.links_lost as f64);
    page.counter("router_link_bytes", "Bytes on links, TLS included")
        .with([("direction", "sent")], totals.bytes.sent as f64)
        .with([("direction", "received")], totals.bytes.received as f64);
    let family = page.counter("router_connections", "Connections to bridge listeners");
    for ((_, outcome), count) in OUTCOMES.into_iter().zip(totals.connections) {
        family.with([("outcome", outcome)], count as f64);
    }
    page.counter("router_connections_lost", "Accepted connections that the fabric had to reset")
        .is(totals.connections_lost as f64);
    page.gauge("router_streams", "Streams that end at this router, and that cross it")
        .with([("kind", "end")], census.ends as f64)
        .with([("kind", "transit")], census.transits as f64);
    page.gauge("router_buffered_bytes", "Bytes that wait for a socket or an acknowledgement")
        .is((census.held + census.retained) as f64);
    page.gauge("router_flows", "UDP flows that start or end at this router").is(*flows as f64);
    page.counter("router_datagrams", "Datagrams taken from sockets, and delivered to them")
        .with([("direction", "taken")], totals.datagrams_taken as f64)
        .with([("direction", "delivered")], totals.datagrams_delivered as f64);
    let family = page.counter("router_datagrams_dropped", "Datagrams that this router dropped");
    for (cause, count) in DropCause::ALL.into_iter().zip(totals.datagrams_dropped) {
        family.with([("cause", cause.label())], count as f64);
    }
    page.gauge("router_amqp_clients", "Open AMQP connections").is(*amqp_clients as f64);
}
