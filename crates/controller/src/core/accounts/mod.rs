//! Users' passwords, sessions and tokens.

pub mod bootstrap;
pub mod passwords;
pub mod sessions;
pub mod throttle;
pub mod tokens;
