//! What anyone may ask of a controller.

use axum::Json;
use jiff::Timestamp;
use selvedge_model::kinds::Arch;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::api::app::Shared;

/// The release of ioFog's controller whose API this one follows. Its clients check the number.
/// With a last number under 2, iofogctl lists microservices with one request for each application.
const IOFOG_VERSION: &str = "3.8.2";

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_status))
        .routes(routes!(get_liveness))
        .routes(routes!(list_architectures))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Status {
    status: &'static str,
    /// Milliseconds since the Unix epoch.
    timestamp: i64,
    uptime_sec: u64,
    versions: Versions,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Versions {
    controller: &'static str,
    ecn_viewer: &'static str,
    selvedge: &'static str,
}

#[derive(Serialize, ToSchema)]
struct Architectures {
    architectures: Vec<Architecture>,
}

#[derive(Serialize, ToSchema)]
struct Architecture {
    id: u8,
    name: Arch,
    image: &'static str,
    description: &'static str,
}

/// Readiness: 503 once the controller has begun to stop.
#[utoipa::path(get, path = "/status", tag = "status", responses((status = 200, body = Status)))]
async fn get_status(app: Shared) -> super::Answer<Json<Status>> {
    if app.stopping.is_cancelled() {
        return Err(super::Refusal::busy("the controller is stopping"));
    }
    Ok(get_liveness(app).await)
}

/// Liveness.
#[utoipa::path(get, path = "/live", tag = "status", responses((status = 200, body = Status)))]
async fn get_liveness(app: Shared) -> Json<Status> {
    Json(Status {
        status: "online",
        timestamp: Timestamp::now().as_millisecond(),
        uptime_sec: app.started.elapsed().as_secs(),
        versions: Versions {
            controller: IOFOG_VERSION,
            ecn_viewer: IOFOG_VERSION,
            selvedge: env!("CARGO_PKG_VERSION"),
        },
    })
}

/// The values of `archId`.
#[utoipa::path(get, path = "/architectures", tag = "status", responses((status = 200, body = Architectures)))]
async fn list_architectures() -> Json<Architectures> {
    let describe = |arch: Arch| Architecture {
        id: arch.id(),
        name: arch,
        image: "",
        description: match arch {
            Arch::Auto => "Whatever the node reports when it joins",
            Arch::Amd64 => "64-bit x86",
            Arch::Arm64 => "64-bit Arm",
            Arch::Riscv64 => "64-bit RISC-V",
            Arch::Arm => "32-bit Arm",
        },
    };
    Json(Architectures { architectures: Arch::ALL.map(describe).into() })
}
