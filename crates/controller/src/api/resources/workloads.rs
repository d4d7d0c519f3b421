//! Applications, their templates and microservices as the API returns them.

use axum::http::StatusCode;
use selvedge_model::error::Error;
use selvedge_model::fleet::Fleet;
use selvedge_model::kind::{Object, from_json};
use selvedge_model::kinds::{
    Application, ApplicationTemplate, ContainerSpec, Microservice, MicroserviceSpec, SYSTEM_PREFIX,
};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::{Resource, Style, View};
use crate::api::{Answer, Refusal};
use crate::health::workloads::MicroserviceStatus;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ApplicationStatus {
    id: u64,
    is_system: bool,
    /// `active` or `stopped`.
    state: &'static str,
    /// How many of its microservices run, of how many, as in `1/2`.
    running: String,
    microservices: Vec<MicroserviceObject>,
}

#[derive(Serialize, ToSchema)]
struct MicroserviceObject {
    #[serde(flatten)]
    spec: MicroserviceSpec,
    #[serde(flatten)]
    state: MicroserviceState,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct MicroserviceState {
    uuid: String,
    /// `APPLICATION/NAME`, with `@TENANT` if it has one.
    key: String,
    application_id: u64,
    /// False once it, or its application, is stopped.
    is_activated: bool,
    status: MicroserviceStatus,
}

#[derive(Serialize, ToSchema)]
pub struct TemplateStatus {
    /// Those of its `variables`.
    keys: Vec<String>,
}

impl Resource for ApplicationTemplate {
    const STYLE: Style = Style { put: true, updated: StatusCode::OK, ..Style::USUAL };
    type Status = TemplateStatus;

    fn status(&self, _: View<'_>) -> TemplateStatus {
        TemplateStatus { keys: self.variables.iter().map(|it| it.key.clone()).collect() }
    }
}

impl Resource for Application {
    const STYLE: Style = Style { put: true, ..Style::USUAL };
    type Status = ApplicationStatus;

    fn status(&self, view: View<'_>) -> ApplicationStatus {
        let object = |one: &Microservice| MicroserviceObject {
            spec: view.spec(one),
            state: one.status(view),
        };
        let all: Vec<_> = view.state.fleet.microservices_of(self).map(object).collect();
        let running = all.iter().filter(|one| one.state.status.is_running()).count();
        ApplicationStatus {
            id: self.id,
            is_system: false,
            state: if self.activated { "active" } else { "stopped" },
            running: format!("{running}/{}", all.len()),
            microservices: all,
        }
    }

    /// ioFog's command line looks for these words.
    fn missing(name: &str) -> Refusal {
        Refusal::not_found(format!("Invalid application id '{}'", name.escape_debug()))
    }

    fn check_deletion_of(name: &str) -> Answer<()> {
        let refusal = || Refusal::invalid("a system application goes only with its node");
        if name.starts_with(SYSTEM_PREFIX) { Err(refusal()) } else { Ok(()) }
    }

    fn check_body(body: &Value, is_new: bool) -> Result<(), Error> {
        let mut listed = body["microservices"].as_array().into_iter().flatten();
        listed.try_for_each(|one| Microservice::check_body(one, is_new))
    }
}

impl Resource for Microservice {
    const STYLE: Style = Style { parameter: "uuid", ..Style::USUAL };
    type Status = MicroserviceState;

    fn status(&self, view: View<'_>) -> MicroserviceState {
        let (state, presence, is_admin) = (view.state, view.presence, view.manages(self));
        MicroserviceState {
            uuid: self.uuid.clone(),
            key: self.key(),
            application_id: state.fleet.application_of(self).map_or(0, |it| it.id),
            is_activated: state.fleet.is_active(self),
            status: MicroserviceStatus::of(state, self, &presence.seen(&self.node), is_admin),
        }
    }

    fn listed<'a>(fleet: &'a Fleet, application: Option<&str>) -> Answer<Vec<&'a Self>> {
        let Some(name) = application else { return Ok(fleet.microservices.values().collect()) };
        match fleet.applications.get(name) {
            Some(application) => Ok(fleet.microservices_of(application).collect()),
            // iofogctl asks by bare name for each that was listed, and gives up at a 404.
            None if fleet.applications.values().any(|it| it.name == name) => Ok(Vec::new()),
            None => Err(Application::missing(name)),
        }
    }

    fn check_body(body: &Value, _: bool) -> Result<(), Error> {
        from_json::<ContainerSpec>(body.clone()).map(drop)
    }
}
