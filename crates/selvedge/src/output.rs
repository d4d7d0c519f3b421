//! Results go to stdout, and everything else to stderr.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use comfy_table::{Table, presets};

/// The flag of a command whose result programs may want to read.
#[derive(clap::Args)]
pub struct Json {
    /// The result as JSON [default: text]
    #[arg(short, long, value_name = "FORMAT", value_parser = ["json"])]
    output: Option<String>,
}

impl Json {
    pub fn or_say(&self, result: &impl serde::Serialize, text: String) -> anyhow::Result<()> {
        Ok(match self.output {
            Some(_) => json(&serde_json::to_string_pretty(result)?),
            None => say(text),
        }?)
    }
}

/// A line of the result. Unlike `println!`, it does not panic when the reader has gone.
pub fn say(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(&text.to_string()))
}

/// A document, byte for byte unless a terminal shows it.
pub fn document(text: &str) -> io::Result<()> {
    let text = text.strip_suffix('\n').unwrap_or(text);
    if io::stdout().is_terminal() { say(text) } else { writeln!(io::stdout(), "{text}") }
}

/// The same for JSON, with escapes for what its syntax lets pass and a terminal would obey.
pub fn json(text: &str) -> io::Result<()> {
    let escaped = |c: char| if steers(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    document(&text.chars().map(escaped).collect::<String>())
}

/// Progress or a warning, which is not worth failing for.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(&text.to_string()));
}

/// Nodes write some of what is shown, and must not be able to steer an operator's terminal.
pub fn printable(text: &str) -> String {
    text.replace(steers, "\u{fffd}")
}

/// Control characters, line separators, and those that change the direction of text.
fn steers(c: char) -> bool {
    let is_marked = matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    is_marked || (c.is_control() && c != '\n')
}

/// Aligned columns without borders, one line for each row. An empty cell shows a dash.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    grid(header.into(), rows.into_iter().map(Vec::from))
}

pub fn grid(header: Vec<&str>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let cell = |text: String| if text.is_empty() { "-".into() } else { text.replace('\n', " ") };
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.map(|row| row.into_iter().map(cell)));
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    table.trim_fmt()
}

pub fn indented(text: &str) -> String {
    text.lines().map(|line| format!("  {line}")).collect::<Vec<_>>().join("\n")
}

pub fn endpoint(host: &str, port: u16) -> String {
    selvedge_model::ids::endpoint(if host.is_empty() { "*" } else { host }, port)
}

pub fn milliseconds(micros: Option<u64>) -> String {
    micros.map(|micros| format!("{:.1} ms", micros as f64 / 1000.0)).unwrap_or_default()
}

/// The word by which the REST API knows a variant.
pub fn word(variant: impl serde::Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_can_neither_add_a_row_nor_send_an_escape() {
        let rows = [["a".into(), "x\nb\x1b[2J".into()], ["long".into(), String::new()]];
        let shown = printable(&table(["NAME", "ERROR"], rows));
        assert_eq!(shown, "NAME   ERROR\na      x b\u{fffd}[2J\nlong   -");
        assert_eq!(printable("\u{202e}a\u{9b}"), "\u{fffd}a\u{fffd}");
    }
}
