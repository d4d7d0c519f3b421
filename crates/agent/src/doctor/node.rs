//! What is on the node itself: its plan, certificates, ports and backends.

use std::net::{IpAddr, TcpListener, UdpSocket};

use jiff::Timestamp;
use selvedge_model::ids::endpoint;
use selvedge_model::node_plan::NodePlan;
use selvedge_model::status::{HeldCertificate, NodeStatus};

use super::Finding;
use crate::{hosts, vitals};

/// A hub may have thousands of ports, all failing for one reason.
const MAX_FAULTS_SHOWN: usize = 10;

pub fn check(plan: &NodePlan, status: Option<&NodeStatus>, bind: Option<IpAddr>) -> Vec<Finding> {
    let (name, revision, now) = (&plan.name, plan.version.revision, Timestamp::now());
    let mut findings = vec![match status.and_then(|status| status.error.as_ref()) {
        Some(error) => Finding::failed("plan", error),
        None => Finding::ok("plan", format!("revision {revision}, for {name}")),
    }];
    findings.extend(vitals::certificates(plan).iter().map(|held| certificate(held, now)));
    let Some(status) = status else {
        findings.extend(summary("ports", "free", try_ports(plan, bind)));
        return findings;
    };

    findings.extend(status.handover_error.iter().map(|error| Finding::failed("handover", error)));
    let gateway = status.gateway.iter().flat_map(|gateway| &gateway.listeners);
    let listeners = status.router.iter().flat_map(|router| &router.listeners).chain(gateway);
    let (taken, listeners): (Vec<_>, Vec<_>) =
        listeners.partition(|it| !it.bound && it.is_plain_amqp());
    let advice =
        "another program has port 5672, so there is no plain AMQP; `messagingPort: 0` closes AMQP";
    findings.extend(taken.iter().map(|_| Finding::warning("ports", advice)));
    let ports = listeners.iter().map(|listener| {
        let cause = listener.error.as_deref().unwrap_or_default();
        (!listener.bound).then(|| cannot_listen(&listener.host, listener.port, cause))
    });
    findings.extend(summary("ports", "bound", ports.collect()));
    let backends = status.router.iter().flat_map(|router| &router.backends).map(|backend| {
        let target = endpoint(&backend.host, backend.port);
        Some(format!("{} at {target}: {}", backend.address, backend.error.as_ref()?))
    });
    findings.extend(summary("backends", "without a known fault", backends.collect()));
    let dropping = status.router.iter().flat_map(|router| &router.dropping);
    findings.extend(dropping.take(MAX_FAULTS_SHOWN).map(|it| {
        Finding::warning("datagrams", format!("some of {} are dropped: {}", it.address, it.cause))
    }));
    let engine = status.engine.iter().filter_map(|engine| engine.error.as_ref());
    findings.extend(engine.map(|error| Finding::failed("engine", error)));
    findings
}

fn certificate(held: &HeldCertificate, now: Timestamp) -> Finding {
    let HeldCertificate { name, valid_from, valid_to } = held;
    let check = "certificate";
    if now < *valid_from {
        let clock = format!("this machine's clock says {now:.0}; set the clock");
        Finding::failed(check, format!("{name} starts at {valid_from:.0}, and {clock}"))
    } else if *valid_to <= now {
        let cure = "if the clock is right, the controller sends a new one once it is reached";
        Finding::failed(check, format!("{name} ended at {valid_to:.0}; {cure}"))
    } else if held.is_ending(now) {
        Finding::warning(check, format!("{name} ends soon, at {valid_to:.0}"))
    } else {
        Finding::ok(check, format!("{name} holds until {valid_to:.0}"))
    }
}

/// With no agent to say, each port is bound for an instant.
fn try_ports(plan: &NodePlan, bind: Option<IpAddr>) -> Vec<Option<String>> {
    let Some(mut config) = plan.router.clone() else { return Vec::new() };
    hosts::localise(&mut config, bind);
    let own = config.listeners.values().map(|it| (it.host.as_str(), it.port, true));
    let bridges = config.bridges.listeners.values();
    let bridges =
        bridges.map(|it| (it.host.as_deref().unwrap_or("0.0.0.0"), it.port, it.protocol.is_tcp()));
    let attempt = |(host, port, is_tcp): (&str, u16, bool)| {
        let error = match is_tcp {
            true => TcpListener::bind((host, port)).err(),
            false => UdpSocket::bind((host, port)).err(),
        };
        error.map(|cause| cannot_listen(host, port, cause))
    };
    let host = bind.map_or("0.0.0.0".into(), |ip| ip.to_string());
    let shared = plan.shared_port.map(|port| (host.as_str(), port));
    own.chain(shared.map(|(host, port)| (host, port, true))).chain(bridges).map(attempt).collect()
}

fn cannot_listen(host: &str, port: u16, cause: impl std::fmt::Display) -> String {
    format!("cannot listen on {}: {cause}", endpoint(host, port))
}

/// One line if all is well, and else one for each fault.
fn summary(check: &str, good: &str, outcomes: Vec<Option<String>>) -> Vec<Finding> {
    let count = outcomes.len();
    let mut faults: Vec<_> = outcomes.into_iter().flatten().collect();
    if faults.is_empty() && count > 0 {
        return vec![Finding::ok(check, format!("{count} {good}"))];
    }
    let more = faults.drain(faults.len().min(MAX_FAULTS_SHOWN)..).count();
    faults.extend((more > 0).then(|| format!("and {more} more")));
    faults.iter().map(|fault| Finding::failed(check, fault)).collect()
}
