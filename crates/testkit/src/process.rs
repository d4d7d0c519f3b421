//! Child processes that end with the test, and whose output can be waited for.

use std::fs::File;
use std::io::Write;
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use tempfile::NamedTempFile;

use crate::lock;
use crate::wait::{retry, retry_within};

const LOG_TAIL_LINES: usize = 40;

static PRINT_LOGS: AtomicBool = AtomicBool::new(true);

/// A dropped process prints the end of its log, which the test harness shows only on failure.
/// Programs that are not tests turn that off.
pub fn keep_logs_quiet() {
    PRINT_LOGS.store(false, Ordering::Relaxed);
}

/// A running child. Its stdout and stderr go to one log.
pub struct Process {
    name: String,
    child: Mutex<Child>,
    log: NamedTempFile,
    drop_signal: Signal,
}

impl Process {
    /// Starts `command` without the caller's proxy variables, unless `command` sets them itself.
    pub fn spawn(name: &str, command: &mut Command) -> Result<Self> {
        Self::start(name, command.stdin(Stdio::null()))
    }

    /// The same, with a stdin that stays open for [`Self::type_line`].
    pub fn spawn_with_input(name: &str, command: &mut Command) -> Result<Self> {
        Self::start(name, command.stdin(Stdio::piped()))
    }

    pub fn type_line(&self, line: &str) -> Result<()> {
        let mut child = lock(&self.child);
        Ok(writeln!(child.stdin.as_mut().context("the process has no input")?, "{line}")?)
    }

    /// The stdin itself, which ends when it is dropped.
    pub fn take_input(&self) -> Result<ChildStdin> {
        lock(&self.child).stdin.take().context("the process has no input")
    }

    fn start(name: &str, command: &mut Command) -> Result<Self> {
        let log = NamedTempFile::new()?;
        let output = File::options().append(true).open(log.path())?;
        forget_proxies(command);
        command.env("NO_COLOR", "1");
        command.stdout(output.try_clone()?).stderr(output);
        let child = command.spawn().with_context(|| cannot_start(command))?;
        Ok(Self { name: name.to_owned(), child: child.into(), log, drop_signal: Signal::KILL })
    }

    /// For a program with children of its own, which `SIGKILL` would leave behind.
    pub fn stopped_by(mut self, signal: Signal) -> Self {
        self.drop_signal = signal;
        self
    }

    pub fn id(&self) -> u32 {
        lock(&self.child).id()
    }

    pub fn is_running(&self) -> bool {
        matches!(lock(&self.child).try_wait(), Ok(None))
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        // Holding the lock keeps the child from being reaped, and so its id from being reused.
        let mut child = lock(&self.child);
        ensure!(child.try_wait()?.is_none(), "{} has already exited", self.name);
        Ok(kill_process(Pid::from_child(&child), signal)?)
    }

    /// SIGHUP. Returns once a new process has taken over.
    pub fn hand_over(&self) -> Result<()> {
        let before = self.lines_with(&["took over"]).len();
        self.signal(Signal::HUP)?;
        self.wait_for_nth_line(before + 1, &["took over"]).map(drop)
    }

    /// How many processes it has started that are still there.
    pub fn children(&self) -> usize {
        let parent = format!("PPid:\t{}\n", self.id());
        let processes = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let statuses =
            processes.flat_map(|entry| std::fs::read_to_string(entry.path().join("status")));
        statuses.filter(|status| status.contains(&parent)).count()
    }

    /// `kill -9`. Returns once the process is gone.
    pub fn kill(&self) -> Result<()> {
        let mut child = lock(&self.child);
        child.kill()?;
        child.wait()?;
        Ok(())
    }

    pub fn wait(&self) -> Result<ExitStatus> {
        self.wait_within(crate::PATIENCE)
    }

    pub fn wait_within(&self, limit: Duration) -> Result<ExitStatus> {
        retry_within(limit, &format!("{} to exit", self.name), || {
            lock(&self.child).try_wait()?.context("it is still running")
        })
    }

    /// Waits for a successful exit, and returns the log.
    pub fn finish(&self) -> Result<String> {
        let status = self.wait()?;
        ensure!(status.success(), "{} failed ({status}):\n{}", self.name, self.log_tail());
        Ok(self.log())
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).unwrap_or_default()).into_owned()
    }

    /// The log's lines that contain every one of `words`.
    pub fn lines_with(&self, words: &[&str]) -> Vec<String> {
        let has_words = |line: &&str| words.iter().all(|word| line.contains(word));
        self.log().lines().filter(has_words).map(str::to_owned).collect()
    }

    /// Waits for a line that contains every one of `words`.
    pub fn wait_for_line(&self, words: &[&str]) -> Result<String> {
        self.wait_for_nth_line(1, words)
    }

    /// Waits for the `n`th such line, counting from 1. Fails at once if the process exits first.
    pub fn wait_for_nth_line(&self, n: usize, words: &[&str]) -> Result<String> {
        let what = format!("line {n} with {words:?} from {}", self.name);
        let line = retry(&what, || {
            let running = self.is_running();
            let line = self.lines_with(words).into_iter().nth(n - 1);
            ensure!(line.is_some() || !running, "its log ends:\n{}", self.log_tail());
            Ok(line)
        })?;
        line.with_context(|| format!("exited before {what}:\n{}", self.log_tail()))
    }

    /// Resident memory, in bytes.
    pub fn rss(&self) -> Result<u64> {
        self.memory("VmRSS:")
    }

    /// The part of [`Process::rss`] that is not pages of files, such as the program's own code.
    pub fn anonymous_rss(&self) -> Result<u64> {
        self.memory("RssAnon:")
    }

    /// The most that [`Process::rss`] has been.
    pub fn peak_rss(&self) -> Result<u64> {
        self.memory("VmHWM:")
    }

    fn memory(&self, label: &str) -> Result<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id()))?;
        let field = status.lines().find_map(|line| line.strip_prefix(label));
        let kibibytes = field.with_context(|| format!("{} has exited", self.name))?;
        Ok(kibibytes.trim_end_matches("kB").trim().parse::<u64>()? * 1024)
    }

    /// Processor time used so far, by the program and by the kernel for it.
    pub fn cpu_time(&self) -> Result<Duration> {
        cpu_time_of(self.id())
    }

    fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join("\n")
    }
}

pub fn cpu_time_of(id: u32) -> Result<Duration> {
    let stat = std::fs::read_to_string(format!("/proc/{id}/stat"))?;
    let (_, fields) = stat.rsplit_once(')').context("no command name in /proc/PID/stat")?;
    // utime and stime, in hundredths of a second.
    let ticks = fields.split_whitespace().skip(11).take(2).map(str::parse::<u64>);
    Ok(Duration::from_millis(ticks.sum::<Result<u64, _>>()? * 10))
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.drop_signal != Signal::KILL && self.signal(self.drop_signal).is_ok() {
            let _ = self.wait_within(Duration::from_secs(10));
        }
        let _ = self.kill();
        if PRINT_LOGS.load(Ordering::Relaxed) {
            eprintln!("---- log of {} ----\n{}", self.name, self.log_tail());
        }
    }
}

/// Runs a short command to its end and returns its stdout. A failure carries its stderr.
pub fn run(command: &mut Command) -> Result<String> {
    forget_proxies(command);
    let output = command.output().with_context(|| cannot_start(command))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed ({}): {complaint}", output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn cannot_start(command: &Command) -> String {
    format!("cannot start {:?}; is it installed and on PATH?", command.get_program())
}

fn forget_proxies(command: &mut Command) {
    for lower in ["http_proxy", "https_proxy", "all_proxy", "no_proxy"] {
        for name in [lower.to_owned(), lower.to_uppercase()] {
            if !command.get_envs().any(|(key, _)| *key == *name) {
                command.env_remove(name);
            }
        }
    }
}

/// For `LD_PRELOAD`. The faketime program itself would stand between a test and its process.
pub fn faketime_library() -> Result<String> {
    Ok(run(Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]))?
        .trim()
        .into())
}
