//! Sessions: their windows, and the flows and dispositions that are sent once for a whole batch.

use std::collections::BTreeMap;

use super::links::Direction;
use super::{Budget, Connection, LinkId, Ticket, room};
use crate::Fault;
use crate::codec::{Begin, Disposition, End, Flow};
use crate::fault::{FRAMING_ERROR, ILLEGAL_STATE};
use crate::limits::{MAX_FRAME, MAX_LINKS, MAX_SESSIONS, SESSION_BUDGET};
use crate::outcome::Outcome;

const OUTGOING_WINDOW: u32 = i32::MAX as u32;
/// The incoming window is reopened in steps of this many frames, until it runs low.
const WINDOW_STEP: u32 = (SESSION_BUDGET / MAX_FRAME / 4) as u32;

#[derive(Debug, Default)]
pub(super) struct Session {
    pub handles: BTreeMap<u32, LinkId>,
    pub peer_handle_max: u32,
    pub next_incoming: u32,
    /// Frames that the client may still send. Together with `held`, they fit the session's budget.
    pub window: u32,
    pub held: usize,
    pub next_outgoing: u32,
    pub peer_window: u32,
    pub next_delivery: u32,
    /// What the client's receivers have been given and have not settled, by delivery id.
    pub unsettled: BTreeMap<u32, (LinkId, Option<Ticket>)>,
    /// A run of the client's deliveries, first and last, that one disposition will settle.
    pub settling: Option<(u32, u32, Outcome)>,
    stale: bool,
}

impl Session {
    fn affordable_window(&self, budget: &Budget) -> u32 {
        (budget.allowance(self.held).saturating_sub(self.held) / MAX_FRAME) as u32
    }

    /// Every flow states the session's windows, and so reopens the incoming one.
    pub fn flow(&mut self, budget: &Budget) -> Flow<'static> {
        self.window = self.affordable_window(budget).max(self.window);
        Flow {
            next_incoming_id: Some(self.next_incoming),
            incoming_window: self.window,
            next_outgoing_id: self.next_outgoing,
            outgoing_window: OUTGOING_WINDOW,
            ..Flow::default()
        }
    }
}

impl Connection {
    pub(super) fn session(&mut self, channel: u16) -> Result<&mut Session, Fault> {
        let missing = || Fault::new(ILLEGAL_STATE, format!("channel {channel} has no session"));
        self.sessions.get_mut(&channel).ok_or_else(missing)
    }

    pub(super) fn on_begin(&mut self, channel: u16, begin: &Begin<'_>) -> Result<(), Fault> {
        if channel >= MAX_SESSIONS || channel > self.peer_channel_max {
            return Err(Fault::new(
                FRAMING_ERROR,
                format!("channel {channel} is past channel-max"),
            ));
        } else if begin.remote_channel.is_some() || self.sessions.contains_key(&channel) {
            return Err(Fault::new(ILLEGAL_STATE, "a begin that starts no new session"));
        }
        let mut session = Session {
            peer_handle_max: begin.handle_max.unwrap_or(u32::MAX),
            next_incoming: begin.next_outgoing_id,
            peer_window: begin.incoming_window,
            ..Session::default()
        };
        let answer = Begin {
            remote_channel: Some(channel),
            incoming_window: session.flow(&self.budget).incoming_window,
            outgoing_window: OUTGOING_WINDOW,
            handle_max: Some(MAX_LINKS as u32 - 1),
            ..Begin::default()
        };
        self.sessions.insert(channel, session);
        self.send(channel, answer);
        Ok(())
    }

    pub(super) fn on_end(&mut self, channel: u16) -> Result<(), Fault> {
        self.session(channel)?;
        self.send_settlements(channel);
        self.send(channel, End::default());
        self.drop_session(channel);
        Ok(())
    }

    pub(super) fn drop_session(&mut self, channel: u16) {
        let Some(session) = self.sessions.remove(&channel) else { return };
        session.handles.into_values().for_each(|link| self.drop_link(link));
        self.report_lost(session.unsettled.into_values());
    }

    pub(super) fn on_flow(&mut self, channel: u16, flow: &Flow<'_>) -> Result<(), Fault> {
        let session = self.session(channel)?;
        let start = flow.next_incoming_id.unwrap_or(0);
        let window = room(session.next_outgoing, start, flow.incoming_window);
        if std::mem::replace(&mut session.peer_window, window) == 0 && window > 0 {
            self.announce_room(Some(channel));
        }
        let Some(handle) = flow.handle else {
            if let Some(session) = self.sessions.get_mut(&channel).filter(|_| flow.echo) {
                let answer = session.flow(&self.budget);
                self.send(channel, answer);
            }
            return Ok(());
        };
        let id = self.attached(channel, handle)?;
        match self.links.get_mut(&id).map(|link| &mut link.direction) {
            Some(Direction::Incoming(incoming)) => incoming.on_flow(flow),
            Some(Direction::Outgoing(outgoing)) => {
                outgoing.on_flow(flow);
                self.events.push_back(super::Event::Room(id));
            }
            _ => return Ok(()),
        }
        if flow.echo {
            self.flow_due(id);
        }
        Ok(())
    }

    pub(super) fn session_changed(&mut self, channel: u16) {
        if let Some(session) = self.sessions.get_mut(&channel)
            && !std::mem::replace(&mut session.stale, true)
        {
            self.stale_sessions.push(channel);
        }
    }

    /// A shared budget has room again. Returns whether any session may have been waiting for that.
    pub fn reopen_windows(&mut self) -> bool {
        let shut = self.sessions.iter().filter(|(_, session)| session.window == 0);
        let channels: Vec<u16> = shut.map(|(channel, _)| *channel).collect();
        channels.iter().for_each(|channel| self.session_changed(*channel));
        !channels.is_empty()
    }

    pub(super) fn flush(&mut self) {
        while let Some(link) = self.stale_links.pop() {
            self.send_link_flow(link);
        }
        while let Some(channel) = self.stale_sessions.pop() {
            self.send_settlements(channel);
            let Some(session) = self.sessions.get_mut(&channel) else { continue };
            session.stale = false;
            let gain = session.affordable_window(&self.budget).saturating_sub(session.window);
            if gain >= WINDOW_STEP || gain > session.window {
                let flow = session.flow(&self.budget);
                self.send(channel, flow);
            }
        }
    }

    pub(super) fn send_settlements(&mut self, channel: u16) {
        let run = self.sessions.get_mut(&channel).and_then(|session| session.settling.take());
        let Some((first, last, outcome)) = run else { return };
        let (last, state) = ((last != first).then_some(last), outcome.state());
        let disposition =
            Disposition { is_receiver: true, first, last, settled: true, state, batchable: None };
        self.send(channel, disposition);
    }
}
