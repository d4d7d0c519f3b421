//! Clients and backends, and the model that their bytes are checked against.
//!
//! A party sends its own number and then a pattern that depends on it. So its reader knows whose
//! bytes it has, which must come next, and where they must end.

use std::sync::LazyLock;
use std::time::Duration;

use fastrand::Rng;
use selvedge_link::{Node, Reason, StreamKey, StreamState};
use selvedge_model::ids::Address;

use super::{Wake, World, millis};

const NUMBER: usize = size_of::<u16>();
/// Of prime length, so that no block or window lost or repeated whole goes unseen.
static PATTERN: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut bytes = vec![0; 262_139];
    Rng::with_seed(1).fill(&mut bytes);
    bytes
});

/// What a party does. Times count from when it has its connection.
#[derive(Clone, Copy, Debug)]
pub struct Script {
    /// Bytes to send after its number.
    pub length: usize,
    pub writing: Pace,
    pub reading: Pace,
    pub write_after: Duration,
    pub read_after: Duration,
    pub finish_after: Duration,
    pub abort_after: Option<Duration>,
    /// Writes nothing until the other side has half-closed.
    pub awaits_end: bool,
}

/// So many bytes, then a pause. `None` is as fast as possible.
type Pace = Option<(usize, Duration)>;

impl Script {
    pub const BRIEF: Self = Self::sending(100);

    pub const fn sending(length: usize) -> Self {
        Self {
            length,
            writing: None,
            reading: None,
            write_after: Duration::ZERO,
            read_after: Duration::ZERO,
            finish_after: Duration::ZERO,
            abort_after: None,
            awaits_end: false,
        }
    }

    /// Ten small writes a second.
    pub const fn steady(seconds: usize) -> Self {
        Self { writing: Some((500, millis(100))), ..Self::sending(seconds * 5000) }
    }
}

/// What a router meets when it dials. Each dial draws from both lists.
#[derive(Clone, Debug)]
pub struct Backend {
    pub dial_times: Vec<Duration>,
    /// `None` refuses.
    pub scripts: Vec<Option<Script>>,
}

impl Default for Backend {
    fn default() -> Self {
        Self { dial_times: vec![millis(1)], scripts: vec![None] }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Clean,
    Failed(Reason),
    Aborted,
    Refused,
    /// With its router.
    Killed,
}

#[derive(Debug)]
pub struct Party {
    pub router: usize,
    pub address: Address,
    pub is_client: bool,
    /// Known once either has read the other's number.
    pub peer: Option<usize>,
    pub outcome: Option<Outcome>,
    /// When it had, or will have, its connection.
    pub began: Duration,
    pub ended: Duration,
    pub sent: usize,
    pub received: usize,
    /// Between two reads.
    pub longest_pause: Duration,
    key: StreamKey,
    script: Option<Script>,
    dialling: bool,
    finished: bool,
    heard: [u8; NUMBER],
    last_read: Option<Duration>,
    next_read: Duration,
    next_write: Duration,
}

impl Party {
    pub fn is_open(&self) -> bool {
        self.outcome.is_none()
    }

    pub(super) fn end(&mut self, outcome: Outcome, at: Duration) {
        (self.outcome, self.ended) = (Some(outcome), at);
    }
}

/// Some of the pattern of party `number`, from `offset` on.
fn pattern(number: usize, offset: usize, most: usize) -> &'static [u8] {
    let rest = &PATTERN[(number * 7919 + offset) % PATTERN.len()..];
    &rest[..most.min(rest.len())]
}

impl World {
    pub fn serve(&mut self, router: usize, address: &str, script: Script) {
        self.routers[router].backend.scripts = vec![Some(script)];
        self.configure(router, |settings| settings.serves.extend([address.into()]));
    }

    pub fn listen(&mut self, router: usize, address: &str) {
        self.configure(router, |settings| settings.listens.extend([address.into()]));
    }

    pub fn connect(&mut self, router: usize, address: &str, script: Script) -> usize {
        let (address, now) = (Address::from(address), self.now());
        let opened = self.routers[router].node.as_mut().expect("it runs").open(
            &address,
            Default::default(),
            now,
        );
        let key = opened.unwrap_or(StreamKey(usize::MAX));
        let client = self.add_party(router, key, address, Some(script), None);
        if let Err(reason) = opened {
            self.routers[router].streams.remove(&key);
            self.parties[client].end(Outcome::Failed(reason), self.clock);
        }
        client
    }

    #[track_caller]
    pub fn backend_of(&self, client: usize) -> usize {
        self.parties[client].peer.expect("it reached a backend")
    }

    pub(super) fn dial_backend(&mut self, router: usize, key: StreamKey, address: Address) {
        let Backend { dial_times, scripts } = &self.routers[router].backend;
        let dial_time = dial_times[self.random.usize(..dial_times.len())];
        let script = scripts[self.random.usize(..scripts.len())];
        self.add_party(router, key, address, script, Some(dial_time));
    }

    pub(super) fn pump(&mut self, node: &mut Node, number: usize) {
        let (clock, now, party) = (self.clock, self.now(), &mut self.parties[number]);
        let key = party.key;
        // A dial runs to its end even if the stream fails meanwhile, which is the harder case.
        if !party.is_open() || clock < party.began {
            return;
        }
        let Some(script) = party.script else {
            node.refuse(key, Reason::BackendRefused, now);
            return self.retire(number, Outcome::Refused);
        };
        if std::mem::take(&mut party.dialling) {
            node.accept(key);
        }
        let outcome = if script.abort_after.is_some_and(|time| clock >= party.began + time) {
            Outcome::Aborted
        } else if let StreamState::Failed(reason) = node.state(key) {
            self.read(node, number, usize::MAX);
            Outcome::Failed(reason)
        } else if self.exchange(node, number, script) {
            Outcome::Clean
        } else {
            return;
        };
        node.release(key, now);
        self.retire(number, outcome);
    }

    /// Reads and writes as far as the script allows. Returns whether both directions have ended.
    fn exchange(&mut self, node: &mut Node, number: usize, script: Script) -> bool {
        let (clock, key) = (self.clock, self.parties[number].key);
        if clock >= self.parties[number].next_read {
            let count = self.read(node, number, script.reading.map_or(usize::MAX, |pace| pace.0));
            if let Some((_, pause)) = script.reading.filter(|_| count > 0) {
                self.parties[number].next_read = clock + pause;
                self.wake(clock + pause, Wake::Party(number));
            }
        }
        let (exhausted, party) = (node.is_exhausted(key), &mut self.parties[number]);
        if clock < party.next_write || (script.awaits_end && !exhausted) {
            return false;
        }
        let (total, before) = (NUMBER + script.length, party.sent);
        let goal = script.writing.map_or(total, |(count, _)| total.min(before + count));
        let own_number = u16::try_from(number).expect("few parties").to_be_bytes();
        while let room @ 1.. = node.capacity(key).min(goal - party.sent) {
            let bytes = match party.sent {
                ..NUMBER => &own_number[party.sent..NUMBER.min(party.sent + room)],
                offset => pattern(number, offset, room),
            };
            node.write(key, bytes);
            party.sent += bytes.len();
        }
        if party.sent == total && !party.finished && clock >= party.began + script.finish_after {
            party.finished = true;
            node.finish(key);
        }
        if let Some((_, pause)) = script.writing.filter(|_| party.sent > before) {
            party.next_write = clock + pause;
            self.agenda.insert((clock + pause, Wake::Party(number)));
        }
        exhausted && party.finished
    }

    fn read(&mut self, node: &mut Node, number: usize, most: usize) -> usize {
        let (key, mut count) = (self.parties[number].key, 0);
        for slice in node.readable(key) {
            let bytes = &slice[..slice.len().min(most - count)];
            self.check_bytes(number, bytes);
            count += bytes.len();
            if count == most {
                break;
            }
        }
        if count > 0 {
            node.consume(key, count, self.now());
            let party = &mut self.parties[number];
            let last = party.last_read.replace(self.clock).unwrap_or(self.clock);
            party.longest_pause = party.longest_pause.max(self.clock - last);
        }
        if node.is_exhausted(key) {
            let party = &self.parties[number];
            let writer = party.peer.map(|peer| &self.parties[peer]);
            let complete = writer.is_some_and(|it| it.finished && it.sent == party.received);
            assert!(complete, "a clean end that is not complete: {party:#?} from {writer:#?}");
        }
        count
    }

    fn check_bytes(&mut self, number: usize, mut bytes: &[u8]) {
        while let [first, rest @ ..] = bytes {
            let party = &mut self.parties[number];
            if party.received < NUMBER {
                party.heard[party.received] = *first;
                party.received += 1;
                bytes = rest;
                if party.received == NUMBER {
                    let writer = u16::from_be_bytes(party.heard).into();
                    self.pair(number, writer);
                }
                continue;
            }
            let expected = pattern(party.peer.expect("paired"), party.received, bytes.len());
            let Some(rest) = bytes.strip_prefix(expected) else {
                panic!("bytes were lost, repeated or reordered: {party:#?}");
            };
            party.received += expected.len();
            bytes = rest;
        }
    }

    fn pair(&mut self, reader: usize, writer: usize) {
        let (near, far) = (&self.parties[reader], &self.parties[writer]);
        assert!(near.is_client != far.is_client && near.address == far.address, "misdelivered");
        for (one, other) in [(reader, writer), (writer, reader)] {
            let earlier = self.parties[one].peer.replace(other).unwrap_or(other);
            let [one, earlier_peer, later_peer] = [one, earlier, other].map(|at| &self.parties[at]);
            assert!(
                earlier == other,
                "a request reached two backends: {one:#?} met {earlier_peer:#?} and {later_peer:#?}"
            );
        }
    }

    fn retire(&mut self, number: usize, outcome: Outcome) {
        let party = &mut self.parties[number];
        party.end(outcome, self.clock);
        self.routers[party.router].streams.remove(&party.key);
    }

    fn add_party(
        &mut self,
        router: usize,
        key: StreamKey,
        address: Address,
        script: Option<Script>,
        dial_time: Option<Duration>,
    ) -> usize {
        let (number, began) = (self.parties.len(), self.clock + dial_time.unwrap_or_default());
        let Script { read_after, write_after, finish_after, abort_after, .. } =
            script.unwrap_or(Script::BRIEF);
        for time in [read_after, write_after, finish_after].into_iter().chain(abort_after) {
            self.wake(began + time, Wake::Party(number));
        }
        self.wake(began, Wake::Party(number));
        assert!(self.routers[router].streams.insert(key, number).is_none(), "a key in use twice");
        self.parties.push(Party {
            router,
            address,
            is_client: dial_time.is_none(),
            peer: None,
            outcome: None,
            began,
            ended: Duration::MAX,
            sent: 0,
            received: 0,
            longest_pause: Duration::ZERO,
            key,
            script,
            dialling: dial_time.is_some(),
            finished: false,
            heard: [0; NUMBER],
            last_read: None,
            next_read: began + read_after,
            next_write: began + write_after,
        });
        number
    }
}
