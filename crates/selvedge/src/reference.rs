//! The reference pages that are written from the code. `UPDATE_DOCS=1 cargo test reference` writes
//! them again.

use std::collections::BTreeSet;

use clap::{Arg, Command, CommandFactory};
use selvedge_model::kinds::Kind;
use selvedge_model::schema::{self, flatten};
use serde_json::Value;

const GENERATED: &str = "<!-- Written from the code by `UPDATE_DOCS=1 cargo test reference`. -->";

fn check(page: &str, title: &str, body: String) {
    let path = format!("{}/../../docs/reference/{page}", env!("CARGO_MANIFEST_DIR"));
    let text = format!("{GENERATED}\n\n# {title}\n\n{body}");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, &text).unwrap();
    }
    let is_current = std::fs::read_to_string(&path).is_ok_and(|held| held == text);
    assert!(is_current, "{page} is out of date; run `UPDATE_DOCS=1 cargo test reference`");
}

fn table<const N: usize>(header: [&str; N], rows: Vec<[String; N]>) -> String {
    let cell = |text: &String| text.replace('\n', " ").replace('|', "\\|");
    let line = |row: &[String; N]| format!("| {} |\n", row.each_ref().map(cell).join(" | "));
    let head = format!("\n{}|{}\n", line(&header.map(String::from)), "---|".repeat(N));
    if rows.is_empty() { String::new() } else { head + &rows.iter().map(line).collect::<String>() }
}

fn code(words: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    words.into_iter().map(|word| format!("`{word}`")).collect::<Vec<_>>().join(", ")
}

#[test]
fn commands() {
    let mut program = crate::Arguments::command().disable_help_subcommand(true);
    program.build();
    let shared = program.get_arguments().filter(|it| it.is_global_set()).map(argument).collect();
    let shared = table(["Argument", "Variable", "Meaning"], shared);
    let each: String = program.get_subcommands().map(command).collect();
    let intro = "[The command line](cli.md) has what they share. Every command takes:\n";
    check("commands.md", "Commands", format!("{intro}{shared}{each}"));
}

fn command(it: &Command) -> String {
    if it.has_subcommands() {
        return it.get_subcommands().filter(|it| it.get_name() != "help").map(command).collect();
    }
    let is_own = |it: &&Arg| !(it.is_hide_set() || it.is_global_set() || it.get_id() == "help");
    let rows = it.get_arguments().filter(is_own).map(argument).collect();
    let (name, about) = (it.get_bin_name().unwrap(), it.get_about().unwrap());
    format!("\n## {name}\n\n{about}.\n{}", table(["Argument", "Variable", "Meaning"], rows))
}

fn argument(it: &Arg) -> [String; 3] {
    let mut meaning = Vec::from_iter(it.get_help().map(ToString::to_string));
    if it.get_action().takes_values() {
        let choices = code(it.get_possible_values().iter().map(|value| value.get_name()));
        let default = code(it.get_default_values().iter().map(|value| value.display()));
        meaning.extend((!choices.is_empty()).then(|| format!("One of {choices}")));
        meaning.extend((!default.is_empty()).then(|| format!("Default: {default}")));
    }
    let spellings = it.get_short().map(|short| format!("-{short}")).into_iter();
    let variable = code(it.get_env().map(|name| name.display()));
    [code(spellings.chain([it.to_string()])), variable, meaning.join(". ")]
}

#[test]
fn kinds() {
    let document = schema::documents();
    let mut body =
        "The fields under each kind's `spec`. [YAML](yaml.md) has the rules, and examples. \
                    `selvedge schema` prints the same as JSON Schema.\n"
            .to_owned();
    let mut described = BTreeSet::new();
    for kind in Kind::ALL {
        let (about, mut rows) = (kind.about(), Vec::new());
        let spec = &document["$defs"][kind.as_str()];
        fields(spec, "", &document, &mut described, &mut rows);
        body += &format!(
            "\n## {kind}\n\nWritten as {} in `{}`. A fleet may have {}.\n{}",
            code(about.words),
            about.api_version,
            about.limit,
            table(["Field", "Type", "Meaning"], rows)
        );
        let ignored = code(about.ignored.iter().flat_map(|(keys, _)| *keys));
        if !ignored.is_empty() {
            body += &format!("\nAccepted and not acted on: {ignored}.\n");
        }
    }
    check("kinds.md", "Kinds", body);
}

/// A group of fields is spelt out where it first appears.
fn fields(
    schema: &Value,
    path: &str,
    document: &Value,
    described: &mut BTreeSet<String>,
    rows: &mut Vec<[String; 3]>,
) {
    let mut parts = Vec::new();
    flatten(schema, document, &mut parts);
    if let Some(items) = parts.iter().find_map(|part| part.get("items")) {
        return fields(items, &format!("{path}[]"), document, described, rows);
    }
    let Some(properties) = parts.iter().find_map(|part| part["properties"].as_object()) else {
        return;
    };
    if !described.insert(code(properties.keys())) && properties.len() > 8 {
        let first = code(properties.keys().take(3));
        return rows.push([
            code([format!("{path}.*")]),
            String::new(),
            format!("As above: {first}, …"),
        ]);
    }
    for (key, field) in properties {
        let (path, mut parts) = (format!("{path}.{key}"), Vec::new());
        flatten(field, document, &mut parts);
        let all = |key| {
            let values = parts.iter().map(move |part: &&Value| &part[key]);
            let values =
                values.flat_map(|it| it.as_array().map_or(std::slice::from_ref(it), |it| it));
            values.filter_map(Value::as_str).filter(|word| *word != "null").collect::<Vec<_>>()
        };
        let kind =
            if all("enum").is_empty() { all("type").join(" or ") } else { code(all("enum")) };
        let meaning = all("description").first().copied().unwrap_or_default().to_owned();
        rows.push([code([&path[1..]]), kind, meaning]);
        fields(field, &path, document, described, rows);
    }
}

#[test]
fn routes() {
    let (document, mut rows) = (selvedge_controller::openapi(), Vec::new());
    for (path, operations) in document["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            let caller = match &operation["security"][0] {
                Value::Null => "anyone",
                security => security["user"][0].as_str().unwrap_or("node"),
            };
            let is_for_tenants = operation["x-selvedge-in-tenant"] == true;
            let caller =
                if is_for_tenants { format!("{caller}, or a tenant's") } else { caller.into() };
            let route = format!("{} {}", method.to_uppercase(), &path["/api/v3".len()..]);
            let text =
                ["summary", "description"].map(|key| operation[key].as_str().unwrap_or_default());
            rows.push([code([route]), caller, text.join(" ").trim().into()]);
        }
    }
    let intro = "All are under `/api/v3`. `GET /openapi.json` has their bodies, and [the API](api.md) \
                 what they share.\n";
    check(
        "routes.md",
        "Routes",
        intro.to_owned() + &table(["Route", "Caller", "What it does"], rows),
    );
}
