//! `selvedge login --sso`: the browser comes back to a loopback port, or its address is pasted in.

use std::net::Ipv4Addr;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Context;
use axum::extract::RawQuery;
use axum::http::StatusCode;
use reqwest::Url;
use selvedge_model::api::{IssuedToken, SsoAnswer, SsoBegun, SsoRequest};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::api::Api;
use crate::output::note;

/// As long as the controller's ticket lasts.
const PATIENCE: Duration = Duration::from_secs(600);
const LAST_PAGE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[group(skip)]
pub struct Browser {
    /// With --sso: open no browser, and only print the address
    #[arg(long, requires = "sso")]
    no_browser: bool,
    /// With --sso: the loopback port that the browser comes back to, for a provider that wants a fixed one [default: a free one]
    #[arg(long, value_name = "N", requires = "sso")]
    sso_port: Option<u16>,
}

/// The query that the browser came back with, and where to say what came of it.
type Return = (String, Option<oneshot::Sender<String>>);

impl Browser {
    pub async fn sign_in(&self, api: &Api) -> anyhow::Result<IssuedToken> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, self.sso_port.unwrap_or(0))).await;
        let listener =
            listener.context("cannot listen for the browser; choose another --sso-port")?;
        let redirect_uri = format!("http://{}/callback", listener.local_addr()?);
        let SsoBegun { url, ticket } =
            api.post(&["sso", "begin"], &SsoRequest { redirect_uri }).await?;
        let url = Url::parse(&url).ok().filter(|it| ["https", "http"].contains(&it.scheme()));
        let url = url.context("the controller named no web page to sign in at")?;
        note(format!(
            "Sign in at:\n\n  {url}\n\nIf the browser is on another machine, it ends on a page at 127.0.0.1 \
             that does not load.\nPaste that page's address here."
        ));
        if !self.no_browser {
            open(url.as_str());
        }
        let (returns, mut returned) = mpsc::channel(1);
        let (done, closing) = oneshot::channel::<()>();
        let serving = axum::serve(listener, callback(state_of(&url), returns.clone()));
        let serving = serving.with_graceful_shutdown(async { closing.await.unwrap_or_default() });
        let serving = AbortOnDropHandle::new(tokio::spawn(serving.into_future()));
        std::thread::spawn(move || read_pasted(state_of(&url), &returns));

        let returned = tokio::time::timeout(PATIENCE, returned.recv()).await.ok().flatten();
        let (query, page) = returned.context("nobody signed in within 10 minutes")?;
        let issued = api.post(&["sso", "finish"], &SsoAnswer { ticket, query }).await;
        if let Some(page) = page {
            let _ = page.send(match &issued {
                Ok(_) => "You are signed in. Close this tab, and go back to the terminal.".into(),
                Err(error) => format!("{error:#}"),
            });
            drop(done);
            let _ = tokio::time::timeout(LAST_PAGE, serving).await;
        }
        issued
    }
}

/// Any program or page can call the port, and one that lacks the state must not end the sign-in.
fn callback(state: Option<String>, returns: mpsc::Sender<Return>) -> axum::Router {
    let answer = async move |RawQuery(query): RawQuery| {
        let (query, (page, text)) = (query.unwrap_or_default(), oneshot::channel());
        let given =
            Url::parse(&format!("http://127.0.0.1/?{query}")).ok().and_then(|it| state_of(&it));
        if given != state || returns.send((query, Some(page))).await.is_err() {
            return (
                StatusCode::BAD_REQUEST,
                "This is not the sign-in that the terminal is waiting for.".into(),
            );
        }
        (StatusCode::OK, text.await.unwrap_or_default())
    };
    axum::Router::new().route("/callback", axum::routing::get(answer))
}

fn read_pasted(state: Option<String>, returns: &mpsc::Sender<Return>) {
    for line in std::io::stdin().lines().map_while(Result::ok).filter(|it| !it.trim().is_empty()) {
        let words = line
            .split_whitespace()
            .map(|it| it.trim_matches(['"', '\'', '<', '>', '(', ')', '.', ',']));
        let mut urls = words
            .filter_map(|it| Url::parse(it).or_else(|_| Url::parse(&format!("http://{it}"))).ok());
        match urls.find(|it| it.path() == "/callback" && state_of(it) == state) {
            Some(url) => {
                return drop(returns.blocking_send((url.query().unwrap_or_default().into(), None)));
            }
            None => note(
                "That is not it, or not all of it. Paste this sign-in's last address, from http://127.0.0.1 to its end.",
            ),
        }
    }
}

fn state_of(url: &Url) -> Option<String> {
    url.query_pairs().find(|(key, _)| key == "state").map(|(_, value)| value.into())
}

/// The address has been printed, so a failure needs no word.
fn open(url: &str) {
    let opener = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    let mut command = Command::new(std::env::var_os("BROWSER").unwrap_or(opener.into()));
    let _ =
        command.arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
}
