//! nginx and HAProxy, each routing two tenants by cookie and writing the gateway's headers.
//!
//! Each reuses its backend connections without limit and reads the cookie once. No contender is
//! pinned, since wrk and the backend need the same cores.

use std::net::{IpAddr, SocketAddr};
use std::process::Command;

use anyhow::Result;
use selvedge_testkit::{Process, connect, free_address, retry};
use tempfile::NamedTempFile;

use selvedge_testkit::nginx::Nginx;

pub fn nginx(ip: IpAddr, workers: usize, backend: SocketAddr) -> Result<Nginx> {
    let address = free_address(ip)?;
    let pool = format!("server {backend}; keepalive 256; keepalive_requests 1000000000;");
    let http = format!(
        "upstream api0 {{ {pool} }}
         upstream api1 {{ {pool} }}
         map $cookie_tfNamespace $api {{ tenant-0 api0; tenant-1 api1; }}
         server {{
           listen {address} backlog=4096 reuseport;
           location / {{
             if ($api = '') {{ return 401; }}
             proxy_pass http://$api;
             proxy_http_version 1.1;
             proxy_set_header Connection '';
             proxy_set_header Host $http_host;
             proxy_set_header X-TF-Namespace $cookie_tfNamespace;
             proxy_set_header X-Real-IP $remote_addr;
             proxy_set_header X-Forwarded-For $remote_addr;
             proxy_set_header X-Forwarded-Host $http_host;
             proxy_set_header X-Forwarded-Proto $scheme;
           }}
         }}"
    );
    Nginx::start(address, workers, &http)
}

pub struct Haproxy {
    pub address: SocketAddr,
    _process: Process,
    _config: NamedTempFile,
}

impl Haproxy {
    pub fn start(ip: IpAddr, threads: usize, backend: SocketAddr) -> Result<Self> {
        let (address, file) = (free_address(ip)?, NamedTempFile::new()?);
        let config = format!(
            "global
               nbthread {threads}
               maxconn 4096
             defaults
               mode http
               http-reuse always
               option tcp-smart-connect
               timeout connect 30s
               timeout client 1m
               timeout server 1m
             frontend gateway
               bind {address}
               http-request set-var(txn.tenant) req.cook(tfNamespace)
               http-request set-header X-TF-Namespace %[var(txn.tenant)]
               http-request set-header X-Real-IP %[src]
               http-request set-header X-Forwarded-For %[src]
               http-request set-header X-Forwarded-Host %[req.hdr(host)]
               http-request set-header X-Forwarded-Proto http
               use_backend %[var(txn.tenant)]
             backend tenant-0
               server api {backend}
             backend tenant-1
               server api {backend}\n"
        );
        std::fs::write(&file, config)?;
        let process = Process::spawn(
            "haproxy",
            Command::new("haproxy").args(["-db", "-f"]).arg(file.path()),
        )?;
        retry("HAProxy to listen", || connect(address).map_err(|e| e.context(process.log())))?;
        Ok(Self { address, _process: process, _config: file })
    }
}
