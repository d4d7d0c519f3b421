//! Random fleets under random faults. `SELVEDGE_SIM_SEEDS` says how many, and
//! `SELVEDGE_SIM_FIRST_SEED` where to begin.

mod faults;
mod fleet;
mod verdict;

use std::collections::BTreeMap;
use std::panic::catch_unwind;

use crate::world::{Party, World, seconds};

use faults::Weather;

fn simulate(seed: u64) -> World {
    let mut world = World::new(seed);
    let weather = Weather::choose(&mut world.random);
    let fleet = fleet::build(&mut world, weather.grace());
    world.run(seconds(6));
    let storms: Vec<_> = (0..world.random.usize(1..=2))
        .map(|_| faults::storm(&mut world, &fleet, weather))
        .collect();
    world.run_until(seconds(1200), |world| !world.parties.iter().any(Party::is_open));
    world.assert_nothing_left();
    verdict::check_failures_have_causes(&world, weather, &storms);
    verdict::check_recovery(&mut world, &fleet);
    world
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect("a whole number"))
}

#[test]
fn streams_keep_their_promises() {
    let (first, count) =
        (setting("SELVEDGE_SIM_FIRST_SEED", 0), setting("SELVEDGE_SIM_SEEDS", 100));
    let (mut outcomes, mut resumes, mut moves) = (BTreeMap::<String, usize>::new(), 0, 0);
    for seed in first..first + count {
        let Ok(world) = catch_unwind(|| simulate(seed)) else {
            panic!(
                "seed {seed} failed; SELVEDGE_SIM_FIRST_SEED={seed} SELVEDGE_SIM_SEEDS=1 repeats it"
            );
        };
        resumes += world.tap.resumes();
        moves += world.tap.moves;
        for outcome in world.parties.iter().filter(|it| it.is_client).flat_map(|it| it.outcome) {
            *outcomes.entry(format!("{outcome:?}")).or_default() += 1;
        }
    }
    println!("{count} seeds, {resumes} resumes, {moves} moves, clients: {outcomes:?}");
    assert!(count < 20 || moves as u64 > count, "lanes were hardly used");
    assert!(count < 20 || resumes as u64 > count, "the faults hardly touched a stream");
}

#[test]
fn a_seed_repeats_exactly() {
    let history = |world: World| (world.tap.bytes, world.tap.opens, format!("{:?}", world.parties));
    assert!(history(simulate(1)) == history(simulate(1)));
}
