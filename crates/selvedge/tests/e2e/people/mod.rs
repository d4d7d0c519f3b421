//! People who connect from their own machines, with real controllers, agents and `connect` commands.

mod connect;
mod forged;
mod operations;
pub mod provider;

use std::net::SocketAddr;
use std::process::Command;

use selvedge_testkit::fleet::Output;
use selvedge_testkit::{Backend, Context, Fleet, Process, Result, retry};
use serde_json::Value;

use crate::BIN;

const PASSWORD: &str = "a long password\n";

/// The tenant acme has two echoes on its node `mill`, and vera has a Grant for one.
struct Plant {
    fleet: Fleet,
    echo: Backend,
}

/// A running `selvedge connect`.
struct Tunnel {
    process: Process,
    front: SocketAddr,
}

fn grant(more: &str) -> String {
    format!(
        "kind: Grant\nmetadata: {{name: support}}\n\
         spec: {{tenant: acme, users: [vera], connect: {{services: [echo]}}, {more}}}\n"
    )
}

impl Plant {
    /// `args` go to the controller. The standby `spare` is declared, and has not joined.
    fn start(args: &[&str]) -> Result<Self> {
        let mut fleet = Fleet::start_with(BIN, args)?;
        let echo = Backend::echo(fleet.ip("backend"))?;
        let of_acme = |yaml: String| yaml.replace("spec: {", "spec: {tenant: acme, ");
        let standby = "spec: {standby: true, config: {routerConfig: {routerMode: interior, edgeRouterPort: 45671, interRouterPort: 55671}}, ";
        let yaml = [
            fleet.hub_yaml("hub"),
            fleet.hub_yaml("spare").replace("spec: {", standby),
            "kind: TFRTenant\nmetadata: {name: acme}\nspec: {}\n---\n".into(),
            of_acme(fleet.edge_yaml("mill", &["echo"])),
            of_acme(fleet.service_yaml("echo", "mill", echo.address())),
            of_acme(fleet.service_yaml("vault", "mill", echo.address())),
            grant(""),
        ];
        fleet.apply(&yaml.concat())?;
        ["hub", "mill"].iter().try_for_each(|node| fleet.join(node))?;
        fleet
            .cli_with_input(
                &["user", "create", "vera", "--role", "member", "--password-stdin"],
                PASSWORD,
            )?
            .ok()?;
        let plant = Self { fleet, echo };
        plant.log_in()?;
        plant.fleet.settle().map(|()| plant)
    }

    fn log_in(&self) -> Result<()> {
        let (url, ca) = (
            self.fleet.controller_address().to_string(),
            self.fleet.dir("controller").join("ca.crt"),
        );
        let login =
            ["login", &url, "-u", "vera", "--password-stdin", "--ca", &ca.to_string_lossy()];
        Output::of(&mut self.vera(&login), PASSWORD)?.ok().map(drop)
    }

    fn vera(&self, args: &[&str]) -> Command {
        let mut command = self.fleet.command(args);
        command.env_remove("SELVEDGE_CONFIG");
        command
    }

    fn connect(&self) -> Result<Tunnel> {
        let process = Process::spawn("connect", &mut self.vera(&["connect", "echo.acme"]))?;
        process.wait_for_line(&["leads to echo.acme"])?;
        let front = process.log().lines().next().context("no address")?.parse()?;
        Ok(Tunnel { process, front })
    }

    /// Waits for an entry of the record that has these fields.
    fn recorded(&self, fields: Value) -> Result<Value> {
        retry(&format!("the record to have {fields}"), || {
            let list: Value = serde_json::from_str(
                &self.fleet.cli(&["connections", "-o", "json"])?.ok()?.stdout,
            )?;
            let has_fields = |one: &&Value| {
                fields.as_object().into_iter().flatten().all(|(key, value)| one[key] == *value)
            };
            let found = list["connections"].as_array().into_iter().flatten().find(has_fields);
            found.cloned().with_context(|| format!("it is {list}"))
        })
    }
}
