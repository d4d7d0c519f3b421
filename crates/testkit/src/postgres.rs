//! A PostgreSQL server of a test's own. It needs root, to run as the user `postgres`.

use std::fs::Permissions;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use selvedge_pki::{Authority, Request, Validity};
use tempfile::TempDir;

use crate::net::{Loopback, free_address};
use crate::process::{Process, Signal, run};

/// As it stands in a URL.
pub const PASSWORD: &str = "hush%2Fhush-7391";

/// It asks for a password, and offers TLS.
pub struct Postgres {
    // Declared first, so that the server ends before its directory is removed.
    server: Process,
    address: SocketAddr,
    databases: AtomicUsize,
    dir: TempDir,
}

impl Postgres {
    pub fn start() -> Result<Self> {
        let (dir, address) = (TempDir::new()?, free_address(Loopback::random().ip(1))?);
        let validity = Validity::starting(SystemTime::now(), Duration::from_secs(86_400));
        let hosts = [address.ip().to_string()];
        let request = Request { common_name: "postgres", node: None, hosts: &hosts, validity };
        let issued = Authority::generate("postgres-ca", validity)?.issue(request)?;
        let password = PASSWORD.replace("%2F", "/");
        for (name, text) in [
            ("ca.crt", &issued.ca),
            ("tls.crt", &issued.certificate),
            ("tls.key", &issued.key),
            ("password", &password),
        ] {
            std::fs::write(dir.path().join(name), text)?;
            std::fs::set_permissions(dir.path().join(name), Permissions::from_mode(0o600))?;
        }
        run(Command::new("chown").args(["-R", "postgres"]).arg(dir.path()))?;
        let settings = ["--no-sync", "--auth=scram-sha-256", "--pwfile=password", "-EUTF8"];
        run(as_postgres("initdb", dir.path())?.args(settings).arg("--no-locale"))?;
        Ok(Self { server: serve(dir.path(), address)?, address, databases: 0.into(), dir })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    fn ca_file(&self) -> PathBuf {
        self.dir.path().join("ca.crt")
    }

    /// Of the database `postgres`, with the server's certificate checked.
    pub fn url(&self) -> String {
        self.url_of("postgres")
    }

    /// Of the database `postgres` by way of a relay or a bridge, without TLS.
    pub fn url_through(&self, front: SocketAddr) -> String {
        format!("postgres://postgres:{PASSWORD}@{front}/postgres?sslmode=disable")
    }

    /// Makes an empty database, and returns its URL.
    pub fn new_database(&self) -> Result<String> {
        let name = format!("test{}", self.databases.fetch_add(1, Ordering::Relaxed));
        sql(&self.url(), &format!("CREATE DATABASE {name}"))?;
        Ok(self.url_of(&name))
    }

    /// As in a crash: no session is ended in order, and the next start recovers from the log.
    pub fn crash(&self) -> Result<()> {
        self.server.signal(Signal::QUIT)?;
        self.server.wait().map(drop)
    }

    pub fn start_again(&mut self) -> Result<()> {
        self.server = serve(self.dir.path(), self.address)?;
        Ok(())
    }

    fn url_of(&self, database: &str) -> String {
        let tls = format!("sslmode=verify-full&sslrootcert={}", self.ca_file().display());
        format!("postgres://postgres:{PASSWORD}@{}/{database}?{tls}", self.address)
    }
}

/// A client that prints bare values, and stops at an error.
pub fn psql(url: &str) -> Command {
    let mut command = Command::new("psql");
    command.args(["--no-psqlrc", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1", url]);
    command
}

pub fn sql(url: &str, statements: &str) -> Result<String> {
    Ok(run(psql(url).args(["-c", statements]))?.trim().to_owned())
}

fn serve(dir: &Path, address: SocketAddr) -> Result<Process> {
    let mut command = as_postgres("postgres", dir)?;
    // Without fsync, a crash of the server still loses nothing; only one of the machine would.
    command.args(["-F", "-k", "", "-l", "--ssl_cert_file=../tls.crt", "--ssl_key_file=../tls.key"]);
    command.args(["-h", &address.ip().to_string(), "-p", &address.port().to_string()]);
    let server = Process::spawn("postgres", &mut command)?.stopped_by(Signal::QUIT);
    server.wait_for_line(&["ready to accept connections"])?;
    Ok(server)
}

fn as_postgres(program: &str, dir: &Path) -> Result<Command> {
    let programs = run(Command::new("pg_config").arg("--bindir"))?;
    let mut command = Command::new("setpriv");
    command.args(["--reuid=postgres", "--regid=postgres", "--clear-groups"]);
    command.arg(Path::new(programs.trim()).join(program)).args(["-D", "data"]).current_dir(dir);
    Ok(command)
}
