//! The tasks of clients that nobody knows yet. When there are too many the oldest go, so that
//! whoever holds connections open shuts nobody out.

use std::collections::VecDeque;

use rustix::process::{Resource, getrlimit};
use tokio::task::JoinHandle;

/// So many stay even when open files are short, or no handshake would ever finish.
const FEWEST: usize = 16;

pub struct Crowd {
    tasks: VecDeque<JoinHandle<()>>,
    most: u64,
}

impl Crowd {
    /// It holds `most`, or an eighth of the open files if that is less.
    pub fn new(most: u64) -> Self {
        Self { tasks: VecDeque::new(), most }
    }

    /// Returns whether others had to go.
    pub fn add(&mut self, task: JoinHandle<()>, is_short_of_files: bool) -> bool {
        while self.tasks.pop_front_if(|task| task.is_finished()).is_some() {}
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let limit = if is_short_of_files { FEWEST } else { self.most.min(files / 8) as usize };
        let has_thinned = self.tasks.len() >= limit && self.thin(limit);
        self.tasks.push_back(task);
        has_thinned
    }

    /// For when there is no descriptor left at all.
    pub fn make_room(&mut self) {
        self.thin(FEWEST);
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
