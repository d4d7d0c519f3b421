//! A container's log, and commands that run in it.

use std::pin::Pin;
use std::time::Duration;

use bollard::Docker;
use bollard::container::LogOutput;
use bollard::errors::Error;
use bollard::exec::{StartExecOptions, StartExecResults};
use bollard::models::ExecConfig;
use bollard::query_parameters::{LogsOptions, ResizeExecOptions};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, stream};
use selvedge_model::api::{Exec, LogQuery};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use super::engine::{Engine, explain};
use crate::operations::wire::Frame;

/// An engine learns of an exit a moment after the output has ended.
const EXIT_WAIT: Duration = Duration::from_secs(10);
const EXIT_POLL: Duration = Duration::from_millis(50);
/// Ctrl-C and Ctrl-D, each with the time that it takes to act.
const HANG_UP_KEYS: [u8; 2] = [3, 4];
const KEY_PAUSE: Duration = Duration::from_millis(500);

pub struct Container {
    docker: Docker,
    id: String,
}

/// The way to a running command.
pub struct Input {
    docker: Docker,
    exec: String,
    tty: bool,
    stdin: Pin<Box<dyn AsyncWrite + Send>>,
}

impl Container {
    pub(super) fn new(engine: &Engine, id: String) -> Self {
        Self { docker: engine.docker.clone(), id }
    }

    /// A log that is followed ends when the container stops.
    pub fn log(self, query: LogQuery) -> BoxStream<'static, Frame> {
        let now = jiff::Timestamp::now().as_second();
        let since = query.since_seconds.map(|ago| (now - i64::from(ago)).clamp(0, i32::MAX.into()));
        let options = LogsOptions {
            follow: query.follow,
            stdout: true,
            stderr: true,
            since: since.unwrap_or(0) as i32,
            until: 0,
            timestamps: query.timestamps,
            tail: query.tail.map_or("all".into(), |lines| lines.to_string()),
        };
        self.docker.logs(&self.id, Some(options)).map(frame).boxed()
    }

    pub async fn exec(self, exec: Exec) -> Result<(BoxStream<'static, Frame>, Input), String> {
        let (docker, failed) =
            (self.docker, |it| format!("cannot run the command: {}", explain(it)));
        let config = ExecConfig {
            cmd: Some(exec.command),
            tty: Some(exec.tty),
            attach_stdin: Some(exec.stdin || exec.tty),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..Default::default()
        };
        let id = docker.create_exec(&self.id, config).await.map_err(failed)?.id;
        // Without `tty` here, Docker frames a terminal's output too. Bare output would be taken for a
        // frame's header whenever it began with a low byte.
        let started = docker.start_exec(&id, Some(StartExecOptions::default())).await;
        let StartExecResults::Attached { output, input: stdin } = started.map_err(failed)? else {
            return Err("the engine did not attach to the command".into());
        };
        let exit = stream::once(exit(docker.clone(), id.clone()));
        Ok((
            output.map(frame).chain(exit).boxed(),
            Input { docker, exec: id, tty: exec.tty, stdin },
        ))
    }
}

impl Input {
    /// A failure means that the command has ended, which its output tells.
    pub async fn take(&mut self, frame: Frame) {
        match frame {
            Frame::Stdin(bytes) => drop(self.stdin.write_all(&bytes).await),
            // Docker would close a terminal's output too.
            Frame::StdinEnd if !self.tty => drop(self.stdin.shutdown().await),
            Frame::Resize { columns, rows } if self.tty => {
                let size = ResizeExecOptions { w: columns.into(), h: rows.into() };
                drop(self.docker.resize_exec(&self.exec, size).await);
            }
            _ => {}
        }
    }

    /// An engine cannot end a command, and leaves its terminal open, so a shell would stay for ever.
    pub async fn hang_up(mut self) {
        if !self.tty {
            return;
        }
        for key in HANG_UP_KEYS {
            if !matches!(timeout(KEY_PAUSE, self.stdin.write_all(&[key])).await, Ok(Ok(()))) {
                return;
            }
            sleep(KEY_PAUSE).await;
        }
    }
}

fn frame(output: Result<LogOutput, Error>) -> Frame {
    match output {
        Ok(LogOutput::StdErr { message }) => Frame::Stderr(message.into()),
        Ok(other) => Frame::Stdout(other.into_bytes().into()),
        Err(error) => Frame::Failure(format!("the container engine says: {}", explain(error))),
    }
}

async fn exit(docker: Docker, exec: String) -> Frame {
    let ended = async {
        loop {
            match docker.inspect_exec(&exec).await.map_err(explain)? {
                state if state.running == Some(true) => sleep(EXIT_POLL).await,
                state => return state.exit_code.ok_or("the engine has none".to_owned()),
            }
        }
    };
    match timeout(EXIT_WAIT, ended).await.unwrap_or_else(|_| Err("it runs on".into())) {
        Ok(code) => Frame::Exit(u8::try_from(code).unwrap_or(u8::MAX)),
        Err(cause) => {
            Frame::Failure(format!("the command's output ended without an exit code: {cause}"))
        }
    }
}
