//! Whole YAML files: applying them, deleting by them, writing them out, and following a change.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::header::{CONTENT_TYPE, HeaderName};
use axum::{Extension, Json};
use selvedge_model::api::{
    ApplyRequest, ApplyResponse, Concerned, NamedObject, Rollout, SourceFile, UserRole, Validation,
};
use selvedge_model::documents::{self, Documents, Reading};
use selvedge_model::error::{Error as Refused, ObjectRef};
use selvedge_model::ids::{Address, DEFAULT_NAMESPACE};
use selvedge_model::kind::AnyObject;
use selvedge_model::kinds::Kind;
use selvedge_model::values;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::diff::differences;
use super::{Answer, Refusal, Routes};
use crate::api::app::{App, Shared};
use crate::api::auth::needs;
use crate::api::auth::users::Caller;
use crate::api::http::extract::{Body, FLEET_BODY_LIMIT, Query};
use crate::api::resources::check_owner;
use crate::core::accounts::rights::Rights;
use crate::core::ledger::{Mode, Written};
use crate::core::reconcile;
use crate::core::state::sets::Set;
use crate::core::state::{Report, State};
use crate::health::rollout::rollout;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(apply_files))
        .routes(routes!(delete_by_files))
        .routes(routes!(get_rollout))
        .layer(DefaultBodyLimit::max(FLEET_BODY_LIMIT))
        .routes(routes!(export_objects))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ExportQuery {
    /// As in a document's `kind`.
    kind: String,
    tenant: Option<String>,
    /// Every object of the kind if absent.
    name: Option<String>,
}

/// Checks every document, then stores all of them or none. A viewer may make a dry run.
#[utoipa::path(post, path = "/apply", tag = "files", request_body = ApplyRequest,
    responses((status = 200, body = ApplyResponse)))]
async fn apply_files(
    app: Shared,
    Extension(caller): Extension<Caller>,
    Body(mut request): Body<ApplyRequest>,
) -> Answer<Json<ApplyResponse>> {
    if !request.objects.is_empty() || request.cascade {
        return Err(Refusal::invalid("objects and cascade are for /delete"));
    }
    if request.diff && !request.dry_run {
        return Err(Refusal::invalid("diff: needs dryRun"));
    }
    let documents = read_files(&app, &caller, &mut request).await?;
    let (rights, is_owned) =
        (&caller.rights, |kind| ![Kind::Tenant, Kind::Cluster, Kind::CatalogItem].contains(&kind));
    let needed = if request.dry_run { UserRole::Viewer } else { UserRole::Admin };
    let is_stray = |(kind, namespace)| {
        is_owned(kind) && namespace == DEFAULT_NAMESPACE && rights.in_namespace(namespace) < needed
    };
    if let Some(((kind, _), own)) =
        documents.owners().find(|it| is_stray(*it)).zip(rights.tenants.keys().next())
    {
        return Err(Refusal::forbidden(format!(
            "a document of kind {kind} names no tenant of yours; pass `--tenant {own}`, or write `tenant: {own}` under its spec"
        )));
    }
    // That a secret value is unchanged would confirm a guess at it.
    let is_hidden = |(kind, namespace)| {
        !needs::is_plain(kind) && caller.rights.in_namespace(namespace) < UserRole::Admin
    };
    if request.dry_run
        && let Some((kind, _)) = documents.owners().find(|it| is_hidden(*it))
    {
        return Err(Refusal::forbidden(format!(
            "a viewer does not see all of a {kind}, so its dry run needs the role admin"
        )));
    }
    let set = set_of(&request, rights, needed)?;
    let edit = move |state: &mut State, documents: &Documents| match &set {
        Some(set) => state.apply_set(documents, set),
        None => state.apply(documents),
    };
    let written = write_files(&app, &caller, mode(&request), documents, edit).await?;
    if !request.diff {
        return respond(written).await;
    }
    let compared = app.read(move |_, _| Ok((differences(&written, &caller.rights)?, written)));
    let (differences, written) = compared.await?;
    Ok(Json(ApplyResponse { differences, ..respond(written).await?.0 }))
}

fn set_of(request: &ApplyRequest, rights: &Rights, needed: UserRole) -> Answer<Option<Set>> {
    let ApplyRequest { set, tenant, prune, adopt, .. } = request;
    let Some(name) = set else {
        let refusal = || Refusal::invalid("set: is required with prune and adopt");
        return if *prune || *adopt { Err(refusal()) } else { Ok(None) };
    };
    values::label("set", name)?;
    let namespace = tenant.as_deref().map(str::trim);
    if namespace.map_or(rights.fleet, |it| rights.in_namespace(it)) < needed {
        return Err(Refusal::forbidden(
            "your role is not in the whole fleet, so a set of yours is a tenant's; name one of yours with `--tenant`",
        ));
    }
    let namespace = namespace.map(Into::into);
    Ok(Some(Set { name: name.clone(), namespace, prune: *prune, adopt: *adopt }))
}

/// Deletes every object that is named, or none. In files, one that is already gone gives a warning.
#[utoipa::path(post, path = "/delete", tag = "files", request_body = ApplyRequest,
    responses((status = 200, body = ApplyResponse)))]
async fn delete_by_files(
    app: Shared,
    Extension(caller): Extension<Caller>,
    Body(mut request): Body<ApplyRequest>,
) -> Answer<Json<ApplyResponse>> {
    if request.set.is_some() || request.prune || request.adopt || request.diff {
        return Err(Refusal::invalid("set, prune, adopt and diff are for /apply"));
    }
    let cascade = request.cascade;
    request.tenant = request.tenant.or(caller.rights.implied_tenant());
    if request.objects.is_empty() {
        let documents = read_files(&app, &caller, &mut request).await?;
        let edit = move |state: &mut State, it: &Documents| state.delete_declared(it, cascade);
        return respond(write_files(&app, &caller, mode(&request), documents, edit).await?).await;
    } else if !request.files.is_empty() {
        return Err(Refusal::invalid("give files or objects, not both"));
    }
    let (tenant, rights) = (request.tenant.clone(), caller.rights.clone());
    let written = app.write_as(&caller, mode(&request), move |state| {
        let named = |NamedObject { kind, name }: &NamedObject| -> Answer<ObjectRef> {
            let kind = kind_of(kind)?;
            if kind == Kind::Tenant && rights.fleet < UserRole::Viewer {
                return Err(Refusal::needs(UserRole::Admin, true));
            }
            let object = kind.named(kind.name_in(name, values::tenant(&tenant)?.as_ref()));
            let found = kind.objects().map(|it| it.find(&state.fleet, &object.name));
            match found {
                Some(Some(found)) if !rights.sees(&state.fleet, found) => {
                    Err(Refused::not_found(object).into())
                }
                Some(None) if rights.fleet < UserRole::Viewer => {
                    Err(Refused::not_found(object).into())
                }
                None if !rights.is_admin() => Err(Refusal::needs(UserRole::Admin, true)),
                _ => check_owner(state, &object, &tenant).map(|()| object),
            }
        };
        let objects = request.objects.iter().map(named).collect::<Answer<Vec<_>>>()?;
        Ok::<_, Refusal>(state.delete(&objects, cascade)?)
    });
    respond(written.await?).await
}

/// Which of the online nodes that a change concerns still lack their plan, links or routes, and which
/// of its microservices are not ready.
#[utoipa::path(post, path = "/rollout", tag = "files", request_body = Concerned,
    responses((status = 200, body = Rollout)))]
async fn get_rollout(
    app: Shared,
    caller: Extension<Caller>,
    Body(mut concerned): Body<Concerned>,
) -> Answer<Json<Rollout>> {
    let rights = caller.rights.clone();
    app.read_as(&caller, move |app, state| {
        // Why a container fails may quote its command or its output.
        concerned.microservices.retain(|uuid| {
            let found = state.fleet.microservices.find(uuid);
            found.is_some_and(|it| rights.over(&state.fleet, it) == UserRole::Admin)
        });
        Ok(Json(rollout(state, &app.presence, &concerned)))
    })
    .await
}

/// Declared objects as documents that can be applied again.
#[utoipa::path(get, path = "/export", tag = "files", params(ExportQuery),
    responses((status = 200, body = String, content_type = "application/yaml")))]
async fn export_objects(
    app: Shared,
    caller: Extension<Caller>,
    Query(query): Query<ExportQuery>,
) -> Answer<([(HeaderName, &'static str); 1], String)> {
    let kind = kind_of(&query.kind)?;
    let (role, rights) = (
        if needs::is_plain(kind) { UserRole::Viewer } else { UserRole::Admin },
        caller.rights.clone(),
    );
    if !rights.has_anywhere(role) {
        return Err(Refusal::needs(role, false));
    }
    let yaml = app.read_as(&caller, move |_, state| {
        let implied = rights.implied_tenant().filter(|_| kind != Kind::Tenant);
        let named = query.tenant.or(implied);
        let (fleet, tenant) = (&state.fleet, values::tenant(&named)?);
        let is_shown = |object: &dyn AnyObject| rights.over(fleet, object) >= role;
        Ok(documents::export(
            fleet,
            kind,
            query.name.as_deref(),
            named.map(|_| tenant.as_ref()),
            &is_shown,
        )?)
    });
    Ok(([(CONTENT_TYPE, "application/yaml")], yaml.await?))
}

/// Parses before taking a turn to write, and off the async threads.
pub async fn parse(app: &Arc<App>, files: Vec<SourceFile>, reading: Reading) -> Answer<Documents> {
    app.read(move |_, _| {
        Ok(Documents::parse(files.iter().map(|it| (&it.name, &it.text)), reading)?)
    })
    .await
}

fn kind_of(word: &str) -> Answer<Kind> {
    let known = || Vec::from_iter(Kind::ALL.iter().map(|kind| kind.as_str())).join(", ");
    Kind::of_word(word)
        .ok_or_else(|| Refusal::invalid(format!("kind: {word:?} is not one of {}", known())))
}

fn mode(request: &ApplyRequest) -> Mode {
    if request.dry_run { Mode::DryRun } else { Mode::Commit }
}

async fn read_files(
    app: &Arc<App>,
    caller: &Caller,
    request: &mut ApplyRequest,
) -> Answer<Documents> {
    let (tenant, lenient) = (request.tenant.clone(), request.validate == Validation::Warn);
    let reading = Reading { tenant, lenient, partial_nodes: request.partial_nodes };
    let documents = parse(app, std::mem::take(&mut request.files), reading).await?;
    match caller.is_admin() || documents.issuances().next().is_none() {
        true => Ok(documents),
        false => Err(Refusal::needs(UserRole::Admin, true)),
    }
}

async fn write_files(
    app: &Arc<App>,
    caller: &Caller,
    mode: Mode,
    documents: Documents,
    edit: impl Fn(&mut State, &Documents) -> Result<Report, Refused> + Send + 'static,
) -> Answer<Written<Report>> {
    let written = app.write_as(caller, mode, move |state| {
        let report = edit(state, &documents).map_err(|error| documents.locate(error))?;
        let warnings = [documents.notes(), documents.locate_warnings(report.warnings)].concat();
        Ok::<_, Refusal>(Report { warnings, ..report })
    });
    written.await
}

pub async fn respond(written: Written<Report>) -> Answer<Json<ApplyResponse>> {
    tokio::task::spawn_blocking(move || {
        let effects =
            written.after.planner().effects_since(&written.before.planner(), &written.scope);
        Json(ApplyResponse {
            version: written.after.version,
            opened_ports: effects.opened,
            closed_ports: effects.closed,
            concerned: concerned(&written, effects.services),
            changes: written.value.changes,
            warnings: written.value.warnings.iter().map(ToString::to_string).collect(),
            differences: Vec::new(),
        })
    })
    .await
    .map_err(Refusal::internal)
}

/// The objects that were named, even if unchanged; the nodes whose plan changed; and `services`.
fn concerned(written: &Written<Report>, mut services: BTreeSet<Address>) -> Concerned {
    let fleet = &written.after.fleet;
    let names = |kind: Kind| {
        let changes = written.value.changes.iter().filter(move |it| it.kind == kind.as_str());
        changes.map(|change| change.name.as_str())
    };
    let gateway = names(Kind::Cluster).next().is_some();
    let gateways = fleet.gateways().filter(|_| gateway).map(|(agent, _)| agent);
    let named = names(Kind::Agent).filter_map(|name| fleet.agents.find(name)).chain(gateways);
    let applications = names(Kind::Application).filter_map(|name| fleet.applications.get(name));
    let workloads = names(Kind::Microservice).filter_map(|name| fleet.microservices.get(name));
    let workloads: Vec<_> =
        workloads.chain(applications.flat_map(|it| fleet.microservices_of(it))).collect();
    let mut microservices: BTreeSet<_> = workloads.iter().map(|it| it.uuid.clone()).collect();
    let mut agents: BTreeSet<_> =
        named.map(|it| &it.uuid).chain(workloads.iter().map(|it| &it.node)).cloned().collect();
    agents.extend(
        reconcile::replanned(&written.before, &written.after)
            .into_iter()
            .filter(|id| fleet.agent(id).is_some()),
    );
    // A Secret or a catalog item changes microservices that were not named.
    for node in &agents {
        let [before, after] = [&written.before, &written.after].map(|state| {
            let plan = |agent| state.planner().workloads(agent, &Default::default()).workloads;
            state.fleet.agent(node).map(plan).unwrap_or_default()
        });
        microservices.extend(after.into_iter().filter(|it| !before.contains(it)).map(|it| it.id));
    }
    let microservices = microservices.into_iter().collect();
    services.extend(names(Kind::Service).map(Address::from));
    let (agents, services) = (agents.into_iter().collect(), services.into_iter().collect());
    Concerned { agents, services, microservices, gateway, withdrawal: false }
}
