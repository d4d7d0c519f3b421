//! What nodes report, and the one place that decides what state anything is in.

pub mod live;
pub mod message;
pub mod operations;
pub mod orders;
pub mod presence;
pub mod rollout;
pub mod survey;
pub mod trace;
pub mod workloads;
