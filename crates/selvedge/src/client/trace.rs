//! `selvedge trace`

use anyhow::{Context, ensure};
use selvedge_model::api::{EndState, Hop, HopState, Trace, TraceOutcome, TraceRequest};
use selvedge_model::kinds::Kind;

use super::api::Api;
use super::views::Service;
use crate::output::{Json, milliseconds, table, word};
use crate::progress::Progress;

#[derive(clap::Args)]
pub struct Arguments {
    /// For a tenant's Service, NAME.TENANT
    service: String,
    /// The node that opens the connection [default: the first with a listener for the Service]
    #[arg(long, value_name = "AGENT")]
    from: Option<String>,
    #[command(flatten)]
    tenant: super::kind::Tenant,
    #[command(flatten)]
    json: Json,
}

impl Arguments {
    pub async fn run(self) -> anyhow::Result<()> {
        let tenant = selvedge_model::values::tenant(&self.tenant.tenant)?;
        let (api, service) =
            (Api::from_environment()?, Kind::Service.name_in(&self.service, tenant.as_ref()));
        let from = match self.from {
            Some(from) => from,
            None => first_listener(&api, &service).await?,
        };
        let work = format!("connecting to {service} from {from}");
        let request = TraceRequest { service, from };
        let trace: Trace = Progress::during(&work, api.post(&["trace"], &request)).await?;

        let header = ["HOP", "WHERE", "STATE", "ROUND-TRIP", "ERROR"];
        let mut text = table(header, trace.hops.iter().map(row));
        let (is_ok, message) =
            (trace.outcome == TraceOutcome::Ok, trace.message.replace('\n', " "));
        if is_ok {
            text += &format!("\n\n{message} in {}", milliseconds(trace.connect_micros));
        }
        self.json.or_say(&trace, text)?;
        let hint = trace.hint.map(|hint| format!("\n{hint}")).unwrap_or_default();
        ensure!(is_ok, "{}: {message}{hint}", name(trace.outcome));
        Ok(())
    }
}

/// A Service that only the gateway reaches has none, and is tried from there.
async fn first_listener(api: &Api, name: &str) -> anyhow::Result<String> {
    let service = api.fetch(Kind::Service, Some(name), &Default::default()).await?;
    let service: Service = serde_json::from_value(service)?;
    let listeners = service.live.listeners.into_iter();
    if let Some(listener) = listeners.min_by_key(|it| it.state == EndState::Offline) {
        return Ok(listener.agent);
    }
    let gateway = service.live.gateways.into_iter().min_by_key(|it| it.state == EndState::Offline);
    let none = || format!("no node has a listener for {name}; tag one, or name it in `expose`");
    Ok(gateway.with_context(none)?.agent)
}

fn row(hop: &Hop) -> [String; 5] {
    let place = match (&hop.peer, &hop.address) {
        (Some(peer), _) => format!("{} -> {peer}", hop.agent),
        (None, Some(address)) => format!("{} {address}", hop.agent),
        (None, None) => hop.agent.clone(),
    };
    let state = if hop.state == HopState::Unknown { "not reached".into() } else { word(hop.state) };
    let error = hop.error.clone().unwrap_or_default();
    [word(hop.kind), place, state, milliseconds(hop.round_trip_micros), error]
}

fn name(outcome: TraceOutcome) -> &'static str {
    match outcome {
        TraceOutcome::Ok => "ok",
        TraceOutcome::NoListener => "no listener",
        TraceOutcome::LinkDown => "link down",
        TraceOutcome::Denied => "denied",
        TraceOutcome::NoConnector => "no connector",
        TraceOutcome::NameNotResolved => "name not resolved",
        TraceOutcome::BackendRefused => "backend refused",
        TraceOutcome::TimedOut => "timed out",
        TraceOutcome::AgentOffline => "node offline",
        TraceOutcome::Failed => "failed",
    }
}
