//! Workloads on a real container engine: the one that `DOCKER_HOST` names, or the usual Docker.

mod engine;
mod faults;
mod lifecycle;
mod options;
mod pair;
mod plant;
mod rollouts;
mod supplies;
mod surroundings;
