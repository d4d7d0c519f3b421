use std::net::{IpAddr, SocketAddr};

use bytes::BufMut;
use selvedge_model::ids::Address;
use selvedge_model::policy::Role;

use super::{
    AMQP_SPACE, DENIALS, FIRST_DENIAL_CODE, Frame, HEADER, Hello, Instance, Intent, Open, Page,
    REASONS, TCP_SPACE, Target, kind,
};
use crate::limits::MAX_TEXT;
use crate::{Caller, Reason};

impl Frame {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.put_bytes(0, HEADER);
        let (kind, channel) = self.encode_body(out);
        let header = header(kind, out.len() - start - HEADER, channel);
        out[start..start + HEADER].copy_from_slice(&header);
    }

    fn encode_body(&self, out: &mut Vec<u8>) -> (u8, u32) {
        match self {
            Self::Hello(hello) => put_hello(out, hello),
            Self::Goodbye(text) => put_text(out, text),
            Self::Ping(number) | Self::Pong(number) => out.put_u64(*number),
            Self::Offer(address, on) | Self::Want(address, on) => {
                put_address(out, address);
                out.put_u8(u8::from(*on));
            }
            Self::Route(address, answer) => {
                put_address(out, address);
                out.put_u8(answer.as_ref().err().map_or(0, |denial| code(Reason::Denied(*denial))));
                put_list(out, answer.as_deref().unwrap_or_default(), put_target);
            }
            Self::Page(page) => put_page(out, page),
            Self::Open { open, .. } => put_open(out, open),
            Self::Accept { received, .. } | Self::Ack { received, .. } => out.put_u64(*received),
            Self::Finish { .. } | Self::Leave { .. } => {}
            Self::Left { ticket, .. } | Self::Enter { ticket, .. } => out.put_u64(*ticket),
            Self::Credit { bytes, .. } | Self::Release { bytes, .. } => out.put_u32(*bytes),
            Self::Close { reason, .. } => out.put_u8(code(*reason)),
        }
        match *self {
            Self::Hello(_) => (kind::HELLO, 0),
            Self::Goodbye(_) => (kind::GOODBYE, 0),
            Self::Ping(_) => (kind::PING, 0),
            Self::Pong(_) => (kind::PONG, 0),
            Self::Offer(..) => (kind::OFFER, 0),
            Self::Want(..) => (kind::WANT, 0),
            Self::Route(..) => (kind::ROUTE, 0),
            Self::Page(_) => (kind::PAGE, 0),
            Self::Open { channel, .. } => (kind::OPEN, channel),
            Self::Accept { channel, .. } => (kind::ACCEPT, channel),
            Self::Finish { channel } => (kind::FINISH, channel),
            Self::Credit { channel, .. } => (kind::CREDIT, channel),
            Self::Release { channel, .. } => (kind::RELEASE, channel),
            Self::Ack { channel, .. } => (kind::ACK, channel),
            Self::Close { channel, .. } => (kind::CLOSE, channel),
            Self::Leave { channel } => (kind::LEAVE, channel),
            Self::Left { channel, .. } => (kind::LEFT, channel),
            Self::Enter { channel, .. } => (kind::ENTER, channel),
        }
    }
}

pub(crate) fn data_header(channel: u32, length: usize, out: &mut Vec<u8>) {
    out.extend_from_slice(&header(kind::DATA, length, channel));
}

/// Puts whole frames of our own on another channel.
pub(crate) fn readdress(mut frames: &mut [u8], channel: u32) {
    while let [_, a, b, c, rest @ ..] = frames {
        rest[..4].copy_from_slice(&channel.to_be_bytes());
        frames = &mut rest[4 + u32::from_be_bytes([0, *a, *b, *c]) as usize..];
    }
}

fn header(kind: u8, length: usize, channel: u32) -> [u8; HEADER] {
    (u64::from(kind) << 56 | (length as u64) << 32 | u64::from(channel)).to_be_bytes()
}

pub(crate) fn code(reason: Reason) -> u8 {
    let position = match reason {
        Reason::Denied(denial) => DENIALS
            .iter()
            .position(|known| *known == denial)
            .map(|at| at + usize::from(FIRST_DENIAL_CODE)),
        other => REASONS.iter().position(|known| *known == other),
    };
    position.map_or_else(|| code(Reason::Reset), |at| at as u8)
}

fn put_hello(out: &mut Vec<u8>, hello: &Hello) {
    out.put_u16(hello.version);
    put_list(out, &hello.features, |out, feature| put_text(out, feature));
    put_instance(out, &hello.sender);
    out.put_u8(u8::from(hello.role == Role::Interior));
    out.put_u16(hello.connector);
    out.put_u16(hello.cost);
    out.put_u32(hello.max_age_millis);
}

fn put_open(out: &mut Vec<u8>, open: &Open) {
    match open.intent {
        Intent::Dial => out.put_u8(0),
        Intent::Resume { epoch, received } => {
            out.put_u8(1);
            out.put_u64(epoch);
            out.put_u64(received);
        }
        Intent::Abandon => out.put_u8(2),
    }
    put_instance(out, &open.opener);
    out.put_u64(open.counter);
    put_address(out, &open.address);
    put_instance(out, &open.server);
    put_text(out, open.stamp.tenant.as_ref().map_or("", |tenant| tenant.as_str()));
    out.put_u8(u8::from(open.stamp.gateway));
    put_list(out, &open.path, |out, node| put_text(out, node.as_str()));
    // An optional part is written if it, or a later one, says anything.
    let has_caller = open.caller != Caller::default() || !open.tail.is_empty();
    match &open.stamp.person {
        Some(pass) => {
            out.put_u8(1);
            out.put_u8(u8::from(pass.admin));
            put_list(out, &pass.grants, |out, name| put_text(out, name));
        }
        None if !has_caller => {}
        None => out.put_u8(0),
    }
    if has_caller {
        out.put_u8(u8::from(!open.caller.protocol.is_tcp()));
        out.put_u8(u8::from(open.caller.addresses.is_some()));
        let addresses = open.caller.addresses.iter().flat_map(|it| [it.source, it.destination]);
        addresses.for_each(|address| put_socket_address(out, address));
    }
    out.put_slice(&open.tail);
}

fn put_socket_address(out: &mut Vec<u8>, address: SocketAddr) {
    out.put_u8(u8::from(address.is_ipv6()));
    match address.ip() {
        IpAddr::V4(ip) => out.put_u32(ip.to_bits()),
        IpAddr::V6(ip) => out.put_u128(ip.to_bits()),
    }
    out.put_u16(address.port());
}

fn put_page(out: &mut Vec<u8>, page: &Page) {
    put_instance(out, &page.author);
    out.put_u8(page.number);
    out.put_u64(page.sequence);
    put_list(out, &page.neighbours, |out, (node, cost)| {
        put_text(out, node.as_str());
        out.put_u32(*cost);
    });
    put_list(out, &page.offers, |out, (address, target)| {
        put_address(out, address);
        put_target(out, target);
    });
    out.put_slice(&page.tail);
}

fn put_target(out: &mut Vec<u8>, target: &Target) {
    put_instance(out, &target.server);
    out.put_u32(target.cost);
}

fn put_instance(out: &mut Vec<u8>, instance: &Instance) {
    put_text(out, instance.node.as_str());
    out.put_u64(instance.boot);
}

fn put_address(out: &mut Vec<u8>, address: &Address) {
    match address.amqp_parts() {
        Some((namespace, name)) => {
            out.put_u8(AMQP_SPACE);
            put_text(out, namespace);
            put_text(out, name);
        }
        None => {
            out.put_u8(TCP_SPACE);
            put_text(out, address.as_str());
        }
    }
}

fn put_list<T>(out: &mut Vec<u8>, items: &[T], put: impl Fn(&mut Vec<u8>, &T)) {
    out.put_u16(items.len() as u16);
    items.iter().for_each(|item| put(out, item));
}

/// Ids and addresses are checked where they enter, so only a goodbye's text can be cut short.
fn put_text(out: &mut Vec<u8>, text: &str) {
    let length = text.floor_char_boundary(MAX_TEXT);
    out.put_u8(length as u8);
    out.put_slice(&text.as_bytes()[..length]);
}
