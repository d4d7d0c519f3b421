//! One thread's requests and WebSockets that must end if their access is withdrawn.

use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use jiff::Timestamp;
use selvedge_model::ids::{Address, TenantName};
use selvedge_model::tenancy::Session;
use slab::Slab;

use super::Visitors;
use super::visits::Visit;
use crate::config::Config;
use crate::gateway::Shared;
use crate::limits::ACCESS_CHECK;
use crate::server::Activity;

#[derive(Default)]
pub struct Watchlist(RefCell<Slab<Entry>>);

pub(super) struct Entry {
    pub activity: Rc<Activity>,
    pub tenant: TenantName,
    pub address: Address,
    pub path: Box<str>,
    pub ip: IpAddr,
    pub visitor: Option<(Rc<Session>, Arc<Visit>)>,
}

/// A place on the list, until it is dropped.
pub struct Watch {
    list: Rc<Watchlist>,
    key: usize,
    visit: Option<Arc<Visit>>,
}

impl Watchlist {
    pub(super) fn add(self: &Rc<Self>, entry: Entry) -> Watch {
        let visit = entry.visitor.as_ref().map(|(_, visit)| visit.clone());
        Watch { list: self.clone(), key: self.0.borrow_mut().insert(entry), visit }
    }

    /// Resets the connections of those that the guards would now refuse, for ever.
    pub async fn enforce(&self, shared: &Shared) {
        let visitors = &shared.options.visitors;
        let (mut last_config, mut last_rights) = (Weak::new(), Weak::new());
        let mut next_end = None;
        loop {
            tokio::time::sleep(ACCESS_CHECK).await;
            let (config, rights, now) =
                (shared.config.load_full(), visitors.rights(), Timestamp::now());
            let has_changed = last_config.as_ptr() != Arc::as_ptr(&config)
                || last_rights.as_ptr() != Arc::as_ptr(&rights)
                || next_end.is_some_and(|end| end <= now);
            if has_changed {
                (last_config, last_rights) = (Arc::downgrade(&config), Arc::downgrade(&rights));
                next_end = rights.policy.people.next_end(now);
            }
            for (_, entry) in &*self.0.borrow() {
                let has_expired = entry.visitor.as_ref().is_some_and(|(it, _)| it.until <= now);
                if (has_changed || has_expired)
                    && let Some(reason) = entry.objection(&config, visitors, now)
                {
                    entry.visitor.iter().for_each(|(_, visit)| _ = visit.cut.set(reason));
                    entry.activity.cut();
                }
            }
        }
    }
}

impl Entry {
    fn objection(
        &self,
        config: &Config,
        visitors: &Visitors,
        now: Timestamp,
    ) -> Option<&'static str> {
        match &self.visitor {
            _ if !config.guards.allow(&self.tenant, self.ip) => Some("the address is not allowed"),
            // Even if its rule is gone: the Service may still be guarded, under another path.
            Some((session, _)) => {
                visitors.judge(session, &self.address, now).err().map(super::reason)
            }
            None => config.routes.needs_login(&self.path).then_some("it needs a sign-in"),
        }
    }
}

impl Watch {
    /// Bytes of bodies and of WebSockets, from the client and to it.
    pub fn count(&self, sent: usize, received: usize) {
        if let Some(visit) = &self.visit {
            visit.sent.fetch_add(sent as u64, Relaxed);
            visit.received.fetch_add(received as u64, Relaxed);
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.list.0.borrow_mut().remove(self.key);
    }
}
