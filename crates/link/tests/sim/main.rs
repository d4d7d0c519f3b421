//! The link protocol under simulation: random fleets, and scenarios that chance rarely makes.

mod at_most_once;
mod credit;
mod fixtures;
mod handover;
mod lanes;
mod liveness;
mod misbehaving;
mod policy;
mod random;
mod resumption;
mod routing;
mod shares;
mod wire;
mod world;
