//! Interleaved turns, and the Markdown table of their results.

use std::fmt;

use anyhow::{Context, Result};

pub const MIB: f64 = 1024.0 * 1024.0;

/// What one turn measured: the row's name, with its unit, and the value.
pub type Readings = Vec<(&'static str, f64)>;

/// The first contender is the one that the ratios are about.
pub struct Table {
    title: String,
    contenders: Vec<String>,
    rows: Vec<Row>,
}

struct Row {
    name: String,
    /// For each contender, one value a round.
    values: Vec<Vec<f64>>,
}

impl Table {
    /// Gives each contender one turn a round. A machine's speed drifts, so a ratio is taken
    /// within each round, and the order rotates so that no contender always goes first.
    pub fn interleave<T>(
        title: &str,
        rounds: u32,
        contenders: &[(&str, T)],
        mut turn: impl FnMut(&T) -> Result<Readings>,
    ) -> Result<Self> {
        let names = contenders.iter().map(|(name, _)| name.to_string()).collect();
        let mut table = Self { title: title.to_owned(), contenders: names, rows: Vec::new() };
        for round in 0..rounds as usize {
            for column in (0..contenders.len()).map(|step| (round + step) % contenders.len()) {
                let (name, contender) = &contenders[column];
                for (row, value) in turn(contender).with_context(|| format!("measuring {name}"))? {
                    eprintln!("round {}, {name}: {row} = {}", round + 1, Figure(value));
                    table.record(row, column, value);
                }
            }
        }
        Ok(table)
    }

    /// Joins tables that have the same contenders. Each one's title goes before its rows' names.
    pub fn stack(title: String, parts: Vec<Self>) -> Self {
        let mut whole = Self { title, contenders: Vec::new(), rows: Vec::new() };
        for Self { title, contenders, rows } in parts {
            let rename = |row: Row| Row { name: format!("{title}: {}", row.name), ..row };
            whole.rows.extend(rows.into_iter().map(rename));
            whole.contenders = contenders;
        }
        whole
    }

    fn record(&mut self, name: &str, column: usize, value: f64) {
        let index = self.rows.iter().position(|row| row.name == name).unwrap_or_else(|| {
            self.rows
                .push(Row { name: name.into(), values: vec![Vec::new(); self.contenders.len()] });
            self.rows.len() - 1
        });
        self.rows[index].values[column].push(value);
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((ours, peers)) = self.contenders.split_first() else { return Ok(()) };
        write!(f, "### {}\n\n| | {} |", self.title, self.contenders.join(" | "))?;
        peers.iter().try_for_each(|peer| write!(f, " {ours} ÷ {peer} |"))?;
        writeln!(f, "\n|---|{}", "--:|".repeat(1 + 2 * peers.len()))?;
        for row in &self.rows {
            write!(f, "| {} |", row.name)?;
            row.values.iter().try_for_each(|values| write!(f, " {} |", summary(values.clone())))?;
            for theirs in &row.values[1..] {
                let ratios = row.values[0].iter().zip(theirs).map(|(ours, theirs)| ours / theirs);
                write!(f, " {} |", summary(ratios.collect()))?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

fn summary(mut values: Vec<f64>) -> String {
    values.sort_by(f64::total_cmp);
    match values[..] {
        [] => String::new(),
        [only] => Figure(only).to_string(),
        [least, .., greatest] => {
            let median = values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]);
            format!("{} ({}–{})", Figure(median), Figure(least), Figure(greatest))
        }
    }
}

/// A number with about three digits that matter.
struct Figure(f64);

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = [100.0, 10.0, 0.1].iter().filter(|step| self.0 < **step).count();
        write!(f, "{:.decimals$}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn turns_rotate_and_ratios_are_taken_within_a_round() {
        // In the order of the turns: a b, b a, a b.
        let mut values = [10.0, 5.0, 100.0, 400.0, 20.0, 20.0].into_iter();
        let mut order = String::new();
        let table = Table::interleave("Title", 3, &[("A", 'a'), ("B", 'b')], |letter| {
            order.push(*letter);
            Ok(vec![("Rate", values.next().unwrap())])
        });
        assert_eq!(
            table.unwrap().to_string(),
            "### Title\n\n| | A | B | A ÷ B |\n|---|--:|--:|--:|\n\
             | Rate | 20.0 (10.0–400) | 20.0 (5.00–100) | 2.00 (1.00–4.00) |\n"
        );
        assert_eq!(order, "abbaab");
    }
}
