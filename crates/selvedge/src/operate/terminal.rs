//! What `selvedge exec` sends: standard input, and the size of the terminal.

use std::io::{self, stdin, stdout};

use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use selvedge_agent::operations::wire::{Frame, MAX_BODY};
use tokio::io::{AsyncReadExt, Stdin};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Dropping it puts the terminal back as it was.
pub struct Input {
    /// Until it has ended.
    stdin: Option<Stdin>,
    buffer: Vec<u8>,
    resizes: Signal,
    is_size_due: bool,
    saved: Option<Termios>,
}

impl Input {
    pub fn new(reads: bool, tty: bool) -> io::Result<Self> {
        let resizes = signal(SignalKind::window_change())?;
        let saved = (reads && tty).then(|| tcgetattr(stdin())).transpose()?;
        if let Some(mut raw) = saved.clone() {
            raw.make_raw();
            tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        }
        let (stdin, buffer) = (reads.then(tokio::io::stdin), vec![0; MAX_BODY]);
        Ok(Self { stdin, buffer, resizes, is_size_due: tty, saved })
    }

    pub async fn next(&mut self) -> Frame {
        loop {
            if std::mem::take(&mut self.is_size_due)
                && let Ok(size) = tcgetwinsize(stdout()).or_else(|_| tcgetwinsize(stdin()))
            {
                return Frame::Resize { columns: size.ws_col, rows: size.ws_row };
            }
            let read = async {
                let Some(stdin) = &mut self.stdin else { return std::future::pending().await };
                stdin.read(&mut self.buffer).await
            };
            tokio::select! {
                _ = self.resizes.recv() => self.is_size_due = true,
                read = read => return match read {
                    Ok(count @ 1..) => Frame::Stdin(self.buffer[..count].into()),
                    _ => {
                        self.stdin = None;
                        Frame::StdinEnd
                    }
                },
            }
        }
    }
}

impl Drop for Input {
    fn drop(&mut self) {
        if let Some(saved) = &self.saved {
            // It fails only if the terminal has gone.
            let _ = tcsetattr(stdin(), OptionalActions::Now, saved);
        }
    }
}
