//! A random connected fleet, and random things for its clients and backends to do.

use std::time::Duration;

use fastrand::Rng;
use selvedge_model::policy::Place;

use crate::fixtures::{enforce, permissive_policy, service};
use crate::world::{Backend, Line, Script, World, millis};

/// The first may have several servers.
pub const ADDRESSES: [&str; 2] = ["shared", "single"];

pub struct Fleet {
    pub openers: Vec<usize>,
}

pub fn build(world: &mut World, grace: Duration) -> Fleet {
    let mut random = world.random.fork();
    let interiors = random.usize(1..=5);
    for index in 0..interiors {
        world.interior(&format!("interior-{index}"));
    }
    for (one, other) in backbone(&mut random, interiors) {
        let (dialler, acceptor) = if random.bool() { (one, other) } else { (other, one) };
        world.link_over(dialler, acceptor, line(&mut random));
        if random.u8(..4) == 0 {
            world.link_over(acceptor, dialler, line(&mut random));
        }
    }
    for index in 0..random.usize(1..=4) {
        let edge = world.edge(&format!("edge-{index}"));
        for _ in 0..random.usize(1..=3) {
            world.link_over(edge, random.usize(..interiors), line(&mut random));
        }
    }

    let count = world.routers.len();
    let mut some = |most| {
        let wanted = random.usize(1..=most);
        random.choose_multiple(0..count, wanted)
    };
    let (servers, openers) = ([some(3), some(1)], some(3));
    for (address, servers) in ADDRESSES.into_iter().zip(&servers) {
        for &server in servers {
            world.serve(server, address, Script::BRIEF);
            world.routers[server].backend = backend(&mut random);
        }
        // An opener without a listener is a gateway, which learns its routes on first use.
        for &opener in openers.iter().filter(|_| random.u8(..4) > 0) {
            world.listen(opener, address);
        }
    }
    for router in 0..count {
        world.configure(router, |settings| settings.grace = grace);
    }
    if random.bool() {
        let mut policy = permissive_policy(world);
        for server in &servers[0] {
            policy.nodes.get_mut(&world.routers[*server].id).expect("listed").default_hub = true;
        }
        let single = Place::Node(world.routers[servers[1][0]].id.clone());
        policy.services.insert(ADDRESSES[0].into(), service(Place::DefaultHub));
        policy.services.insert(ADDRESSES[1].into(), service(single));
        enforce(world, &policy);
    }
    Fleet { openers }
}

pub fn script(random: &mut Rng) -> Script {
    let length = pick(random, [0, 1, 300, 5000, 16 * 1024 - 2, 40_000, 150_000, 150_000]);
    let mut pace = |one_in: u8| {
        let step = length / random.usize(2..20) + 1;
        (random.u8(..one_in) == 0).then(|| (step, millis(random.u64(10..800))))
    };
    let (writing, reading) = (pace(2), pace(5).map(|(step, pause)| (step + 8000, pause)));
    let mut sometimes =
        |one_in: u8, most: u64| (random.u8(..one_in) == 0).then(|| millis(random.u64(..most)));
    Script {
        length,
        writing,
        reading,
        write_after: sometimes(6, 3000).unwrap_or_default(),
        read_after: sometimes(6, 40_000).unwrap_or_default(),
        finish_after: sometimes(4, 20_000).unwrap_or_default(),
        abort_after: sometimes(16, 5000).or_else(|| sometimes(16, 50)),
        awaits_end: false,
    }
}

pub fn pick<T: Copy, const N: usize>(random: &mut Rng, choices: [T; N]) -> T {
    choices[random.usize(..N)]
}

/// A chain, a ring, a tree or a mesh.
fn backbone(random: &mut Rng, count: usize) -> Vec<(usize, usize)> {
    let chain = (1..count).map(|at| (at - 1, at));
    match random.u8(..4) {
        0 => chain.collect(),
        1 => chain.chain((count > 2).then(|| (count - 1, 0))).collect(),
        2 => (1..count).map(|at| (random.usize(..at), at)).collect(),
        _ => {
            let chords = (2..count).flat_map(|far| (0..far - 1).map(move |near| (near, far)));
            chain.chain(chords.filter(|_| random.u8(..3) > 0)).collect()
        }
    }
}

fn line(random: &mut Rng) -> Line {
    Line {
        delay: millis(pick(random, [1, 1, 5, 20, 100, 300])),
        bytes_per_second: pick(random, [100_000, 1_000_000, 100_000_000]),
        buffer: pick(random, [2000, 16_000, 128_000]),
        cost: pick(random, [1, 1, 1, 2, 10]),
        loss: pick(random, [0, 5, 30]),
    }
}

fn backend(random: &mut Rng) -> Backend {
    let refusals = pick(random, [0, 0, 0, 2, 8]);
    let mut serving = || Some(Script { awaits_end: random.u8(..4) == 0, ..script(random) });
    Backend {
        scripts: (0..12).map(|at| if at < refusals { None } else { serving() }).collect(),
        dial_times: [0, 1, 1, 1, 30, 400, 4000].map(millis).into(),
    }
}
