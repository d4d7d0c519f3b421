//! The PROXY header, version 2, by which a backend learns its client's address.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use proxy_header::{ProxiedAddress, ProxyHeader};
use selvedge_link::{Caller, ClientAddresses};
use selvedge_model::kinds::Protocol;

/// Never the header that says "local": a backend would then take the client for one on its own
/// machine, and might trust it.
const UNKNOWN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);

pub(crate) fn header(Caller { protocol, addresses }: Caller) -> Vec<u8> {
    let both = addresses.map_or([UNKNOWN; 2], |it: ClientAddresses| [it.source, it.destination]);
    let mut both = both.map(|it| SocketAddr::new(it.ip().to_canonical(), it.port()));
    if both.iter().any(SocketAddr::is_ipv6) {
        both = both.map(|it| (in_ipv6(it.ip()), it.port()).into());
    }
    let address = match protocol {
        Protocol::Tcp => ProxiedAddress::stream(both[0], both[1]),
        Protocol::Udp => ProxiedAddress::datagram(both[0], both[1]),
    };
    let mut bytes = Vec::new();
    let encoded = ProxyHeader::with_address(address).encode_v2(&mut bytes);
    encoded.expect("the two addresses are of one family");
    bytes
}

fn in_ipv6(ip: IpAddr) -> Ipv6Addr {
    match ip {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv6Addr::UNSPECIFIED,
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(addresses: Option<[&str; 2]>) -> String {
        let addresses = addresses.map(|both| {
            let [source, destination] = both.map(|it| it.parse().unwrap());
            ClientAddresses { source, destination }
        });
        let bytes = header(Caller { protocol: Protocol::Tcp, addresses });
        let (header, _) = ProxyHeader::parse(&bytes, Default::default()).unwrap();
        let ProxiedAddress { source, destination, .. } = header.proxied_address().unwrap();
        format!("{source} {destination}")
    }

    #[test]
    fn any_two_addresses_make_a_header_of_one_family() {
        assert_eq!(shown(None), "0.0.0.0:0 0.0.0.0:0");
        for (both, expected) in [
            (["[::ffff:10.0.0.1]:1", "[::ffff:10.0.0.2]:2"], "10.0.0.1:1 10.0.0.2:2"),
            (["[2001:db8::1]:0", "0.0.0.0:0"], "[2001:db8::1]:0 [::]:0"),
            (["10.0.0.1:1", "[::1]:2"], "[::ffff:10.0.0.1]:1 [::1]:2"),
        ] {
            assert_eq!(shown(Some(both)), expected);
        }
    }
}
