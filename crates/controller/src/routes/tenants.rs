//! `TFRTenant` and `TFRCluster`.

use axum::Json;
use axum::http::StatusCode;
use jiff::Timestamp;
use selvedge_model::fleet::{Change, Cluster, Tenant};
use selvedge_model::tenancy::{ClusterSpec, GatewayStatus, TenantSpec};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{Answer, Refusal, Routes, change, change_fleet};
use crate::app::{App, Shared};
use crate::http::extract::{Body, Name};
use crate::state::State;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_tenants, create_tenant))
        .routes(routes!(get_tenant, put_tenant, delete_tenant))
        .routes(routes!(list_clusters, create_cluster))
        .routes(routes!(get_cluster, put_cluster, delete_cluster))
}

#[derive(Deserialize, ToSchema)]
struct TenantInput {
    /// Needed to create. In a PUT it may only repeat the path's.
    name: Option<String>,
    spec: TenantSpec,
}

#[derive(Deserialize, ToSchema)]
struct ClusterInput {
    /// Needed to create. In a PUT it may only repeat the path's.
    name: Option<String>,
    spec: ClusterSpec,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct TenantObject {
    name: String,
    spec: TenantSpec,
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    updated_at: Timestamp,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ClusterObject {
    name: String,
    spec: ClusterSpec,
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    updated_at: Timestamp,
    live: ClusterLive,
}

#[derive(Serialize, ToSchema)]
struct ClusterLive {
    gateways: Vec<GatewayLive>,
}

#[derive(Serialize, ToSchema)]
struct GatewayLive {
    agent: String,
    online: bool,
    #[serde(flatten)]
    status: GatewayStatus,
}

#[derive(Serialize, ToSchema)]
struct Tenants {
    tenants: Vec<TenantObject>,
}

#[derive(Serialize, ToSchema)]
struct Clusters {
    clusters: Vec<ClusterObject>,
}

/// Every tenant.
#[utoipa::path(get, path = "/tenants", tag = "tenants", responses((status = 200, body = Tenants)))]
async fn list_tenants(app: Shared) -> Json<Tenants> {
    Json(Tenants { tenants: app.state().fleet.tenants().map(tenant_object).collect() })
}

/// Creates a tenant.
#[utoipa::path(post, path = "/tenants", tag = "tenants", request_body = TenantInput,
    responses((status = 201, body = TenantObject)))]
async fn create_tenant(
    app: Shared,
    Body(input): Body<TenantInput>,
) -> Answer<(StatusCode, Json<TenantObject>)> {
    let name = input.name.unwrap_or_default();
    let written = app.write(move |state| {
        if state.fleet.tenant(&name).is_some() {
            return Err(Refusal::conflict(format!("the tenant {name:?} exists; PUT replaces it")));
        }
        change_fleet(state, Change::PutTenant(name.clone(), input.spec))?.log();
        find_tenant(state, &name)
    });
    Ok((StatusCode::CREATED, written.await?.value))
}

/// One tenant.
#[utoipa::path(get, path = "/tenants/{name}", tag = "tenants", params(("name" = String, Path)),
    responses((status = 200, body = TenantObject)))]
async fn get_tenant(app: Shared, Name(name): Name) -> Answer<Json<TenantObject>> {
    find_tenant(&app.state(), &name)
}

/// Creates a tenant or replaces its spec.
#[utoipa::path(put, path = "/tenants/{name}", tag = "tenants", params(("name" = String, Path)),
    request_body = TenantInput, responses((status = 200, body = TenantObject)))]
async fn put_tenant(
    app: Shared,
    Name(name): Name,
    Body(input): Body<TenantInput>,
) -> Answer<Json<TenantObject>> {
    super::check_same_name(&name, input.name.as_deref())?;
    find_tenant(&change(&app, Change::PutTenant(name.clone(), input.spec)).await?.after, &name)
}

/// Deletes a tenant. 409 while it has agents or Services.
#[utoipa::path(delete, path = "/tenants/{name}", tag = "tenants", params(("name" = String, Path)),
    responses((status = 204)))]
async fn delete_tenant(app: Shared, Name(name): Name) -> Answer<StatusCode> {
    change(&app, Change::DeleteTenant(name)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Every cluster.
#[utoipa::path(get, path = "/clusters", tag = "tenants", responses((status = 200, body = Clusters)))]
async fn list_clusters(app: Shared) -> Json<Clusters> {
    let state = app.state();
    let clusters = state.fleet.clusters().map(|cluster| cluster_object(&app, &state, cluster));
    Json(Clusters { clusters: clusters.collect() })
}

/// Creates a cluster, which starts its gateway.
#[utoipa::path(post, path = "/clusters", tag = "tenants", request_body = ClusterInput,
    responses((status = 201, body = ClusterObject)))]
async fn create_cluster(
    app: Shared,
    Body(input): Body<ClusterInput>,
) -> Answer<(StatusCode, Json<ClusterObject>)> {
    let name = input.name.unwrap_or_default();
    let written = app.write(move |state| {
        if state.fleet.cluster(&name).is_some() {
            return Err(Refusal::conflict(format!("the cluster {name:?} exists; PUT replaces it")));
        }
        change_fleet(state, Change::PutCluster(name.clone(), input.spec))?.log();
        Ok(name)
    });
    let written = written.await?;
    Ok((StatusCode::CREATED, find_cluster(&app, &written.after, &written.value)?))
}

/// One cluster, with the state of each gateway.
#[utoipa::path(get, path = "/clusters/{name}", tag = "tenants", params(("name" = String, Path)),
    responses((status = 200, body = ClusterObject)))]
async fn get_cluster(app: Shared, Name(name): Name) -> Answer<Json<ClusterObject>> {
    find_cluster(&app, &app.state(), &name)
}

/// Creates a cluster or replaces its spec.
#[utoipa::path(put, path = "/clusters/{name}", tag = "tenants", params(("name" = String, Path)),
    request_body = ClusterInput, responses((status = 200, body = ClusterObject)))]
async fn put_cluster(
    app: Shared,
    Name(name): Name,
    Body(input): Body<ClusterInput>,
) -> Answer<Json<ClusterObject>> {
    super::check_same_name(&name, input.name.as_deref())?;
    let written = change(&app, Change::PutCluster(name.clone(), input.spec)).await?;
    find_cluster(&app, &written.after, &name)
}

/// Deletes a cluster, which stops its gateway.
#[utoipa::path(delete, path = "/clusters/{name}", tag = "tenants", params(("name" = String, Path)),
    responses((status = 204)))]
async fn delete_cluster(app: Shared, Name(name): Name) -> Answer<StatusCode> {
    change(&app, Change::DeleteCluster(name)).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn find_tenant(state: &State, name: &str) -> Answer<Json<TenantObject>> {
    let tenant = state.fleet.tenant(name).ok_or_else(|| Refusal::no_such("tenant", name))?;
    Ok(Json(tenant_object(tenant)))
}

fn find_cluster(app: &App, state: &State, name: &str) -> Answer<Json<ClusterObject>> {
    let cluster = state.fleet.cluster(name);
    Ok(Json(cluster_object(app, state, cluster.ok_or_else(|| Refusal::no_such("cluster", name))?)))
}

fn tenant_object(tenant: &Tenant) -> TenantObject {
    TenantObject {
        name: tenant.name.clone(),
        spec: tenant.spec.clone(),
        created_at: tenant.history.created_at,
        updated_at: tenant.history.updated_at,
    }
}

fn cluster_object(app: &App, state: &State, cluster: &Cluster) -> ClusterObject {
    let gateways = state.fleet.gateways().into_iter().filter(|(_, its)| its.name == cluster.name);
    let gateways = gateways.map(|(agent, _)| {
        let seen = app.presence.seen(&agent.uuid);
        let status = seen.status.and_then(|status| status.gateway.clone()).unwrap_or_default();
        GatewayLive { agent: agent.name.clone(), online: seen.online, status }
    });
    ClusterObject {
        name: cluster.name.clone(),
        spec: cluster.spec.clone(),
        created_at: cluster.history.created_at,
        updated_at: cluster.history.updated_at,
        live: ClusterLive { gateways: gateways.collect() },
    }
}
