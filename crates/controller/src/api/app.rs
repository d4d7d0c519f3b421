//! The running controller's shared parts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use selvedge_store::SpentTokens;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::api::auth::oidc::Provider;
use crate::api::auth::users::Caller;
use crate::api::http::refusal::Refusal;
use crate::core::accounts::passwords::Passwords;
use crate::core::accounts::sessions::Sessions;
use crate::core::connections::ConnectionRecord;
use crate::core::controller_urls::OwnUrls;
use crate::core::ledger::{Ledger, Mode, Written};
use crate::core::peers::Peers;
use crate::core::pki::api_tls::ApiTls;
use crate::core::state::records::UserRole;
use crate::core::state::{Outcome, State};
use crate::health::operations::Operations;
use crate::health::presence::Presence;
use crate::health::survey::Surveyor;
use crate::health::trace::Traces;

pub type Shared = axum::extract::State<Arc<App>>;

pub struct App {
    pub ledger: Arc<Ledger>,
    pub presence: Arc<Presence>,
    pub peers: Arc<Peers>,
    pub sessions: Sessions,
    pub passwords: Arc<Passwords>,
    pub spent_tokens: SpentTokens,
    pub connections: ConnectionRecord,
    pub person_certificate_lifetime: Duration,
    pub provider: Option<Provider>,
    pub urls: OwnUrls,
    pub api_tls: Arc<ApiTls>,
    /// Cuts short the wait for the next look at what is due.
    pub renewal_wanted: Notify,
    pub started: Instant,
    pub surveyor: Surveyor,
    pub traces: Traces,
    pub operations: Operations,
    pub requests: selvedge_monitor::Requests,
    /// Ends the long polls.
    pub stopping: CancellationToken,
}

impl App {
    pub fn state(&self) -> Arc<State> {
        self.ledger.state()
    }

    /// For a read whose cost grows with the fleet.
    pub async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        read: impl FnOnce(&App, &State) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let app = self.clone();
        self.ledger.read(move |state| read(&app, state)).await
    }

    /// As [`Self::read`], of the part of the state that the caller may see.
    pub async fn read_as<T: Send + 'static>(
        self: &Arc<Self>,
        caller: &Caller,
        read: impl FnOnce(&App, &State) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let rights = caller.rights.clone();
        self.read(move |app, state| read(app, &rights.view(state))).await
    }

    /// A change of declared objects, held to the caller's tenants. A viewer may make a dry run.
    pub async fn write_as<T: Outcome>(
        &self,
        caller: &Caller,
        mode: Mode,
        edit: impl Fn(&mut State) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<Written<T>, Refusal> {
        let role = if mode == Mode::DryRun { UserRole::Viewer } else { UserRole::Admin };
        if !caller.rights.has_anywhere(role) {
            return Err(Refusal::needs(role, false));
        }
        let confines = caller.rights.confined_to(role);
        let written = self.ledger.write(mode, move |state: &mut State| match &confines {
            Some(namespaces) => state.edit_within(namespaces, edit),
            None => edit(state),
        });
        self.seen_by(caller, written.await?).await
    }

    /// With the parts of both states that the caller may see.
    pub async fn seen_by<T: Send + 'static>(
        &self,
        caller: &Caller,
        written: Written<T>,
    ) -> Result<Written<T>, Refusal> {
        let Some(namespaces) = caller.rights.confined_to(UserRole::Viewer) else {
            return Ok(written);
        };
        let part = move |state: &State| Arc::new(state.part_for(&namespaces));
        self.ledger
            .read(move |_| {
                Ok(Written {
                    before: part(&written.before),
                    after: part(&written.after),
                    ..written
                })
            })
            .await
    }

    pub async fn write<T: Send + 'static>(
        &self,
        edit: impl FnOnce(&mut State) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<Written<T>, Refusal> {
        self.ledger.write(Mode::Commit, edit).await
    }
}
