//! Reads one value's text into its parts.

use serde_json::Value;

use crate::error::quoted;

/// Each is a few dozen bytes in memory, and as few as one in the text.
const MAX_TOKENS: usize = 10_000;
const ADVICE: &str = "put text that is no template between {% raw %} and {% endraw %}";

pub enum Part<'a> {
    Text(&'a str),
    Raw(&'a str),
    Output(Expression<'a>),
    Assign(&'a str, Expression<'a>),
}

pub struct Expression<'a> {
    pub source: &'a str,
    pub first: Operand<'a>,
    /// Each with its arguments.
    pub filters: Vec<(&'a str, Vec<Operand<'a>>)>,
}

pub enum Operand<'a> {
    Literal(Value),
    /// A variable, and the way into it.
    Path(&'a str, Vec<Step<'a>>),
}

pub enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

impl Part<'_> {
    pub fn reads(&self, variable: &str) -> bool {
        self.expression().is_some_and(|it| {
            let given = it.filters.iter().flat_map(|(_, arguments)| arguments);
            let mut operands = given.chain([&it.first]);
            operands.any(|operand| matches!(operand, Operand::Path(name, _) if *name == variable))
        })
    }

    pub fn filters(&self) -> impl Iterator<Item = &str> {
        self.expression().into_iter().flat_map(|it| &it.filters).map(|(name, _)| *name)
    }

    fn expression(&self) -> Option<&Expression<'_>> {
        match self {
            Self::Output(expression) | Self::Assign(_, expression) => Some(expression),
            Self::Text(_) | Self::Raw(_) => None,
        }
    }
}

pub fn parse(text: &str) -> Result<Vec<Part<'_>>, String> {
    let (mut cursor, mut parts) = (Cursor { rest: text, tokens: 0 }, Vec::new());
    loop {
        let is_tag = |at: &usize| cursor.rest[at + 1..].starts_with(['{', '%']);
        let start = cursor.rest.match_indices('{').map(|(at, _)| at).find(is_tag);
        let (before, tag) = cursor.rest.split_at(start.unwrap_or(cursor.rest.len()));
        let trims = tag.get(2..3) == Some("-");
        let before = if trims { before.trim_end() } else { before };
        parts.extend((!before.is_empty()).then_some(Part::Text(before)));
        if tag.is_empty() {
            return Ok(parts);
        }
        cursor.rest = &tag[2 + usize::from(trims)..];
        let part = if tag.starts_with("{{") { cursor.output() } else { cursor.statement() };
        parts.push(part.map_err(|cause| format!("{cause}; {ADVICE}"))?);
    }
}

struct Cursor<'a> {
    rest: &'a str,
    tokens: usize,
}

impl<'a> Cursor<'a> {
    fn output(&mut self) -> Result<Part<'a>, String> {
        let expression = self.expression()?;
        self.close("}}").map(|()| Part::Output(expression))
    }

    fn statement(&mut self) -> Result<Part<'a>, String> {
        match self.word()? {
            "assign" => {
                let name = self.word()?;
                self.expect("=")?;
                let expression = self.expression()?;
                self.close("%}").map(|()| Part::Assign(name, expression))
            }
            "raw" => {
                self.close("%}")?;
                let all = self.rest;
                for (at, _) in all.match_indices("{%") {
                    self.rest = all[at + 2..].trim_start_matches('-');
                    if self.take("endraw") && self.close("%}").is_ok() {
                        return Ok(Part::Raw(&all[..at]));
                    }
                }
                Err("{% raw %} is not closed".into())
            }
            other => Err(format!("there is no tag {}, only assign and raw", quoted(other))),
        }
    }

    fn expression(&mut self) -> Result<Expression<'a>, String> {
        let (start, first, mut filters) = (self.rest, self.operand()?, Vec::new());
        while self.take("|") {
            let (name, mut arguments) = (self.word()?, Vec::new());
            while self.take(if arguments.is_empty() { ":" } else { "," }) {
                arguments.push(self.operand()?);
            }
            filters.push((name, arguments));
        }
        Ok(Expression { source: start[..start.len() - self.rest.len()].trim(), first, filters })
    }

    fn operand(&mut self) -> Result<Operand<'a>, String> {
        if let Some(text) = self.string()? {
            return Ok(Operand::Literal(text.into()));
        }
        let (start, name) = (self.rest, self.word()?);
        let mut steps = Vec::new();
        loop {
            if self.take(".") {
                steps.push(Step::Key(self.word()?));
            } else if self.take("[") {
                steps.push(match self.string()? {
                    Some(key) => Step::Key(key),
                    None => Step::Index(self.word()?.parse().map_err(|_| "expected an index")?),
                });
                self.expect("]")?;
            } else {
                break;
            }
        }
        Ok(match serde_json::from_str(&start[..start.len() - self.rest.len()]) {
            Ok(literal @ (Value::Number(_) | Value::Bool(_))) => Operand::Literal(literal),
            _ => Operand::Path(name, steps),
        })
    }

    fn string(&mut self) -> Result<Option<&'a str>, String> {
        let Some(quote) = ["\"", "'"].into_iter().find(|quote| self.take(quote)) else {
            return Ok(None);
        };
        let (text, rest) = self.rest.split_once(quote).ok_or("a quotation is not closed")?;
        self.rest = rest;
        self.count().map(|()| Some(text))
    }

    /// ioFog's variables have hyphens in their names.
    fn word(&mut self) -> Result<&'a str, String> {
        let rest = self.rest.trim_start();
        let end = rest.find(|c: char| !c.is_alphanumeric() && !"_-".contains(c));
        let word = rest[..end.unwrap_or(rest.len())].trim_end_matches('-');
        self.rest = &rest[word.len()..];
        self.count()?;
        if word.is_empty() { Err("expected a name or a quoted text".into()) } else { Ok(word) }
    }

    fn close(&mut self, end: &str) -> Result<(), String> {
        let trims = self.take("-");
        self.expect(end)?;
        self.rest = if trims { self.rest.trim_start() } else { self.rest };
        Ok(())
    }

    fn expect(&mut self, token: &str) -> Result<(), String> {
        if self.take(token) { Ok(()) } else { Err(format!("expected `{token}`")) }
    }

    fn take(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn count(&mut self) -> Result<(), String> {
        self.tokens += 1;
        match self.tokens <= MAX_TOKENS {
            true => Ok(()),
            false => Err(format!("the tags of one value may hold {MAX_TOKENS} words at most")),
        }
    }
}
