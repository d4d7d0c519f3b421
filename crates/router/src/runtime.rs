//! A runtime on a thread of its own, whose tasks neither hold up others nor are held up by them.

use std::io;

use tokio::runtime::{Builder, Handle};
use tokio_util::sync::{CancellationToken, DropGuard};

/// The runtime runs until the guard is dropped.
pub fn start(name: &str) -> io::Result<(Handle, DropGuard)> {
    let (stop, (report, started)) = (CancellationToken::new(), std::sync::mpsc::sync_channel(1));
    let stopped = stop.clone().cancelled_owned();
    let run = move || match Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let _ = report.send(Ok(runtime.handle().clone()));
            runtime.block_on(stopped);
            // A look-up that hangs is not waited for.
            runtime.shutdown_background();
        }
        Err(error) => drop(report.send(Err(error))),
    };
    std::thread::Builder::new().name(name.into()).spawn(run)?;
    Ok((started.recv().map_err(io::Error::other)??, stop.drop_guard()))
}
