//! The whole product, as separate processes on real sockets.

const BIN: &str = env!("CARGO_BIN_EXE_selvedge");
