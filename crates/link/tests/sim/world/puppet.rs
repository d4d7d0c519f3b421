//! A peer whose frames a test makes by hand.

use selvedge_link::wire::{Decoder, Frame, Hello, Instance, Piece, VERSION};
use selvedge_link::{Certified, LinkError, LinkKey, LinkSetup, Node};
use selvedge_model::ids::NodeId;
use selvedge_model::policy::Role;

use super::router::Port;
use super::{World, key_of};

pub struct Puppet {
    /// Every frame but data that the router has sent it.
    pub heard: Vec<Frame>,
    /// The channel and the length of each piece of data.
    pub data: Vec<(u32, usize)>,
    pub reads: bool,
    pub closed: Option<LinkError>,
    router: usize,
    key: LinkKey,
    decoder: Decoder,
}

impl Puppet {
    pub fn instance(name: &str) -> Instance {
        Instance { node: name.into(), boot: 1 }
    }

    pub fn hello(name: &str, role: Role) -> Hello {
        Hello {
            version: VERSION,
            features: Vec::new(),
            sender: Self::instance(name),
            role,
            connector: 0,
            cost: 1,
            max_age_millis: 3000,
        }
    }
}

impl World {
    /// Connects to `router`'s port for `role` with the certificate of `name`, and says nothing.
    pub fn mute_puppet(&mut self, router: usize, name: &str, role: Role) -> usize {
        let (index, id) = (self.puppets.len(), NodeId::from(name));
        let certified = Certified::of_node(Some(id.clone()), key_of(&id));
        let key = self.plug(router, LinkSetup::Accepted(role), certified, Port::Puppet(index));
        let mut decoder = Decoder::default();
        decoder.allow_pages();
        self.puppets.push(Puppet {
            heard: Vec::new(),
            data: Vec::new(),
            reads: true,
            closed: None,
            router,
            key,
            decoder,
        });
        index
    }

    pub fn puppet(&mut self, router: usize, name: &str, role: Role) -> usize {
        let puppet = self.mute_puppet(router, name, role);
        self.say(puppet, [Frame::Hello(Puppet::hello(name, role))]);
        puppet
    }

    pub fn say(&mut self, puppet: usize, frames: impl IntoIterator<Item = Frame>) {
        let mut bytes = Vec::new();
        frames.into_iter().for_each(|frame| frame.encode(&mut bytes));
        self.say_bytes(puppet, &bytes);
    }

    pub fn say_bytes(&mut self, puppet: usize, bytes: &[u8]) {
        let now = self.now();
        let Puppet { router, key, closed: None, .. } = self.puppets[puppet] else { return };
        self.routers[router].node.as_mut().expect("it runs").receive(key, bytes, now);
        self.drive(router);
    }

    pub(super) fn write_to_puppet(&mut self, node: &mut Node, index: usize) -> bool {
        let (now, puppet) = (self.now(), &mut self.puppets[index]);
        while puppet.reads {
            let mut bytes = Vec::new();
            node.transmit(puppet.key, now, 256 * 1024, &mut bytes);
            if bytes.is_empty() {
                return true;
            }
            let mut rest = &bytes[..];
            while let Some(piece) = puppet.decoder.next(&mut rest).expect("valid frames") {
                match piece {
                    Piece::Frame(frame) => puppet.heard.push(frame),
                    Piece::Data { channel, bytes } => puppet.data.push((channel, bytes.len())),
                }
            }
        }
        false
    }
}
