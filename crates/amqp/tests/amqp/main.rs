//! The codec against another implementation, and exchanges driven in memory on a clock of their own.
#![cfg(test)]

mod bad_input;
mod client;
mod codec;
mod delivery;
mod fabric;
mod flow_control;
mod lifecycle;
mod storm;
