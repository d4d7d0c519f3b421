//! nginx, as a backend, a balancer and a peer.

use std::net::{IpAddr, SocketAddr};
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use crate::{Process, Signal, connect, free_address, retry};

pub struct Nginx {
    pub address: SocketAddr,
    pub process: Process,
    /// What paths in its config are relative to.
    pub dir: TempDir,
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
        Ok(Self { address, process, dir })
    }
}

/// A `server` block that ends TLS with the files `{files}.crt` and `.key`, and passes requests and
/// WebSockets on to `upstream`.
pub fn balancer(listen: SocketAddr, files: &std::path::Path, upstream: SocketAddr) -> String {
    let files = files.display();
    format!(
        "server {{ listen {listen} ssl; ssl_certificate {files}.crt; ssl_certificate_key {files}.key;
           location / {{ proxy_pass http://{upstream}; proxy_http_version 1.1; proxy_buffer_size 64k;
             proxy_buffers 4 64k; proxy_set_header Host $host; proxy_set_header Upgrade $http_upgrade;
             proxy_set_header Connection upgrade; proxy_set_header X-Forwarded-For $remote_addr; }} }}"
    )
}
