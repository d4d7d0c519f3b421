//! A plan as the text that is sent, and the steps that lead to it from the node's earlier plans.
//!
//! The text has three parts: the policy, which all interiors share; the rest of what was derived;
//! and the credentials and version, which are added at each sending and kept nowhere.

use std::collections::BTreeMap;
use std::sync::Arc;

use aws_lc_rs::digest::{Context, SHA256};
use selvedge_model::delta::{self, Delta, Piece, WORTHWHILE_BYTES};
use selvedge_model::node_plan::{Credentials, NodePlan, PlanVersion};
use selvedge_model::policy::Policy;
use serde::ser::Error;
use serde_json::json;

/// A node that has missed more changes than this gets its plan whole.
const MAX_STEPS: usize = 32;
/// The steps that are kept weigh at most this part of the plan.
const MAX_STEPS_SHARE: usize = 4;

/// JSON is a fraction of the size of the maps.
#[derive(PartialEq)]
pub struct Text {
    policy: Arc<str>,
    rest: Box<str>,
}

/// Oldest first.
#[derive(Clone, Default)]
pub struct History(Vec<Arc<Step>>);

struct Step {
    from: PlanVersion,
    pieces: Vec<Piece>,
}

/// Writes the plans of one snapshot. Its work on the whole policy is done once for all interiors.
pub struct Scribe {
    whole: Arc<Policy>,
    whole_text: Option<Arc<str>>,
    /// To `whole_text` from an earlier policy's text.
    whole_step: Option<(Arc<str>, Vec<Piece>)>,
}

impl Scribe {
    pub fn new(whole: Arc<Policy>) -> Self {
        Self { whole, whole_text: None, whole_step: None }
    }

    pub fn write(&mut self, plan: &mut NodePlan) -> serde_json::Result<Text> {
        let policy = std::mem::take(&mut plan.policy);
        let write =
            || serde_json::to_string(&policy).map(|it| format!("{{\"policy\":{it},").into());
        let policy = match &mut self.whole_text {
            _ if !Arc::ptr_eq(&policy, &self.whole) => write()?,
            Some(text) => Arc::clone(text),
            empty => empty.insert(write()?).clone(),
        };
        // The three fields before `node` are the ones that are written apart.
        plan.credentials.clear();
        let json = serde_json::to_string(plan)?;
        let rest = json.find("\"node\":").and_then(|start| json[start..].strip_suffix('}'));
        let rest = rest.ok_or_else(|| serde_json::Error::custom("a plan names no node"))?;
        Ok(Text { policy, rest: rest.into() })
    }

    /// `earlier`, with a step from `old`, which was sent as version `from`.
    pub fn extend(
        &mut self,
        earlier: &History,
        from: PlanVersion,
        old: &Text,
        new: &Text,
    ) -> History {
        if new.len() < WORTHWHILE_BYTES {
            return History::default();
        }
        let mut pieces = self.policy_step(&old.policy, &new.policy);
        pieces.extend(delta::step(&old.rest, &new.rest).into_iter().map(|piece| match piece {
            Piece::Kept(offset, length) => Piece::Kept(old.policy.len() + offset, length),
            new => new,
        }));
        let newest_first = [Arc::new(Step { from, pieces })].into_iter();
        let newest_first = newest_first.chain(earlier.0.iter().rev().cloned());
        let mut weight = 0;
        let fits = |step: &Arc<Step>| {
            weight += delta::weight(&step.pieces);
            weight <= new.len() / MAX_STEPS_SHARE
        };
        let mut steps: Vec<_> = newest_first.take(MAX_STEPS).take_while(fits).collect();
        steps.reverse();
        History(steps)
    }

    fn policy_step(&mut self, old: &Arc<str>, new: &Arc<str>) -> Vec<Piece> {
        if !self.whole_text.as_ref().is_some_and(|whole| Arc::ptr_eq(whole, new)) {
            return delta::step(old, new);
        }
        self.whole_step.take_if(|(from, _)| !Arc::ptr_eq(from, old));
        self.whole_step.get_or_insert_with(|| (old.clone(), delta::step(old, new))).1.clone()
    }
}

impl Text {
    fn len(&self) -> usize {
        self.policy.len() + self.rest.len()
    }

    /// Of this text followed by `more`.
    pub fn sha256(&self, more: &str) -> String {
        let mut digest = Context::new(&SHA256);
        [&self.policy, &*self.rest, more].iter().for_each(|part| digest.update(part.as_bytes()));
        hex::encode(digest.finish())
    }

    pub fn whole(&self, version: PlanVersion, credentials: &BTreeMap<&str, Credentials>) -> String {
        [&self.policy, &*self.rest, &ending(version, credentials)].concat()
    }

    /// What turns the plan that was sent as `held` into [`Self::whole`], if `history` goes back so far.
    pub fn delta(
        &self,
        history: &History,
        held: PlanVersion,
        version: PlanVersion,
        credentials: &BTreeMap<&str, Credentials>,
    ) -> Option<Delta> {
        let first = history.0.iter().position(|step| step.from == held)?;
        let ending = ending(version, credentials);
        let sha256 = self.sha256(&ending);
        let mut steps: Vec<_> = history.0[first..].iter().map(|step| step.pieces.clone()).collect();
        steps.last_mut()?.push(Piece::New(ending));
        Some(Delta { steps, sha256 })
    }
}

fn ending(version: PlanVersion, credentials: &BTreeMap<&str, Credentials>) -> String {
    format!(",\"credentials\":{},\"version\":{}}}", json!(credentials), json!(version))
}
