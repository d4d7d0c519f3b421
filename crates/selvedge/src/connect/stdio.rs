//! One connection, on standard input and output.

use std::fs::File;
use std::io::{ErrorKind, IsTerminal, stdin};
use std::pin::pin;
use std::time::Duration;

use anyhow::Context;
use selvedge_model::ids::Address;
use selvedge_router::Router;
use tokio::io::{AsyncWriteExt, BufReader, copy_buf};

const BUFFER: usize = 256 * 1024;
/// After both ends, for input that the backend has yet to acknowledge.
const DELIVERY: Duration = Duration::from_secs(60);

/// Returns once both directions have ended.
pub async fn carry(router: &Router, service: &Address) -> anyhow::Result<()> {
    let stream = router.dialer().connect(service).await;
    let (from, mut to) =
        tokio::io::split(stream.with_context(|| format!("cannot connect to {service}"))?);
    let up = async {
        copy_buf(&mut BufReader::with_capacity(BUFFER, tokio::io::stdin()), &mut to).await?;
        to.shutdown().await
    };
    let down = async {
        copy_buf(&mut BufReader::with_capacity(BUFFER, from), &mut tokio::io::stdout()).await?;
        // The reader must see the end, while the backend may still be reading.
        std::io::Result::Ok(rustix::stdio::dup2_stdout(File::create("/dev/null")?)?)
    };
    let (mut up, mut down) = (pin!(up), pin!(down));
    let broke = || format!("the connection to {service} broke");
    tokio::select! {
        sent = &mut up => {
            // What the backend said before a reset is still passed on.
            if sent.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::ConnectionReset) {
                down.await.with_context(broke)?;
            }
            sent.with_context(broke)?;
        }
        received = &mut down => {
            received.with_context(broke)?;
            // Someone who is typing has nothing more to say to a backend that has finished.
            if stdin().is_terminal() {
                return Ok(());
            }
            up.await.with_context(broke)?;
        }
    }
    router.drain(DELIVERY).await;
    Ok(())
}
