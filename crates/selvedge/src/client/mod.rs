//! The commands that ask a controller for something and end.

pub mod api;
pub mod apply;
pub mod backup;
pub mod config;
pub mod describe;
pub mod export;
pub mod get;
mod kind;
pub mod login;
pub mod nodes;
pub mod secret;
pub mod sources;
pub mod views;
mod workloads;
