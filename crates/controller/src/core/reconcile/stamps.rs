//! When each node's plan, and each part of its setup, last changed. ioFog's change flags are read
//! from these times, so a lost response loses no flag.

use jiff::{SignedDuration, Timestamp};
use selvedge_model::kinds::Agent;
use selvedge_model::node_plan::NodePlan;
use selvedge_plan::{Part, Scope};

use crate::core::state::State;
use crate::core::state::records::{Flag, FlagStamp, Stamp};

/// One node in one state.
struct Setup<'a> {
    agent: &'a Agent,
    plan: NodePlan,
    /// What only ioFog's agent is told: the versions of certificates, mounts and microservices.
    certificates: Vec<u64>,
    mounts: Vec<(&'a str, u64)>,
    generations: Vec<u64>,
}

/// With `is_stale`, the plans were stamped by another release, and all count as changed.
pub fn mark(before: &State, after: &mut State, scope: &Scope, is_stale: bool, now: Timestamp) {
    let state = after.clone();
    for (agent, part) in scope.nodes(&state.fleet) {
        let id = agent.uuid.as_str();
        let (stamped, earlier) = (state.stamps.get(id), before.fleet.agent(&agent.uuid));
        let earlier = earlier.filter(|_| stamped.is_some());
        // With nothing to compare, no table need be derived.
        let is_unknown = is_stale || earlier.is_none();
        let part = if is_unknown { &Part::default() } else { part };
        let old = earlier.map(|agent| Setup::of(before, agent, part));
        let new = Setup::of(&state, agent, part);

        let mut stamp = stamped.cloned().unwrap_or_default();
        if is_unknown || old.as_ref().is_some_and(|old| old.plan != new.plan) {
            (stamp.revision, stamp.at) = (state.version.revision, now);
        }
        new.raise_flags(old.as_ref(), is_stale, &mut stamp, now);
        if stamped != Some(&stamp) {
            after.stamps.put(id, stamp);
        }
    }
}

impl<'a> Setup<'a> {
    fn of(state: &'a State, agent: &'a Agent, part: &Part) -> Self {
        Self {
            agent,
            plan: state.planner().plan(agent, part),
            certificates: state.leaves_of(&agent.uuid).map(|(_, leaf)| leaf.version).collect(),
            mounts: state.fleet.mounts_on(agent).iter().map(|it| (&*it.uuid, it.updates)).collect(),
            generations: state
                .fleet
                .microservices_on(agent)
                .map(|it| it.history.generation)
                .collect(),
        }
    }

    fn raise_flags(&self, old: Option<&Self>, is_stale: bool, stamp: &mut Stamp, now: Timestamp) {
        // Whole milliseconds survive any client's round trip. Each change is later than the last even
        // if the clock is not, so that no acknowledgement can cover a change that came after it.
        let now = Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now);
        let changed_at = now.max(stamp.last_change() + SignedDuration::from_millis(1));
        let mut raise = |flag, is_same: fn(&Self, &Self) -> bool| {
            // That flag would have ioFog's agent replace the router's container.
            if (is_stale && flag != Flag::RouterContainer)
                || old.is_none_or(|old| !is_same(old, self))
            {
                stamp.parts.insert(flag, FlagStamp { changed_at });
            }
        };
        raise(Flag::AgentConfig, |a, b| a.agent.settings == b.agent.settings);
        raise(Flag::RouterConfig, |a, b| a.plan.router == b.plan.router);
        raise(Flag::Certificates, |a, b| a.certificates == b.certificates);
        raise(Flag::Router, |a, b| {
            let [one, other] = [a, b].map(|it| {
                let connectors = it.plan.router.as_ref().map(|router| &router.connectors);
                (&it.agent.routing, &it.agent.host, it.agent.messaging_port, connectors)
            });
            one == other
        });
        raise(Flag::RouterContainer, |a, b| {
            let [one, other] =
                [a.agent, b.agent].map(|it| (it.role(), it.container_engine, it.arch));
            one == other && a.agent.router_ports().eq(b.agent.router_ports())
        });
        raise(Flag::Workloads, |a, b| {
            let [one, other] =
                [a, b].map(|it| (&it.plan.workloads.workloads, &it.mounts, &it.generations));
            one == other
        });
        let workloads = &self.plan.workloads.workloads;
        stamp.rebuilds.retain(|id, _| workloads.iter().any(|it| it.id == *id));
        for earlier in old.iter().flat_map(|old| &old.plan.workloads.workloads) {
            let current =
                workloads.iter().find(|it| it.rebuild > earlier.rebuild && it.id == earlier.id);
            stamp.rebuilds.extend(current.map(|it| (it.id.clone(), changed_at)));
        }
    }
}
