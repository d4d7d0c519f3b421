//! Protocol headers, SASL, and the open frames.

use std::time::Duration;

use bytes::{Buf, BufMut};

use super::{Connection, Phase};
use crate::Fault;
use crate::codec::{
    AMQP_HEADER, Field, Open, SASL_HEADER, SaslInit, SaslMechanisms, SaslOutcome, Symbol, Value,
};
use crate::fault::{FRAMING_ERROR, INVALID_FIELD};
use crate::limits::{IDLE_TIMEOUT, MAX_FRAME, MAX_SESSIONS, MIN_FRAME, MIN_PEER_IDLE_TIMEOUT};

/// How a listener's clients authenticate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    /// SASL ANONYMOUS, or no SASL at all.
    Anonymous,
    /// SASL EXTERNAL: TLS has already established who the client is.
    External,
}

impl Mechanism {
    fn name(self) -> &'static str {
        match self {
            Self::Anonymous => "ANONYMOUS",
            Self::External => "EXTERNAL",
        }
    }
}

impl Connection {
    /// A header that will not do is answered with the one that would, as the standard asks.
    pub(super) fn read_header(&mut self, authenticated: bool) -> Result<bool, Fault> {
        let Some(header) = self.input.first_chunk().copied() else { return Ok(false) };
        self.input.advance(header.len());
        if header == *AMQP_HEADER && (authenticated || self.mechanism == Mechanism::Anonymous) {
            self.output.tail().put_slice(AMQP_HEADER);
            self.phase = Phase::Opening;
            return Ok(true);
        }
        self.output.tail().put_slice(if authenticated { AMQP_HEADER } else { SASL_HEADER });
        if header == *AMQP_HEADER {
            return Err(Fault::unauthorized("this port needs SASL EXTERNAL; enable SASL"));
        } else if header != *SASL_HEADER || authenticated {
            return Err(Fault::new(FRAMING_ERROR, "the client does not speak AMQP 1.0"));
        }
        let offered = Symbol::array(&[self.mechanism.name()]);
        self.send(0, SaslMechanisms { mechanisms: Some(Value::already_checked(&offered)) });
        self.phase = Phase::Sasl;
        Ok(true)
    }

    /// The initial response is not looked at: a client cannot ask to be somebody else.
    pub(super) fn on_sasl_init(&mut self, init: &SaslInit<'_>) -> Result<(), Fault> {
        let offered = self.mechanism.name();
        let refused = init.mechanism.0 != offered;
        self.send(0, SaslOutcome { code: refused.into(), additional_data: None });
        if refused {
            return Err(Fault::unauthorized(format!("this port takes only SASL {offered}")));
        }
        self.phase = Phase::Header { authenticated: true };
        Ok(())
    }

    pub(super) fn on_open(&mut self, open: &Open<'_>) -> Result<(), Fault> {
        if let Some(refusal) = self.fault.take() {
            return Err(refusal);
        }
        let max_frame = open.max_frame_size.map_or(usize::MAX, |size| size as usize);
        let idle = open.idle_time_out.filter(|millis| *millis > 0);
        let idle = idle.map(|millis| Duration::from_millis(millis.into()));
        if max_frame < MIN_FRAME {
            let rule = format!("max-frame-size must be {MIN_FRAME} or more");
            return Err(Fault::new(INVALID_FIELD, rule));
        } else if idle.is_some_and(|idle| idle < MIN_PEER_IDLE_TIMEOUT) {
            let rule = format!("idle-time-out must be {MIN_PEER_IDLE_TIMEOUT:?} or more");
            return Err(Fault::new(INVALID_FIELD, rule));
        }
        self.peer_max_frame = max_frame.min(MAX_FRAME);
        self.peer_channel_max = open.channel_max.unwrap_or(u16::MAX);
        self.heartbeat = idle.map(|idle| idle / 2);
        self.send_open();
        self.phase = Phase::Open;
        Ok(())
    }

    pub(super) fn send_open(&mut self) {
        let capabilities = Symbol::array(&["ANONYMOUS-RELAY"]);
        let mut properties = vec![0xc1, 0, 4];
        for (key, value) in [("product", "selvedge"), ("version", env!("CARGO_PKG_VERSION"))] {
            Symbol(key).write(&mut properties);
            value.write(&mut properties);
        }
        properties[1] = properties.len() as u8 - 2;
        let container = self.container.clone();
        let open = Open {
            container_id: container.as_str(),
            max_frame_size: Some(MAX_FRAME as u32),
            channel_max: Some(MAX_SESSIONS - 1),
            idle_time_out: Some(IDLE_TIMEOUT.as_millis() as u32 / 2),
            offered_capabilities: Some(Value::already_checked(&capabilities)),
            properties: Some(Value::already_checked(&properties)),
            ..Open::default()
        };
        self.send(0, open);
    }
}
