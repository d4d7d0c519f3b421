//! One order for one host, by TLS-ALPN-01, which needs no port but 443.

use std::sync::Arc;
use std::time::Duration;

use instant_acme::{
    Account, AuthorizationStatus, ChallengeType, Identifier, NewAccount, NewOrder, Order,
    OrderStatus, Problem, RetryPolicy,
};
use jiff::Timestamp;
use selvedge_model::node_plan::Credentials;
use tokio::time::{Instant, sleep, timeout};

use super::answering;
use super::transport::Transport;
use crate::core::causes;
use crate::core::ledger::Ledger;
use crate::core::pki::acme::{CLAIM, Claim, Failure};
use crate::core::state::State;
use crate::health::presence::Presence;

/// It ends well before its claim does.
const ORDER_LIMIT: Duration = Duration::from_secs(CLAIM.as_secs().unsigned_abs() - 30);
/// For the gateways to take a challenge's answer. One that is slower may not be the one asked.
const ROLLOUT_LIMIT: Duration = Duration::from_secs(20);
const ROLLOUT_CHECK: Duration = Duration::from_millis(100);
const POLLING: RetryPolicy = RetryPolicy::new().backoff(1.5).timeout(Duration::from_secs(90));
const UNKNOWN_ACCOUNT: &str = "urn:ietf:params:acme:error:accountDoesNotExist";

type Error = Box<dyn std::error::Error + Send + Sync>;

struct Attempt {
    ledger: Arc<Ledger>,
    presence: Arc<Presence>,
    claim: Claim,
    /// Whether the CA has taken the order.
    is_placed: bool,
}

pub async fn run(ledger: Arc<Ledger>, presence: Arc<Presence>, claim: Claim) {
    let mut attempt = Attempt { ledger, presence, claim, is_placed: false };
    let transport = Transport::new(&attempt.claim.issuer);
    let outcome = match &transport {
        Ok(transport) => (timeout(ORDER_LIMIT, attempt.order(transport)).await)
            .unwrap_or_else(|_| Err("the CA did not finish the order in time".into())),
        Err(cause) => Err(cause.as_str().into()),
    };
    let Attempt { ledger, claim, is_placed, .. } = attempt;
    let refusal = outcome.as_ref().err().and_then(problem_in);
    let is_unknown = refusal.is_some_and(|it| it.r#type.as_deref() == Some(UNKNOWN_ACCOUNT));
    let is_counted = is_placed || (refusal.is_some() && !is_unknown);
    let outcome = outcome.map_err(|error| Failure {
        cause: problem_in(&error).map_or_else(|| causes(&*error), describe),
        is_counted,
        retry_after: transport.ok().and_then(|it| it.retry_after()),
    });
    let host = claim.host.clone();
    match &outcome {
        Ok(_) => tracing::info!(host, "certificate issued"),
        Err(failure) => tracing::warn!(host, cause = ?failure.cause, "certificate not issued"),
    }
    let settled = ledger.commit(move |state: &mut State| {
        if is_unknown {
            state.acme_unregister(&claim.issuer);
        }
        state.acme_settle(&claim, outcome, Timestamp::now());
        Ok(())
    });
    if let Err(error) = settled.await {
        tracing::error!(host, %error, "cannot store the outcome of an order");
    }
}

impl Attempt {
    async fn order(&mut self, transport: &Transport) -> Result<Credentials, Error> {
        let account = self.account(transport).await?;
        let names = [Identifier::Dns(self.claim.host.clone())];
        let mut order = account.new_order(&NewOrder::new(&names)).await?;
        self.is_placed = true;
        let mut authorizations = order.authorizations();
        while let Some(mut authorization) = authorizations.next().await.transpose()? {
            if authorization.status == AuthorizationStatus::Pending {
                let challenge = authorization.challenge(ChallengeType::TlsAlpn01);
                let mut challenge = challenge.ok_or("the CA does not offer TLS-ALPN-01")?;
                let digest = challenge.key_authorization().digest().as_ref().try_into()?;
                self.publish(selvedge_pki::challenge_certificate(&self.claim.host, &digest)?)
                    .await?;
                challenge.set_ready().await?;
            }
        }
        let status = order.poll_ready(&POLLING).await;
        if !matches!(status, Ok(OrderStatus::Ready)) {
            let vague = status.err().map_or("the CA has given up the order".into(), Error::from);
            return Err(failed_challenge(&mut order).await.unwrap_or(vague));
        }
        let (request, key) = selvedge_pki::signing_request(&self.claim.host)?;
        order.finalize_csr(&request).await?;
        let certificate = order.poll_certificate(&POLLING).await?;
        Ok(Credentials { ca: String::new(), certificate, key })
    }

    async fn account(&self, transport: &Transport) -> Result<Account, Error> {
        // A CA limits new accounts too, and the first orders all start together.
        static REGISTERING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        let builder = || Account::builder_with_http(Box::new(transport.clone()));
        let issuer = self.claim.issuer.clone();
        let turn = REGISTERING.lock().await;
        let state = self.ledger.state();
        let stored =
            state.acme_accounts.get(&issuer.account()).and_then(|it| it.credentials.clone());
        let credentials = match stored {
            Some(credentials) => credentials,
            None => {
                let contact = issuer.email.as_ref().map(|email| format!("mailto:{email}"));
                let new = NewAccount {
                    contact: &Vec::from_iter(contact.as_deref()),
                    terms_of_service_agreed: true,
                    only_return_existing: false,
                };
                let (_, made) = builder().create(&new, issuer.directory.clone(), None).await?;
                let made = serde_json::to_string(&made)?;
                self.ledger
                    .commit(move |state: &mut State| Ok(state.acme_register(&issuer, made)))
                    .await?
            }
        };
        drop(turn);
        Ok(builder().from_credentials(serde_json::from_str(&credentials)?).await?)
    }

    /// Returns once the gateways that are online would give `answer` to the CA.
    async fn publish(&self, answer: Credentials) -> Result<(), Error> {
        let claim = self.claim.clone();
        self.ledger.commit(move |state: &mut State| state.acme_answer(&claim, answer)).await?;
        let (state, deadline) = (self.ledger.state(), Instant::now() + ROLLOUT_LIMIT);
        let is_behind = || {
            let clusters =
                state.fleet.clusters.values().filter(|it| it.spec.ingress.acme().is_some());
            let mut nodes = clusters.flat_map(|it| answering(&state, &self.presence, it));
            nodes.any(|(agent, status)| status.applied < state.plan_version(&agent.uuid))
        };
        while is_behind() && Instant::now() < deadline {
            sleep(ROLLOUT_CHECK).await;
        }
        Ok(())
    }
}

/// An order says only that it failed. Its challenge says why.
async fn failed_challenge(order: &mut Order) -> Option<Error> {
    let mut authorizations = order.authorizations();
    let mut authorization = authorizations.next().await?.ok()?;
    let challenges = &authorization.refresh().await.ok()?.challenges;
    Some(instant_acme::Error::Api(challenges.iter().find_map(|it| it.error.clone())?).into())
}

fn problem_in(error: &Error) -> Option<&Problem> {
    match error.downcast_ref()? {
        instant_acme::Error::Api(problem) => Some(problem),
        _ => None,
    }
}

fn describe(Problem { r#type, detail, .. }: &Problem) -> String {
    let kind = r#type.as_deref().and_then(|urn| urn.rsplit(':').next()).unwrap_or("no reason");
    format!("the CA says {kind}: {}", detail.as_deref().unwrap_or_default())
}
