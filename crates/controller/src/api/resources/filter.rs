//! The `filters[n][key|value|condition]` query of a list.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::api::{Answer, Refusal};

const MAX_FILTERS: usize = 32;

pub struct Filters(Vec<Filter>);

struct Filter {
    key: String,
    value: String,
    /// `has` looks inside an array or a text; `equals` takes the whole.
    is_has: bool,
}

impl Filters {
    /// Other parameters are ignored.
    pub fn parse(query: Vec<(String, String)>) -> Answer<Self> {
        let mut groups: BTreeMap<&str, BTreeMap<&str, &str>> = BTreeMap::new();
        for (name, value) in &query {
            let Some(rest) = name.strip_prefix("filters[") else { continue };
            let (index, part) = (rest.strip_suffix(']').and_then(|rest| rest.split_once("][")))
                .ok_or_else(|| Refusal::invalid("write each filter as filters[0][key]=tags"))?;
            groups.entry(index).or_default().insert(part, value);
        }
        if groups.len() > MAX_FILTERS {
            return Err(Refusal::invalid(format!("give {MAX_FILTERS} filters at most")));
        }
        let filters = groups.values().map(|parts| {
            match ["key", "value", "condition"].map(|part| parts.get(part).copied()) {
                [Some(key), Some(value), Some(condition @ ("has" | "equals"))] => {
                    Ok(Filter { key: key.into(), value: value.into(), is_has: condition == "has" })
                }
                _ => Err(Refusal::invalid(
                    "each filter needs a key, a value, and the condition has or equals",
                )),
            }
        });
        filters.collect::<Answer<_>>().map(Self)
    }

    pub fn pass(&self, object: &Value) -> bool {
        self.0.iter().all(|filter| filter.matches(&object[&filter.key]))
    }
}

impl Filter {
    fn matches(&self, field: &Value) -> bool {
        match field {
            Value::Array(items) => self.is_has && items.iter().any(|item| self.equals(item)),
            Value::String(text) if self.is_has => text.contains(&self.value),
            field => self.equals(field),
        }
    }

    fn equals(&self, field: &Value) -> bool {
        match field {
            Value::String(text) => *text == self.value,
            other => self.value.parse::<Value>().is_ok_and(|value| value == *other),
        }
    }
}
