//! The routes that are not those of one kind of object.

mod agent_plan;
pub mod apply;
mod audit;
mod authorities;
mod awaited_links;
mod backup;
mod connect;
mod connections;
mod diff;
mod health;
mod join;
mod join_keys;
mod nodes;
mod operations;
mod sessions;
mod sso;
mod status;
mod tokens;
mod users;

use super::{Answer, Api, Groups, Refusal, Routes, find_agent, resources};

pub fn all() -> Groups {
    let own = [
        apply::routes(),
        audit::routes(),
        authorities::routes(),
        backup::routes(),
        connect::routes(),
        connections::routes(),
        health::routes(),
        join_keys::routes(),
        nodes::routes(),
        operations::routes(),
        tokens::routes(),
        users::routes(),
    ];
    let as_iofogs = Api::from_iter([join::user_routes(), sessions::routes()]).lenient();
    Groups {
        public: Api::from_iter([
            status::routes(),
            sso::routes(),
            sessions::public_routes(),
            join::public_routes(),
        ]),
        users: Api::from_iter(own).merge(as_iofogs).merge(resources::routes()),
        agents: Api::from_iter([
            agent_plan::routes(),
            awaited_links::routes(),
            connections::agent_routes(),
            health::agent_routes(),
            join::agent_routes(),
            operations::agent_routes(),
        ]),
    }
}
