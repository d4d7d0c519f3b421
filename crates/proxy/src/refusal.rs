//! What a proxy's refusal means. hyper-util keeps its error types private, so their text is all
//! that there is to go by.

use std::error::Error;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "the proxy answered 407 Proxy Authentication Required; check the user name and password \
         in its URL"
    )]
    HttpLogin,
    #[error("the SOCKS proxy refused the login; check the user name and password in its URL")]
    SocksLogin,
    #[error(
        "the proxy refused the tunnel; check that it allows CONNECT to this host and port, and can \
         reach them"
    )]
    Tunnel,
}

impl Refusal {
    pub fn of(error: &(dyn Error + 'static)) -> Option<Self> {
        match error.to_string().as_str() {
            "tunnel error: proxy authorization required" => Some(Self::HttpLogin),
            "tunnel error: unsuccessful" => Some(Self::Tunnel),
            "SOCKS error: credentials not accepted"
            | "SOCKS error: server does not support user/pass authentication" => {
                Some(Self::SocksLogin)
            }
            _ => None,
        }
    }
}
