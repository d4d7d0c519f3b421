//! The running controller's shared parts.

use std::sync::Arc;
use std::time::Instant;

use selvedge_store::SpentTokens;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::api::http::refusal::Refusal;
use crate::core::accounts::passwords::Passwords;
use crate::core::accounts::sessions::Sessions;
use crate::core::controller_urls::OwnUrls;
use crate::core::ledger::{Ledger, Mode, Written};
use crate::core::peers::Peers;
use crate::core::pki::api_tls::ApiTls;
use crate::core::state::State;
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
    pub urls: OwnUrls,
    pub api_tls: Arc<ApiTls>,
    /// Cuts short the wait for the next look at what is due.
    pub renewal_wanted: Notify,
    pub started: Instant,
    pub surveyor: Surveyor,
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
        self.ledger.read(move |state| read(&app, state)).await
    }

    pub async fn write<T: Send + 'static>(
        &self,
        edit: impl FnOnce(&mut State) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<Written<T>, Refusal> {
        self.ledger.write(Mode::Commit, edit).await
    }
}
