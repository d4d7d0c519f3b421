//! The first process's lasting job: to be the process id that stands for the node.
//!
//! It starts every successor, passes on the order to stop, and ends as the one in charge does.

use std::io;
use std::os::fd::AsFd;

use sd_notify::NotifyState;
use tokio::process::Child;
use tokio::signal::unix::Signal;
use tokio_util::sync::CancellationToken;

use crate::channel::{Channel, Message};
use crate::program::Program;
use crate::{Error, notify};

pub(crate) struct Supervisor {
    program: Program,
    in_charge: Server,
    /// Those that finish their last connections.
    retired: Vec<Server>,
}

/// A process that serves, or did.
struct Server {
    control: Channel,
    /// Absent for this process itself.
    child: Option<Child>,
}

impl Supervisor {
    pub fn new(own_control: Channel) -> Self {
        let in_charge = Server { control: own_control, child: None };
        Self { program: Program::of_this_process(), in_charge, retired: Vec::new() }
    }

    pub async fn run(
        mut self,
        mut hangups: Signal,
        mut exits: Signal,
        stop: &CancellationToken,
    ) -> Result<(), Error> {
        while !self.in_charge.has_ended() {
            self.retired.retain_mut(|server| !server.has_ended());
            tokio::select! {
                biased;
                () = stop.cancelled() => break,
                _ = exits.recv() => {}
                _ = hangups.recv() => self.hand_over(stop).await,
            }
        }
        // Not a signal: systemd sends each process its own, and a second ends one at once.
        for server in self.retired.iter().chain([&self.in_charge]) {
            let _ = server.control.send(&Message::Stop, &[]);
        }
        self.in_charge.wait().await?;
        for server in &mut self.retired {
            let _ = server.wait().await;
        }
        Ok(())
    }

    async fn hand_over(&mut self, stop: &CancellationToken) {
        let path = self.program.0.display();
        tracing::info!(program = %path, "handing over");
        if let Ok(now) = NotifyState::monotonic_usec_now() {
            notify(&[NotifyState::Reloading, now]);
        }
        match self.introduce() {
            Ok((candidate, line)) => self.follow_verdict(candidate, &line, stop).await,
            Err(error) => {
                let reason = format!("cannot start {path}: {error}");
                let _ = self.in_charge.control.send(&Message::Failed { reason }, &[]);
            }
        }
        notify(&[NotifyState::Ready]);
    }

    /// Starts the program, and gives the process in charge a socket to it, which is returned too.
    fn introduce(&self) -> io::Result<(Server, Channel)> {
        let ((old, new), (control, its_control)) = (Channel::pair()?, Channel::pair()?);
        old.send(&Message::Supervisor, &[its_control.as_fd()])?;
        let child = self.program.start(&new)?;
        self.in_charge.control.send(&Message::HandOver, &[old.as_fd()])?;
        Ok((Server { control, child: Some(child) }, old))
    }

    async fn follow_verdict(
        &mut self,
        candidate: Server,
        line: &Channel,
        stop: &CancellationToken,
    ) {
        let control = self.in_charge.control.clone();
        let mut verdict = tokio::task::spawn_blocking(move || control.receive());
        let verdict = match stop.run_until_cancelled(&mut verdict).await {
            Some(verdict) => verdict,
            None => {
                // Killing the candidate could hit one that has just taken over. This way the
                // commit has either been sent or never can be, and the verdict says which.
                tracing::info!("calling the handover off, to stop");
                line.hang_up();
                verdict.await
            }
        };
        if matches!(verdict, Ok(Ok(packet)) if packet.message == Message::Verdict { committed: true })
        {
            self.retired.push(std::mem::replace(&mut self.in_charge, candidate));
        } else if let Some(mut child) = candidate.child {
            if let Ok(Some(status)) = child.try_wait() {
                tracing::warn!("the new program ended ({status})");
            }
            // One that is stuck in the kernel must not hold up the next handover.
            tokio::spawn(async move { child.kill().await });
        }
    }
}

impl Server {
    fn has_ended(&mut self) -> bool {
        self.child.as_mut().is_some_and(|child| !matches!(child.try_wait(), Ok(None)))
    }

    async fn wait(&mut self) -> Result<(), Error> {
        let Some(child) = &mut self.child else { return Ok(()) };
        let status = child.wait().await.map_err(Error::Start)?;
        if status.success() { Ok(()) } else { Err(Error::Ended(status)) }
    }
}
