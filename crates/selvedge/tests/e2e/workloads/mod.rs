//! Workloads on a real container engine: the one that `DOCKER_HOST` names, or the usual Docker.

mod engine;
mod faults;
mod lifecycle;
mod operations;
mod options;
mod pair;
pub mod plant;
mod rollouts;
mod supplies;
mod surroundings;
