//! Trying each address of each host, until a server takes writes.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::net::lookup_host;
use tokio::task::spawn_blocking;
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;

use super::connector::Connector;
use super::settings::{DEFAULT_SOCKETS, Host};
use super::tls::Mode;
use super::{Connection, PostgresUrl, Settings, describe, passfile};
use crate::Error;
use crate::connection::{PROMPT, within};

/// The server ends the session of a replica that has frozen or vanished, and so frees its locks.
/// A commit is durable whatever the server's default.
const SESSION: &str = "SET idle_in_transaction_session_timeout = '15s'; \
    SET tcp_user_timeout = '30s'; SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; \
    SET client_min_messages = warning; \
    SELECT set_config('synchronous_commit', 'on', false) \
    WHERE current_setting('synchronous_commit') = 'off'";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Write,
    /// A read-only primary will do, if every host has answered and none takes writes. A host that
    /// has not answered may be the new primary, and have revocations that this one lacks.
    Read,
}

pub async fn connect(url: &PostgresUrl, access: Access) -> Result<Connection, Error> {
    let connection = find_primary(url, access).await?;
    within(PROMPT, connection.client.batch_execute(SESSION)).await?;
    Ok(connection)
}

/// Fails behind a pooler that lends a session for one transaction at a time. That either moves a
/// client to another server process, or gives the one that has just come free to the next client.
/// Nothing is set meanwhile, since it would stay with others' sessions.
pub async fn refuse_shared_sessions(url: &PostgresUrl) -> Result<(), Error> {
    let dial = || find_primary(url, Access::Write);
    let (one, other) = (dial().await?, dial().await?);
    let mut processes = Vec::new();
    for connection in [&one, &one, &other] {
        processes.push(within(PROMPT, connection.last_value("SELECT pg_backend_pid()")).await?);
    }
    tokio::join!(one.close(), other.close());
    let is_own = processes[0] == processes[1] && processes[1] != processes[2];
    if is_own { Ok(()) } else { Err(Error::SharedSessions) }
}

async fn find_primary(url: &PostgresUrl, access: Access) -> Result<Connection, Error> {
    let (settings, first) = (&url.settings, url.primary.load(Ordering::Relaxed));
    let (mut failures, mut answered, mut read_only) = (Vec::new(), BTreeSet::new(), None);
    for index in (first..settings.hosts.len()).chain(0..first) {
        let host = &settings.hosts[index];
        let prepared = within(settings.timeout, prepare(settings, index)).await;
        let (configs, connector) = match prepared {
            Ok(prepared) => prepared,
            Err(error) => {
                failures.push((host, error));
                continue;
            }
        };
        for config in configs {
            match within(settings.timeout, attempt(settings, host, config, &connector)).await {
                Ok(connection) if connection.is_read_only => {
                    answered.insert(index);
                    read_only.get_or_insert(connection);
                    failures.push((host, Error::ReadOnly));
                }
                Ok(connection) => {
                    url.primary.store(index, Ordering::Relaxed);
                    return Ok(connection);
                }
                Err(error) => {
                    answered.extend(matches!(error, Error::Standby).then_some(index));
                    failures.push((host, error));
                }
            }
        }
    }
    match read_only {
        Some(it) if access == Access::Read && answered.len() == settings.hosts.len() => {
            return Ok(it);
        }
        Some(it) => it.close().await,
        None => {}
    }
    Err(match <[_; 1]>::try_from(failures) {
        Ok([(_, only)]) => only,
        Err(failures) => {
            let mut each: Vec<_> =
                failures.iter().map(|(at, why)| format!("{at}: {why}")).collect();
            each.dedup();
            Error::NoPrimary(each.join("; "))
        }
    })
}

/// A config for each of the host's addresses.
async fn prepare(
    settings: &Arc<Settings>,
    index: usize,
) -> Result<(Vec<Config>, Connector), Error> {
    let (host, shared) = (&settings.hosts[index], settings.clone());
    let read = spawn_blocking(move || read_files(&shared, &shared.hosts[index])).await;
    let (mut config, connector) = read.map_err(Error::tls)??;
    config.port(host.port);
    if let Some(directory) = host.socket_directory() {
        config.host_path(directory);
        return Ok((vec![config], connector));
    }
    let addresses: Vec<IpAddr> = match host.address {
        Some(address) => vec![address],
        None => {
            let found = lookup_host((host.name.as_str(), host.port)).await;
            found.map_err(Error::Lookup)?.map(|address| address.ip()).collect()
        }
    };
    config.host(&host.name);
    let configs = addresses.into_iter().map(|address| config.clone().hostaddr(address).clone());
    Ok((configs.collect(), connector))
}

fn read_files(settings: &Settings, host: &Host) -> Result<(Config, Connector), Error> {
    let mut config = settings.config.clone();
    if let (None, Some(file)) = (config.get_password(), &settings.passfile) {
        let name = if host.name == DEFAULT_SOCKETS { "localhost" } else { &host.name };
        let (port, user) = (host.port.to_string(), config.get_user().unwrap_or_default());
        if let Some(password) = passfile::password(file, [name, &port, &settings.database, user]) {
            config.password(password);
        }
    }
    Ok((config, settings.tls.connector(settings.tls.mode(host))?))
}

async fn attempt(
    settings: &Settings,
    host: &Host,
    mut config: Config,
    connector: &Connector,
) -> Result<Connection, Error> {
    let mode = settings.tls.mode(host);
    let (first, second) = match mode {
        Mode::Disable => (SslMode::Disable, None),
        Mode::Allow => (SslMode::Disable, Some(SslMode::Require)),
        Mode::Prefer => (SslMode::Prefer, Some(SslMode::Disable)),
        _ => (SslMode::Require, None),
    };
    let mut outcome = config.ssl_mode(first).connect(connector.clone()).await;
    // `pg_hba.conf` may admit a client only with TLS, or only without. A failed handshake is no
    // reason to go without: libpq takes certificates that rustls does not, and would encrypt.
    if let (Err(error), Some(second)) = (&outcome, second)
        && error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
    {
        outcome = config.ssl_mode(second).connect(connector.clone()).await.or(outcome);
    }
    let (client, wire) = outcome.map_err(|error| {
        let is_by_default = settings.tls.chosen.is_none() && mode == Mode::VerifyFull;
        match is_by_default && is_about_tls(&error) {
            true => Error::Unverified(describe(&error)),
            false => error.into(),
        }
    })?;
    let mut connection = Connection::new(client, wire);
    match connection.execute_on_primary("").await {
        Ok(()) => {}
        Err(Error::ReadOnly) => connection.is_read_only = true,
        Err(error) => {
            connection.close().await;
            return Err(error);
        }
    }
    Ok(connection)
}

/// The driver tells its kinds of error apart only in words.
fn is_about_tls(error: &tokio_postgres::Error) -> bool {
    error.to_string().contains("TLS")
}
