//! Decodes all that routers send each other, and checks where opens go.

use std::collections::BTreeMap;

use selvedge_link::limits::MAX_HOPS;
use selvedge_link::wire::{Decoder, Frame, Instance, Intent, Open, Piece};
use selvedge_model::policy::Role;

use super::Router;

#[derive(Default)]
pub struct Tap {
    pub bytes: usize,
    /// Frames that spread routes.
    pub routing_frames: usize,
    /// Legs that have entered another lane.
    pub moves: usize,
    /// Every open, at every hop.
    pub opens: Vec<Open>,
    /// The routers that each attempt has visited, by opener, counter and epoch.
    trails: BTreeMap<(Instance, u64, u64), Vec<usize>>,
}

impl Tap {
    /// The routers that the last dial or resume visited, its opener first.
    pub fn last_trail(&self) -> &[usize] {
        let attempt = self.opens.iter().rev().find_map(attempt_of);
        &self.trails[&attempt.expect("something was opened")]
    }

    pub fn resumes(&self) -> usize {
        self.trails.keys().filter(|(.., epoch)| *epoch > 0).count()
    }

    pub(super) fn watch(
        &mut self,
        decoder: &mut Decoder,
        routers: &[Router],
        from: usize,
        to: usize,
        mut bytes: &[u8],
    ) {
        self.bytes += bytes.len();
        decoder.allow_pages();
        while let Some(piece) = decoder.next(&mut bytes).expect("a router sends valid frames") {
            match piece {
                Piece::Frame(Frame::Open { open, .. }) => {
                    let (sender, is_own) = (&routers[from], open.opener.node == routers[from].id);
                    assert!(is_own || sender.settings.role == Role::Interior, "an edge forwarded");
                    if let Some(attempt) = attempt_of(&open) {
                        let trail = self.trails.entry(attempt).or_insert_with(|| vec![from]);
                        assert_eq!(trail.last(), Some(&from), "an open was sent twice: {open:?}");
                        assert!(!trail.contains(&to), "a loop: {trail:?} and then {to}");
                        trail.push(to);
                    }
                    assert!(open.path.len() <= MAX_HOPS);
                    self.opens.push(open);
                }
                Piece::Frame(
                    Frame::Offer(..) | Frame::Want(..) | Frame::Route(..) | Frame::Page(_),
                ) => self.routing_frames += 1,
                Piece::Frame(Frame::Enter { .. }) => self.moves += 1,
                _ => {}
            }
        }
    }
}

fn attempt_of(open: &Open) -> Option<(Instance, u64, u64)> {
    let epoch = match open.intent {
        Intent::Dial => 0,
        Intent::Resume { epoch, .. } => epoch,
        Intent::Abandon => return None,
    };
    Some((open.opener.clone(), open.counter, epoch))
}
