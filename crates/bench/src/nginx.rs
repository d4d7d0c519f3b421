//! nginx, as a backend and as a peer.

use std::net::{IpAddr, SocketAddr};
use std::process::Command;

use anyhow::Result;
use selvedge_testkit::{Process, Signal, connect, free_address, retry};
use tempfile::TempDir;

pub struct Nginx {
    pub address: SocketAddr,
    _process: Process,
    _dir: TempDir,
}

impl Nginx {
    /// Answers every request with a few bytes.
    pub fn backend(ip: IpAddr) -> Result<Self> {
        let address = free_address(ip)?;
        let server = format!("server {{ listen {address} backlog=4096; return 200 'ok'; }}");
        Self::start(address, 1, &server)
    }

    /// `http` is the inside of the `http` block, and listens on `address`.
    pub fn start(address: SocketAddr, workers: usize, http: &str) -> Result<Self> {
        let dir = TempDir::new()?;
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .join(" ");
        let config = format!(
            "daemon off; pid nginx.pid; error_log stderr; worker_processes {workers};
             events {{ worker_connections 16384; }}
             http {{ access_log off; keepalive_requests 1000000000; {temporary} {http} }}"
        );
        std::fs::write(dir.path().join("nginx.conf"), config)?;
        let mut command = Command::new("nginx");
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(dir.path());
        let process = Process::spawn("nginx", &mut command)?.stopped_by(Signal::TERM);
        retry("nginx to listen", || connect(address).map_err(|e| e.context(process.log())))?;
        Ok(Self { address, _process: process, _dir: dir })
    }
}
