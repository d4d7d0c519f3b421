//! Connects services across sites that cannot reach each other, and gives each tenant one front door.

fn main() {}
