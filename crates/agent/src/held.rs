//! The text of the last plan to arrive, from which the controller may send a delta.

use std::sync::Arc;

use selvedge_model::node_plan::{PlanDelta, PlanVersion};

use crate::envelope::sha256;
use crate::transport::MAX_BODY_BYTES;

pub struct HeldPlan {
    version: PlanVersion,
    text: Option<Arc<Vec<u8>>>,
}

impl HeldPlan {
    pub fn new(version: PlanVersion) -> Self {
        Self { version, text: None }
    }

    pub fn version(&self) -> PlanVersion {
        self.version
    }

    pub fn takes_delta(&self) -> bool {
        self.text.is_some()
    }

    /// The whole plan that `sent` stands for. Absent if it is a delta that does not give the plan
    /// that it promises; the next poll then asks for the whole.
    ///
    /// Only the version is read here, so that a plan which this release cannot understand is
    /// reported, not fetched again and again.
    pub fn update(&mut self, sent: Vec<u8>) -> serde_json::Result<Option<Arc<Vec<u8>>>> {
        let PlanDelta { version, delta } = serde_json::from_slice(&sent)?;
        let whole = match (delta, self.text.take()) {
            (None, _) => Some(sent),
            (Some(delta), held) => held
                .and_then(|held| delta.apply(&held, MAX_BODY_BYTES))
                .filter(|made| sha256(made) == delta.sha256),
        };
        match whole {
            Some(whole) => (self.version, self.text) = (version, Some(whole.into())),
            None => tracing::warn!("a delta does not fit the plan in force; asking for the whole"),
        }
        Ok(self.text.clone())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const FIRST: &str = r#"{"name":"a","version":{"epoch":0,"revision":1}}"#;
    const SECOND: &str = r#"{"name":"a","version":{"epoch":0,"revision":2}}"#;

    fn delta_to(promised: &str) -> Vec<u8> {
        let delta = json!({"steps": [[[0, FIRST.len() - 3], "2}}"]], "sha256": sha256(promised.as_bytes())});
        json!({"version": {"epoch": 0, "revision": 2}, "delta": delta}).to_string().into()
    }

    #[test]
    fn a_delta_counts_only_if_it_gives_what_it_promises() {
        let mut held = HeldPlan::new(PlanVersion::default());
        assert!(!held.takes_delta());
        held.update(FIRST.into()).unwrap();
        assert!(held.takes_delta());

        assert_eq!(held.update(delta_to("another plan")).unwrap(), None);
        assert_eq!((held.version().revision, held.takes_delta()), (1, false));

        held.update(FIRST.into()).unwrap();
        assert_eq!(**held.update(delta_to(SECOND)).unwrap().unwrap(), *SECOND.as_bytes());
        assert_eq!((held.version().revision, held.takes_delta()), (2, true));
    }
}
