//! Why a way led nowhere.

use std::io;

use selvedge_model::way::Way;
use selvedge_proxy::Refusal;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("{0}")]
    Network(String),
    #[error("through the proxy {proxy}: {refusal}")]
    Refused { proxy: String, refusal: Refusal },
    /// Of the handshake with the goal itself.
    #[error("{}", crate::tls::explain(.0))]
    Tls(io::Error),
}

/// In the order in which the ways were tried. There is at least one.
#[derive(Debug, thiserror::Error)]
#[error("{}", Self::sum_up(.0))]
pub struct Faults(pub Vec<(Way, Fault)>);

impl Faults {
    /// A lone way needs no name, and a port that fails both its ways alike is named once.
    pub fn sum_up(faults: &[(Way, impl ToString)]) -> String {
        if let [(_, fault)] = faults {
            return fault.to_string();
        }
        let mut told = Vec::new();
        let news = faults.iter().filter_map(|(way, fault)| {
            let same = (&way.to, fault.to_string());
            let line = (!told.contains(&same)).then(|| format!("by {way}: {}", same.1));
            told.push(same);
            line
        });
        news.collect::<Vec<_>>().join("; ")
    }
}
