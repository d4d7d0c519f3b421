//! A Grant as the API returns it.

use axum::http::StatusCode;
use jiff::Timestamp;
use selvedge_model::kinds::Grant;
use serde::Serialize;
use utoipa::ToSchema;

use super::{Resource, Style, View};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct GrantStatus {
    /// `active`, or `ended` once `until` has passed.
    state: &'static str,
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    updated_at: Timestamp,
}

impl Resource for Grant {
    const STYLE: Style = Style { put: true, patch: false, updated: StatusCode::OK, ..Style::USUAL };
    type Status = GrantStatus;

    fn status(&self, _: View<'_>) -> GrantStatus {
        GrantStatus {
            state: if self.terms.is_current(Timestamp::now()) { "active" } else { "ended" },
            created_at: self.history.created_at,
            updated_at: self.history.updated_at,
        }
    }
}
