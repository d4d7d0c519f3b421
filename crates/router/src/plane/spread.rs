//! More cores for a router that has used up one.
//!
//! Most of a hub's work is TLS and system calls, which concern one link each. So an overloaded
//! plane collects what each ready link has to send, shares the links among all cores for one write
//! and one read, and then takes in what they read. The protocol's state never leaves its thread.

use std::io;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};
use rustix::time::{ClockId, clock_gettime};
use selvedge_link::LinkKey;
use tracing::{info, warn};

use super::core::{Core, READ_BUFFER};
use super::gauge::Gauge;
use super::links::{LinkSocket, Links};

/// Past this, the switching that stays on one thread is the limit.
const MAX_THREADS: usize = 8;
/// Each holds a batch in both directions, so this bounds the buffers.
const LINKS_PER_ROUND: usize = 32;

pub(super) struct Spread {
    pub is_on: bool,
    always: bool,
    gauge: Gauge,
    /// Beside the plane's own thread.
    helper_count: usize,
    /// Started at the first overload.
    pool: Option<ThreadPool>,
    helpers: Vec<Helper>,
    helped: Duration,
    spare_buffers: Vec<[Vec<u8>; 2]>,
}

struct Helper {
    scratch: Vec<u8>,
    worked: Duration,
}

/// One link's part in a round.
struct Turn {
    key: LinkKey,
    link: Box<LinkSocket>,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
    /// Whether there is room, until the turn is taken; then whether there may be more to send.
    sending: io::Result<bool>,
    /// Whether anything arrived, even if it is not yet a whole record.
    heard: bool,
    receiving: io::Result<()>,
}

impl Spread {
    pub fn new(always: bool, now: Instant) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        Self {
            is_on: false,
            always,
            gauge: Gauge::new(now),
            helper_count: (cores.min(MAX_THREADS) - 1).max(usize::from(always)),
            pool: None,
            helpers: Vec::new(),
            helped: Duration::ZERO,
            spare_buffers: Vec::new(),
        }
    }

    pub fn reconsider(&mut self, links: usize, now: Instant) {
        let is_overloaded = self.gauge.is_overloaded(now, || thread_time() + self.helped);
        let is_wanted = (is_overloaded || self.always) && links > 1 && self.helper_count > 0;
        if is_wanted && !self.is_on {
            self.start();
        } else if !is_wanted && self.is_on {
            (self.is_on, self.helpers, self.spare_buffers) = (false, Vec::new(), Vec::new());
        }
    }

    fn start(&mut self) {
        if self.pool.is_none() {
            let builder = ThreadPoolBuilder::new().num_threads(self.helper_count);
            match builder.thread_name(|index| format!("router-{}", index + 1)).build() {
                Ok(pool) => self.pool = Some(pool),
                Err(error) => {
                    self.helper_count = 0;
                    return warn!("the router stays on one core, for want of threads: {error}");
                }
            }
            info!("the router uses up to {} cores while it is busy", self.helper_count + 1);
        }
        let helper = || Helper { scratch: vec![0; READ_BUFFER], worked: Duration::ZERO };
        self.helpers.resize_with(self.helper_count, helper);
        self.is_on = true;
    }

    fn run(&mut self, turns: &mut [Turn], own_scratch: &mut [u8]) {
        let wanted = turns.len().saturating_sub(1);
        let waiting = Mutex::new(turns.iter_mut());
        let work = |scratch: &mut [u8]| {
            std::iter::from_fn(|| waiting.lock().next()).for_each(|turn| turn.take(scratch))
        };
        let Some(pool) = &self.pool else { return work(own_scratch) };
        pool.in_place_scope(|scope| {
            for helper in self.helpers.iter_mut().take(wanted) {
                scope.spawn(|_| {
                    let before = thread_time();
                    work(&mut helper.scratch);
                    helper.worked = thread_time().saturating_sub(before);
                });
            }
            work(own_scratch);
        });
        self.helped += self.helpers.iter().take(wanted).map(|it| it.worked).sum::<Duration>();
    }
}

impl Turn {
    fn take(&mut self, scratch: &mut [u8]) {
        let wire = &mut self.link.wire;
        if let Ok(true) = self.sending {
            self.sending = wire.send(&self.outgoing);
        }
        self.receiving = wire.receive(scratch, |bytes| {
            self.heard = true;
            self.incoming.extend_from_slice(bytes);
        });
    }
}

impl Links {
    /// Does what [`Links::resume`] does, for several links at once.
    pub(super) fn resume_together(&mut self, core: &mut Core, keys: &[LinkKey]) {
        if let [only] = keys {
            return self.resume(core, *only);
        }
        for keys in keys.chunks(LINKS_PER_ROUND) {
            let mut turns: Vec<_> =
                keys.iter().filter_map(|key| self.begin_turn(core, *key)).collect();
            self.spread.run(&mut turns, &mut core.read_buffer);
            turns.into_iter().for_each(|turn| self.end_turn(core, turn));
        }
    }

    fn begin_turn(&mut self, core: &mut Core, key: LinkKey) -> Option<Turn> {
        let mut link = self.all.remove(&key)?;
        link.is_queued = false;
        let [mut outgoing, incoming] = self.spread.spare_buffers.pop().unwrap_or_default();
        let room = link.wire.room();
        if let Ok(Some(room)) = room {
            core.node.transmit(key, core.now, room, &mut outgoing);
        }
        let sending = room.map(|room| room.is_some());
        Some(Turn { key, link, outgoing, incoming, sending, heard: false, receiving: Ok(()) })
    }

    fn end_turn(&mut self, core: &mut Core, turn: Turn) {
        let Turn { key, link, outgoing, incoming, sending, heard, receiving } = turn;
        self.all.insert(key, link);
        if heard {
            core.node.receive(key, &incoming, core.now);
        }
        self.follow_read(core, key, receiving);
        self.follow_write(core, key, sending);
        let mut buffers = [outgoing, incoming];
        buffers.iter_mut().for_each(Vec::clear);
        self.spread.spare_buffers.push(buffers);
    }
}

fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
