//! The file that this process was started from, and how to start it again.

use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::process::{Child, Command};

use crate::TAKE_OVER;
use crate::channel::Channel;

pub(crate) struct Program(pub PathBuf);

impl Program {
    /// The path as it was given, so that a symbolic link is followed afresh at each handover.
    pub fn of_this_process() -> Self {
        let given = PathBuf::from(std::env::args_os().next().unwrap_or_default());
        let Ok(real) = std::env::current_exe() else { return Self(given) };
        let candidates = match given.parent() {
            Some(directory) if directory != Path::new("") => vec![given],
            _ => {
                let search = std::env::var_os("PATH").unwrap_or_default();
                std::env::split_paths(&search).map(|directory| directory.join(&given)).collect()
            }
        };
        let mut paths = candidates.into_iter().filter_map(|path| std::path::absolute(path).ok());
        Self(paths.find(|path| path.canonicalize().is_ok_and(|it| it == real)).unwrap_or(real))
    }

    /// With this process's arguments and environment. Call it on the main thread: the child is
    /// killed when the thread that started it ends.
    pub fn start(&self, input: &Channel) -> io::Result<Child> {
        let mut command = Command::new(&self.0);
        command.args(std::env::args_os().skip(1)).env(TAKE_OVER, "1").env_remove("NOTIFY_SOCKET");
        command.stdin(Stdio::from(input.as_fd().try_clone_to_owned()?));
        command.kill_on_drop(true).spawn()
    }
}
