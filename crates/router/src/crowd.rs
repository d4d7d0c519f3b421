//! The tasks of clients that nobody knows yet. When there are too many the oldest go, so that
//! whoever holds connections open shuts nobody out.

use std::collections::VecDeque;
use std::os::fd::AsRawFd;

use tokio::task::JoinHandle;

use crate::open_files::OpenFiles;

/// So many stay even when open files are short, or no handshake would ever finish.
const FEWEST: usize = 16;

/// Dropping it leaves its tasks running.
#[derive(Default)]
pub struct Crowd {
    tasks: VecDeque<JoinHandle<()>>,
}

impl Crowd {
    /// The limit for a crowd that `socket` joins: `most`, or an eighth of the open files if that is
    /// less.
    pub fn limit_for(socket: &impl AsRawFd, most: usize) -> usize {
        let files = OpenFiles::now();
        if files.reserves(socket) { FEWEST } else { most.min(files.eighth()) }
    }

    /// Returns whether others had to go.
    pub fn add(&mut self, task: JoinHandle<()>, limit: usize) -> bool {
        while self.tasks.pop_front_if(|task| task.is_finished()).is_some() {}
        let has_thinned = self.tasks.len() >= limit && self.thin(limit);
        self.tasks.push_back(task);
        has_thinned
    }

    /// For when there is no descriptor left at all.
    pub fn make_room(&mut self) {
        self.thin(FEWEST);
    }

    pub(crate) fn end_all(&mut self) {
        self.tasks.drain(..).for_each(|task| task.abort());
    }

    /// It leaves an eighth of `limit` free, so that the whole queue is seldom read.
    fn thin(&mut self, limit: usize) -> bool {
        self.tasks.retain(|task| !task.is_finished());
        let is_full = self.tasks.len() >= limit - limit / 8;
        let count = if is_full { self.tasks.len().div_ceil(8) } else { 0 };
        self.tasks.drain(..count).for_each(|task| task.abort());
        is_full
    }
}
