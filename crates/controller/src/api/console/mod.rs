//! The web console: its files, what browsers are allowed, and the loopback listener of `up`.

pub mod browsers;
pub mod files;
pub mod local;
