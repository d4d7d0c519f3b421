//! The last plan to arrive, from which the controller may send a delta.

use std::sync::Arc;

use selvedge_model::node_plan::{NodePlan, PlanVersion};
use serde::Deserialize;

/// A plan, or why this release cannot read it.
pub type Received = Result<Arc<NodePlan>, String>;

/// It starts empty: the plan on disk may lack what only this release understands.
#[derive(Default)]
pub struct HeldPlan {
    pub version: PlanVersion,
    plan: Option<Arc<NodePlan>>,
}

#[derive(Deserialize)]
struct Versioned {
    version: PlanVersion,
}

impl HeldPlan {
    pub fn takes_delta(&self) -> bool {
        self.plan.is_some()
    }

    /// Absent if `sent` is a delta from another plan; the next poll then asks for the whole.
    pub fn update(&mut self, sent: &[u8]) -> serde_json::Result<Option<Received>> {
        let held = self.plan.take();
        match serde_json::from_slice::<NodePlan>(sent) {
            Ok(plan) => {
                self.plan = plan.completed(held.as_deref()).map(Arc::new);
                self.version = self.plan.as_ref().map_or(self.version, |plan| plan.version);
                Ok(self.plan.clone().map(Ok))
            }
            // It is reported, not fetched again and again. The parser's message may quote a key.
            Err(error) => {
                self.version = serde_json::from_slice::<Versioned>(sent)?.version;
                Ok(Some(Err(format!(
                    "this release cannot read the plan (at byte {}); upgrade selvedge on this node",
                    error.column()
                ))))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn plan(revision: u64, tenants: &[&str]) -> NodePlan {
        let tenants: serde_json::Map<_, _> =
            tenants.iter().map(|it| (it.to_string(), json!({}))).collect();
        serde_json::from_value(json!({
            "version": {"epoch": 0, "revision": revision}, "node": "n", "name": "n", "credentials": {},
            "policy": {"nodes": {}, "services": {}, "tenants": tenants},
        }))
        .unwrap()
    }

    #[test]
    fn a_delta_counts_only_on_the_plan_that_it_was_made_from() {
        let mut held = HeldPlan::default();
        let mut receive = |plan: NodePlan| held.update(json!(plan).to_string().as_bytes()).unwrap();
        let (first, second) = (plan(1, &["kept", "gone"]), plan(2, &["kept", "new"]));
        receive(first.clone());
        assert_eq!(receive(second.clone().since(&first)), Some(Ok(second.into())));
        assert_eq!(receive(plan(3, &[]).since(&first)), None);
        assert_eq!((held.version.revision, held.takes_delta()), (2, false));
    }
}
