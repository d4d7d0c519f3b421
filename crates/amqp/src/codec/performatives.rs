//! The composite types of the standard's transport, messaging and security parts.

use super::field::{composite, put_composite};
use super::{Descriptor, Field, Malformed, Symbol, Value};

composite!(Open<'a> = 0x10 "open" {
    container_id: &'a str,
    hostname: Option<&'a str>,
    max_frame_size: Option<u32>,
    channel_max: Option<u16>,
    idle_time_out: Option<u32>,
    outgoing_locales: Option<Value<'a>>,
    incoming_locales: Option<Value<'a>>,
    offered_capabilities: Option<Value<'a>>,
    desired_capabilities: Option<Value<'a>>,
    properties: Option<Value<'a>>,
});

composite!(Begin<'a> = 0x11 "begin" {
    remote_channel: Option<u16>,
    next_outgoing_id: u32,
    incoming_window: u32,
    outgoing_window: u32,
    handle_max: Option<u32>,
    offered_capabilities: Option<Value<'a>>,
    desired_capabilities: Option<Value<'a>>,
    properties: Option<Value<'a>>,
});

composite!(
    /// Its target stays encoded, because a transaction coordinator may stand in that place.
    Attach<'a> = 0x12 "attach" {
    name: &'a str,
    handle: u32,
    is_receiver: bool,
    snd_settle_mode: Option<u8>,
    rcv_settle_mode: Option<u8>,
    source: Option<Source<'a>>,
    target: Option<Value<'a>>,
    unsettled: Option<Value<'a>>,
    incomplete_unsettled: bool,
    initial_delivery_count: Option<u32>,
    max_message_size: Option<u64>,
    offered_capabilities: Option<Value<'a>>,
    desired_capabilities: Option<Value<'a>>,
    properties: Option<Value<'a>>,
});

composite!(Flow<'a> = 0x13 "flow" {
    next_incoming_id: Option<u32>,
    incoming_window: u32,
    next_outgoing_id: u32,
    outgoing_window: u32,
    handle: Option<u32>,
    delivery_count: Option<u32>,
    link_credit: Option<u32>,
    available: Option<u32>,
    drain: bool,
    echo: bool,
    properties: Option<Value<'a>>,
});

composite!(Transfer<'a> = 0x14 "transfer" {
    handle: u32,
    delivery_id: Option<u32>,
    delivery_tag: Option<&'a [u8]>,
    message_format: Option<u32>,
    settled: Option<bool>,
    more: bool,
    rcv_settle_mode: Option<u8>,
    state: Option<Value<'a>>,
    resume: Option<bool>,
    aborted: Option<bool>,
    batchable: Option<bool>,
});

composite!(Disposition<'a> = 0x15 "disposition" {
    is_receiver: bool,
    first: u32,
    last: Option<u32>,
    settled: bool,
    state: Option<Value<'a>>,
    batchable: Option<bool>,
});

composite!(Detach<'a> = 0x16 "detach" {
    handle: u32,
    closed: bool,
    error: Option<ErrorReport<'a>>,
});

composite!(End<'a> = 0x17 "end" {
    error: Option<ErrorReport<'a>>,
});

composite!(Close<'a> = 0x18 "close" {
    error: Option<ErrorReport<'a>>,
});

composite!(ErrorReport<'a> = 0x1d "error" {
    condition: Symbol<'a>,
    description: Option<&'a str>,
    info: Option<Value<'a>>,
});

composite!(Rejected<'a> = 0x25 "rejected" {
    error: Option<ErrorReport<'a>>,
});

composite!(Source<'a> = 0x28 "source" {
    address: Option<&'a str>,
    durable: Option<u32>,
    expiry_policy: Option<Symbol<'a>>,
    timeout: Option<u32>,
    dynamic: bool,
    dynamic_node_properties: Option<Value<'a>>,
    distribution_mode: Option<Symbol<'a>>,
    filter: Option<Value<'a>>,
    default_outcome: Option<Value<'a>>,
    outcomes: Option<Value<'a>>,
    capabilities: Option<Value<'a>>,
});

composite!(Target<'a> = 0x29 "target" {
    address: Option<&'a str>,
    durable: Option<u32>,
    expiry_policy: Option<Symbol<'a>>,
    timeout: Option<u32>,
    dynamic: bool,
    dynamic_node_properties: Option<Value<'a>>,
    capabilities: Option<Value<'a>>,
});

composite!(SaslMechanisms<'a> = 0x40 "sasl-mechanisms" {
    mechanisms: Option<Value<'a>>,
});

composite!(SaslInit<'a> = 0x41 "sasl-init" {
    mechanism: Symbol<'a>,
    initial_response: Option<&'a [u8]>,
    hostname: Option<&'a str>,
});

composite!(SaslOutcome<'a> = 0x44 "sasl-outcome" {
    code: u8,
    additional_data: Option<&'a [u8]>,
});
