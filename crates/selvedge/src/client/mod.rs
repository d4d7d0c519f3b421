//! The commands that ask a controller for something and end.

pub mod access;
pub mod api;
pub mod apply;
pub mod audit;
#[cfg(feature = "controller")]
pub mod backup;
pub mod certificates;
pub mod config;
pub mod connections;
pub mod describe;
pub mod diff;
pub mod edit;
pub mod export;
pub mod get;
pub mod join_keys;
pub mod kind;
mod last_way;
mod listing;
pub mod login;
pub mod nodes;
mod password;
pub mod problems;
pub mod rollout;
pub mod secret;
mod selection;
pub mod sources;
mod sso;
pub mod status;
pub mod trace;
pub mod views;
pub mod whoami;
