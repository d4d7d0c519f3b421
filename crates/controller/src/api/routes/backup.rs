//! A copy of everything that the controller stores.

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use selvedge_store::Backup;
use utoipa_axum::routes;

use super::{Answer, Refusal, Routes};
use crate::api::app::Shared;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(take_backup))
}

/// Every stored object as of one revision, with all keys and secrets in clear.
#[utoipa::path(post, path = "/backup", tag = "operations", responses(
    (status = 200, body = String, content_type = "application/jsonl", description = "What `selvedge restore` reads")))]
async fn take_backup(app: Shared) -> Answer<Response> {
    let whole = app.ledger.store.load().await.map_err(Refusal::busy)?;
    let backup = Backup::new(whole, Timestamp::now());
    tracing::info!(revision = backup.version.revision, "backup taken");
    let noted = app.write(|state| Ok(state.remark.replace("Backup taken".into())));
    // A backup is most wanted when the disk is full, and the write has logged why it failed.
    let _ = noted.await;
    let file = tokio::task::spawn_blocking(move || backup.to_bytes()).await;
    Ok(([(CONTENT_TYPE, "application/jsonl")], file.map_err(Refusal::internal)?).into_response())
}
