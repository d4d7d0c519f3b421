//! Which streams belong on which of a link's connections. Place 0 is the main one.
//!
//! Each download gets a lane of its own, as it would get a TCP connection of its own without us.
//! Chatty streams keep away from those, and over a distance they spread out, since one lost packet
//! stalls all that share its connection for a round trip.

use crate::limits::{BULK_LANES, CHATTY_PER_LANE, MAX_LANES};

#[derive(Clone, Copy, Debug)]
pub(super) struct Load {
    pub place: usize,
    pub is_bulk: bool,
    pub is_movable: bool,
}

pub(super) fn lanes_wanted(loads: &[Load], is_far: bool) -> usize {
    let bulk = loads.iter().filter(|load| load.is_bulk).count();
    let beside_main = (loads.len() - bulk).div_ceil(CHATTY_PER_LANE).saturating_sub(1);
    match is_far {
        true => bulk.min(BULK_LANES) + beside_main.min(MAX_LANES - BULK_LANES),
        // Nearby, all that lanes bring is that several cores can encrypt.
        false if bulk > 1 => bulk.min(BULK_LANES),
        false => 0,
    }
}

/// The loads that should move, by their index, and where to. No move is undone by the next call.
pub(super) fn moves(loads: &[Load], places: usize, is_far: bool) -> Vec<(usize, usize)> {
    let (mut bulk, mut chatty) = (vec![0_usize; places], vec![0_usize; places]);
    for load in loads {
        (if load.is_bulk { &mut bulk } else { &mut chatty })[load.place] += 1;
    }
    let movable = || loads.iter().enumerate().filter(|(_, load)| load.is_movable);
    let mut moves = Vec::new();
    for (index, &Load { place: from, .. }) in movable().filter(|(_, load)| load.is_bulk) {
        let may_take_more = bulk[1..].iter().filter(|count| **count > 0).count() < BULK_LANES;
        let lanes = (1..places).filter(|to| bulk[*to] > 0 || may_take_more);
        let best = lanes.min_by_key(|to| (bulk[*to], chatty[*to]));
        if let Some(to) = best.filter(|to| from == 0 || bulk[*to] + 1 < bulk[from]) {
            (bulk[from], bulk[to]) = (bulk[from] - 1, bulk[to] + 1);
            moves.push((index, to));
        }
    }
    for (index, &Load { place: from, .. }) in movable().filter(|(_, load)| !load.is_bulk) {
        let free = (0..places).filter(|to| *to == 0 || (is_far && bulk[*to] == 0));
        let to = free.min_by_key(|to| chatty[*to]).unwrap_or(0);
        let is_crowded = chatty[from] > CHATTY_PER_LANE && chatty[to] + 1 < chatty[from];
        if to != from && (bulk[from] > 0 && from > 0 || is_crowded) {
            (chatty[from], chatty[to]) = (chatty[from] - 1, chatty[to] + 1);
            moves.push((index, to));
        }
    }
    moves
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_placement_comes_to_rest_with_chatty_streams_apart_from_bulk() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..500 {
            let (places, is_far) = (random.usize(2..=MAX_LANES + 1), random.bool());
            let count = random.usize(..40);
            let mut load = |_| Load {
                place: random.usize(..places),
                is_bulk: random.bool(),
                is_movable: true,
            };
            let mut loads: Vec<_> = (0..count).map(&mut load).collect();
            assert!(lanes_wanted(&loads, is_far) <= MAX_LANES);
            for round in 0.. {
                let moves = moves(&loads, places, is_far);
                if moves.is_empty() {
                    break;
                }
                assert!(round < 4, "still moving: {loads:?}");
                moves.into_iter().for_each(|(index, to)| loads[index].place = to);
            }
            let (bulk, chatty): (Vec<Load>, Vec<_>) = loads.iter().partition(|load| load.is_bulk);
            assert!(bulk.iter().all(|it| it.place > 0));
            assert!(chatty.iter().all(|it| bulk.iter().all(|other| other.place != it.place)));
        }
    }
}
