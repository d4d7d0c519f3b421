//! Clients and trunks, as places that a message can go to, and the list of those that need the driver.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::clients::Client;
use super::trunks::{Side, Trunk};
use super::{Action, ClientId, TrunkId};
use crate::engine::{Ending, LinkId, Ticket};

/// One link of one client.
pub(super) type ClientLink = (ClientId, LinkId);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outlet {
    Receiver(ClientLink),
    Trunk(TrunkId),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Readiness {
    pub can_begin: bool,
    pub can_continue: bool,
    /// What it has been given and is not done with.
    pub load: usize,
}

#[derive(Debug, Default)]
pub(super) struct Peers {
    pub clients: HashMap<ClientId, Box<Client>>,
    pub trunks: HashMap<TrunkId, Box<Trunk>>,
    /// Clients whose connections may have events.
    pub stirred: VecDeque<ClientId>,
    pub actions: VecDeque<Action>,
}

impl Peers {
    /// For any change to a client: it is then looked at, and shown to the driver.
    pub fn client(&mut self, id: ClientId) -> Option<&mut Client> {
        let client = self.clients.get_mut(&id)?;
        if !std::mem::replace(&mut client.stirred, true) {
            self.stirred.push_back(id);
        }
        Some(client)
    }

    /// For any change to a trunk: it is then shown to the driver.
    pub fn trunk(&mut self, id: TrunkId) -> Option<&mut Trunk> {
        let trunk = self.trunks.get_mut(&id)?;
        if !std::mem::replace(&mut trunk.listed, true) {
            self.actions.push_back(Action::Trunk(id));
        }
        Some(trunk)
    }

    pub fn next_action(&mut self) -> Option<Action> {
        let action = self.actions.pop_front()?;
        match &action {
            Action::Client(id) if let Some(client) = self.clients.get_mut(id) => {
                client.listed = false;
            }
            Action::Trunk(id) if let Some(trunk) = self.trunks.get_mut(id) => trunk.listed = false,
            _ => {}
        }
        Some(action)
    }

    /// `None` for an outlet that is gone, or that will take nothing more.
    pub fn readiness(&self, outlet: Outlet) -> Option<Readiness> {
        match outlet {
            Outlet::Receiver((client, link)) => {
                let receiver = self.clients.get(&client)?.connection.receiver(link)?;
                Some(Readiness {
                    can_begin: receiver.can_begin,
                    can_continue: receiver.can_continue,
                    load: receiver.unsettled,
                })
            }
            Outlet::Trunk(id) => self.trunks.get(&id)?.readiness(),
        }
    }

    /// Whether the outlet's latest message has reached a receiver.
    pub fn has_receiver_begun(&self, outlet: Outlet) -> bool {
        let Outlet::Trunk(id) = outlet else { return true };
        match self.trunks.get(&id).map(|trunk| &trunk.side) {
            Some(Side::Sending(sending)) => sending.taken >= sending.sent,
            _ => true,
        }
    }

    pub fn begin(
        &mut self,
        outlet: Outlet,
        format: u32,
        ticket: Option<Ticket>,
        bytes: &[u8],
        ending: Ending,
    ) {
        match outlet {
            Outlet::Receiver((id, link)) if let Some(client) = self.client(id) => {
                client.connection.begin(link, format, ticket);
                client.connection.write(link, bytes, ending);
            }
            Outlet::Trunk(id) if let Some(trunk) = self.trunk(id) => {
                trunk.begin(format, ticket, bytes, ending);
            }
            _ => {}
        }
    }

    pub fn write(&mut self, outlet: Outlet, bytes: &[u8], ending: Ending) {
        match outlet {
            Outlet::Receiver((id, link)) if let Some(client) = self.client(id) => {
                client.connection.write(link, bytes, ending);
            }
            Outlet::Trunk(id) if let Some(trunk) = self.trunk(id) => trunk.write(bytes, ending),
            _ => {}
        }
    }
}
