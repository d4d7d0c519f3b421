//! A node's report, told as what differs from its last one. A hub's lists grow with the fleet.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::status::NodeStatus;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ReportQuery {
    /// The node's own number for the report. One with only the changes has the next number.
    pub number: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct StatusChanges {
    /// Its router lists only the listeners and backends that are new or have changed.
    pub status: NodeStatus,
    /// The names of those that are gone.
    pub gone: Vec<String>,
}

impl StatusChanges {
    pub fn between(old: &NodeStatus, mut status: NodeStatus) -> Self {
        let gone = old.router.as_ref().zip(status.router.as_mut()).map(|(old, new)| {
            let listeners = reduce(&old.listeners, &mut new.listeners, |it| &it.name);
            [listeners, reduce(&old.backends, &mut new.backends, |it| &it.name)].concat()
        });
        Self { status, gone: gone.unwrap_or_default() }
    }

    /// The lists of `old` are in order of name, and stay so.
    pub fn applied_to(mut self, old: NodeStatus) -> NodeStatus {
        self.gone.sort();
        if let Some(new) = &mut self.status.router {
            let old = old.router.unwrap_or_default();
            merge(old.listeners, &mut new.listeners, &self.gone, |it| &it.name);
            merge(old.backends, &mut new.backends, &self.gone, |it| &it.name);
        }
        self.status
    }
}

fn reduce<T: PartialEq>(old: &[T], new: &mut Vec<T>, name: fn(&T) -> &String) -> Vec<String> {
    let mut old: HashMap<_, _> = old.iter().map(|item| (name(item), item)).collect();
    new.retain(|item| old.remove(name(item)) != Some(item));
    old.into_keys().cloned().collect()
}

fn merge<T>(mut all: Vec<T>, new: &mut Vec<T>, gone: &[String], name: fn(&T) -> &String) {
    if !gone.is_empty() {
        all.retain(|item| gone.binary_search(name(item)).is_err());
    }
    let mut added = Vec::new();
    for item in new.drain(..) {
        match all.binary_search_by(|other| name(other).cmp(name(&item))) {
            Ok(at) => all[at] = item,
            Err(_) => added.push(item),
        }
    }
    if !added.is_empty() {
        all.append(&mut added);
        all.sort_by(|one, other| name(one).cmp(name(other)));
    }
    *new = all;
}
