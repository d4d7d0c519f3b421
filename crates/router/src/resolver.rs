//! Name look-ups, shared out so that a DNS server that says nothing delays only its own names.
//!
//! A look-up holds a thread and cannot be cancelled. So all who want a name wait for one look-up,
//! each tenant has a bounded number going, and the router's own names have threads kept for them.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use selvedge_model::ids::{Address, DEFAULT_NAMESPACE, TenantName};
use tokio::sync::{Semaphore, watch};

use crate::connect::unbracketed;

const LOOKUPS_PER_ASKER: usize = 32;
/// With the router's own, this is within the 512 blocking threads that a runtime has.
const BACKEND_LOOKUPS: usize = 384;

static RESOLVER: Resolver =
    Resolver::new(|host| (host, 0).to_socket_addrs().map(Iterator::collect));

/// Whose share a look-up comes from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Asker {
    /// For upstreams, proxies and listeners.
    Router,
    Tenant(TenantName),
}

type Answer = Result<Vec<SocketAddr>, String>;
type Question = (Asker, String);

struct Resolver {
    look_up: fn(&str) -> io::Result<Vec<SocketAddr>>,
    backends: Semaphore,
    shares: Mutex<BTreeMap<Asker, Weak<Semaphore>>>,
    running: Mutex<BTreeMap<Question, watch::Receiver<Option<Answer>>>>,
}

impl Asker {
    /// A tenant's Service has the address `NAME.TENANT`.
    pub fn for_backend_of(address: &Address) -> Self {
        let tenant = address.as_str().rsplit_once('.').map(|(_, tenant)| tenant);
        Self::Tenant(tenant.unwrap_or(DEFAULT_NAMESPACE).into())
    }
}

pub(crate) async fn resolve(asker: &Asker, host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    let host = unbracketed(host);
    if let Ok(ip) = host.parse::<IpAddr>() {
        return Ok(vec![SocketAddr::new(ip, port)]);
    }
    let answer = RESOLVER.resolve((asker.clone(), host.to_owned())).await;
    let mut addresses = answer.map_err(io::Error::other)?;
    addresses.iter_mut().for_each(|address| address.set_port(port));
    Ok(addresses)
}

impl Resolver {
    const fn new(look_up: fn(&str) -> io::Result<Vec<SocketAddr>>) -> Self {
        Self {
            look_up,
            backends: Semaphore::const_new(BACKEND_LOOKUPS),
            shares: Mutex::new(BTreeMap::new()),
            running: Mutex::new(BTreeMap::new()),
        }
    }

    async fn resolve(&'static self, question: Question) -> Answer {
        let running = self.running.lock().get(&question).cloned();
        let mut answer = match running {
            Some(answer) => answer,
            None => self.start(question).await,
        };
        let answer = answer.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        answer.unwrap_or_else(|| Err("the look-up was abandoned".into()))
    }

    async fn start(&'static self, question: Question) -> watch::Receiver<Option<Answer>> {
        let own = self.share_of(&question.0).acquire_owned().await;
        let common = match question.0 {
            Asker::Router => None,
            Asker::Tenant(_) => Some(self.backends.acquire().await),
        };
        let (sender, answer) = watch::channel(None);
        let running = self.running.lock().entry(question.clone()).or_insert(answer.clone()).clone();
        // Otherwise another caller began it while this one waited.
        if running.same_channel(&answer) {
            let running = Running(self, question);
            tokio::task::spawn_blocking(move || {
                let found = (self.look_up)(&running.1.1).map_err(|error| error.to_string());
                drop((running, own, common));
                sender.send_replace(Some(found));
            });
        }
        running
    }

    fn share_of(&self, asker: &Asker) -> Arc<Semaphore> {
        let mut shares = self.shares.lock();
        shares.get(asker).and_then(Weak::upgrade).unwrap_or_else(|| {
            let share = Arc::new(Semaphore::new(LOOKUPS_PER_ASKER));
            shares.retain(|_, share| share.strong_count() > 0);
            shares.insert(asker.clone(), Arc::downgrade(&share));
            share
        })
    }
}

/// Takes a look-up off the list, even if its runtime stops before it has begun.
struct Running(&'static Resolver, Question);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.running.lock().remove(&self.1);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Once;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use futures_util::FutureExt;
    use futures_util::future::join_all;

    use super::*;

    static SERVER_ANSWERS: Once = Once::new();
    static MUTE_LOOKUPS: AtomicUsize = AtomicUsize::new(0);
    static WITH_MUTE_NAMES: Resolver = Resolver::new(|host| {
        if host.starts_with("mute") {
            MUTE_LOOKUPS.fetch_add(1, Ordering::SeqCst);
            SERVER_ANSWERS.wait();
        }
        Ok(Vec::new())
    });

    #[tokio::test]
    async fn mute_names_hold_one_thread_each_and_only_their_tenants_share() {
        let ask = |address: &str, host: String| {
            WITH_MUTE_NAMES.resolve((Asker::for_backend_of(&address.into()), host))
        };
        let one_name = (0..1000).map(|_| ask("lost", "mute".into()));
        let many_names = (0..1000).map(|index| ask("db.noisy", format!("mute-{index}")));
        let mut stuck: Vec<_> =
            one_name.chain(many_names).map(tokio::task::unconstrained).map(Box::pin).collect();
        assert!(stuck.iter_mut().all(|lookup| lookup.now_or_never().is_none()));
        assert_eq!(WITH_MUTE_NAMES.running.lock().len(), 1 + LOOKUPS_PER_ASKER);

        for address in ["healthy", "db.quiet"] {
            assert!(ask(address, "localhost".into()).await.is_ok());
        }
        assert!(WITH_MUTE_NAMES.resolve((Asker::Router, "hub".into())).await.is_ok());
        SERVER_ANSWERS.call_once(|| {});
        assert!(join_all(stuck).await.iter().all(Result::is_ok));
        assert_eq!(MUTE_LOOKUPS.load(Ordering::SeqCst), 1 + 1000);
    }
}
