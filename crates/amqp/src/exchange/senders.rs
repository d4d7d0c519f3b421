//! Clients' senders: their credit, and the sorting of their messages into feeds.

use std::collections::BTreeMap;

use selvedge_model::ids::Address;

use super::addresses::resolve;
use super::feeds::{FeedId, Message, Source};
use super::peers::ClientLink;
use super::{ClientId, Exchange};
use crate::Fault;
use crate::codec::{Malformed, addressee};
use crate::engine::{Ending, Part};
use crate::fault::INVALID_FIELD;
use crate::limits::{FIRST_SIZE_GUESS, LINK_BUDGET, MAX_CREDIT, MAX_MESSAGE_HEAD, MAX_UNSETTLED};
use crate::outcome::Outcome;

#[derive(Debug, Default)]
pub(super) struct Sender {
    /// The feed of a link with a target address. The anonymous relay has one for each address.
    fixed: Option<FeedId>,
    pub relayed: BTreeMap<Address, FeedId>,
    arriving: Arriving,
    arrived_bytes: usize,
    typical_size: usize,
    /// Its messages that are still in the router, and those whose outcome it still waits for.
    pub queued: usize,
    pub unsettled: usize,
}

/// Where the rest of the present message goes.
#[derive(Debug, Default)]
enum Arriving {
    #[default]
    Nothing,
    /// Its `to` address has not come yet.
    Unaddressed(Message),
    Into(FeedId),
    Refused(Option<u64>, Fault),
}

impl Sender {
    pub fn is_idle(&self) -> bool {
        self.queued + self.unsettled == 0
    }
}

impl Exchange {
    pub(super) fn add_sender(
        &mut self,
        link: ClientLink,
        address: Option<Address>,
    ) -> Result<(), Fault> {
        let fixed = address.map(|it| self.add_feed(&it, Source::Link(link))).transpose()?;
        let sender = Sender { fixed, typical_size: FIRST_SIZE_GUESS, ..Sender::default() };
        self.peers.client(link.0).map(|client| client.senders.insert(link.1, sender));
        Ok(())
    }

    pub(super) fn remove_sender(&mut self, (id, link): ClientLink) {
        let sender = self.peers.client(id).and_then(|client| client.senders.remove(&link));
        let feeds = sender.into_iter().flat_map(|it| it.relayed.into_values().chain(it.fixed));
        feeds.for_each(|feed| self.orphan(feed));
    }

    pub(super) fn sender(&mut self, (id, link): ClientLink) -> Option<&mut Sender> {
        self.peers.client(id)?.senders.get_mut(&link)
    }

    pub(super) fn take_part(&mut self, link: ClientLink, part: Part) {
        let Some(sender) = self.sender(link) else { return };
        sender.arrived_bytes += part.bytes.len();
        if part.ending != Ending::More {
            let size = std::mem::take(&mut sender.arrived_bytes);
            sender.typical_size = size.max(sender.typical_size - sender.typical_size / 8);
        }
        let mut arriving = std::mem::take(&mut sender.arriving);
        if let Some(delivery) = part.begins {
            sender.queued += 1;
            sender.unsettled += usize::from(delivery.id.is_some());
            let message = Message::new(delivery.id.map(u64::from), delivery.format);
            arriving = match sender.fixed {
                Some(feed) => self.enqueue_for(feed, message),
                None => Arriving::Unaddressed(message),
            };
        }
        let arriving = match arriving {
            Arriving::Into(feed) => {
                self.extend_last(feed, &part.bytes, part.ending, part.pressed);
                Arriving::Into(feed)
            }
            Arriving::Unaddressed(mut message) => {
                message.extend(&part.bytes, part.ending, part.pressed);
                self.relay(link, message)
            }
            discarding => {
                self.release(link, part.bytes.len());
                discarding
            }
        };
        match (arriving, part.ending) {
            (arriving, Ending::More) => drop(self.sender(link).map(|it| it.arriving = arriving)),
            (Arriving::Refused(delivery, fault), ending) => {
                let outcome = (ending == Ending::Complete).then(|| Outcome::refusal(&fault));
                delivery.inspect(|delivery| self.settle_for(link, *delivery, outcome));
                self.message_left(link);
            }
            _ => {}
        }
    }

    pub(super) fn release(&mut self, (id, link): ClientLink, bytes: usize) {
        if let Some(client) = self.peers.client(id) {
            client.connection.release(link, bytes);
        }
    }

    pub(super) fn message_left(&mut self, link: ClientLink) {
        if let Some(sender) = self.sender(link) {
            sender.queued -= 1;
            self.top_up(link);
        }
    }

    /// An aborted delivery has no outcome.
    pub(super) fn settle_for(&mut self, link: ClientLink, delivery: u64, outcome: Option<Outcome>) {
        let Some(client) = self.peers.client(link.0) else { return };
        let Some(sender) = client.senders.get_mut(&link.1) else { return };
        sender.unsettled -= 1;
        if let Some(outcome) = outcome {
            client.connection.settle(link.1, delivery as u32, outcome);
        }
        if sender.unsettled + MAX_CREDIT >= MAX_UNSETTLED {
            self.top_up(link);
        }
    }

    pub(super) fn top_up_all(&mut self, id: ClientId) {
        let links = self.peers.clients.get(&id).into_iter().flat_map(|it| it.senders.keys());
        links.copied().collect::<Vec<_>>().into_iter().for_each(|link| self.top_up((id, link)));
    }

    /// Renews a sender's credit once half is used, or takes it back when no receiver is left.
    pub(super) fn top_up(&mut self, (id, link): ClientLink) {
        let Some(client) = self.peers.client(id) else { return };
        let Some(sender) = client.senders.get(&link) else { return };
        let has_receivers = |feed: FeedId| {
            let place = self.feeds.get(&feed).and_then(|feed| self.places.get(&feed.address));
            place.is_some_and(|place| place.has_receivers())
        };
        let credit = client.connection.credit(link);
        if self.retiring || !sender.fixed.is_none_or(has_receivers) {
            if credit > 0 {
                client.connection.set_credit(link, 0);
            }
            return;
        }
        let window = (LINK_BUDGET / sender.typical_size.max(1)).clamp(2, MAX_CREDIT);
        let allowed = window
            .saturating_sub(sender.queued)
            .min(MAX_UNSETTLED.saturating_sub(sender.unsettled));
        if allowed > credit && credit <= allowed / 2 {
            client.connection.set_credit(link, allowed);
        }
    }

    fn enqueue_for(&mut self, feed: FeedId, message: Message) -> Arriving {
        self.enqueue(feed, message);
        Arriving::Into(feed)
    }

    fn relay(&mut self, link: ClientLink, message: Message) -> Arriving {
        let head = &message.body[..message.body.len().min(MAX_MESSAGE_HEAD)];
        let more_may_help = message.ending == Ending::More && head.len() < MAX_MESSAGE_HEAD;
        let feed = match addressee(head) {
            Ok(Some(name)) => self.relay_feed(link, name),
            Err(Malformed::Truncated) if more_may_help => return Arriving::Unaddressed(message),
            _ => {
                let limit = MAX_MESSAGE_HEAD / 1024;
                let rule = format!(
                    "a message on a link without a target needs a `to` address in its first {limit} KiB"
                );
                Err(Fault::new(INVALID_FIELD, rule))
            }
        };
        match feed {
            Ok(feed) => self.enqueue_for(feed, message),
            Err(fault) => {
                self.release(link, message.body.len());
                Arriving::Refused(message.delivery, fault)
            }
        }
    }

    fn relay_feed(&mut self, link: ClientLink, name: &str) -> Result<FeedId, Fault> {
        let namespace = self.peers.clients.get(&link.0).map_or("", |it| it.namespace.as_str());
        let address = resolve(namespace, name)?;
        if let Some(feed) = self.sender(link).and_then(|sender| sender.relayed.get(&address)) {
            return Ok(*feed);
        }
        let feed = self.add_feed(&address, Source::Relay(link))?;
        self.sender(link).map(|sender| sender.relayed.insert(address, feed));
        Ok(feed)
    }
}
