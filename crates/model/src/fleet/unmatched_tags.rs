//! Tags that join no node to a Service. Each is valid, and is usually a slip.

use std::collections::BTreeSet;

use super::change::Draft;
use super::{Agent, Fleet, Service, Warning, quoted, suggestion};
use crate::policy::TAG_ALL;

/// A suggestion reads every tag on the other side, so only the first few get one.
const MAX_SUGGESTIONS: usize = 32;

impl Fleet {
    /// The tags of `agents` that no Service has, and those of `services` that no node has.
    pub fn unmatched_tags<'a>(
        &'a self,
        agents: impl Iterator<Item = &'a Agent>,
        services: impl Iterator<Item = &'a Service>,
    ) -> Vec<Warning> {
        let (mut warnings, mut suggestions) = (Vec::new(), 0..MAX_SUGGESTIONS);
        let mut suggest = |tag, known: &BTreeSet<&str>| match suggestions.next() {
            Some(_) => suggestion(tag, known.iter().copied()),
            None => String::new(),
        };

        let mut offered = None;
        for agent in agents {
            for (index, token) in self.tokens(agent).filter(|(_, token)| *token != TAG_ALL) {
                let offered: &BTreeSet<_> = offered.get_or_insert_with(|| {
                    self.services().flat_map(Service::distribution_tags).collect()
                });
                // Nodes are often declared before any Service is.
                if !offered.contains(token) && !self.services.is_empty() {
                    let message = format!(
                        "no Service has the tag {}{}",
                        quoted(token),
                        suggest(token, offered)
                    );
                    let field = format!("tags[{index}]");
                    warnings.push(Warning::new(agent.reference(), Some(&field), message));
                }
            }
        }

        let mut wanted = None;
        for service in services {
            for tag in service.distribution_tags().filter(|tag| *tag != TAG_ALL) {
                let wanted: &BTreeSet<_> = wanted.get_or_insert_with(|| {
                    self.agents().flat_map(|agent| self.tokens(agent)).map(|(_, t)| t).collect()
                });
                if wanted.contains(tag) {
                    continue;
                }
                let near = suggest(tag, wanted);
                // A node that takes every Service needs no tag of the Service's own.
                if !(near.is_empty() && wanted.contains(TAG_ALL)) {
                    let key = &self.environment.tag_key;
                    let message =
                        format!("no node has the tag {}{near}", quoted(&format!("{key}: {tag}")));
                    warnings.push(Warning::new(service.reference(), Some("tags"), message));
                }
            }
        }
        warnings
    }

    /// The agent's distribution tokens, each with its place among the tags.
    fn tokens<'a>(&'a self, agent: &'a Agent) -> impl Iterator<Item = (usize, &'a str)> {
        let token = |(index, tag): (usize, &'a String)| {
            Some((index, self.environment.distribution_token(tag)?))
        };
        agent.tags.iter().enumerate().filter_map(token)
    }
}

impl Draft<'_> {
    pub fn warn_of_unmatched_tags(&mut self) {
        let agents = self.fleet.agents.iter().filter(|(_, agent)| !agent.tags.is_empty());
        let agents = agents.filter(|(id, _)| self.agent_changed(id));
        let services = self.fleet.services.iter().filter(|(_, service)| !service.tags.is_empty());
        let services = services.filter(|(address, _)| self.service_changed(address));
        let warnings =
            self.fleet.unmatched_tags(agents.map(|(_, it)| &**it), services.map(|(_, it)| &**it));
        self.warnings.extend(warnings);
    }
}
