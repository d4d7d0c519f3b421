//! The `selvedge` program.
//!
//! This crate offers no Rust API to outsiders.

mod bundled;
mod client;
mod connect;
mod doctor;
#[cfg(target_env = "gnu")]
mod heap;
mod operate;
mod output;
mod places;
mod process;
mod progress;
#[cfg(test)]
#[cfg(feature = "controller")]
mod reference;
mod serve;
#[cfg(feature = "controller")]
mod up;

use std::io::{ErrorKind, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tokio::runtime;

const HINT: &str = match cfg!(feature = "controller") {
    true => "Start with: selvedge example hello | selvedge up -f -",
    false => {
        "This build is for nodes. `up`, `controller`, `operator`, `backup` and `restore` need the full one"
    }
};

/// Connects services across sites that cannot reach each other, and gives each tenant one front
/// door.
#[derive(Parser)]
#[command(
    name = "selvedge",
    version,
    after_help = HINT
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// How servers write their logs
    #[arg(long, global = true, env = "SELVEDGE_LOG_FORMAT", value_name = "FORMAT")]
    #[arg(default_value = "text", ignore_case = true, display_order = 100)]
    log_format: process::LogFormat,
}

#[derive(Subcommand)]
enum Command {
    /// Run a whole fabric on this machine
    #[cfg(feature = "controller")]
    Up(up::Arguments),
    /// Print the YAML of an example fleet, for `up -f -`
    Example(bundled::Example),
    /// Print a shell's completion script
    Completions(bundled::Completions),
    /// Run the controller, which keeps what is declared and plans each node
    #[cfg(feature = "controller")]
    Controller(Box<serve::controller::Arguments>),
    /// Run a node: join once, then follow the controller's plans
    Agent(serve::agent::Arguments),
    /// Run a router alone, on a skrouterd.json
    Router(serve::router::Arguments),
    /// Run the Kubernetes operator, which turns tenants into Istio's objects
    #[cfg(feature = "controller")]
    Operator(serve::operator::Arguments),
    /// Print the operator's CustomResourceDefinitions
    #[cfg(feature = "controller")]
    Crds,
    /// Create or update the objects in YAML files, all together or not at all
    Apply(client::apply::Apply),
    /// As `apply`, but a node's document changes only the fields that it has, as in ioFog
    Deploy(client::apply::Apply),
    /// Show what `apply` would change. Exits with 0 for nothing, 1 for something, 2 for an error
    Diff(client::diff::Arguments),
    /// Change objects in your editor
    Edit(client::edit::Arguments),
    /// Print a JSON Schema of every kind of document, for editors
    Schema,
    /// List objects, or show some
    Get(client::get::Arguments),
    /// Show objects in full, with their live state
    Describe(client::describe::Arguments),
    /// Count the nodes, Services and microservices in each state, and the problems
    Status(client::status::Status),
    /// Print this program's release, and the controller's
    Version(client::status::Version),
    /// List what is wrong in the fleet, with each cause
    Problems(client::problems::Arguments),
    /// Open a connection to a Service from a node, and name the hop that fails
    Trace(client::trace::Arguments),
    /// Print a microservice's log, or an agent's
    Logs(operate::Logs),
    /// Run a command in a microservice's container
    Exec(operate::Exec),
    /// Stop and start a microservice, or try a release that was rolled back again
    Restart(operate::Restart),
    /// Check this node: its agent, proxy, DNS, TLS, clock, certificates and ports
    Doctor(doctor::Arguments),
    /// Delete objects, or those in YAML files
    Delete(client::apply::Delete),
    /// Print a token with which one machine can join as an agent
    Invite(client::nodes::Invite),
    /// Make, list and revoke keys with which many machines can join
    #[command(subcommand)]
    JoinKey(client::join_keys::JoinKey),
    /// Make an agent's keys and certificates stop working. It stays declared
    Revoke(client::nodes::Revoke),
    /// Make a system agent's router the default router
    Promote(client::nodes::Promote),
    /// Write an agent's router config and certificates into a directory
    ExportRouter(client::export::Arguments),
    /// Store or replace a TLS certificate and key, for the gateway
    Secret(client::secret::Arguments),
    /// Save everything that a running controller stores, keys included, in one file
    #[cfg(feature = "controller")]
    Backup(client::backup::Backup),
    /// Fill a controller's database, SQLite or PostgreSQL, from a backup
    #[cfg(feature = "controller")]
    Restore(client::backup::Restore),
    /// Use a controller on another machine
    Login(client::login::Arguments),
    /// End that login
    Logout,
    /// Show who you are, and what you may do
    Whoami(client::whoami::Arguments),
    /// Reach a Service from this machine, by a local port or by standard input and output
    Connect(connect::Arguments),
    /// Show who connected to what, the newest first
    Connections(client::connections::Arguments),
    /// Make, list and revoke tokens
    #[command(subcommand)]
    Token(client::access::Token),
    /// Add, list, change and delete users
    #[command(subcommand)]
    User(client::access::User),
    /// Show who changed what, the newest first
    Audit(client::audit::Arguments),
    /// List the certificate authorities, and roll one over to a new root
    #[command(subcommand)]
    Ca(client::certificates::Ca),
    /// Issue a certificate again now
    Renew(client::certificates::Renew),
}

fn main() -> ExitCode {
    let Arguments { command, log_format } = Arguments::parse();
    log_format.choose();
    let is_diff = matches!(command, Command::Diff(_));
    let outcome = run(command);
    process::flush_log();
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if error.is::<client::diff::Differs>() {
        return ExitCode::FAILURE;
    }
    // A reader such as `head` has seen enough.
    let reader_left = error.downcast_ref().map(std::io::Error::kind) == Some(ErrorKind::BrokenPipe);
    if process::logs_json() {
        tracing::error!("{error:#}");
    } else if !reader_left {
        let line = output::printable(&format!("error: {error:#}\n"));
        let _ = process::Log.write_all(line.as_bytes());
    }
    process::flush_log();
    if is_diff { 2.into() } else { exit_code(&error) }
}

fn exit_code(error: &anyhow::Error) -> ExitCode {
    /// `EX_CONFIG`, after which the packaged unit does not start the agent again.
    const NEEDS_INVITE: u8 = 78;
    if let Some(selvedge_handover::Error::Ended(status)) = error.downcast_ref() {
        let code = status.code().or(status.signal().map(|signal| 128 + signal));
        return code
            .and_then(|code| u8::try_from(code).ok())
            .map_or(ExitCode::FAILURE, ExitCode::from);
    }
    match error.downcast_ref().is_some_and(selvedge_agent::Error::needs_invite) {
        true => NEEDS_INVITE.into(),
        false => ExitCode::FAILURE,
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    // This fails only if a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    // A node's data path has threads of its own, and idle workers here would only cost memory.
    let mut builder = match command {
        #[cfg(feature = "controller")]
        Command::Up(_) | Command::Controller(_) => runtime::Builder::new_multi_thread(),
        _ => runtime::Builder::new_current_thread(),
    };
    let runtime = builder.enable_all().build()?;
    let outcome = runtime.block_on(async {
        match command {
            #[cfg(feature = "controller")]
            Command::Up(arguments) => arguments.run().await,
            Command::Example(arguments) => arguments.run(),
            Command::Completions(arguments) => arguments.run(Arguments::command()),
            #[cfg(feature = "controller")]
            Command::Controller(arguments) => arguments.run().await,
            Command::Agent(arguments) => arguments.run().await,
            Command::Router(arguments) => arguments.run().await,
            #[cfg(feature = "controller")]
            Command::Operator(arguments) => arguments.run().await,
            #[cfg(feature = "controller")]
            Command::Crds => serve::operator::print_crds(),
            Command::Apply(arguments) => arguments.run(false).await,
            Command::Deploy(arguments) => arguments.run(true).await,
            Command::Schema => {
                Ok(output::json(&format!("{:#}", selvedge_model::schema::documents()))?)
            }
            Command::Diff(arguments) => arguments.run().await,
            Command::Edit(arguments) => arguments.run().await,
            Command::Status(arguments) => arguments.run().await,
            Command::Version(arguments) => arguments.run().await,
            Command::JoinKey(arguments) => arguments.run().await,
            Command::Get(arguments) => arguments.run().await,
            Command::Describe(arguments) => arguments.run().await,
            Command::Problems(arguments) => arguments.run().await,
            Command::Trace(arguments) => arguments.run().await,
            Command::Logs(arguments) => arguments.run().await,
            Command::Exec(arguments) => arguments.run().await,
            Command::Restart(arguments) => arguments.run().await,
            Command::Doctor(arguments) => arguments.run().await,
            Command::Delete(arguments) => arguments.run().await,
            Command::Invite(arguments) => arguments.run().await,
            Command::Promote(arguments) => arguments.run().await,
            Command::ExportRouter(arguments) => arguments.run().await,
            Command::Secret(arguments) => arguments.run().await,
            #[cfg(feature = "controller")]
            Command::Backup(arguments) => arguments.run().await,
            #[cfg(feature = "controller")]
            Command::Restore(arguments) => arguments.run().await,
            Command::Login(arguments) => arguments.run().await,
            Command::Logout => client::login::log_out().await,
            Command::Whoami(arguments) => arguments.run().await,
            Command::Connect(arguments) => arguments.run().await,
            Command::Connections(arguments) => arguments.run().await,
            Command::Token(arguments) => arguments.run().await,
            Command::User(arguments) => arguments.run().await,
            Command::Audit(arguments) => arguments.run().await,
            Command::Ca(arguments) => arguments.run().await,
            Command::Renew(arguments) => arguments.run().await,
            Command::Revoke(arguments) => arguments.run().await,
        }
    });
    // A name lookup that hangs must not keep the process alive.
    runtime.shutdown_background();
    outcome
}

#[cfg(test)]
#[cfg(feature = "controller")]
mod tests {
    use super::*;

    #[test]
    fn every_server_flag_has_an_environment_variable() {
        let program = Arguments::command();
        program.clone().debug_assert();
        for server in ["up", "controller", "agent", "router", "operator"] {
            for flag in program.find_subcommand(server).unwrap().get_arguments() {
                assert!(flag.get_env().is_some() || flag.is_hide_set(), "{server} {flag}");
            }
        }
    }
}
