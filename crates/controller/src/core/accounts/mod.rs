//! Users' passwords, sessions, tokens and rights.

pub mod admission;
pub mod bootstrap;
pub mod passwords;
pub mod rights;
pub mod sessions;
pub mod subject;
pub mod throttle;
pub mod tokens;
pub mod visits;
