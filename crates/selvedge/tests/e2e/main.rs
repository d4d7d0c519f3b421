//! The whole product, as separate processes on real sockets.

mod access;
mod amqp;
mod certificates;
mod commands;
mod console;
mod control_plane;
mod exported;
mod front_door;
mod gateway;
mod git;
mod habits;
mod handover;
mod health;
mod install;
mod join_keys;
mod joining;
mod kubernetes;
mod main_job;
mod manual;
mod neighbours;
mod networks;
mod operations;
mod people;
mod proxy_protocol;
mod restart;
mod router;
mod safety;
mod shared_port;
mod sites;
mod standby;
mod udp;
mod up;
mod workloads;

const BIN: &str = env!("CARGO_BIN_EXE_selvedge");
