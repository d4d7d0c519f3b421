//! The URLs by which the controller is reached.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use selvedge_model::api::{MAX_CONTROLLER_URLS, PREFIX};
use selvedge_model::way::HostPort;
use url::{Host, Url};

use crate::core::StartError as Error;
use crate::options::{Options, Tls};

pub struct Urls {
    /// For nodes. There is at least one.
    pub public: Vec<String>,
    /// False if `public` is only a guess that holds on this machine.
    pub is_known: bool,
    /// For the command line on this machine. It goes into `admin.yaml`.
    pub local: String,
    pub listener: HostPort,
    /// The names for a generated certificate.
    pub hosts: Vec<String>,
}

impl Urls {
    pub fn new(options: &Options, bound: SocketAddr) -> Result<Self, Error> {
        let scheme = if matches!(options.tls, Tls::Off) { "http" } else { "https" };
        let everywhere = bound.ip().is_unspecified();
        let own_ip = if everywhere { IpAddr::from(Ipv4Addr::LOCALHOST) } else { bound.ip() };
        let own = format!("{scheme}://{}", SocketAddr::new(own_ip, bound.port()));

        let given = options.public_url.iter().flat_map(|list| list.split(',')).map(str::trim);
        let given = given.filter(|url| !url.is_empty()).map(|url| parse(url, scheme, bound.port()));
        let (mut public, mut hosts): (Vec<_>, Vec<_>) = given.collect::<Result<_, _>>()?;
        if public.len() > MAX_CONTROLLER_URLS {
            return Err(Error::PublicUrl(format!("there are more than {MAX_CONTROLLER_URLS}")));
        }
        let is_known = !public.is_empty() || !everywhere;
        if public.is_empty() {
            let (url, host) = match everywhere {
                true => (format!("{scheme}://localhost:{}", bound.port()), "localhost".into()),
                false => (own.clone(), own_ip.to_string()),
            };
            (public, hosts) = (vec![url], vec![host]);
        }
        hosts.dedup();
        for host in [&own_ip.to_string(), "localhost", "127.0.0.1", "::1"] {
            if !hosts.iter().any(|known| known == host) {
                hosts.push(host.into());
            }
        }
        // The public name may not lead here from this machine, but a given certificate has no other.
        let local = if matches!(options.tls, Tls::Files { .. }) { public[0].clone() } else { own };
        let listener = HostPort::new(&own_ip.to_string(), bound.port());
        Ok(Self { public, is_known, local, listener, hosts })
    }
}

/// A URL, or a bare host that takes the listener's scheme and port. Returns it and its host.
fn parse(text: &str, scheme: &str, port: u16) -> Result<(String, String), Error> {
    let refuse = |reason: &str| Error::PublicUrl(reason.into());
    let whole = match text.parse::<IpAddr>() {
        Ok(ip) => format!("{scheme}://{}", SocketAddr::new(ip, port)),
        Err(_) if text.contains("://") => text.into(),
        Err(_) if text.ends_with(']') || !text.contains(':') => {
            format!("{scheme}://{}:{port}", text.trim_end_matches('/'))
        }
        Err(_) => format!("{scheme}://{text}"),
    };
    let url = Url::parse(&whole).map_err(|error| refuse(&error.to_string()))?;
    if !["http", "https"].contains(&url.scheme()) {
        return Err(refuse("its scheme is neither https nor http"));
    }
    if url.scheme() == "http" && scheme == "https" {
        return Err(refuse("it says http, and the controller serves https"));
    }
    if !url.username().is_empty()
        || url.password().is_some()
        || url.query().or(url.fragment()).is_some()
    {
        return Err(refuse("it may hold no user, query or fragment"));
    }
    let host = match url.host().ok_or_else(|| refuse("it has no host"))? {
        Host::Ipv6(ip) => ip.to_string(),
        other => other.to_string(),
    };
    let base = url.as_str().trim_end_matches('/');
    Ok((base.strip_suffix(PREFIX).unwrap_or(base).into(), host))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn public_urls_are_read_as_people_write_them() {
        for (text, url, host) in [
            ("https://Hub.Example/", "https://hub.example", "hub.example"),
            ("https://hub.example:8443/api/v3/", "https://hub.example:8443", "hub.example"),
            ("hub.example", "https://hub.example:51121", "hub.example"),
            ("hub.example:9", "https://hub.example:9", "hub.example"),
            ("2001:db8::1", "https://[2001:db8::1]:51121", "2001:db8::1"),
        ] {
            assert_eq!(parse(text, "https", 51121).unwrap(), (url.into(), host.into()));
        }
        for text in ["ftp://hub.example", "http://hub.example", "https://", "https://a:b@hub"] {
            assert!(parse(text, "https", 51121).is_err(), "{text}");
        }
    }
}
