//! One operation that the node has agreed to, from its start to its last frame.

use std::collections::VecDeque;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, stream};
use selvedge_model::api::{Exec, LogQuery, MAX_LOG_BYTES, plain_log};
use tokio::io::BufReader;
use tokio::net::TcpStream;

use super::RecentLog;
use super::wire::Frame;
use crate::workloads::{Container, Containers, Input};

pub enum Job {
    AgentLog(RecentLog, LogQuery),
    ContainerLog(Container, LogQuery),
    Exec(Container, Exec),
    Restart(Containers, String),
}

/// It ends with `Exit` or `Failure`.
type Output = BoxStream<'static, Frame>;

impl Job {
    /// For an answer by way of the controller: the end of a log, or that a restart has begun.
    pub async fn text(self) -> Result<String, String> {
        if let Self::Restart(containers, id) = &self {
            return containers.restart(id).await.map(|()| String::new());
        }
        let (mut output, mut kept) = (self.start().await?.0, VecDeque::new());
        while let Some(frame) = output.next().await {
            match frame {
                Frame::Stdout(bytes) | Frame::Stderr(bytes) => {
                    kept.extend(plain_log(&bytes).bytes())
                }
                Frame::Failure(cause) => return Err(cause),
                _ => break,
            }
            kept.drain(..kept.len().saturating_sub(MAX_LOG_BYTES));
        }
        Ok(String::from_utf8_lossy(kept.make_contiguous()).into())
    }

    /// Returns once the client has closed the stream: to close it here would drop what is on its way.
    pub async fn serve(self, mut stream: TcpStream) {
        let (from, mut to) = stream.split();
        let failed = |cause| (stream::iter([Frame::Failure(cause)]).boxed(), None);
        let (mut output, mut input) = self.start().await.unwrap_or_else(failed);
        let down = async {
            while let Some(frame) = output.next().await {
                frame.write(&mut to).await?;
            }
            std::future::pending::<std::io::Result<()>>().await
        };
        let up = async {
            let mut from = BufReader::new(from);
            while let Ok(frame) = Frame::read(&mut from).await {
                if let Some(input) = &mut input {
                    input.take(frame).await;
                }
            }
        };
        tokio::select! {
            _ = down => {}
            () = up => {}
        }
        drop(stream);
        if let Some(input) = input {
            input.hang_up().await;
        }
    }

    async fn start(self) -> Result<(Output, Option<Input>), String> {
        let exit = stream::iter([Frame::Exit(0)]);
        let output = match self {
            Self::AgentLog(log, query) => {
                log.read(query).map(|line| Frame::Stdout(line.into())).chain(exit).boxed()
            }
            Self::ContainerLog(container, query) => container.log(query).chain(exit).boxed(),
            Self::Exec(container, exec) => {
                return container.exec(exec).await.map(|(output, input)| (output, Some(input)));
            }
            Self::Restart(containers, id) => {
                containers.restart(&id).await?;
                let outcome = async move { containers.outcome(&id).await };
                stream::once(outcome)
                    .map(|it| it.map_or_else(Frame::Failure, |()| Frame::Exit(0)))
                    .boxed()
            }
        };
        Ok((output, None))
    }
}
