//! Whole YAML files: applying them, deleting by them, writing them out, and following a change.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::Json;
use axum::extract::DefaultBodyLimit;
use axum::http::header::{CONTENT_TYPE, HeaderName};
use selvedge_model::api::{
    Action, ApplyRequest, ApplyResponse, Concerned, ObjectChange, Rollout, SourceFile,
};
use selvedge_model::documents::{self, Documents};
use selvedge_model::fleet::{CurrentKeys, Error, ErrorKind, Kind, ObjectRef, Outcome};
use selvedge_plan::{Planner, Scope};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::{Answer, Refusal, Routes, with_context};
use crate::app::{App, Mode, Shared, Written};
use crate::auth::users::Caller;
use crate::auth::viewers;
use crate::http::extract::{Body, FLEET_BODY_LIMIT, Query};
use crate::live;
use crate::state::State;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(apply_files))
        .routes(routes!(delete_by_files))
        .routes(routes!(get_rollout))
        .layer(DefaultBodyLimit::max(FLEET_BODY_LIMIT))
        .routes(routes!(export_objects))
}

/// What a write did to the declared objects.
#[derive(Default)]
pub struct Report {
    pub changes: Vec<ObjectChange>,
    warnings: Vec<String>,
}

impl Report {
    pub fn adopt(state: &mut State, outcome: Outcome) -> Self {
        state.set_fleet(outcome.fleet);
        Self {
            changes: outcome.changes,
            warnings: outcome.warnings.iter().map(|w| w.to_string()).collect(),
        }
    }

    pub fn log(&self) {
        self.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    }

    /// For the objects that are kept apart from the fleet.
    fn add(&mut self, ObjectRef { kind, name }: ObjectRef, action: Action) {
        self.changes.push(ObjectChange { kind: kind.to_string(), name, action });
    }

    fn add_deletion(&mut self, object: ObjectRef, outcome: Result<(), Error>) -> Answer<()> {
        match outcome {
            Ok(()) => self.add(object, Action::Deleted),
            Err(error) if error.kind == ErrorKind::NotFound => {
                self.warnings.push(format!("{error}, so not deleted"));
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    fn names(&self, kind: Kind) -> impl Iterator<Item = &str> {
        let changes = self.changes.iter().filter(move |change| change.kind == kind.as_str());
        changes.map(|change| change.name.as_str())
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ExportQuery {
    #[param(inline)]
    kind: Kind,
    /// Every object of the kind if absent.
    name: Option<String>,
}

/// Checks every document, then stores all of them or none.
#[utoipa::path(post, path = "/apply", tag = "files", request_body = ApplyRequest,
    responses((status = 200, body = ApplyResponse)))]
async fn apply_files(
    app: Shared,
    Body(request): Body<ApplyRequest>,
) -> Answer<Json<ApplyResponse>> {
    write_files(&app, request, |state, documents| {
        let outcome = with_context(|context| documents.apply(&state.fleet, context))?;
        let mut report = Report::adopt(state, outcome);
        for secret in documents.secrets() {
            let action = state.apply_secret(secret).map_err(|error| documents.locate(error))?;
            report.add(Kind::Secret.named(&secret.name), action);
        }
        for issuance in documents.issuances() {
            let action = state.apply_issuance(issuance).map_err(|error| documents.locate(error))?;
            report.add(issuance.object(), action);
        }
        // The reconcile would refuse this too, but could not name the line.
        state.gateway_credentials().map_err(|error| documents.locate(error))?;
        state.check_secret_uses().map_err(|error| documents.locate(error))?;
        Ok(report)
    })
    .await
}

/// Deletes every object that the documents name, or none. One that is already gone gives a warning.
#[utoipa::path(post, path = "/delete", tag = "files", request_body = ApplyRequest,
    responses((status = 200, body = ApplyResponse)))]
async fn delete_by_files(
    app: Shared,
    Body(request): Body<ApplyRequest>,
) -> Answer<Json<ApplyResponse>> {
    write_files(&app, request, |state, documents| {
        let outcome = with_context(|context| documents.delete(&state.fleet, context))?;
        let mut report = Report::adopt(state, outcome);
        for issuance in documents.issuances().rev() {
            let outcome = state.delete_issuance(issuance).map_err(|error| documents.locate(error));
            report.add_deletion(issuance.object(), outcome)?;
        }
        for secret in documents.secrets() {
            let outcome =
                state.delete_secret(&secret.name).map_err(|error| documents.locate(error));
            report.add_deletion(Kind::Secret.named(&secret.name), outcome)?;
        }
        Ok(report)
    })
    .await
}

/// Which of the online nodes that a change concerns still lack their plan, links or routes.
#[utoipa::path(post, path = "/rollout", tag = "files", request_body = Concerned,
    responses((status = 200, body = Rollout)))]
async fn get_rollout(app: Shared, Body(concerned): Body<Concerned>) -> Answer<Json<Rollout>> {
    app.read(move |app, state| Ok(Json(live::rollout(state, &app.presence, &concerned)))).await
}

/// Declared objects as documents that can be applied again.
#[utoipa::path(get, path = "/export", tag = "files", params(ExportQuery),
    responses((status = 200, body = String, content_type = "application/yaml")))]
async fn export_objects(
    app: Shared,
    caller: axum::Extension<Caller>,
    Query(query): Query<ExportQuery>,
) -> Answer<([(HeaderName, &'static str); 1], String)> {
    if !(caller.is_admin() || viewers::may_export(query.kind)) {
        return Err(Refusal::needs_admin());
    }
    let yaml = app.read(move |_, state| {
        Ok(documents::export(&state.fleet, query.kind, query.name.as_deref())?)
    });
    Ok(([(CONTENT_TYPE, "application/yaml")], yaml.await?))
}

/// Parses before taking a turn to write, and off the async threads.
pub async fn parse(app: &Arc<App>, files: Vec<SourceFile>) -> Answer<Documents> {
    app.read(move |_, _| Ok(Documents::parse(files.iter().map(|file| (&file.name, &file.text)))?))
        .await
}

async fn write_files(
    app: &Arc<App>,
    request: ApplyRequest,
    edit: fn(&mut State, &Documents) -> Answer<Report>,
) -> Answer<Json<ApplyResponse>> {
    let mode = if request.dry_run { Mode::DryRun } else { Mode::Commit };
    let documents = parse(app, request.files).await?;
    respond(app.write_as(mode, move |state| edit(state, &documents)).await?).await
}

pub async fn respond(written: Written<Report>) -> Answer<Json<ApplyResponse>> {
    tokio::task::spawn_blocking(move || {
        let keys = CurrentKeys::new();
        let [before, after] =
            [&written.before, &written.after].map(|state| Planner::new(&state.fleet, &keys));
        let replanned = Scope::Nodes(written.replanned.iter().cloned().collect());
        Json(ApplyResponse {
            version: written.after.version,
            opened_ports: after.ports_opened_since(&before, &replanned),
            concerned: concerned(&written, &before, &after),
            changes: written.value.changes,
            warnings: written.value.warnings,
        })
    })
    .await
    .map_err(Refusal::internal)
}

/// The objects that were named, even if unchanged; the nodes whose plan changed; and the Services
/// for which any of those nodes gained a listener or a connector.
fn concerned(written: &Written<Report>, before: &Planner<'_>, after: &Planner<'_>) -> Concerned {
    let (report, fleet) = (&written.value, &written.after.fleet);
    let gateway = report.names(Kind::Cluster).next().is_some();
    let gateways = if gateway { fleet.gateways() } else { Vec::new() };
    let named = report.names(Kind::Agent).filter_map(|name| fleet.find_agent(name));
    let named = named.chain(gateways.into_iter().map(|(agent, _)| agent)).map(|agent| &agent.uuid);
    let of_applications =
        report.names(Kind::Application).flat_map(|name| fleet.microservices_of(name));
    let workloads = report.names(Kind::Microservice).filter_map(|key| fleet.microservice(key));
    let named = named.chain(workloads.chain(of_applications).map(|workload| &workload.node));
    let agents: BTreeSet<_> = named.chain(&written.replanned).cloned().collect();

    let mut services: BTreeSet<_> = report.names(Kind::Service).map(Into::into).collect();
    for agent in written.replanned.iter().filter_map(|id| fleet.agent(id)) {
        let old = written
            .before
            .fleet
            .agent(&agent.uuid)
            .map(|old| before.bridges(old))
            .unwrap_or_default();
        let new = after.bridges(agent);
        let listeners =
            new.tcp_listeners.into_iter().filter(|(name, _)| !old.tcp_listeners.contains_key(name));
        let backends = new
            .tcp_connectors
            .into_iter()
            .filter(|(name, _)| !old.tcp_connectors.contains_key(name));
        services.extend(
            listeners.map(|(_, end)| end.address).chain(backends.map(|(_, end)| end.address)),
        );
    }
    Concerned {
        agents: agents.into_iter().collect(),
        services: services.into_iter().collect(),
        gateway,
    }
}
