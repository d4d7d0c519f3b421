use std::net::{IpAddr, SocketAddr};

use bytes::{Buf, TryGetError};
use selvedge_model::ids::{Address, NodeId};
use selvedge_model::kinds::Protocol;
use selvedge_model::policy::{Denial, MAX_GRANTS_IN_USE, Pass, Role, Stamp};

use super::{
    AMQP_SPACE, DENIALS, FIRST_DENIAL_CODE, Frame, HEADER, Hello, Instance, Intent, Open, Page,
    REASONS, TCP_SPACE, Target, kind,
};
use crate::limits::{
    MAX_FEATURES, MAX_FRAME, MAX_HOPS, MAX_NAMESPACE, MAX_NODE_ID, MAX_OPEN_TAIL, MAX_PAGE_ENTRIES,
    MAX_PAGE_FRAME, MAX_TARGETS,
};
use crate::{Caller, ClientAddresses, Reason};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("frame kind {0} is unknown")]
    UnknownKind(u8),
    #[error("a body of {0} bytes is over the limit")]
    TooLong(usize),
    #[error("a list of {0} entries is over the limit")]
    TooMany(usize),
    #[error("its body ends early")]
    Truncated,
    #[error("its {0} is not valid")]
    Invalid(&'static str),
}

impl From<TryGetError> for Malformed {
    fn from(_: TryGetError) -> Self {
        Self::Truncated
    }
}

#[derive(Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "a box would cost each frame an allocation")]
pub enum Piece<'a> {
    /// Some or all of a data frame's payload, borrowed from the input.
    Data {
        channel: u32,
        bytes: &'a [u8],
    },
    Frame(Frame),
}

/// Turns bytes, cut anywhere, into frames. It keeps at most one unfinished frame, and never data.
#[derive(Debug, Default)]
pub struct Decoder {
    header: Option<Header>,
    partial: Vec<u8>,
    pages_allowed: bool,
}

#[derive(Clone, Copy, Debug)]
struct Header {
    kind: u8,
    length: usize,
    channel: u32,
}

impl Decoder {
    /// Raises the length limit for link-state pages, once the peer is known to be an interior.
    pub fn allow_pages(&mut self) {
        self.pages_allowed = true;
    }

    /// Takes the next piece off `input`. `None` means that all of it has been used.
    pub fn next<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Piece<'a>>, Malformed> {
        loop {
            let header = match self.header {
                Some(header) => header,
                None => {
                    let pages_allowed = self.pages_allowed;
                    let Some(header) =
                        self.gather(input, HEADER, |bytes| header(bytes, pages_allowed))?
                    else {
                        return Ok(None);
                    };
                    *self.header.insert(header)
                }
            };
            if header.kind != kind::DATA && header.kind < kind::OPTIONAL {
                let frame = self.gather(input, header.length, |body| frame(header, body))?;
                self.header = self.header.filter(|_| frame.is_none());
                return Ok(frame.map(Piece::Frame));
            }
            let bytes;
            (bytes, *input) = input.split_at(header.length.min(input.len()));
            let length = header.length - bytes.len();
            self.header = (length > 0).then_some(Header { length, ..header });
            if header.kind == kind::DATA && !bytes.is_empty() {
                return Ok(Some(Piece::Data { channel: header.channel, bytes }));
            }
            if input.is_empty() {
                return Ok(None);
            }
        }
    }

    /// Parses the next `length` bytes once they are all there, in place if they came together.
    fn gather<T>(
        &mut self,
        input: &mut &[u8],
        length: usize,
        parse: impl FnOnce(&[u8]) -> Result<T, Malformed>,
    ) -> Result<Option<T>, Malformed> {
        let bytes;
        (bytes, *input) = input.split_at((length - self.partial.len()).min(input.len()));
        if bytes.len() == length {
            return parse(bytes).map(Some);
        }
        self.partial.extend_from_slice(bytes);
        if self.partial.len() < length {
            return Ok(None);
        }
        parse(&std::mem::take(&mut self.partial)).map(Some)
    }
}

fn header(mut bytes: &[u8], pages_allowed: bool) -> Result<Header, Malformed> {
    let header = Header {
        kind: bytes.try_get_u8()?,
        length: bytes.try_get_uint(3)? as usize,
        channel: bytes.try_get_u32()?,
    };
    if !matches!(header.kind, kind::HELLO..=kind::PAGE | kind::OPEN..=kind::ENTER | kind::OPTIONAL..)
    {
        return Err(Malformed::UnknownKind(header.kind));
    }
    let limit = if header.kind == kind::PAGE && pages_allowed { MAX_PAGE_FRAME } else { MAX_FRAME };
    if header.length > limit { Err(Malformed::TooLong(header.length)) } else { Ok(header) }
}

/// Bytes after the known fields are ignored, so that a later release can add fields.
fn frame(Header { kind, channel, .. }: Header, mut body: &[u8]) -> Result<Frame, Malformed> {
    let body = &mut body;
    Ok(match kind {
        kind::HELLO => Frame::Hello(hello(body)?),
        kind::GOODBYE => Frame::Goodbye(text(body)?.to_owned()),
        kind::PING => Frame::Ping(body.try_get_u64()?),
        kind::PONG => Frame::Pong(body.try_get_u64()?),
        kind::OFFER => Frame::Offer(address(body)?, flag(body)?),
        kind::WANT => Frame::Want(address(body)?, flag(body)?),
        kind::ROUTE => {
            let (address, code, targets) =
                (address(body)?, body.try_get_u8()?, list(body, MAX_TARGETS, target)?);
            Frame::Route(address, denial(code).map_or(Ok(targets), Err))
        }
        kind::PAGE => Frame::Page(page(body)?),
        kind::OPEN => Frame::Open { channel, open: open(body)? },
        kind::ACCEPT => Frame::Accept { channel, received: body.try_get_u64()? },
        kind::FINISH => Frame::Finish { channel },
        kind::CREDIT => Frame::Credit { channel, bytes: body.try_get_u32()? },
        kind::RELEASE => Frame::Release { channel, bytes: body.try_get_u32()? },
        kind::ACK => Frame::Ack { channel, received: body.try_get_u64()? },
        kind::CLOSE => Frame::Close { channel, reason: reason(body.try_get_u8()?) },
        kind::LEAVE => Frame::Leave { channel },
        kind::LEFT => Frame::Left { channel, ticket: body.try_get_u64()? },
        kind::ENTER => Frame::Enter { channel, ticket: body.try_get_u64()? },
        unknown => return Err(Malformed::UnknownKind(unknown)),
    })
}

fn hello(body: &mut &[u8]) -> Result<Hello, Malformed> {
    Ok(Hello {
        version: body.try_get_u16()?,
        features: list(body, MAX_FEATURES, |body| text(body).map(str::to_owned))?,
        sender: instance(body)?,
        role: if flag(body)? { Role::Interior } else { Role::Edge },
        connector: body.try_get_u16()?,
        cost: body.try_get_u16()?,
        max_age_millis: body.try_get_u32()?,
    })
}

fn open(body: &mut &[u8]) -> Result<Open, Malformed> {
    let mut open = Open {
        intent: match body.try_get_u8()? {
            0 => Intent::Dial,
            1 => Intent::Resume { epoch: body.try_get_u64()?, received: body.try_get_u64()? },
            2 => Intent::Abandon,
            _ => return Err(Malformed::Invalid("intent")),
        },
        opener: instance(body)?,
        counter: body.try_get_u64()?,
        address: address(body)?,
        server: instance(body)?,
        stamp: Stamp {
            tenant: Some(text(body)?).filter(|name| !name.is_empty()).map(Into::into),
            gateway: flag(body)?,
            person: None,
        },
        path: list(body, MAX_HOPS, node)?,
        caller: Caller::default(),
        tail: Vec::new(),
    };
    if !body.is_empty() && flag(body)? {
        let admin = flag(body)?;
        let grants = list(body, MAX_GRANTS_IN_USE, |body| text(body).map(str::to_owned))?;
        open.stamp.person = Some(Box::new(Pass { admin, grants }));
    }
    if !body.is_empty() {
        open.caller = caller(body)?;
    }
    Ok(Open { tail: tail(body, MAX_OPEN_TAIL)?, ..open })
}

fn caller(body: &mut &[u8]) -> Result<Caller, Malformed> {
    let protocol = if flag(body)? { Protocol::Udp } else { Protocol::Tcp };
    let mut addresses = None;
    if flag(body)? {
        let (source, destination) = (socket_address(body)?, socket_address(body)?);
        addresses = Some(ClientAddresses { source, destination });
    }
    Ok(Caller { protocol, addresses })
}

fn socket_address(body: &mut &[u8]) -> Result<SocketAddr, Malformed> {
    let ip = match flag(body)? {
        true => IpAddr::V6(body.try_get_u128()?.into()),
        false => IpAddr::V4(body.try_get_u32()?.into()),
    };
    Ok(SocketAddr::new(ip, body.try_get_u16()?))
}

fn page(body: &mut &[u8]) -> Result<Page, Malformed> {
    Ok(Page {
        author: instance(body)?,
        number: body.try_get_u8()?,
        sequence: body.try_get_u64()?,
        neighbours: list(body, MAX_PAGE_ENTRIES, |body| Ok((node(body)?, body.try_get_u32()?)))?,
        offers: list(body, MAX_PAGE_ENTRIES, |body| Ok((address(body)?, target(body)?)))?,
        tail: tail(body, MAX_PAGE_FRAME)?,
    })
}

fn tail(body: &[u8], limit: usize) -> Result<Vec<u8>, Malformed> {
    if body.len() > limit { Err(Malformed::TooLong(body.len())) } else { Ok(body.to_vec()) }
}

fn target(body: &mut &[u8]) -> Result<Target, Malformed> {
    Ok(Target { server: instance(body)?, cost: body.try_get_u32()? })
}

fn instance(body: &mut &[u8]) -> Result<Instance, Malformed> {
    Ok(Instance { node: node(body)?, boot: body.try_get_u64()? })
}

fn node(body: &mut &[u8]) -> Result<NodeId, Malformed> {
    let id = text(body)?;
    let valid = (1..=MAX_NODE_ID).contains(&id.len()) && !id.contains(char::is_control);
    if valid { Ok(id.into()) } else { Err(Malformed::Invalid("node id")) }
}

fn address(body: &mut &[u8]) -> Result<Address, Malformed> {
    let address = match body.try_get_u8()? {
        TCP_SPACE => Some(Address::from(text(body)?)).filter(|address| !address.is_amqp()),
        AMQP_SPACE => {
            let parts @ (namespace, name) = (text(body)?, text(body)?);
            Some(Address::amqp(namespace, name))
                .filter(|it| namespace.len() <= MAX_NAMESPACE && it.amqp_parts() == Some(parts))
        }
        _ => None,
    };
    address.ok_or(Malformed::Invalid("address space"))
}

/// A reason from a later release ends the stream as a plain reset would.
pub(crate) fn reason(code: u8) -> Reason {
    denial(code)
        .map(Reason::Denied)
        .or(REASONS.get(usize::from(code)).copied())
        .unwrap_or(Reason::Reset)
}

fn denial(code: u8) -> Option<Denial> {
    DENIALS.get(usize::from(code.checked_sub(FIRST_DENIAL_CODE)?)).copied()
}

fn flag(body: &mut &[u8]) -> Result<bool, Malformed> {
    Ok(body.try_get_u8()? != 0)
}

fn text<'a>(body: &mut &'a [u8]) -> Result<&'a str, Malformed> {
    let length = usize::from(body.try_get_u8()?);
    let bytes = body.split_off(..length).ok_or(Malformed::Truncated)?;
    str::from_utf8(bytes).map_err(|_| Malformed::Invalid("text"))
}

fn list<T>(
    body: &mut &[u8],
    limit: usize,
    item: impl Fn(&mut &[u8]) -> Result<T, Malformed>,
) -> Result<Vec<T>, Malformed> {
    let count = usize::from(body.try_get_u16()?);
    if count > limit {
        return Err(Malformed::TooMany(count));
    }
    (0..count).map(|_| item(body)).collect()
}
