//! A network namespace: a test host with its own addresses, routes and firewall. Needs root.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::process::run;

/// It starts with loopback alone, and is never joined to the machine's own network.
pub struct Namespace {
    name: String,
}

impl Namespace {
    pub fn new(label: &str) -> Result<Self> {
        let name = format!("selvedge-{label}-{:08x}", fastrand::u32(..));
        run(Command::new("ip").args(["netns", "add", &name])).context("this needs root")?;
        let namespace = Self { name };
        namespace.run("ip link set lo up")?;
        Ok(namespace)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// A command that runs inside. `ip` replaces itself with the program, so signals reach it.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &self.name]).arg(program);
        command
    }

    /// Runs a command line inside. It is split at spaces, and no shell sees it.
    pub fn run(&self, line: &str) -> Result<String> {
        let mut words = line.split_whitespace();
        run(self.command(words.next().context("the command is empty")?).args(words))
    }

    /// Runs `work` inside. The sockets, threads and children that it makes stay there.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let handle = File::open(format!("/run/netns/{}", self.name))?;
        let inside = || {
            move_into_link_name_space(handle.as_fd(), Some(LinkNameSpaceType::Network))?;
            work()
        };
        std::thread::scope(|scope| scope.spawn(inside).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Sets what programs started by [`Self::command`] see as `/etc/hosts`. Once it has been
    /// set, later changes reach running programs too.
    pub fn set_hosts(&self, hosts: &str) -> Result<()> {
        std::fs::create_dir_all(self.etc())?;
        std::fs::write(self.etc().join("nsswitch.conf"), "hosts: files\n")?;
        Ok(std::fs::write(self.etc().join("hosts"), hosts)?)
    }

    /// After [`Self::set_hosts`]: other names are asked of `server`, which has 30 s to answer.
    pub fn use_dns_server(&self, server: &str) -> Result<()> {
        std::fs::write(self.etc().join("nsswitch.conf"), "hosts: files dns\n")?;
        let settings = format!("nameserver {server}\noptions timeout:30 attempts:1\n");
        Ok(std::fs::write(self.etc().join("resolv.conf"), settings)?)
    }

    fn etc(&self) -> PathBuf {
        PathBuf::from("/etc/netns").join(&self.name)
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = run(Command::new("ip").args(["netns", "delete", &self.name]));
        let _ = std::fs::remove_dir_all(self.etc());
    }
}
