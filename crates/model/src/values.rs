//! Checks of single values: names, hosts, ports, tags and fixed words.

use std::collections::BTreeSet;
use std::net::IpAddr;

use crate::error::{Error, quoted};
use crate::ids::{DEFAULT_NAMESPACE, TenantName};
use crate::tenancy::{LABEL_RULE, MAX_LABEL_LENGTH, is_dns_label};

const MAX_HOST_BYTES: usize = 253;
const MAX_TEXT_BYTES: usize = 4096;
const MAX_USER_NAME: usize = 128;
const MAX_GROUP_NAME: usize = 256;
pub(crate) const MAX_LIST_ITEMS: usize = 1024;

/// An enum of fixed words, which are read in any letter case.
macro_rules! keywords {
    ($(#[$meta:meta])* $name:ident { $($(#[$attr:meta])* $variant:ident = $word:tt),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
        pub enum $name {
            $($(#[$attr])* #[serde(rename = $word)] $variant),+
        }

        impl $name {
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word),+
                }
            }

            /// Blank text counts as absent.
            pub fn parse(field: &str, text: &Option<String>) -> Result<Option<Self>, $crate::error::Error> {
                let Some(text) = $crate::values::present(text) else { return Ok(None) };
                let all = [$(Self::$variant),+];
                let found = all.into_iter().find(|word| word.as_str().eq_ignore_ascii_case(text));
                found.map(Some).ok_or_else(|| {
                    let words = all.map(Self::as_str).join(", ");
                    $crate::error::Error::invalid(field, format!("{} is not one of {words}", $crate::error::quoted(text)))
                })
            }
        }
    };
}
pub(crate) use keywords;

/// Clients send an empty string for what they leave unset.
pub fn present(text: &Option<String>) -> Option<&str> {
    text.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

pub fn required<T>(field: &str, value: Option<T>) -> Result<T, Error> {
    value.ok_or_else(|| Error::invalid(field, "is required"))
}

pub fn label(field: &str, name: &str) -> Result<(), Error> {
    if is_dns_label(name) {
        return Ok(());
    }
    let message = format!("{} is not a DNS label; {LABEL_RULE}", quoted(name));
    Err(Error::invalid(field, message))
}

/// `default` means no tenant. Blank text is what an unset variable leaves, and must not.
pub fn tenant(text: &Option<String>) -> Result<Option<TenantName>, Error> {
    match text.as_deref().map(str::trim) {
        None | Some(DEFAULT_NAMESPACE) => Ok(None),
        Some("") => Err(Error::invalid("tenant", "is empty; name a tenant, or `default` for none")),
        Some(name) => label("tenant", name).map(|()| Some(name.into())),
    }
}

/// A host that others dial. The unspecified address would lead each of them to itself.
pub fn dialled_host(field: &str, text: &str) -> Result<String, Error> {
    if ip_address(text).is_some_and(|address| address.to_canonical().is_unspecified()) {
        return Err(Error::invalid(
            field,
            format!("{text} is no machine's address; give the real one"),
        ));
    }
    host(field, text)
}

/// A name of one or more DNS labels.
pub fn dotted_name(typed: &str, most_bytes: usize) -> Result<&str, Error> {
    let name = required("name", Some(typed.trim()).filter(|name| !name.is_empty()))?;
    if name.len() > most_bytes || !name.split('.').all(is_dns_label) {
        let message = format!(
            "{} cannot be part of a host name; use up to {most_bytes} lower-case letters, \
             digits, hyphens and dots",
            quoted(name)
        );
        return Err(Error::invalid("name", message));
    }
    Ok(name)
}

/// The name of an object that also has a numeric id.
pub fn free_name(typed: &str) -> Result<&str, Error> {
    let name = required("name", Some(typed.trim()).filter(|name| !name.is_empty()))?;
    if name.parse::<u64>().is_ok() || name.contains(char::is_control) {
        return Err(Error::invalid("name", "must be one line, and not a number, which is an id"));
    }
    text("name", name).map(|()| name)
}

/// Names stand in paths, logs and the record of changes, where none may pass for another.
pub fn user_name(field: &str, name: &str) -> Result<(), Error> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-+@'".contains(c);
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
    if starts_well && name.len() <= MAX_USER_NAME && name.chars().all(is_plain) {
        return Ok(());
    }
    let message = format!(
        "{} is not a user's name; use up to {MAX_USER_NAME} ASCII letters, digits and `._-+@'`, the \
         first a letter or digit",
        quoted(name)
    );
    Err(Error::invalid(field, message))
}

/// Identity providers name groups freely.
pub fn group_name(field: &str, name: &str) -> Result<(), Error> {
    if name.len() > MAX_GROUP_NAME || name.contains(char::is_control) {
        return Err(Error::invalid(
            field,
            format!("must be one line of up to {MAX_GROUP_NAME} bytes"),
        ));
    }
    Ok(())
}

pub fn unreserved(name: &str, is_reserved: bool) -> Result<&str, Error> {
    if is_reserved { Err(Error::invalid("name", "is reserved; choose another")) } else { Ok(name) }
}

/// An IP address, with or without brackets.
pub fn ip_address(text: &str) -> Option<IpAddr> {
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    bare.unwrap_or(text).parse().ok()
}

/// An IP address or a host name, in the one spelling that certificates and dialling both take.
pub fn host(field: &str, text: &str) -> Result<String, Error> {
    if let Some(address) = ip_address(text) {
        return Ok(address.to_string());
    }
    let name = text.strip_suffix('.').unwrap_or(text);
    let is_label = |part: &str| {
        (1..=MAX_LABEL_LENGTH).contains(&part.len())
            && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
            && !part.starts_with('-')
            && !part.ends_with('-')
    };
    // Resolvers read a name such as 10.0.1 as an address that its writer did not mean.
    let is_mistyped_address =
        name.rsplit('.').next().is_some_and(|last| last.bytes().all(|byte| byte.is_ascii_digit()));
    if name.len() <= MAX_HOST_BYTES && name.split('.').all(is_label) && !is_mistyped_address {
        return Ok(name.to_ascii_lowercase());
    }
    let advice =
        if text.contains([':', '/']) { "; leave out any scheme, port or path" } else { "" };
    let message = format!("{} is not an IP address or a host name{advice}", quoted(text));
    Err(Error::invalid(field, message))
}

pub fn port(field: &str, number: i64) -> Result<u16, Error> {
    u16::try_from(number)
        .ok()
        .filter(|port| *port != 0)
        .ok_or_else(|| Error::invalid(field, format!("{number} is not a port from 1 to 65535")))
}

pub fn optional_port(field: &str, number: Option<i64>) -> Result<Option<u16>, Error> {
    number.map(|number| port(field, number)).transpose()
}

pub fn text(field: &str, text: &str) -> Result<(), Error> {
    if text.len() > MAX_TEXT_BYTES {
        return Err(Error::invalid(field, format!("is longer than {MAX_TEXT_BYTES} bytes")));
    }
    Ok(())
}

pub fn list<T>(field: &str, items: &[T]) -> Result<(), Error> {
    if items.len() > MAX_LIST_ITEMS {
        return Err(Error::invalid(field, format!("has more than {MAX_LIST_ITEMS} entries")));
    }
    Ok(())
}

/// Trimmed, in the order given, without blanks or repeats.
pub fn tags(given: &[String]) -> Result<Vec<String>, Error> {
    list("tags", given)?;
    let mut seen = BTreeSet::new();
    let mut tags = Vec::new();
    for (index, tag) in given.iter().map(|tag| tag.trim()).enumerate() {
        let field = format!("tags[{index}]");
        text(&field, tag)?;
        if tag.contains(char::is_control) {
            return Err(Error::invalid(field, "holds a line break or another control character"));
        }
        if !tag.is_empty() && seen.insert(tag) {
            tags.push(tag.to_owned());
        }
    }
    Ok(tags)
}
