//! Sets what one node saw of a connection beside what the others report, and names the cause.

use selvedge_model::api::{
    Hop, HopKind, HopState, NodeState, Problem, Trace, TraceOutcome, TraceRequest,
};
use selvedge_model::fleet::Fleet;
use selvedge_model::ids::{Address, NodeId, endpoint};
use selvedge_model::kinds::Agent;
use selvedge_model::policy::{Denial, Role};
use selvedge_model::status::{BackendStatus, LinkState, LinkStatus, Probe};

use selvedge_model::router_config::BridgeConnector;
use selvedge_plan::Part;

use super::path;
use crate::core::Error;
use crate::core::state::State;
use crate::health::live;
use crate::health::orders::PATIENCE;
use crate::health::presence::{Presence, Seen};
use crate::health::survey::{self, Dial};

pub struct Case<'a> {
    pub from: &'a Agent,
    address: Address,
    state: &'a State,
    fleet: &'a Fleet,
    presence: &'a Presence,
}

struct Verdict {
    outcome: TraceOutcome,
    message: String,
    hint: Option<String>,
    rule: Option<u8>,
}

impl Verdict {
    fn new(outcome: TraceOutcome, message: String, hint: impl Into<String>) -> Self {
        Self { outcome, message, hint: Some(hint.into()).filter(|it| !it.is_empty()), rule: None }
    }

    fn of(outcome: TraceOutcome, problem: Problem) -> Self {
        Self::new(outcome, problem.message, problem.hint)
    }
}

impl<'a> Case<'a> {
    pub fn open(
        state: &'a State,
        presence: &'a Presence,
        TraceRequest { service, from }: &TraceRequest,
    ) -> Result<Self, Error> {
        let fleet = &state.fleet;
        let found =
            fleet.services.get(service).ok_or_else(|| Error::no_such("Service", service))?;
        let from = fleet.agents.find(from).ok_or_else(|| Error::no_such("agent", from))?;
        Ok(Self { from, address: found.address(), state, fleet, presence })
    }

    /// The trace, if its outcome is known without asking the node.
    pub fn foregone(&self) -> Option<Trace> {
        let (from, address) = (&self.from.name, &self.address);
        let seen = self.presence.seen(&self.from.uuid);
        let verdict = match self.may_dial() {
            _ if self.from.role().is_none() => Verdict::new(
                TraceOutcome::NoListener,
                format!("{from} runs no router, so it has no listener for {address}"),
                "trace from the node that its `networkRouter` names",
            ),
            Err(Denial::NoListener) => Verdict::new(
                TraceOutcome::NoListener,
                format!("{from} has no listener for {address}"),
                "give the node one of the Service's tags, or name it in the Service's `expose`",
            ),
            Err(denial) => self.denied(&Probe {
                rule: Some(denial.rule()),
                ..Probe::failed(format!("denied by {denial}"))
            }),
            Ok(_) => {
                let problem = survey::absence(self.state, self.from, &seen)?;
                match live::standing(self.state, &self.from.uuid, &seen) {
                    NodeState::Revoked => Verdict {
                        rule: Some(Denial::RetiredKey.rule()),
                        ..Verdict::of(TraceOutcome::Denied, problem)
                    },
                    _ => Verdict::of(TraceOutcome::AgentOffline, problem),
                }
            }
        };
        Some(self.stopped_at_the_start(verdict))
    }

    pub fn judge(&self, probe: Option<Probe>) -> Trace {
        let from = &self.from.name;
        let Some(probe) = probe else {
            return self.stopped_at_the_start(Verdict::new(
                TraceOutcome::AgentOffline,
                format!("{from} did not answer the controller within {} s", PATIENCE.as_secs()),
                format!("run `selvedge doctor` on {from}"),
            ));
        };
        let mut hops = Vec::new();
        let at_the_listener = self.listeners(&probe, &mut hops);
        let server = probe.server.clone().or_else(|| self.likeliest_server());
        let on_the_way = self.links(&probe, server.as_ref(), &mut hops);
        let at_the_backend = self.backend(&probe, server.as_ref(), on_the_way.is_some(), &mut hops);
        let unspoken = self.gateway_fault().filter(|_| probe.outcome == TraceOutcome::Ok);
        Trace {
            connect_micros: (probe.outcome == TraceOutcome::Ok).then_some(probe.micros),
            ..self
                .trace(at_the_listener.or(on_the_way).or(unspoken).unwrap_or(at_the_backend), hops)
        }
    }

    /// A probe only connects, so what the backend speaks is known from the gateway's requests.
    fn gateway_fault(&self) -> Option<Verdict> {
        let seen = self.presence.seen(&self.from.uuid);
        let fault = live::gateway_fault(&seen, &self.address)?;
        Some(Verdict::of(TraceOutcome::Failed, survey::gateway_problem(&self.from.name, fault)))
    }

    /// Whether the node may dial as the gateway.
    fn may_dial(&self) -> Result<bool, Denial> {
        let service = self.fleet.services.get(self.address.as_str());
        let policy = self.state.planner().fleet_policy(&Part {
            nodes: [self.from.uuid.clone()].into(),
            services: [self.address.clone()].into(),
            tenants: service.and_then(|it| it.tenant.clone()).into_iter().collect(),
            ..Part::default()
        });
        policy.may_dial(&self.from.uuid, &self.address).map(|stamp| stamp.gateway)
    }

    fn listeners(&self, probe: &Probe, hops: &mut Vec<Hop>) -> Option<Verdict> {
        let (from, address) = (&self.from.name, &self.address);
        if let Some(verdict) = self.kubernetes_service(hops) {
            return Some(verdict);
        }
        hops.extend(probe.listeners.iter().map(|listener| Hop {
            address: Some(endpoint(&listener.host, listener.port)),
            ..hop(HopKind::Listener, from, listener.error.as_deref().filter(|_| !listener.bound))
        }));
        if let Some(unbound) = probe.listeners.iter().find(|listener| !listener.bound) {
            return Some(Verdict::of(
                TraceOutcome::NoListener,
                survey::port_problem(from, unbound),
            ));
        } else if !probe.listeners.is_empty() {
            return None;
        } else if self.may_dial() == Ok(true) {
            let seen = self.presence.seen(&self.from.uuid);
            let unbound = live::gateway_port(&seen).filter(|listener| !listener.bound);
            hops.push(Hop {
                address: Some("gateway".into()),
                ..hop(HopKind::Listener, from, unbound.and_then(|it| it.error.as_deref()))
            });
            let problem = survey::port_problem(from, unbound?);
            return Some(Verdict::of(TraceOutcome::NoListener, problem));
        }
        let cause = probe.error.as_deref().filter(|_| probe.outcome == TraceOutcome::Failed);
        let cause = cause.unwrap_or("it has not applied its newest plan");
        hops.push(hop(HopKind::Listener, from, Some(cause)));
        Some(Verdict::new(
            TraceOutcome::NoListener,
            format!("{from} has no listener for {address} yet: {cause}"),
            format!("`selvedge describe agent {from}` shows its state"),
        ))
    }

    /// The clients of a hub's pod come by it.
    fn kubernetes_service(&self, hops: &mut Vec<Hop>) -> Option<Verdict> {
        let service = self.from.hub_pod().and(self.fleet.services.get(self.address.as_str()))?;
        let (front, provision) =
            (self.fleet.cluster_address(service)?, self.state.provision(service)?);
        hops.push(Hop {
            address: Some(front.to_string()),
            ..hop(HopKind::Listener, &self.from.name, provision.lack())
        });
        let message = format!("{front} is not provisioned: {}", provision.lack()?);
        Some(Verdict::new(TraceOutcome::NoListener, message, "see `selvedge problems`"))
    }

    fn links(
        &self,
        probe: &Probe,
        server: Option<&NodeId>,
        hops: &mut Vec<Hop>,
    ) -> Option<Verdict> {
        let me = &self.from.uuid;
        let found_no_way =
            matches!(probe.outcome, TraceOutcome::LinkDown | TraceOutcome::NoConnector);
        let linked = probe.links.iter().filter(|link| link.state == LinkState::Up);
        let via = probe.via.as_ref().or(linked.filter_map(|link| link.peer.as_ref()).next());
        let mut way = vec![me.clone()];
        way.extend(
            via.filter(|_| probe.via.is_some() || self.from.role() == Some(Role::Edge)).cloned(),
        );
        if probe.via.is_some()
            && let Some((via, server)) = via.zip(server)
        {
            way.extend(path::shortest(self.state, self.presence, via, server).unwrap_or_default());
        }
        way.dedup();

        let mut stalled = None;
        for pair in way.windows(2) {
            let (near, far) = (&pair[0], &pair[1]);
            let reports = self.reports_of_link(probe, near, far);
            let is_stalled = (probe.unanswered || found_no_way)
                && reports.iter().any(|link| link.state == LinkState::Suspect);
            let mut hop = self.link_hop(near, far, is_stalled.then_some("it has stalled"));
            hop.round_trip_micros = reports.iter().find_map(|link| link.round_trip_micros);
            if stalled.is_some() {
                hop.state = HopState::Unknown;
            } else if is_stalled {
                stalled = Some(self.stalled(probe, near, far));
            }
            hops.push(hop);
        }
        if stalled.is_some() || !found_no_way {
            return stalled;
        }
        self.broken_links(probe, server, hops)
    }

    /// What each end says of a link.
    fn reports_of_link(&self, probe: &Probe, near: &NodeId, far: &NodeId) -> Vec<LinkStatus> {
        let says = |node, peer| {
            let links = self.links_of(probe, node).into_iter();
            links.filter(move |link| link.peer.as_ref() == Some(peer))
        };
        says(near, far).chain(says(far, near)).collect()
    }

    fn links_of(&self, probe: &Probe, node: &NodeId) -> Vec<LinkStatus> {
        match *node == self.from.uuid {
            true => probe.links.clone(),
            false => path::reported_links(self.presence, node).unwrap_or_default(),
        }
    }

    fn stalled(&self, probe: &Probe, near: &NodeId, far: &NodeId) -> Verdict {
        // Whichever end dials, the other may be the only one to have noticed.
        let problem = [(near, far), (far, near)].into_iter().find_map(|(dialler, hub)| {
            let (agent, links) = (self.fleet.agent(dialler)?, self.links_of(probe, dialler));
            let stalled = LinkStatus { state: LinkState::Suspect, ..LinkStatus::default() };
            let mut dial = self.dials(agent, &links).into_iter().find(|dial| dial.to == *hub)?;
            dial.report = Some(&stalled);
            dial.problem(self.fleet)
        });
        let (near, far) = (self.fleet.name_of(near), self.fleet.name_of(far));
        let message = format!("the link between {near} and {far} has stalled");
        problem.map_or(Verdict::new(TraceOutcome::LinkDown, message, ""), |problem| {
            Verdict::of(TraceOutcome::LinkDown, problem)
        })
    }

    /// The links whose loss explains why no route is known: all of those of either end, or else
    /// any between hubs.
    fn broken_links(
        &self,
        probe: &Probe,
        server: Option<&NodeId>,
        hops: &mut Vec<Hop>,
    ) -> Option<Verdict> {
        let server = server.and_then(|id| self.fleet.agent(id));
        let is_served = server.is_none_or(|agent| self.presence.seen(&agent.uuid).online);
        let ends = [Some(self.from), server].into_iter().flatten().map(|agent| (agent, true));
        let hubs = self.fleet.agents().filter(|it| is_served && it.role() == Some(Role::Interior));
        // A hub that has other links is not cut off by losing those that it dials.
        let is_relevant = |(agent, is_end): &(&Agent, bool)| {
            !is_end || is_served || agent.role() == Some(Role::Edge)
        };
        for (agent, is_end) in ends.chain(hubs.map(|agent| (agent, false))).filter(is_relevant) {
            let links = self.links_of(probe, &agent.uuid);
            let mut dials = self.dials(agent, &links);
            if is_end && dials.iter().any(|dial| dial.fault().is_none()) {
                continue;
            }
            dials.retain(|dial| dial.fault().is_some());
            let Some(problem) = dials.first().and_then(|dial| dial.problem(self.fleet)) else {
                continue;
            };
            hops.extend(dials.iter().map(|dial| match agent.uuid == self.from.uuid {
                true => self.link_hop(&agent.uuid, &dial.to, dial.fault()),
                false => self.link_hop(&dial.to, &agent.uuid, dial.fault()),
            }));
            return Some(Verdict::of(TraceOutcome::LinkDown, problem));
        }
        None
    }

    fn dials<'b>(&self, agent: &'b Agent, links: &'b [LinkStatus]) -> Vec<Dial<'b>> {
        survey::dials(self.fleet, agent, links)
    }

    fn link_hop(&self, near: &NodeId, far: &NodeId, fault: Option<&str>) -> Hop {
        let peer = Some(self.fleet.name_of(far).into());
        Hop { peer, ..hop(HopKind::Link, self.fleet.name_of(near), fault) }
    }

    fn backend(
        &self,
        probe: &Probe,
        server: Option<&NodeId>,
        is_unreached: bool,
        hops: &mut Vec<Hop>,
    ) -> Verdict {
        use TraceOutcome::{BackendRefused, Denied, NameNotResolved, NoConnector, Ok, TimedOut};
        let (address, outcome) = (&self.address, probe.outcome);
        let name = server.map_or("the default router", |id| self.fleet.name_of(id));
        let seen = server.map(|id| self.presence.seen(id)).unwrap_or_default();
        let reported = reported_backend(&seen, address);
        let planned = self.backends().into_iter().find(|(node, _)| Some(node) == server);
        let target = reported.map(|backend| endpoint(&backend.host, backend.port));
        let target =
            target.or(planned.map(|(_, end)| endpoint(live::planned_host(&end), end.port)));
        let at = target.as_ref().map(|target| format!(" at {target}")).unwrap_or_default();
        let said = probe.error.as_deref().unwrap_or("no answer");
        let absence =
            server.and_then(|id| survey::absence(self.state, self.fleet.agent(id)?, &seen));

        let service = self.fleet.services.get(address.as_str());
        let is_udp = service.is_some_and(|it| !it.protocol.is_tcp());
        // Nothing was sent, so only what its node has seen before can speak against a UDP backend.
        let is_refusing = is_udp && reported.is_some_and(|it| it.error.is_some());
        let outcome = if outcome == Ok && is_refusing { BackendRefused } else { outcome };

        let (fault, verdict) = match (outcome, absence) {
            (Ok, _) if is_udp => {
                let message = format!(
                    "{name} is ready to send datagrams of {address} to its backend{at}; UDP has no \
                     handshake, so the backend was not asked"
                );
                (None, Verdict::new(Ok, message, ""))
            }
            (Ok, _) => {
                let message =
                    format!("the backend of {address} on {name}{at} accepted the connection");
                (None, Verdict::new(Ok, message, ""))
            }
            (Denied, _) => (Some(said.to_owned()), self.denied(probe)),
            (_, absence) if probe.unanswered => {
                let message = format!("no word came back from {name} about {address}");
                let hint = absence.map(|problem| problem.message);
                let hint = hint.unwrap_or(format!("run `selvedge doctor` on {name}"));
                (Some(said.to_owned()), Verdict::new(TimedOut, message, hint))
            }
            (BackendRefused | NameNotResolved | TimedOut, _) => {
                let cause = reported.and_then(|it| it.error.as_deref()).unwrap_or(said);
                let message = format!("{name} cannot reach the backend of {address}{at}: {cause}");
                let hint = match outcome {
                    BackendRefused => "start the backend, or correct the Service's target",
                    NameNotResolved => "correct the Service's target, or that node's DNS",
                    _ => "check that the backend's machine is on, and its firewall",
                };
                (Some(cause.to_owned()), Verdict::new(outcome, message, hint))
            }
            (NoConnector, Some(Problem { message, hint, .. })) => {
                let verdict = format!("nothing serves {address}, because its node {message}");
                (Some(message), Verdict::new(NoConnector, verdict, hint))
            }
            _ => {
                let message = format!("{} cannot reach {address}: {said}", self.from.name);
                (Some(said.to_owned()), Verdict::new(outcome, message, "see `selvedge problems`"))
            }
        };
        let mut last = hop(HopKind::Backend, name, fault.as_deref().filter(|_| !is_unreached));
        last.address = target;
        if is_unreached {
            last.state = HopState::Unknown;
        }
        hops.push(last);
        verdict
    }

    fn denied(&self, probe: &Probe) -> Verdict {
        let said = probe.error.as_deref().unwrap_or("denied");
        let message = format!("{} may not reach {}: {said}", self.from.name, self.address);
        Verdict { rule: probe.rule, ..Verdict::new(TraceOutcome::Denied, message, "") }
    }

    /// Where the connection would have gone, had it left.
    fn likeliest_server(&self) -> Option<NodeId> {
        let nodes = self.backends().into_iter().map(|(node, _)| node);
        nodes.min_by_key(|node| !self.presence.seen(node).online)
    }

    fn backends(&self) -> Vec<(NodeId, BridgeConnector)> {
        let service = self.fleet.services.get(self.address.as_str());
        service.map(|it| self.state.planner().backends_of(it)).unwrap_or_default()
    }

    fn stopped_at_the_start(&self, verdict: Verdict) -> Trace {
        let first = hop(HopKind::Listener, &self.from.name, Some(&verdict.message));
        self.trace(verdict, vec![first])
    }

    fn trace(&self, Verdict { outcome, message, hint, rule }: Verdict, hops: Vec<Hop>) -> Trace {
        let (service, from) = (self.address.to_string(), self.from.name.clone());
        Trace { service, from, outcome, message, hint, rule, connect_micros: None, hops }
    }
}

pub fn reported_backend<'a>(seen: &'a Seen, address: &Address) -> Option<&'a BackendStatus> {
    let router = live::router(seen).filter(|_| seen.online)?;
    router.backends.iter().find(|backend| backend.address == *address)
}

fn hop(kind: HopKind, agent: &str, fault: Option<&str>) -> Hop {
    Hop {
        kind,
        agent: agent.into(),
        peer: None,
        address: None,
        state: if fault.is_some() { HopState::Failed } else { HopState::Ok },
        round_trip_micros: None,
        error: fault.map(String::from),
    }
}
