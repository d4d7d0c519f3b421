//! An AMQP client with one link, cheap enough to leave the processors to the routers.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Result, bail, ensure};
use selvedge_amqp::codec::{
    AMQP_HEADER, Attach, Begin, Body, Disposition, Field, Flow, Frame, Open, Source, Target,
    Transfer, Value,
};
use selvedge_amqp::limits::MAX_FRAME;

const CREDIT: u32 = 1000;
const WINDOW: u32 = i32::MAX as u32;
const ACCEPTED: &[u8] = &[0x00, 0x53, 0x24, 0x45];

pub struct Client {
    socket: TcpStream,
    output: Vec<u8>,
    input: Vec<u8>,
    filled: usize,
    has_header: bool,
    /// Sent or received so far. Each is one frame.
    pub deliveries: u32,
    pub accepted: u32,
    /// The counts of deliveries at which the link's credit and the session's window end.
    limits: (u32, u32),
    /// The router's first transfer id, and the ids of the deliveries to accept next.
    first_transfer: u32,
    unsettled: Option<(u32, u32)>,
}

impl Client {
    pub fn attach(port: SocketAddr, address: &str, is_receiver: bool) -> Result<Self> {
        let socket = selvedge_testkit::connect(port)?;
        socket.set_nodelay(true)?;
        let mut client = Self {
            socket,
            output: AMQP_HEADER.to_vec(),
            input: vec![0; 256 * 1024],
            filled: 0,
            has_header: false,
            deliveries: 0,
            accepted: 0,
            limits: (0, 0),
            first_transfer: 0,
            unsettled: None,
        };
        let (from, to) = if is_receiver { (Some(address), None) } else { (None, Some(address)) };
        let mut target = Vec::new();
        Target { address: to, ..Target::default() }.write(&mut target);
        let max_frame_size = Some(MAX_FRAME as u32);
        client.say(Open { container_id: "selvedge-bench", max_frame_size, ..Open::default() });
        client.say(Begin { incoming_window: WINDOW, outgoing_window: WINDOW, ..Begin::default() });
        client.say(Attach {
            name: address,
            is_receiver,
            source: Some(Source { address: from, ..Source::default() }),
            target: Some(Value::take(&mut &target[..])?),
            initial_delivery_count: (!is_receiver).then_some(0),
            ..Attach::default()
        });
        Ok(client)
    }

    /// Shutting down its reading half stops a receiver.
    pub fn stopper(&self) -> Result<TcpStream> {
        Ok(self.socket.try_clone()?)
    }

    pub fn room(&self) -> u32 {
        self.limits.0.min(self.limits.1).saturating_sub(self.deliveries)
    }

    pub fn send(&mut self, payload: &[u8]) {
        let tag = self.deliveries.to_be_bytes();
        let transfer = Transfer {
            delivery_id: Some(self.deliveries),
            delivery_tag: Some(&tag),
            message_format: Some(0),
            ..Transfer::default()
        };
        Frame { payload, ..Frame::new(0, transfer) }.encode(&mut self.output);
        self.deliveries += 1;
    }

    /// Returns how many messages came.
    pub fn accept_until_stopped(&mut self) -> Result<u32> {
        loop {
            if let Some((first, last)) = self.unsettled.take() {
                let (last, state) = (Some(last), Some(Value::take(&mut &*ACCEPTED)?));
                let is_receiver = true;
                self.say(Disposition {
                    is_receiver,
                    first,
                    last,
                    settled: true,
                    state,
                    batchable: None,
                });
            }
            self.say(Flow {
                next_incoming_id: Some(self.first_transfer + self.deliveries),
                incoming_window: WINDOW,
                outgoing_window: WINDOW,
                handle: Some(0),
                delivery_count: Some(self.deliveries),
                link_credit: Some(CREDIT),
                ..Flow::default()
            });
            if !self.write_and_read()? {
                return Ok(self.deliveries);
            }
        }
    }

    /// Writes what there is to write, and waits to hear something.
    pub fn exchange(&mut self) -> Result<()> {
        ensure!(self.write_and_read()?, "the router closed the connection");
        Ok(())
    }

    fn write_and_read(&mut self) -> Result<bool> {
        self.socket.write_all(&self.output)?;
        self.output.clear();
        let mut input = std::mem::take(&mut self.input);
        let count = self.socket.read(&mut input[self.filled..])?;
        let (mut start, end) = (0, self.filled + count);
        if !self.has_header && end >= AMQP_HEADER.len() {
            ensure!(input.starts_with(AMQP_HEADER), "the router wants SASL");
            (start, self.has_header) = (AMQP_HEADER.len(), true);
        }
        while let Some(length) = Frame::length(&input[start..end])? {
            self.hear(Frame::decode(&input[start..start + length])?.body)?;
            start += length;
        }
        input.copy_within(start..end, 0);
        (self.input, self.filled) = (input, end - start);
        Ok(count > 0)
    }

    fn hear(&mut self, body: Body<'_>) -> Result<()> {
        match body {
            Body::Transfer(transfer) => {
                if let Some(id) = transfer.delivery_id {
                    self.unsettled.get_or_insert((id, id)).1 = id;
                }
                self.deliveries += u32::from(!transfer.more);
            }
            Body::Disposition(it) if it.settled => {
                let (outcome, _) = it.state.unwrap_or(Value::NULL).described()?;
                ensure!(outcome.is(0x24, "amqp:accepted:list"), "a message came back {outcome:?}");
                self.accepted += it.last.unwrap_or(it.first) - it.first + 1;
            }
            Body::Flow(flow) => {
                self.limits.1 =
                    flow.next_incoming_id.unwrap_or(0).saturating_add(flow.incoming_window);
                if let Some(credit) = flow.link_credit {
                    self.limits.0 = flow.delivery_count.unwrap_or(0) + credit;
                }
            }
            Body::Begin(begin) => {
                (self.first_transfer, self.limits.1) =
                    (begin.next_outgoing_id, begin.incoming_window);
            }
            Body::Detach(_) | Body::End(_) | Body::Close(_) => bail!("the router said {body:?}"),
            _ => {}
        }
        Ok(())
    }

    fn say<'a>(&mut self, body: impl Into<Body<'a>>) {
        Frame::new(0, body).encode(&mut self.output);
    }
}
