//! A stock PgBouncer in front of a test's PostgreSQL. It needs root, to run as the user `postgres`.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use crate::net::free_address;
use crate::postgres::{PASSWORD, Postgres};
use crate::process::{Process, run};

pub struct PgBouncer {
    _process: Process,
    address: SocketAddr,
    _directory: TempDir,
}

impl PgBouncer {
    /// `settings` are further lines of its section `pgbouncer`.
    pub fn start(server: &Postgres, settings: &str) -> Result<Self> {
        let (directory, (ip, port)) =
            (TempDir::new()?, (server.address().ip(), server.address().port()));
        let address = free_address(ip)?;
        let config = format!(
            "[databases]\n* = host={ip} port={port}\n[pgbouncer]\nlisten_addr = {ip}\n\
             listen_port = {}\nunix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\n\
             {settings}\n",
            address.port()
        );
        std::fs::write(directory.path().join("config"), config)?;
        let users = format!("\"postgres\" \"{}\"\n", PASSWORD.replace("%2F", "/"));
        std::fs::write(directory.path().join("users"), users)?;
        run(Command::new("chown").args(["-R", "postgres"]).arg(directory.path()))?;
        let mut command = Command::new("pgbouncer");
        command.args(["--user=postgres", "config"]).current_dir(&directory);
        let process = Process::spawn("pgbouncer", &mut command)?;
        process.wait_for_line(&["process up"])?;
        Ok(Self { _process: process, address, _directory: directory })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}
