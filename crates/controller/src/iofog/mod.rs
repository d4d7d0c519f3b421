//! All that exists only for ioFog's clients and agents.

mod actions;
mod agent_config;
mod agent_workloads;
mod certificates;
mod default_router;
mod flows;
mod issuing;
mod system;
mod topology;
mod uploads;

use crate::api::{Answer, Api, Groups, Refusal, Routes, find_agent};

pub fn routes() -> Groups {
    let for_users = [
        actions::routes(),
        certificates::routes(),
        default_router::routes(),
        flows::routes(),
        issuing::routes(),
        system::routes(),
        topology::routes(),
    ];
    Groups {
        public: Api::default(),
        users: Api::from_iter(for_users).merge(uploads::routes()).lenient(),
        agents: Api::from_iter([agent_config::routes(), agent_workloads::routes()]),
    }
}
