//! `{{ }}` in the values of workloads: the part of Liquid that ioFog's files use.
//!
//! It has no loops and no includes, what it puts in is never read as a template again, and every
//! step is paid for from one [`Budget`]. Of the fleet it sees only what [`Lookup`] gives it.

mod budget;
mod filters;
mod lookup;
mod syntax;

use std::borrow::Cow;

pub(crate) use budget::Budget;
pub(crate) use lookup::Lookup;
use serde_json::{Map, Value, json};
use syntax::{Expression, Operand, Part, Step};

use crate::documents::{Remark, join};
use crate::error::{quoted, suggestion};

pub type Variables = Map<String, Value>;

/// The name under which a document reads its own values.
const SELF: &str = "self";

/// Which values are templates.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Syntax {
    /// In an `ApplicationTemplate`: all that have a tag.
    Template,
    /// In other documents: only those that cannot be meant for the container, as `{{.Name}}` is.
    Document,
}

impl Syntax {
    pub fn expands(self, text: &str) -> bool {
        let is_ours = |part: &Part<'_>| {
            matches!(part, Part::Raw(_))
                || part.reads(SELF)
                || part.filters().any(|name| lookup::FILTERS.contains(&name))
        };
        has_tag(text)
            && (self == Self::Template
                || syntax::parse(text).is_ok_and(|parts| parts.iter().any(is_ours)))
    }
}

/// One application or microservice on its way from a template to plain values.
pub(crate) struct Expansion<'a> {
    pub syntax: Syntax,
    /// The object's name.
    pub name: &'a str,
    pub variables: &'a Variables,
    pub lookup: Lookup<'a>,
    pub budget: &'a Budget,
}

impl Expansion<'_> {
    /// The values that read `self` come last, so that they see the others expanded.
    pub fn expand(&self, spec: &Value) -> Result<Value, Remark> {
        let refusal = |message| Remark { message, ..Remark::default() };
        self.budget.spend_on(spec).map_err(refusal)?;
        let (mut known, mut waiting) = (spec.clone(), Vec::new());
        let mut expanded = spec.clone();
        each_text(&mut known, &mut |at, value| {
            let Some(text) = value.as_str().filter(|it| self.syntax.expands(it)) else {
                return Ok(());
            };
            let parts = syntax::parse(text)?;
            let waits = parts.iter().any(|part| part.reads(SELF));
            *value = if waits { Value::Null } else { self.render(&parts, &Value::Null)? };
            waiting.push((at, (!waits).then(|| value.clone())));
            Ok(())
        })?;
        let has_readers = waiting.iter().any(|(_, done)| done.is_none());
        let own = if has_readers { own_view(self.name, known) } else { Value::Null };
        self.budget.spend_on(&own).map_err(refusal)?;
        let mut waiting = waiting.into_iter().peekable();
        each_text(&mut expanded, &mut |at, value| {
            *value = match waiting.next_if(|(place, _)| *place == at) {
                Some((_, Some(done))) => done,
                Some((_, None)) => {
                    self.render(&syntax::parse(value.as_str().unwrap_or_default())?, &own)?
                }
                None => return Ok(()),
            };
            Ok(())
        })?;
        Ok(expanded)
    }

    /// A value that is one `{{ }}` and nothing else keeps its type.
    fn render(&self, parts: &[Part<'_>], own: &Value) -> Result<Value, String> {
        let (mut assigned, mut pieces) = (Variables::new(), Vec::new());
        for part in parts {
            match part {
                Part::Text(text) | Part::Raw(text) => pieces.push(json!(text)),
                Part::Assign(name, expression) => {
                    let value = self.evaluate(expression, &assigned, own)?;
                    assigned.insert((*name).into(), value);
                }
                Part::Output(expression) => match self.evaluate(expression, &assigned, own)? {
                    // A blank would stand for the field's default, which may be more open.
                    Value::Null => return Err(self.no_value(expression)),
                    value => pieces.push(value),
                },
            }
        }
        if pieces.len() == 1 {
            return Ok(pieces.swap_remove(0));
        }
        pieces.iter().map(filters::text).collect::<Result<String, _>>().map(Value::String)
    }

    fn evaluate(
        &self,
        expression: &Expression<'_>,
        assigned: &Variables,
        own: &Value,
    ) -> Result<Value, String> {
        let operand = |operand: &Operand<'_>| {
            let value = match operand {
                Operand::Literal(value) => Cow::Borrowed(value),
                Operand::Path(SELF, steps) => follow(own, steps),
                Operand::Path(name, steps) => {
                    let root = assigned.get(*name).or(self.variables.get(*name));
                    follow(root.unwrap_or(&Value::Null), steps)
                }
            };
            self.budget.spend_on(&value).map(|()| value.into_owned())
        };
        expression.filters.iter().try_fold(operand(&expression.first)?, |input, (name, given)| {
            let given = given.iter().map(operand).collect::<Result<Vec<_>, _>>()?;
            let output = match input {
                Value::Null if *name != "default" => Ok(Value::Null),
                _ if lookup::FILTERS.contains(name) => self.lookup.find(name, &input, self.budget),
                _ => filters::apply(name, input, &given, self.budget),
            };
            let output = output.map_err(|cause| format!("`{name}`: {cause}"))?;
            self.budget.spend_on(&output).map(|()| output)
        })
    }

    fn no_value(&self, expression: &Expression<'_>) -> String {
        let hint = match expression.first {
            Operand::Path(name, _) if !self.variables.contains_key(name) => {
                suggestion(name, self.variables.keys().map(String::as_str))
            }
            _ => String::new(),
        };
        let hint = if hint.is_empty() { "; give it one, or add `| default: …`" } else { &hint };
        format!("{} has no value{hint}", quoted(expression.source))
    }
}

/// Refuses the templates in `spec` that no variables could make work.
pub(crate) fn check(spec: &Value) -> Result<(), Remark> {
    each_text(&mut spec.clone(), &mut |_, value| {
        let parts = syntax::parse(value.as_str().unwrap_or_default())?;
        let known = || filters::NAMES.into_iter().chain(lookup::FILTERS);
        let unknown = parts.iter().flat_map(Part::filters).find(|it| known().all(|own| own != *it));
        unknown.map_or(Ok(()), |name| {
            Err(format!("there is no filter {}{}", quoted(name), suggestion(name, known())))
        })
    })
}

/// Whether a document's text that is passed on as it stands may have been meant to be expanded.
pub(crate) fn looks_meant(text: &str) -> bool {
    has_tag(text)
        && (syntax::parse(text).is_ok()
            || text.contains("self.")
            || lookup::FILTERS.iter().any(|name| text.contains(name)))
}

/// Rewrites the texts in `value` so that a document which holds them means the same.
pub(crate) fn escape(value: &mut Value) {
    let _ = each_text(value, &mut |_, value| {
        if let Some(text) = value.as_str().filter(|it| Syntax::Document.expands(it)) {
            let inner = text.replace("{%", "{% endraw %}{{ '{%' }}{% raw %}");
            *value = json!(format!("{{% raw %}}{inner}{{% endraw %}}"));
        }
        Ok(())
    });
}

fn has_tag(text: &str) -> bool {
    text.contains("{{") || text.contains("{%")
}

fn follow<'a>(root: &'a Value, steps: &[Step<'_>]) -> Cow<'a, Value> {
    let mut value = root;
    for (at, step) in steps.iter().enumerate() {
        let next = match (value, step) {
            (Value::Array(items), Step::Index(index)) => items.get(*index),
            (Value::Array(items), Step::Key("first")) => items.first(),
            (Value::Array(items), Step::Key("last")) => items.last(),
            (Value::Array(items), Step::Key("size")) if at + 1 == steps.len() => {
                return Cow::Owned(json!(items.len()));
            }
            (_, Step::Key(key)) => value.get(key),
            (_, Step::Index(_)) => None,
        };
        value = next.unwrap_or(&Value::Null);
    }
    Cow::Borrowed(value)
}

/// ioFog's releases have given `self` as the document, and as its flat JSON. This is both.
fn own_view(name: &str, spec: Value) -> Value {
    fn flatten(microservice: &mut Value) {
        let container = microservice.get("container").and_then(Value::as_object).cloned();
        if let Some((fields, container)) = microservice.as_object_mut().zip(container) {
            fields.extend(container);
        }
    }
    let mut own = if spec.is_object() { spec.clone() } else { json!({}) };
    flatten(&mut own);
    let listed = own.get_mut("microservices").and_then(Value::as_array_mut);
    listed.into_iter().flatten().for_each(flatten);
    (own["name"], own["metadata"], own["spec"]) = (json!(name), json!({"name": name}), spec);
    own
}

type Visit<'a> = dyn FnMut(usize, &mut Value) -> Result<(), String> + 'a;

/// Visits each text in `value`, with its number among them.
fn each_text(value: &mut Value, visit: &mut Visit<'_>) -> Result<(), Remark> {
    fn walk(value: &mut Value, count: &mut usize, visit: &mut Visit<'_>) -> Result<(), Remark> {
        let within = |step: &str, it: Remark| Remark { path: join(step, &it.path), ..it };
        match value {
            Value::String(_) => {
                *count += 1;
                visit(*count, value).map_err(|message| Remark { message, ..Remark::default() })
            }
            Value::Array(items) => items.iter_mut().enumerate().try_for_each(|(index, item)| {
                walk(item, count, visit).map_err(|it| within(&format!("[{index}]"), it))
            }),
            Value::Object(fields) => fields.iter_mut().try_for_each(|(key, field)| {
                walk(field, count, visit)
                    .map_err(|it| within(&crate::documents::printable(key), it))
            }),
            _ => Ok(()),
        }
    }
    walk(value, &mut 0, visit)
}
