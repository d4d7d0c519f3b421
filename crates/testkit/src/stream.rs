//! Streams whose every byte is checked, so that loss, repetition and reordering all show.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};

use crate::net::connect;
use crate::wait::wait_until;

/// A prime, so that no buffer size divides the pattern's period.
const PERIOD: usize = 4_194_301;
const CHUNK: usize = 64 * 1024;

/// One period of noise and the start of the next, so that any chunk is one slice.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; PERIOD];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    noise.extend_from_within(..CHUNK);
    noise
});

/// A position in an endless seeded sequence. Sender and receiver each hold one of the same seed.
pub struct Pattern {
    start: u64,
    offset: u64,
}

impl Pattern {
    pub fn new(seed: u64) -> Self {
        Self { start: fastrand::Rng::with_seed(seed).u64(..PERIOD as u64), offset: 0 }
    }

    pub fn send(&mut self, mut writer: impl Write, mut length: u64) -> Result<()> {
        while length > 0 {
            let (offset, count) = (self.offset, length.min(CHUNK as u64));
            let chunk = self.advance(count as usize);
            writer.write_all(chunk).with_context(|| format!("cannot send byte {offset}"))?;
            length -= count;
        }
        Ok(())
    }

    /// Reads exactly the next `length` bytes.
    pub fn expect(&mut self, reader: impl Read, length: u64) -> Result<()> {
        let received = self.check_to_end(reader.take(length), |_| {})?;
        ensure!(received == length, "the stream ended after {received} of {length} bytes");
        Ok(())
    }

    /// Reads to a clean end and returns the length. `progress` is told the size of each read.
    pub fn check_to_end(
        &mut self,
        mut reader: impl Read,
        mut progress: impl FnMut(usize),
    ) -> Result<u64> {
        let (first, mut buffer) = (self.offset, vec![0; CHUNK]);
        loop {
            let offset = self.offset;
            let count = match reader.read(&mut buffer) {
                Ok(0) => return Ok(offset - first),
                // A child's exit interrupts reads that have a timeout.
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                read => read.with_context(|| format!("cannot read byte {offset}"))?,
            };
            ensure!(buffer[..count] == *self.advance(count), "wrong bytes at or after {offset}");
            progress(count);
        }
    }

    fn advance(&mut self, count: usize) -> &'static [u8] {
        let at = ((self.start + self.offset) % PERIOD as u64) as usize;
        self.offset += count as u64;
        &NOISE[at..at + count]
    }
}

/// A checked stream through an echo, which runs in the background at about 2 MB/s each way.
pub struct Flow {
    stream: Arc<TcpStream>,
    progress: Arc<Progress>,
    sender: Option<JoinHandle<Result<()>>>,
    receiver: Option<JoinHandle<Result<u64>>>,
}

#[derive(Default)]
struct Progress {
    stop: AtomicBool,
    sent: AtomicU64,
    received: AtomicU64,
    longest_pause_micros: AtomicU64,
}

impl Flow {
    const BURST: u64 = 4096;
    const INTERVAL: Duration = Duration::from_millis(2);
    /// Keeps a backlog from building up during a pause, which a slow machine would take long to clear.
    const MAX_IN_FLIGHT: u64 = 256 * 1024;

    /// Returns once bytes have made the round trip.
    pub fn start(echo: SocketAddr) -> Result<Self> {
        Self::on(connect(echo)?)
    }

    /// The same, on a connection that already leads to an echo.
    pub fn on(stream: TcpStream) -> Result<Self> {
        let (stream, progress) = (Arc::new(stream), Arc::<Progress>::default());
        let seed = fastrand::u64(..);
        let (socket, shared) = (stream.clone(), progress.clone());
        let sender = std::thread::spawn(move || Self::send(&socket, seed, &shared));
        let (socket, shared) = (stream.clone(), progress.clone());
        let receiver = std::thread::spawn(move || Self::receive(&socket, seed, &shared));
        let mut flow = Self { stream, progress, sender: Some(sender), receiver: Some(receiver) };
        flow.wait_for_progress()?;
        Ok(flow)
    }

    /// Waits until bytes sent after this call have come back. Fails if the stream broke.
    pub fn wait_for_progress(&mut self) -> Result<()> {
        let goal = self.progress.sent.load(Ordering::SeqCst) + Self::BURST;
        let ended = || self.receiver.as_ref().is_none_or(JoinHandle::is_finished);
        wait_until("the stream to move", || {
            ended() || self.progress.received.load(Ordering::SeqCst) > goal
        })?;
        if ended() {
            let length = join(&mut self.receiver)?;
            anyhow::bail!("the stream ended cleanly but early, after {length} bytes");
        }
        Ok(())
    }

    /// The longest time without a byte since the last call.
    pub fn take_longest_pause(&self) -> Duration {
        Duration::from_micros(self.progress.longest_pause_micros.swap(0, Ordering::SeqCst))
    }

    /// Half-closes, and checks that all that was sent came back before a clean end.
    pub fn finish(mut self) -> Result<u64> {
        self.wait_for_progress()?;
        self.progress.stop.store(true, Ordering::SeqCst);
        let received = join(&mut self.receiver)?;
        join(&mut self.sender)?;
        let sent = self.progress.sent.load(Ordering::SeqCst);
        ensure!(sent == received, "{sent} bytes were sent and {received} came back");
        Ok(sent)
    }

    fn send(stream: &TcpStream, seed: u64, progress: &Progress) -> Result<()> {
        let mut pattern = Pattern::new(seed);
        while !progress.stop.load(Ordering::SeqCst) {
            let limit = progress.received.load(Ordering::SeqCst) + Self::MAX_IN_FLIGHT;
            if progress.sent.load(Ordering::SeqCst) < limit {
                pattern.send(stream, Self::BURST)?;
                progress.sent.fetch_add(Self::BURST, Ordering::SeqCst);
            }
            std::thread::sleep(Self::INTERVAL);
        }
        Ok(stream.shutdown(Shutdown::Write)?)
    }

    fn receive(stream: &TcpStream, seed: u64, progress: &Progress) -> Result<u64> {
        let mut last = Instant::now();
        Pattern::new(seed).check_to_end(stream, |count| {
            let pause = std::mem::replace(&mut last, Instant::now()).elapsed();
            progress.longest_pause_micros.fetch_max(pause.as_micros() as u64, Ordering::SeqCst);
            progress.received.fetch_add(count as u64, Ordering::SeqCst);
        })
    }
}

impl Drop for Flow {
    fn drop(&mut self) {
        self.progress.stop.store(true, Ordering::SeqCst);
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}

fn join<T>(thread: &mut Option<JoinHandle<Result<T>>>) -> Result<T> {
    let thread = thread.take().context("the stream has already failed")?;
    thread.join().map_err(|_| anyhow!("a stream's thread panicked"))?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loss_repetition_and_truncation_all_show() {
        let mut bytes = Vec::new();
        Pattern::new(7).send(&mut bytes, 200_000).unwrap();
        let check = |bytes: &[u8]| Pattern::new(7).expect(bytes, 200_000);
        check(&bytes).unwrap();
        assert!(check(&[&bytes[..500], &bytes[501..], &[0]].concat()).is_err());
        assert!(check(&[&bytes[..CHUNK], &bytes[..]].concat()).is_err());
        assert!(check(&bytes[..199_999]).is_err());
        assert!(Pattern::new(8).expect(&bytes[..], 200_000).is_err());
    }
}
