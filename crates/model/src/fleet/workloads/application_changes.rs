//! Storing applications and microservices.

use std::collections::BTreeSet;

use super::catalog_changes::checked_images;
use super::{
    Application, ApplicationInput, Microservice, MicroserviceInput, NameOrId, NewId,
    REMOTE_REGISTRY, SYSTEM_PREFIX, store, take_id,
};
use crate::fleet::change::Draft;
use crate::fleet::values::{self, present, required};
use crate::fleet::{Error, History, Kind, quoted, suggestion};
use crate::tenancy::is_dns_label;

const MAX_APPLICATIONS: usize = 100_000;
const MAX_MICROSERVICES: usize = 200_000;
const MAX_CONFIG_BYTES: usize = 1 << 20;
/// Two of them and the zone must fit in a DNS name.
const MAX_NAME_BYTES: usize = 100;
const DEFAULT_SCHEDULE: u8 = 50;
/// The routes of these names would hide such an application.
const RESERVED_NAMES: [&str; 2] = ["system", "yaml"];

impl Draft<'_> {
    pub(super) fn put_application(
        &mut self,
        input: &ApplicationInput,
        new_id: NewId<'_>,
    ) -> Result<(), Error> {
        let name = checked_name(&input.name)?;
        if name.starts_with(SYSTEM_PREFIX) || RESERVED_NAMES.contains(&name) {
            let message = format!(
                "`system`, `yaml` and names that start with `{SYSTEM_PREFIX}` are reserved; choose another"
            );
            return Err(Error::invalid("name", message));
        }
        let tables = &mut self.fleet.workloads;
        let mut application = match tables.applications.get(name) {
            Some(old) => Application::clone(old),
            None => Application {
                id: take_id(&mut tables.next_ids.application),
                name: name.into(),
                description: String::new(),
                activated: true,
                history: History::starting(self.now),
            },
        };
        if let Some(description) = &input.description {
            values::text("description", description)?;
            application.description = description.clone();
        }
        application.activated = input.is_activated.unwrap_or(application.activated);
        store(&mut tables.applications, name, application, MAX_APPLICATIONS)?;
        match &input.microservices {
            Some(listed) => self.replace_microservices(name, listed, new_id),
            None => Ok(()),
        }
    }

    fn replace_microservices(
        &mut self,
        application: &str,
        listed: &[MicroserviceInput],
        new_id: NewId<'_>,
    ) -> Result<(), Error> {
        for old in self.before.microservices_of(application) {
            self.fleet.workloads.microservices.remove(&old.key());
        }
        let mut seen = BTreeSet::new();
        for input in listed {
            let input = MicroserviceInput { application: application.into(), ..input.clone() };
            let about = |error: Error| error.about(Kind::Microservice.named(input.key()));
            if !seen.insert(input.key()) {
                return Err(about(Error::invalid("name", "is listed twice")));
            }
            self.put_microservice(&input, new_id).map_err(about)?;
        }
        Ok(())
    }

    pub(super) fn put_microservice(
        &mut self,
        input: &MicroserviceInput,
        new_id: NewId<'_>,
    ) -> Result<(), Error> {
        let name = checked_name(&input.name)?;
        let application = input.application.trim();
        required("application", Some(()).filter(|()| !application.is_empty()))?;
        if self.fleet.application(application).is_none() {
            let hint = suggestion(application, self.fleet.applications().map(|one| &*one.name));
            let message = format!("no Application is named {}{hint}", quoted(application));
            return Err(Error::invalid("application", message));
        }
        let agent = present(&input.agent_name).or(present(&input.iofog_uuid));
        let catalog_item = self.catalog_item_id(&input.catalog_item_id)?;
        let (images, registry) = match catalog_item {
            Some(_) => (Vec::new(), REMOTE_REGISTRY),
            None => (checked_images(&input.images)?, self.registry_id(&input.registry_id)?),
        };
        let schedule = input.schedule.unwrap_or(DEFAULT_SCHEDULE);
        if schedule > 100 {
            return Err(Error::invalid("schedule", format!("{schedule} is not from 0 to 100")));
        }
        let key = input.key();
        let old = self.before.microservice(&key);
        let microservice = Microservice {
            node: self.agent_id("agentName", required("agentName", agent)?)?,
            uuid: old.map_or_else(|| new_id().to_string(), |old| old.uuid.clone()),
            application: application.into(),
            name: name.into(),
            catalog_item,
            images,
            registry,
            container: input.container.clone().checked()?,
            config: json_text("config", &input.config)?,
            annotations: json_text("annotations", &input.annotations)?,
            schedule,
            stopped: old.is_some_and(|old| old.stopped),
            rebuilds: old.map_or(0, |old| old.rebuilds + u64::from(input.rebuild)),
            rebuild_asked_at: old
                .and_then(|old| if input.rebuild { Some(self.now) } else { old.rebuild_asked_at }),
            history: old.map_or(History::starting(self.now), |old| old.history),
        };
        store(&mut self.fleet.workloads.microservices, &key, microservice, MAX_MICROSERVICES)
    }

    fn catalog_item_id(&self, given: &Option<NameOrId>) -> Result<Option<u64>, Error> {
        let Some(reference) = NameOrId::given(given) else { return Ok(None) };
        self.fleet.catalog_item(&reference).map(|item| Some(item.id)).ok_or_else(|| {
            let message = format!(
                "there is no catalog item {}; `selvedge get catalog` lists them",
                quoted(&reference)
            );
            Error::invalid("catalogItemId", message)
        })
    }
}

fn checked_name(typed: &str) -> Result<&str, Error> {
    let name = required("name", Some(typed.trim()).filter(|name| !name.is_empty()))?;
    if name.len() > MAX_NAME_BYTES || !name.split('.').all(is_dns_label) {
        let message = format!(
            "{} cannot be part of a host name; use up to {MAX_NAME_BYTES} lower-case letters, \
             digits, hyphens and dots",
            quoted(name)
        );
        return Err(Error::invalid("name", message));
    }
    Ok(name)
}

fn json_text(field: &str, given: &Option<String>) -> Result<String, Error> {
    let text = present(given).unwrap_or("{}");
    if text.len() > MAX_CONFIG_BYTES {
        return Err(Error::invalid(field, format!("is over {} MiB", MAX_CONFIG_BYTES >> 20)));
    }
    let value = serde_json::from_str::<serde_json::Value>(text);
    value
        .map(|value| value.to_string())
        .map_err(|e| Error::invalid(field, format!("is not JSON: {e}")))
}
