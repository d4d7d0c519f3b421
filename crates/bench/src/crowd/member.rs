//! One node of the crowd, as the agent's loops see it.

use std::rc::Rc;

use anyhow::{Context, Result};
use selvedge_agent::follow::{Follower, Received};
use selvedge_model::node_plan::{NodePlan, PlanVersion};
use selvedge_model::status::NodeStatus;
use selvedge_router::{Access, Setup};
use tokio::sync::watch;

use super::SharedTally;
use super::edge::{Edge, Shown};

pub struct Member {
    tally: SharedTally,
    applied: Option<PlanVersion>,
    error: Option<String>,
    /// To its router, from the first plan on.
    setups: Option<watch::Sender<Setup>>,
    shown: Rc<Shown>,
}

impl Member {
    pub(super) fn new(tally: SharedTally) -> Self {
        Self { tally, applied: None, error: None, setups: None, shown: Rc::default() }
    }

    fn apply(&mut self, plan: NodePlan) -> Result<()> {
        let setup = Setup {
            config: plan.router.context("the plan has no router")?,
            credentials: plan.credentials,
            access: Access::Policy(plan.policy),
        };
        match &self.setups {
            Some(setups) => drop(setups.send_replace(setup)),
            None => {
                let setups = self.setups.insert(watch::Sender::new(setup)).subscribe();
                let edge = Edge::new(setups, self.shown.clone(), self.tally.clone());
                tokio::task::spawn_local(edge.run());
            }
        }
        self.applied = Some(plan.version);
        Ok(())
    }
}

impl Follower for Member {
    async fn receive(&mut self, plan: Received) {
        self.tally.edit(|tally| tally.plans += 1);
        self.error = plan
            .and_then(|plan| self.apply(NodePlan::clone(&plan)).map_err(|it| it.to_string()))
            .err();
    }

    async fn catch_up(&mut self) {}

    async fn changed(&self) {
        self.shown.changed.notified().await;
    }

    async fn follow_workloads(&mut self) {}

    async fn status(&self) -> NodeStatus {
        let router = self.shown.status.borrow().clone();
        NodeStatus {
            applied: self.applied,
            error: self.error.clone(),
            router,
            ..Default::default()
        }
    }
}
