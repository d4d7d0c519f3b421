//! Which proxy leads to a URL. The variables are read as curl reads them.

use std::fmt;

use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use url::{Position, Url};

const SOCKS_PORT: u16 = 1080;

/// Its `Display` leaves out the login.
pub struct Proxy {
    pub(crate) url: Url,
    intercept: Intercept,
}

/// It holds the variable's name and not its value, which may have a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0} names no usable proxy; write it as http://[USER:PASSWORD@]HOST:PORT, or with socks5:// or \
     socks5h://"
)]
pub struct Unusable(String);

impl Proxy {
    /// A variable that cannot be read is an error, since to go direct might get around the proxy.
    pub fn to(target: &str) -> Result<Option<Self>, Unusable> {
        Self::choose(target, |name| Some(std::env::var_os(name)?.to_string_lossy().into_owned()))
    }

    fn choose(
        target: &str,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, Unusable> {
        let Ok(target) = target.parse::<Uri>() else { return Ok(None) };
        let setting = |prefix: &str| {
            let lower = format!("{prefix}_proxy");
            [lower.clone(), lower.to_uppercase()].into_iter().find_map(|name| {
                let value = variable(&name)?.trim().to_owned();
                (!value.is_empty()).then_some((name, value))
            })
        };
        let Some((name, value)) = target.scheme_str().and_then(setting).or_else(|| setting("all"))
        else {
            return Ok(None);
        };
        let exempt = setting("no").unwrap_or_default().1.replace(char::is_whitespace, ",");
        let through =
            |url: &str| Matcher::builder().all(url).no(&exempt).build_lossy().intercept(&target);
        // An exempt host needs no proxy, usable or not.
        if through("http://proxy").is_none() {
            return Ok(None);
        }
        let proxy = parse(&value).and_then(|url| Some((through(url.as_str())?, url)));
        let (intercept, url) = proxy.ok_or(Unusable(name))?;
        Ok(Some(Self { url, intercept }))
    }

    pub fn scheme(&self) -> &str {
        self.url.scheme()
    }

    pub fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default()
    }

    pub fn port(&self) -> u16 {
        self.url.port_or_known_default().unwrap_or(SOCKS_PORT)
    }

    /// The address and the login, as hyper-util's connectors take them.
    pub fn intercept(&self) -> &Intercept {
        &self.intercept
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme(), &self.url[Position::BeforeHost..Position::AfterPort])
    }
}

/// The login is taken out first: people type `DOMAIN\user` and passwords with `@`, `/` or `#` as they
/// are, and a URL parser would take part of those for the host.
fn parse(value: &str) -> Option<Url> {
    let (scheme, rest) = value.split_once("://").unwrap_or(("http", value));
    let (login, address) = rest.rsplit_once('@').unwrap_or(("", rest));
    let mut url = Url::parse(&format!("{scheme}://{address}")).ok()?;
    match url.scheme() {
        "http" | "https" => {}
        "socks5" | "socks5h" => url.set_port(url.port().or(Some(SOCKS_PORT))).ok()?,
        _ => return None,
    }
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    url.set_username(user).and(url.set_password(Some(password))).ok()?;
    Some(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(target: &str, variables: &[(&str, &str)]) -> Result<Option<Proxy>, Unusable> {
        let value = |name: &str| Some(variables.iter().find(|it| it.0 == name)?.1.to_owned());
        Proxy::choose(target, value)
    }

    fn way(target: &str, variables: &[(&str, &str)]) -> String {
        choose(target, variables).unwrap().map_or("direct".into(), |proxy| proxy.to_string())
    }

    #[test]
    fn lower_case_goes_first_then_upper_case_then_all_proxy_and_an_empty_value_is_unset() {
        let mut set = [("https_proxy", "a:1"), ("HTTPS_PROXY", "b:2"), ("ALL_PROXY", "c:3")];
        assert_eq!(way("http://hub", &set), "http://c:3");
        for (at, expected) in ["http://a:1", "http://b:2", "http://c:3"].into_iter().enumerate() {
            assert_eq!(way("https://hub", &set), expected);
            set[at].1 = "";
        }
        assert_eq!(way("https://hub", &set), "direct");
    }

    #[test]
    fn an_address_is_read_as_people_type_it() {
        for (typed, shown, port) in [
            ("gate:3128", "http://gate:3128", 3128),
            (" HTTP://gate:3128/\r", "http://gate:3128", 3128),
            ("http://me:secret@gate", "http://gate", 80),
            ("socks5h://gate", "socks5h://gate:1080", 1080),
            ("socks5://[fd00::1]:9", "socks5://[fd00::1]:9", 9),
        ] {
            let proxy = choose("https://hub", &[("HTTPS_PROXY", typed)]).unwrap().unwrap();
            assert_eq!((proxy.to_string().as_str(), proxy.port()), (shown, port));
            assert_eq!(proxy.intercept().basic_auth().is_some(), typed.contains('@'));
            assert_eq!(proxy.intercept().raw_auth(), None);
        }
    }

    #[test]
    fn a_login_may_hold_any_character_escaped_or_not() {
        let login = |typed: &str| {
            let value = format!("socks5://{typed}@gate:1");
            let proxy = choose("https://hub", &[("ALL_PROXY", &value)]).unwrap().unwrap();
            assert_eq!(proxy.to_string(), "socks5://gate:1");
            let (user, password) = proxy.intercept().raw_auth().unwrap();
            format!("{user} {password}")
        };
        assert_eq!(login(r"DOM\me:a%40b"), r"DOM\me a@b");
        assert_eq!(login("me@corp.example:größe"), "me@corp.example größe");
        for mark in ' '..='~' {
            assert_eq!(login(&format!("me:x{mark}y")), format!("me x{mark}y"));
        }
    }

    #[test]
    fn no_proxy_takes_names_domains_addresses_ranges_and_a_star() {
        let is_exempt = |list, host| {
            let set = [("HTTPS_PROXY", "gate:1"), ("no_proxy", list)];
            way(&format!("https://{host}:443"), &set) == "direct"
        };
        let list = "corp.example, .plant 10.1.0.0/16,fd00::1";
        for host in ["corp.example", "HUB.corp.example", "hub.plant", "10.1.2.3", "[fd00::1]"] {
            assert!(is_exempt(list, host) && is_exempt("*", host), "{host}");
        }
        for host in ["notcorp.example", "10.2.0.1", "[fd00::2]"] {
            assert!(!is_exempt(list, host), "{host}");
        }
    }

    #[test]
    fn a_value_that_cannot_be_read_is_refused_unless_the_host_is_exempt() {
        for value in ["htp://gate:1", "http://gate:port", "http://", "\"http://gate:1\"", "a b"] {
            let set = [("HTTPS_PROXY", value), ("NO_PROXY", "near")];
            assert_eq!(choose("https://hub", &set).err(), Some(Unusable("HTTPS_PROXY".into())));
            assert_eq!(way("https://near", &set), "direct");
        }
    }
}
