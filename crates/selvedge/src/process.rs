//! What every long-running command sets up: logs, limits and the signal to stop.

mod log;

use std::io::IsTerminal;
use std::sync::OnceLock;

use anyhow::Context;
pub use log::{Log, flush as flush_log, keep_recent as keep_recent_log};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

static LOG_FORMAT: OnceLock<LogFormat> = OnceLock::new();

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    /// One object on each line
    Json,
}

impl LogFormat {
    pub fn choose(self) {
        LOG_FORMAT.get_or_init(|| self);
    }
}

/// Whether a server's log has begun, and takes only JSON.
pub fn logs_json() -> bool {
    LOG_FORMAT.get() == Some(&LogFormat::Json) && tracing::dispatcher::has_been_set()
}

/// Returns a token that SIGTERM or SIGINT cancels. A second signal ends the process at once.
pub fn become_server(default_log: &str) -> anyhow::Result<CancellationToken> {
    let filter = std::env::var("SELVEDGE_LOG").unwrap_or_else(|_| default_log.to_owned());
    log::start();
    let log = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_new(filter).context("SELVEDGE_LOG is not a log filter")?)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .with_writer(|| Log)
        // Otherwise a log that cannot be written, as on a full disk, is a panic.
        .log_internal_errors(false);
    match LOG_FORMAT.get() {
        Some(LogFormat::Json) => log.json().flatten_event(true).with_target(true).init(),
        _ => log.init(),
    }
    raise_open_file_limit();
    #[cfg(target_env = "gnu")]
    crate::heap::trim_regularly();

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let stop = CancellationToken::new();
    let token = stop.clone();
    tokio::spawn(async move {
        let mut next = async || {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        };
        next().await;
        token.cancel();
        next().await;
        std::process::exit(1);
    });
    Ok(stop)
}

/// Cancels `stop` when standard input ends, which it does however the parent process dies.
pub fn stop_when_input_ends(stop: CancellationToken) {
    std::thread::spawn(move || {
        // A failed read means the same as the end of input.
        let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        stop.cancel();
    });
}

/// Every bridged connection is a descriptor, and the usual soft limit is 1,024.
pub fn raise_open_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!(%error, "cannot raise the open-file limit; raise it with `ulimit -n`");
    }
}
