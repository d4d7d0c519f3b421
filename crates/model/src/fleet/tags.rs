//! Tags that join no node to a Service. Each is valid, and is usually a slip.

use super::{Draft, Fleet};
use crate::error::{Warning, quoted, suggestion};
use crate::kind::AnyObject;
use crate::kinds::{Agent, Service, TAG_KEY, distribution_token};
use crate::policy::TAG_ALL;
use crate::table::{Row, Table, Term};

/// A suggestion reads tags on the other side, this many at most.
const MAX_CANDIDATES: usize = 256;

impl Fleet {
    /// The agent's tags that no Service has.
    pub fn unmatched_agent_tags(&self, agent: &Agent) -> Vec<Warning> {
        // Nodes are often declared before any Service is.
        let tokens = agent.tokens().filter(|(_, it)| *it != TAG_ALL && self.services.count() > 0);
        let unmatched = tokens.filter(|(_, token)| !has_tag(&self.services, token));
        let warning = |(index, token)| {
            let message =
                format!("no Service has the tag {}{}", quoted(token), near(&self.services, token));
            Warning::new(agent.reference(), Some(&format!("tags[{index}]")), message)
        };
        unmatched.map(warning).collect()
    }

    /// The Service's tags that no node has.
    pub fn unmatched_service_tags(&self, service: &Service) -> Vec<Warning> {
        let tags =
            service.distribution_tags().filter(|it| *it != TAG_ALL && !has_tag(&self.agents, it));
        let warning = |tag| {
            let near = near(&self.agents, tag);
            let message =
                format!("no node has the tag {}{near}", quoted(&format!("{TAG_KEY}: {tag}")));
            // A node that takes every Service needs no tag of the Service's own.
            (!near.is_empty() || !has_tag(&self.agents, TAG_ALL))
                .then(|| Warning::new(service.reference(), Some("tags"), message))
        };
        tags.filter_map(warning).collect()
    }
}

impl Draft<'_> {
    pub(crate) fn warn_of_agent_tags(&self, agent: &Agent) {
        for (index, tag) in agent.tags.iter().enumerate() {
            let key = tag.split([':', '=']).next().unwrap_or_default().trim().to_lowercase();
            let resembles = key.starts_with(TAG_KEY)
                || (key.len() <= 2 * TAG_KEY.len() && strsim::levenshtein(&key, TAG_KEY) <= 2);
            let is_bare =
                has_tag(&self.fleet.services, tag) && agent.tokens().all(|(_, it)| it != tag);
            let message = if resembles && distribution_token(tag).is_none() {
                format!(
                    "{} selects no Service; write \"{TAG_KEY}: TOKEN\", with the space",
                    quoted(tag)
                )
            } else if is_bare && agent.role().is_some() {
                format!("a bare tag selects no Service; write \"{TAG_KEY}: {tag}\"")
            } else {
                continue;
            };
            self.warn(agent, &format!("tags[{index}]"), message);
        }
        self.warnings.borrow_mut().extend(self.fleet.unmatched_agent_tags(agent));
    }

    pub(crate) fn warn_of_service_tags(&self, service: &Service) {
        for (index, tag) in service.tags.iter().enumerate() {
            if let Some(token) = distribution_token(tag) {
                let message = format!(
                    "this is an agent's form of the tag; a Service has only {}",
                    quoted(token)
                );
                self.warn(service, &format!("tags[{index}]"), message);
            }
        }
        self.warnings.borrow_mut().extend(self.fleet.unmatched_service_tags(service));
    }
}

fn has_tag<T: Row>(table: &Table<T>, tag: &str) -> bool {
    table.keys_named(tag).next().is_some()
}

/// A suggestion among the tags that begin with the same letter.
fn near<T: Row>(table: &Table<T>, typed: &str) -> String {
    let first: String = typed.chars().take(1).flat_map(char::to_lowercase).collect();
    let terms = table.terms_from(Term::Named(first.into(), "".into())).take(MAX_CANDIDATES);
    suggestion(
        typed,
        terms.map_while(
            |(term, _)| if let Term::Named(tag, _) = term { Some(&**tag) } else { None },
        ),
    )
}
