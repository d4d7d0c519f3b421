//! Measures Selvedge beside its peers.

fn main() {}
