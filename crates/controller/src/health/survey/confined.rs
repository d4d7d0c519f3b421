//! The survey for someone whose role is in some tenants only.

use std::collections::BTreeSet;
use std::sync::Arc;

use selvedge_model::api::{MapNode, Problem, ProblemKind, UserRole};

use super::{Survey, Surveyor};
use crate::core::Error;
use crate::core::accounts::rights::Rights;
use crate::core::state::State;

impl Surveyor {
    /// A tenant's is taken of its own part of the state, so no message can name another's object.
    pub async fn survey_for(&self, rights: &Rights) -> Result<Arc<Survey>, Error> {
        let whole = self.survey().await?;
        if rights.fleet >= UserRole::Viewer {
            return Ok(whole);
        }
        let (presence, api_tls, rights) =
            (self.presence.clone(), self.api_tls.clone(), rights.clone());
        let confined = self.ledger.read::<_, Error>(move |state| {
            let own = rights.view(state);
            let mut survey = Survey::take(&own, &presence, &api_tls);
            survey.confine(&own, &rights, &whole);
            Ok(survey)
        });
        confined.await.map(Arc::new)
    }
}

impl Survey {
    fn confine(&mut self, state: &State, rights: &Rights, whole: &Survey) {
        use ProblemKind::*;
        let fleet = &state.fleet;
        let is_own = |name: &str| fleet.agents.find(name).is_some_and(|it| rights.sees(fleet, it));
        // A tag may match something that the tenant does not see.
        let idle = whole.problems.iter().filter(|it| it.kind == TagUnmatched);
        let idle: BTreeSet<_> = idle.map(|it| (&it.agent, &it.service)).collect();
        self.problems.retain(|Problem { kind, agent, peer, service, .. }| match kind {
            TagUnmatched if !idle.contains(&(agent, service)) => false,
            // Of the nodes that the tenant rests on.
            AgentRevoked | AgentOffline | AgentSilent | AgentNotJoined | TenantLimited => true,
            _ => service.is_some() || agent.iter().chain(peer).any(|name| is_own(name)),
        });
        let nodes = &mut self.map.nodes;
        let own: Vec<_> = nodes.iter().map(|node| is_own(&node.name)).collect();
        self.map.links.retain(|link| own[link.from]);
        for (node, _) in nodes.iter_mut().zip(own).filter(|(_, is_own)| !is_own) {
            *node = MapNode {
                tenant: None,
                tags: Vec::new(),
                streams: 0,
                errors: 0,
                warnings: 0,
                ..node.clone()
            };
        }
    }
}
