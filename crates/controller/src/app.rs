//! The running controller's shared parts.

use std::sync::Arc;
use std::time::Instant;

use selvedge_store::SpentTokens;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::audit;
use crate::auth::passwords::Passwords;
use crate::auth::sessions::Sessions;
use crate::http::refusal::Refusal;
use crate::http::tls::ApiTls;
use crate::ledger::Ledger;
pub use crate::ledger::{Edit, Mode, Written};
use crate::presence::Presence;
use crate::replica::{Freshness, Peers};
use crate::state::State;
use crate::survey::LastSurvey;
use crate::trace::Traces;

pub type Shared = axum::extract::State<Arc<App>>;

pub struct App {
    pub ledger: Ledger,
    pub presence: Arc<Presence>,
    pub peers: Arc<Peers>,
    /// Absent with SQLite, which no other controller writes to.
    pub freshness: Option<Freshness>,
    pub sessions: Sessions,
    pub passwords: Passwords,
    pub spent_tokens: SpentTokens,
    /// There is at least one.
    pub public_urls: Vec<String>,
    /// False if they are only a guess that holds on this machine.
    pub knows_its_url: bool,
    pub api_tls: ApiTls,
    /// Cuts short the wait for the next look at what is due.
    pub renewal_wanted: Notify,
    pub started: Instant,
    pub last_survey: LastSurvey,
    pub traces: Traces,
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
        tokio::task::spawn_blocking(move || read(&app, &app.state()))
            .await
            .map_err(Refusal::internal)?
    }

    pub async fn write<T: Send + 'static>(
        self: &Arc<Self>,
        edit: impl Edit<T>,
    ) -> Result<Written<T>, Refusal> {
        self.write_as(Mode::Commit, edit).await
    }

    /// Returns once the change is durable and the nodes that it concerns have been woken.
    pub async fn write_as<T: Send + 'static>(
        self: &Arc<Self>,
        mode: Mode,
        edit: impl Edit<T>,
    ) -> Result<Written<T>, Refusal> {
        let place = self.ledger.place_in_queue()?;
        let app = self.clone();
        // A task of its own, so that a client that hangs up cannot stop it between the commit
        // and the wake-up.
        let task = tokio::spawn(audit::current().behind(async move {
            let _place = place;
            app.ledger.write(mode, edit).await
        }));
        task.await.map_err(Refusal::internal)?
    }
}
