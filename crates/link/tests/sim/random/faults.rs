//! Storms: a few faults close together, with clients arriving before, during and after them.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use selvedge_link::Access;
use selvedge_model::policy::Place;

use super::fleet::{ADDRESSES, Fleet, pick, script};
use crate::fixtures::service;
use crate::world::{BOTH_WAYS, NEITHER_WAY, World, millis, seconds};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weather {
    /// Every fault heals well within the grace period.
    Passing,
    /// Connections also vanish without a word. An idle one is missed only after 45 s, so the
    /// grace period is longer.
    Silent,
    /// Faults outlast a short grace period, and connectors come and go. Streams may fail.
    Harsh,
}

impl Weather {
    pub fn choose(random: &mut Rng) -> Self {
        pick(random, [Self::Passing, Self::Silent, Self::Harsh])
    }

    pub fn grace(self) -> Duration {
        seconds(match self {
            Self::Passing => 30,
            Self::Silent => 70,
            Self::Harsh => 3,
        })
    }

    /// How long after the last repair every link is back.
    fn recovery(self) -> Duration {
        seconds(if self == Self::Passing { 8 } else { 58 })
    }
}

type Action = Box<dyn FnOnce(&mut World)>;

/// Returns the time during which the fleet was not whole.
pub fn storm(world: &mut World, fleet: &Fleet, weather: Weather) -> Range<Duration> {
    let mut random = world.random.fork();
    let mut plan = Vec::<(Duration, Action)>::new();
    let mut turns = Vec::new();
    for _ in 0..random.usize(1..=5) {
        let begins = millis(random.u64(3000..7000));
        let longest = if weather == Weather::Harsh { 40_000 } else { 12_000 };
        let longest = pick(&mut random, [200, 5000, longest]);
        let ends = begins + millis(random.u64(..longest));
        let (fault, repair) = fault(world, &mut random, weather);
        plan.extend([(begins, fault), (ends, repair)]);
        turns.extend([begins, begins, ends]);
    }
    let first_fault = world.clock + seconds(3);
    for _ in 0..random.usize(8..24) {
        // Most arrive so that their first frames are in flight as something breaks or heals.
        let lead = pick(&mut random, [3, 30, 600, 3000]);
        let turn = turns[random.usize(..turns.len())];
        let at = turn + millis(random.u64(..lead)) / 2 - millis(random.u64(..lead));
        let opener = fleet.openers[random.usize(..fleet.openers.len())];
        let (address, script) = (pick(&mut random, ADDRESSES), script(&mut random));
        let connect = move |world: &mut World| {
            if world.routers[opener].is_awake() {
                world.connect(opener, address, script);
            }
        };
        plan.push((at, Box::new(connect)));
    }
    plan.sort_by_key(|(at, _)| *at);
    let began = world.clock;
    for (at, action) in plan {
        world.run(began + at - world.clock);
        action(world);
    }
    world.run(weather.recovery());
    first_fault..world.clock
}

fn fault(world: &World, random: &mut Rng, weather: Weather) -> (Action, Action) {
    fn pair(
        fault: impl FnOnce(&mut World) + 'static,
        repair: impl FnOnce(&mut World) + 'static,
    ) -> (Action, Action) {
        (Box::new(fault), Box::new(repair))
    }
    let (router, cable) =
        (random.usize(..world.routers.len()), random.usize(..world.cable_count()));
    let ways = pick(random, [BOTH_WAYS, BOTH_WAYS, [true, false], [false, true]]);
    let kinds = match weather {
        Weather::Passing => 8,
        Weather::Silent => 11,
        Weather::Harsh => 12,
    };
    if random.u8(..4) == 0 {
        let (first, second) = (random.bool(), random.bool());
        return pair(
            move |world| world.hand_over(router, first),
            move |world| world.hand_over(router, second),
        );
    }
    if random.u8(..5) == 0 {
        let (place, is_silent) = (random.usize(..16), random.bool());
        let strike = move |world: &mut World| {
            for cable in 0..world.cable_count() {
                if is_silent {
                    world.lose_lane(cable, place, ways)
                } else {
                    world.reset_lane(cable, place)
                }
            }
        };
        return pair(strike, strike);
    }
    match random.u8(..kinds) {
        0 => pair(move |world| world.kill(router), move |world| world.start(router)),
        1 => pair(move |world| world.freeze(router), move |world| world.thaw(router)),
        2 | 3 => pair(move |world| world.reset(cable), move |world| world.reset(cable)),
        4 | 5 => pair(
            move |world| world.block(cable, ways),
            move |world| world.block(cable, NEITHER_WAY),
        ),
        6 => {
            let (sides, resets) = (random.u64(..), random.bool());
            pair(
                move |world| partition(world, sides, BOTH_WAYS, false),
                move |world| partition(world, sides, NEITHER_WAY, resets),
            )
        }
        7 => pair(move |world| change_something_else(world, router), |_| {}),
        8 | 9 => pair(move |world| world.lose(cable, ways), |_| {}),
        10 => pair(move |world| world.power_off(router), move |world| world.start(router)),
        _ => {
            let serves = world.routers[router].settings.serves.clone();
            pair(
                move |world| world.configure(router, |settings| settings.serves.clear()),
                move |world| world.configure(router, |settings| settings.serves = serves),
            )
        }
    }
}

/// Each bit of `sides` places one router.
fn partition(world: &mut World, sides: u64, ways: [bool; 2], resets: bool) {
    for cable in 0..world.cable_count() {
        let [one, other] = world.ends_of(cable).map(|router| sides >> router & 1);
        if one != other {
            world.block(cable, ways);
            if resets {
                world.reset(cable);
            }
        }
    }
}

fn change_something_else(world: &mut World, router: usize) {
    world.configure(router, |settings| {
        settings.serves.insert("unrelated".into());
        if let Access::Policy(policy) = &mut settings.access {
            Arc::make_mut(policy).services.insert("unrelated".into(), service(Place::DefaultHub));
        }
    });
}
