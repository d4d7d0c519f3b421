//! The end that dials the backend, and what it remembers so that nothing is dialled twice.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Instant;

use selvedge_model::policy::Stamp;
use serde::{Deserialize, Serialize};

use super::end::{End, Side};
use super::link::Leg;
use super::shares::ShareKey;
use super::{Event, Node, StreamKey};
use crate::Reason;
use crate::limits::{MAX_FORGOTTEN, MAX_OPENERS, MAX_STREAMS};
use crate::wire::{Frame, Instance, Intent, Open};

pub(super) type StreamId = (Instance, u64);

#[derive(Debug)]
pub(super) struct Acceptor {
    pub id: StreamId,
    pub stamp: Stamp,
    /// This router was the first interior, and so is the one that judges the opener.
    pub stamped_here: bool,
    pub epoch: u64,
}

#[derive(Debug, Default)]
pub(super) struct Arrivals {
    pub streams: BTreeMap<StreamId, usize>,
    marks: BTreeMap<Instance, Marks>,
    oldest_first: VecDeque<Instance>,
    /// Streams that reached a backend and are gone, whose openers may not know that they did.
    /// The latest are named singly, so that one reset does not doom its opener's other streams.
    forgotten: BTreeSet<StreamId>,
    forgotten_in_order: VecDeque<StreamId>,
}

/// Two counters per opener stand in for a record of each past stream, and need no timer.
#[derive(Clone, Copy, Debug, Default)]
struct Marks {
    /// The opener was told that this stream never came, and may have sent it elsewhere. So no open
    /// up to here is dialled, however late it turns up.
    disowned: u64,
    /// The highest forgotten stream that is no longer named singly. No stream up to here is said
    /// never to have come.
    forgotten: u64,
}

/// What a snapshot keeps of [`Arrivals`], oldest first.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct ArrivalsRecord {
    /// Each opener, with its disowned and forgotten marks.
    marks: Vec<(Instance, u64, u64)>,
    forgotten: Vec<StreamId>,
}

impl From<ArrivalsRecord> for Arrivals {
    fn from(record: ArrivalsRecord) -> Self {
        let mut arrivals = Self::default();
        for (opener, disowned, forgotten) in record.marks {
            *arrivals.marks_mut(&opener) = Marks { disowned, forgotten };
        }
        record.forgotten.iter().for_each(|id| arrivals.forget(id));
        arrivals
    }
}

impl Arrivals {
    pub fn record(&self) -> ArrivalsRecord {
        let marks = self.oldest_first.iter().filter_map(|opener| {
            self.marks.get(opener).map(|marks| (opener.clone(), marks.disowned, marks.forgotten))
        });
        ArrivalsRecord { marks: marks.collect(), forgotten: self.forgotten_in_order.clone().into() }
    }

    fn forget(&mut self, id: &StreamId) {
        if self.forgotten.insert(id.clone()) {
            self.forgotten_in_order.push_back(id.clone());
        }
        if self.forgotten.len() > MAX_FORGOTTEN
            && let Some(oldest) = self.forgotten_in_order.pop_front()
        {
            self.forgotten.remove(&oldest);
            let marks = self.marks_mut(&oldest.0);
            marks.forgotten = marks.forgotten.max(oldest.1);
        }
    }

    /// Answers a resume of a stream that is not here, and bars its open from now on.
    fn disown(&mut self, id: &StreamId) -> Reason {
        let named = self.forgotten.contains(id);
        let marks = self.marks_mut(&id.0);
        marks.disowned = marks.disowned.max(id.1);
        if named || id.1 <= marks.forgotten { Reason::Forgotten } else { Reason::NeverOpened }
    }

    fn marks_mut(&mut self, opener: &Instance) -> &mut Marks {
        if !self.marks.contains_key(opener) {
            self.oldest_first.push_back(opener.clone());
            if self.oldest_first.len() > MAX_OPENERS
                && let Some(oldest) = self.oldest_first.pop_front()
            {
                self.marks.remove(&oldest);
            }
        }
        self.marks.entry(opener.clone()).or_default()
    }
}

impl Node {
    /// The backend has accepted an [`Event::Incoming`] stream.
    pub fn accept(&mut self, key: StreamKey) {
        if self.ends[key.0].outcome.is_none() {
            self.ends[key.0].accepted = true;
            self.send_accept(key.0);
        }
    }

    /// No backend took an [`Event::Incoming`] stream, so its opener may try another node. This
    /// releases the stream.
    pub fn refuse(&mut self, key: StreamKey, reason: Reason, now: Instant) {
        debug_assert!(!self.ends[key.0].accepted);
        self.release_with(key.0, Some(reason), now);
    }

    /// Handles an open addressed to this node. An error is the refusal to send.
    pub(super) fn arrive(
        &mut self,
        leg: Leg,
        open: Open,
        stamped_here: bool,
        share: Option<ShareKey>,
        now: Instant,
    ) -> Result<(), Reason> {
        let id = (open.opener, open.counter);
        if open.server != self.me {
            return Err(if open.intent == Intent::Dial {
                Reason::Stale
            } else {
                Reason::Restarted
            });
        }
        if open.intent == Intent::Abandon {
            self.abandon_streams_of(&id.0, now);
            return Ok(());
        }
        self.may_take(&open.address, &open.stamp).map_err(Reason::Denied)?;
        let known = self.arrivals.streams.get(&id).copied();
        match (open.intent, known) {
            (Intent::Resume { epoch, received }, Some(key)) => {
                let end = &mut self.ends[key];
                match &mut end.side {
                    Side::Acceptor(held) if epoch > held.epoch && end.address == open.address => {
                        *held = Acceptor { id, stamp: open.stamp, stamped_here, epoch };
                    }
                    _ => return Err(Reason::Stale),
                }
                self.reattach(key, leg, share, received, now);
            }
            (Intent::Resume { .. }, None) => return Err(self.arrivals.disown(&id)),
            (_, Some(_)) => return Err(Reason::Reset),
            (_, None) => {
                if self.arrivals.marks.get(&id.0).is_some_and(|marks| id.1 <= marks.disowned) {
                    return Err(Reason::Stale);
                } else if !self.settings.serves.contains(&open.address) {
                    return Err(Reason::NoConnector);
                } else if self.ends.len() >= MAX_STREAMS {
                    return Err(Reason::Busy);
                }
                let acceptor =
                    Acceptor { id: id.clone(), stamp: open.stamp, stamped_here, epoch: 0 };
                let key = self.ends.insert(End::new(
                    open.address.clone(),
                    Side::Acceptor(acceptor),
                    open.caller,
                ));
                self.arrivals.streams.insert(id, key);
                self.events.push_back(Event::Incoming(StreamKey(key), open.address));
                self.attach(key, leg, share, false, now);
            }
        }
        Ok(())
    }

    pub(super) fn note_forgotten(&mut self, key: usize) {
        let end = &self.ends[key];
        // An opener that has acknowledged anything knows that it was accepted.
        if let Side::Acceptor(acceptor) = &end.side
            && end.accepted
            && !end.outbound.was_acknowledged()
        {
            self.arrivals.forget(&acceptor.id);
        }
    }

    pub(super) fn abandon_streams_of(&mut self, opener: &Instance, now: Instant) {
        let range = (opener.clone(), 0)..=(opener.clone(), u64::MAX);
        let keys: Vec<usize> = self.arrivals.streams.range(range).map(|(_, key)| *key).collect();
        keys.into_iter().for_each(|key| self.give_up(key, Reason::Restarted, now));
    }

    fn reattach(
        &mut self,
        key: usize,
        leg: Leg,
        share: Option<ShareKey>,
        received: u64,
        now: Instant,
    ) {
        self.detach(key, Reason::Broken, now);
        self.attach(key, leg, share, true, now);
        self.path_found(key);
        if self.ends[key].accepted {
            self.send_accept(key);
        }
        self.acknowledged(key, received, now);
    }

    fn send_accept(&mut self, key: usize) {
        let Some(leg) = self.ends[key].leg else { return };
        let received = self.ends[key].inbound.report();
        self.send_control(leg.link, &Frame::Accept { channel: leg.channel, received });
    }
}
