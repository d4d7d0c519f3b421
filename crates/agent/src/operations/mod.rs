//! Logs, commands and restarts.
//!
//! The controller judges the user and sends an order. The node answers it with a ticket, which the
//! user's program then brings over the fabric; or, for a short log or a restart, with the result.

mod job;
mod port;
mod recent_log;
pub mod wire;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::ready;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::StreamExt;
use job::Job;
use port::Port;
pub use recent_log::RecentLog;
use selvedge_model::api::{
    LogQuery, MAX_LOG_LINES, MAX_ORDERS_PER_NODE, Operation, OperationOrder, OperationReply,
};
use tokio::sync::{Semaphore, mpsc, watch};

use crate::Options;
use crate::client::Client;
use crate::workloads::Containers;

const MAX_STREAMS: usize = 32;
/// The port stays open while the end of a stream reaches its client, or the router would reset it.
const LINGER: Duration = Duration::from_secs(1);
/// Each replica may name an order once.
const REMEMBERED_ORDERS: usize = 64;

pub(crate) struct Operations<'a> {
    options: &'a Options,
    client: &'a Client,
    containers: Containers,
    port: Port,
    streams: Semaphore,
}

impl<'a> Operations<'a> {
    /// The router is to bring the agent's streams to `port`, while there is one.
    pub fn new(
        options: &'a Options,
        client: &'a Client,
        containers: Containers,
        port: watch::Sender<Option<SocketAddr>>,
    ) -> Self {
        let (port, streams) = (Port::new(port), Semaphore::new(MAX_STREAMS));
        Self { options, client, containers, port, streams }
    }

    pub async fn run(self, mut orders: mpsc::Receiver<String>) -> Infallible {
        let mut seen = VecDeque::new();
        let is_new = |id: &String| {
            let is_new = !seen.contains(id);
            seen.truncate(REMEMBERED_ORDERS);
            seen.push_front(id.clone());
            ready(is_new)
        };
        let ids = futures_util::stream::poll_fn(|context| orders.poll_recv(context)).filter(is_new);
        ids.for_each_concurrent(MAX_STREAMS + MAX_ORDERS_PER_NODE, |id| self.handle(id)).await;
        std::future::pending().await
    }

    async fn handle(&self, id: String) {
        let order = match self.client.operation(&id).await {
            Ok(order) => order,
            Err(fault) => return tracing::warn!("cannot fetch an operation: {fault}"),
        };
        if let Err(cause) = self.carry_out(&id, order).await {
            self.reply(&id, OperationReply::Refused(cause)).await;
        }
    }

    async fn carry_out(&self, id: &str, order: OperationOrder) -> Result<(), String> {
        let OperationOrder { user, workload, operation, streamed } = order;
        // The node's owner has a record that no admin of the fleet can alter.
        let microservice = workload.as_deref().map(|id| self.containers.name(id)).transpose()?;
        if streamed || !matches!(operation, Operation::Logs(_)) {
            tracing::info!(user, microservice, "{} requested", operation.describe());
        }
        if !streamed {
            let text = self.prepare(workload, bounded(operation)?).await?.text().await?;
            self.reply(id, OperationReply::Text(text)).await;
            return Ok(());
        }
        let job = self.prepare(workload, operation).await?;
        let busy = |_| format!("{MAX_STREAMS} logs and commands are open already; end one of them");
        let _place = self.streams.try_acquire().map_err(busy)?;
        let ticket = self.port.issue(self.containers.address_for_router());
        let mut ticket = ticket.map_err(|error| format!("the agent cannot listen: {error}"))?;
        self.reply(id, OperationReply::Ticket(ticket.text.clone())).await;
        if let Some(stream) = ticket.stream().await {
            job.serve(stream).await;
            tokio::time::sleep(LINGER).await;
        }
        Ok(())
    }

    async fn prepare(&self, workload: Option<String>, operation: Operation) -> Result<Job, String> {
        let containers = &self.containers;
        Ok(match (workload, operation) {
            (_, Operation::Exec(_)) if !self.options.allows_exec => {
                return Err("exec is off; only `--exec on`, on that machine, allows it".into());
            }
            (None, Operation::Logs(query)) => Job::AgentLog(self.options.log.clone(), query),
            (None, _) => return Err("that needs a microservice".into()),
            (Some(id), Operation::Logs(query)) if query.previous => {
                Job::ContainerLog(containers.previous(&id).await?, query)
            }
            (Some(id), Operation::Logs(query)) => {
                Job::ContainerLog(containers.present(&id).await?, query)
            }
            (Some(id), Operation::Exec(exec)) => Job::Exec(containers.running(&id).await?, exec),
            (Some(id), Operation::Restart) => Job::Restart(containers.clone(), id),
        })
    }

    async fn reply(&self, id: &str, reply: OperationReply) {
        if let Err(fault) = self.client.answer_operation(id, &reply).await {
            tracing::warn!("cannot answer an operation: {fault}");
        }
    }
}

/// The operation as it can be answered without a stream.
fn bounded(operation: Operation) -> Result<Operation, String> {
    match operation {
        _ if operation.needs_stream() => Err("that needs a stream".into()),
        Operation::Logs(query) => {
            let tail = Some(query.tail.unwrap_or(MAX_LOG_LINES).min(MAX_LOG_LINES));
            Ok(Operation::Logs(LogQuery { tail, ..query }))
        }
        other => Ok(other),
    }
}
