//! A PostgreSQL server of a test's own. It needs root, to run as the user `postgres`.

use std::fs::Permissions;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use selvedge_pki::{Authority, Request, Validity};
use tempfile::TempDir;

use crate::net::{Loopback, free_address};
use crate::process::{Process, Signal, run};
use crate::wait::retry;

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

    /// A copy that follows this server, asynchronously, and has the same certificate.
    pub fn start_standby(&self) -> Result<Self> {
        let (dir, address) = (TempDir::new()?, free_address(self.address.ip())?);
        for name in ["ca.crt", "tls.crt", "tls.key"] {
            std::fs::copy(self.file(name), dir.path().join(name))?;
        }
        run(Command::new("chown").args(["-R", "postgres"]).arg(dir.path()))?;
        let mut copy = as_postgres("pg_basebackup", dir.path())?;
        run(copy.args(["--no-sync", "--checkpoint=fast", "-d", &self.url_through(self.address)]))?;
        mark_as_standby(dir.path(), self)?;
        let standby =
            Self { server: serve(dir.path(), address)?, address, databases: 0.into(), dir };
        wait_for_value(&self.url(), "SELECT state FROM pg_stat_replication", "streaming")?;
        Ok(standby)
    }

    /// Starts a stopped server as a standby of `primary`.
    pub fn start_following(&mut self, primary: &Self) -> Result<()> {
        mark_as_standby(self.dir.path(), primary)?;
        self.start_again()
    }

    pub fn promote(&self) -> Result<()> {
        wait_for_value(&self.url(), "SELECT pg_promote()", "t")
    }

    /// Has every commit wait for a standby.
    pub fn replicate_synchronously(&self) -> Result<()> {
        self.set("synchronous_standby_names", "*")?;
        wait_for_value(&self.url(), "SELECT sync_state FROM pg_stat_replication", "sync")
    }

    /// For open sessions too.
    pub fn set(&self, name: &str, value: &str) -> Result<()> {
        sql(&self.url(), &format!("ALTER SYSTEM SET {name} = '{value}'"))?;
        sql(&self.url(), "SELECT pg_reload_conf()")?;
        wait_for_value(&self.url(), &format!("SHOW {name}"), value)
    }

    /// `ca.crt`, `tls.crt`, `tls.key`, or one under `data`. A start reads them again.
    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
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

    /// In order, so a standby gets all of the log first.
    pub fn stop(&self) -> Result<()> {
        self.server.signal(Signal::INT)?;
        self.server.wait().map(drop)
    }

    pub fn start_again(&mut self) -> Result<()> {
        self.server = serve(self.dir.path(), self.address)?;
        Ok(())
    }

    fn url_of(&self, database: &str) -> String {
        let tls = format!("sslmode=verify-full&sslrootcert={}", self.file("ca.crt").display());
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

pub fn wait_for_value(url: &str, query: &str, expected: &str) -> Result<()> {
    retry(query, || {
        let value = sql(url, query)?;
        ensure!(value == expected, "it gives {value:?}");
        Ok(())
    })
}

fn mark_as_standby(dir: &Path, primary: &Postgres) -> Result<()> {
    let source = primary.url_through(primary.address);
    let settings = format!("primary_conninfo = '{source}'\nwal_retrieve_retry_interval = 100\n");
    std::fs::write(dir.join("data/postgresql.auto.conf"), settings)?;
    Ok(std::fs::write(dir.join("data/standby.signal"), "")?)
}

fn serve(dir: &Path, address: SocketAddr) -> Result<Process> {
    let mut command = as_postgres("postgres", dir)?;
    // Without fsync, a crash of the server still loses nothing; only one of the machine would.
    command.args(["-F", "-k", "", "-l", "--ssl_cert_file=../tls.crt", "--ssl_key_file=../tls.key"]);
    command.arg("--wal_keep_size=64MB");
    command.args(["-h", &address.ip().to_string(), "-p", &address.port().to_string()]);
    let server = Process::spawn("postgres", &mut command)?.stopped_by(Signal::QUIT);
    server.wait_for_line(&["ready to accept"])?;
    Ok(server)
}

fn as_postgres(program: &str, dir: &Path) -> Result<Command> {
    let programs = run(Command::new("pg_config").arg("--bindir"))?;
    let mut command = Command::new("setpriv");
    command.args(["--reuid=postgres", "--regid=postgres", "--clear-groups"]);
    command.arg(Path::new(programs.trim()).join(program)).args(["-D", "data"]).current_dir(dir);
    Ok(command)
}
