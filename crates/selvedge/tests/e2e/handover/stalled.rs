//! A checked stream that nobody reads, whose writer fills every buffer on the way.

use std::io::{self, ErrorKind, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use selvedge_testkit::{Pattern, Result, wait_until};

const SEED: u64 = 7;
const PIECE: u64 = 64 * 1024;
/// A write that takes no byte for this long counts as stalled.
const STALL: Duration = Duration::from_millis(250);

pub struct Stalled {
    reader: TcpStream,
    flags: Arc<Flags>,
    writer: JoinHandle<Result<u64>>,
}

#[derive(Default)]
struct Flags {
    has_stalled: AtomicBool,
    stop: AtomicBool,
}

/// Notes each stall, and waits it out.
struct Patient(TcpStream, Arc<Flags>);

impl Stalled {
    pub fn start(from: TcpStream, to: TcpStream) -> Result<Self> {
        from.set_write_timeout(Some(STALL))?;
        let flags = Arc::<Flags>::default();
        let mut socket = Patient(from, flags.clone());
        let writer = std::thread::spawn(move || {
            let (mut pattern, mut sent) = (Pattern::new(SEED), 0);
            while !socket.1.stop.load(Ordering::SeqCst) {
                pattern.send(&mut socket, PIECE)?;
                sent += PIECE;
            }
            Ok(sent)
        });
        Ok(Self { reader: to, flags, writer })
    }

    pub fn wait_for_stall(&self) -> Result<()> {
        self.flags.has_stalled.store(false, Ordering::SeqCst);
        wait_until("the writer to stall", || self.flags.has_stalled.load(Ordering::SeqCst))
    }

    /// Reads at last, and checks that all has arrived.
    pub fn finish(self) -> Result<()> {
        self.flags.stop.store(true, Ordering::SeqCst);
        let received = Pattern::new(SEED).check_to_end(&self.reader, |_| {})?;
        assert_eq!(received, self.writer.join().expect("it does not panic")?);
        Ok(())
    }
}

impl Write for Patient {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.0.write(bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.1.has_stalled.store(true, Ordering::SeqCst)
                }
                written => return written,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
