//! The filters that need nothing but their input. No message quotes a value.

use std::borrow::Cow;

use serde_json::{Value, json};

use super::budget::{Budget, VALUE_BYTES};

pub const NAMES: [&str; 20] = [
    "append",
    "default",
    "downcase",
    "first",
    "join",
    "json",
    "last",
    "map",
    "minus",
    "plus",
    "prepend",
    "replace",
    "size",
    "split",
    "strip",
    "toBoolean",
    "toNumber",
    "toString",
    "upcase",
    "where",
];

/// A filter that can multiply its input pays for the result before it makes it.
pub fn apply(name: &str, input: Value, given: &[Value], budget: &Budget) -> Result<Value, String> {
    Ok(match (name, given) {
        ("default", [other]) => {
            let is_unset = [json!(null), json!(false), json!(""), json!([])].contains(&input);
            if is_unset { other.clone() } else { input }
        }
        ("first", []) => items(input).into_iter().next().unwrap_or_default(),
        ("last", []) => items(input).pop().unwrap_or_default(),
        ("size", []) => match input {
            Value::String(text) => json!(text.chars().count()),
            other => json!(items(other).len()),
        },
        ("map", [key]) => {
            let key = text(key)?;
            let field = |mut item: Value| item.get_mut(&*key).map(Value::take).unwrap_or_default();
            items(input).into_iter().map(field).collect()
        }
        ("where", [key, wanted]) => {
            let (key, wanted) = (text(key)?, text(wanted)?);
            let has_it = |item: &Value| text(&item[&*key]).is_ok_and(|it| it == wanted);
            items(input).into_iter().filter(has_it).collect()
        }
        ("join", [between]) => {
            let (items, between) = (items(input), text(between)?);
            budget.spend(items.len().saturating_mul(between.len()))?;
            json!(items.iter().map(text).collect::<Result<Vec<_>, _>>()?.join(&*between))
        }
        ("split", [between]) => {
            let (whole, between) = (text(&input)?, text(between)?);
            budget.spend(whole.matches(&*between).count().saturating_mul(VALUE_BYTES))?;
            whole.split(&*between).filter(|piece| !piece.is_empty()).collect()
        }
        ("replace", [old, new]) => {
            let (whole, old, new) = (text(&input)?, text(old)?, text(new)?);
            budget.spend(whole.matches(&*old).count().saturating_mul(new.len()))?;
            json!(whole.replace(&*old, &new))
        }
        ("append", [end]) => json!(format!("{}{}", text(&input)?, text(end)?)),
        ("prepend", [start]) => json!(format!("{}{}", text(start)?, text(&input)?)),
        ("upcase", []) => json!(text(&input)?.to_uppercase()),
        ("downcase", []) => json!(text(&input)?.to_lowercase()),
        ("strip", []) => json!(text(&input)?.trim()),
        ("plus", [other]) => json!(whole(&input)? + whole(other)?),
        ("minus", [other]) => json!(whole(&input)? - whole(other)?),
        ("json", []) => {
            // An escape makes six bytes of one.
            (0..5).try_for_each(|_| budget.spend_on(&input))?;
            json!(input.to_string())
        }
        ("toString", []) => json!(text(&input)?),
        ("toNumber", []) => {
            Value::Number(text(&input)?.trim().parse().map_err(|_| "it is not a number")?)
        }
        ("toBoolean", []) => {
            Value::Bool(text(&input)?.trim().parse().map_err(|_| "it is neither true nor false")?)
        }
        _ if NAMES.contains(&name) => return Err("it has the wrong number of arguments".into()),
        _ => return Err("there is no such filter".into()),
    })
}

/// A list of one stands for its item, which is how `map` leaves a single value.
pub fn text(value: &Value) -> Result<Cow<'_, str>, String> {
    match value {
        Value::String(text) => Ok(text.into()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string().into()),
        Value::Array(items) if items.len() == 1 => text(&items[0]),
        Value::Null => Err("a variable has no value".into()),
        _ => Err("a list or a mapping is not text; add `| join: \",\"` or `| json`".into()),
    }
}

/// Wide enough that no sum overflows.
fn whole(value: &Value) -> Result<i64, String> {
    let number = text(value)?.trim().parse::<i32>();
    number.map(i64::from).map_err(|_| "it takes whole numbers of up to 9 digits".into())
}

fn items(value: Value) -> Vec<Value> {
    if let Value::Array(items) = value { items } else { vec![value] }
}
